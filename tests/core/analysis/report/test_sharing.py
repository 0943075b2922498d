"""A report holds no absolute path, and users' text that looks like one stays as it is."""

import html
import json
import shutil

import pytest

import plait
from plait.analysis.study.results import ArmResult, StudyResult
from plait.interfaces import File, Listener, option

LABELS = ["/person/actor", "/usr/bin"]
TEXT = r"see /etc/hosts or C:\Users\me\notes.txt"


@pytest.fixture
def home(tmp_path):
    """A folder whose name must not be in any report, with a space in it."""
    (folder := tmp_path / "alice's secret files").mkdir()
    rows = [{"text": f"{TEXT} {n}", "label": LABELS[n % 2]} for n in range(20)]
    for name, own in {"a": rows[:8], "b": rows[8:16], "held": rows[16:]}.items():
        (folder / name).mkdir()
        (folder / name / "rows.jsonl").write_text("\n".join(map(json.dumps, own)))
    return folder


@pytest.fixture
def sections(home):
    splits = {"train": "a", "valid": "held"}
    return {
        "task": {"type": "classify", "labels": LABELS},
        "data": {s: {"type": "jsonl", "path": home / f / "rows.jsonl"} for s, f in splits.items()},
        "tokenizer": "word",
        "model": {"dim": 8, "encoder": "bag"},
        "train": {"steps": 1},
        "device": "cpu",
        "precision": "float32",
    }


def shareable(file, tmp_path):
    page = html.unescape(file.read_text("utf-8"))
    assert "secret" not in page and "alice" not in page and tmp_path.parent.name not in page
    return page


def test_no_path_in_a_runs_report(cli, sections, home, registry, tmp_path):
    @plait.register
    class Notes(Listener, name="notes"):
        class Options(Listener.Options):
            declared: File = option(..., "A file.")
            plain: str = option(..., "A file that is not declared as one.")

        def on_event(self, event, folder):
            pass

    first = plait.train(plait.Recipe.from_dict(sections), home / "first").folder
    notes = {"type": "notes", "declared": home / "one.txt", "plain": home / "two.txt"}
    more = {"init.from": first, "combine": {"type": "ensemble", "runs": [first]}}
    recipe = plait.Recipe.from_dict(sections).override(more | {"train.listeners": [notes]})
    folder = plait.train(recipe, home / "second").folder
    page = shareable(folder / "report.html", tmp_path)
    for kept in (TEXT, "- /person/actor", "- /usr/bin", "from: first", "path: held/rows.jsonl"):
        assert kept in page

    (folder / "outputs/valid.json").write_text("{")
    shutil.rmtree(home / "held")
    assert cli("report", folder).exit_code == 0
    assert "valid.json: is missing or damaged" in shareable(folder / "report.html", tmp_path)
    (folder / "weights.safetensors").write_text("")
    assert cli("report", folder).exit_code == 0
    assert "could not be loaded" in shareable(folder / "report.html", tmp_path)


def test_no_path_in_a_pipelines_report(sections, home, tmp_path):
    stages = {"first": sections, "second": sections | {"init": {"from": "stage:first"}}}
    run = plait.train(plait.Recipe.from_dict({"stages": stages}), home / "pipeline")
    assert "first" in shareable(run.folder / "report.html", tmp_path)


def test_no_path_in_an_imported_models_report(cli, home, tmp_path):
    arpa = "\\data\\\nngram 1=3\n\n\\1-grams:\n-1\t<s>\n-0.3\t</s>\n-0.3\ta\n\n\\end\\\n"
    (home / "model.arpa").write_text(arpa)
    assert cli("report", home / "model.arpa", "--out", tmp_path / "page.html").exit_code == 0
    assert "<h1>model.arpa</h1>" in shareable(tmp_path / "page.html", tmp_path)


def test_no_path_in_a_studys_report(cli, sections, home, tmp_path):
    axis = {"data.train.path": [home / name / "rows.jsonl" for name in ("a", "b", "absent")]}
    study = plait.ablate(
        plait.Recipe.from_dict(sections), axis, tune=False, seeds=1, out=home / "study"
    )
    page = shareable(study.folder / "report.html", tmp_path)
    assert "data.train.path: a/rows.jsonl → b/rows.jsonl" in page and TEXT in page
    assert "data.train.path=absent/rows.jsonl</b> failed" in page
    run = study.folder / study.arms[1].runs[0]
    assert cli("report", run).exit_code == 0
    shareable(run / "report.html", tmp_path)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (r"C:\Users\Alice Smith\data\train.csv:3: is short", "train.csv:3: is short"),
        (r"OSError: [Errno 2] No file: 'D:\\work\\a.txt'", "OSError: [Errno 2] No file: 'a.txt'"),
        (r"cannot read \\server\share\a.txt or E:/b/c.txt.", "cannot read a.txt or c.txt."),
        ("OSError: [Errno 2] No file: '/gone/x/a.txt'", "OSError: [Errno 2] No file: 'a.txt'"),
        ("see /gone/My Runs/logs/a.log. Try and/or go", "see a.log. Try and/or go"),
        (r"/gone/run/C:\Program Files (x86)\bob\a.txt: is gone", "a.txt: is gone"),
        ("file:///gone/a.txt and /gone/b.txt differ", "a.txt and b.txt differ"),
        ("has the label(s) '/person/actor', so", None),
        ("see https://example.org/a/b, hf:org/name, corpus:ptb/train or </s>", None),
    ],
)
def test_paths_in_error_messages(cli, tmp_path, message, shown):
    changes = [r"init.from: C:\Users\Bob\one → null", 'task.labels: ["/a/b"] → ["/c/d"]']
    arm = ArmResult(name="/r/funny", status="failed", reason=message, differences=changes)
    figures = {"metric": "f1", "higher_is_better": True, "split": "valid", "seeds": [1]}
    StudyResult(name="s", arms=[arm, arm], folder=tmp_path, **figures).write()
    assert cli("report", tmp_path).exit_code == 0
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert f"<b>/r/funny</b> failed: {shown or message}</li>" in page
    assert "init.from: one → null" in page and changes[1] in page
