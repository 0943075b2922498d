"""Other people's runs, recipes and checkpoints run no code, and write only where they should."""

import json
import os
import shutil
import struct
import sys
import zipfile

import pytest
import safetensors.torch
import torch

import plait
from plait import PlaitError
from plait.files import remove
from plait.nn import building


def edit(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")


def update(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_runs_nothing(theirs, mine):
    folder = theirs("checkpoint")
    (folder / "model.safetensors").unlink()
    torch.save({"weight": MakesAFolder(mine / "made")}, folder / "pytorch_model.bin")
    with pytest.raises(PlaitError, match="could run code"):
        plait.load(folder)
    shutil.copy(folder / "pytorch_model.bin", (run := theirs("classify")) / "weights.safetensors")
    with pytest.raises(PlaitError, match="damaged"):
        plait.load(run)


@pytest.fixture
def lure(tmp_path, mine, monkeypatch):
    """A module that could be imported, and must not be."""
    (file := tmp_path / "lure.py").write_text(f"import os; os.mkdir({str(mine / 'made')!r})")
    monkeypatch.syspath_prepend(tmp_path)
    yield file
    assert "lure" not in sys.modules


@pytest.mark.parametrize(("version", "mend"), [("1.0", "not installed"), ("local", "--plugin")])
def test_a_manifest_imports_nothing(theirs, lure, version, mend):
    shutil.copy(lure, run := theirs("classify"))
    part = {"package": "lure", "version": version, "source": None}
    update(run / "manifest.json", parts={"encoder/lure": part})
    with pytest.raises(PlaitError, match=mend):
        plait.load(run)


@pytest.mark.parametrize("value", ["lure", "lure.Part", "lure:Part", "!!python/module:lure ''"])
def test_a_recipe_imports_nothing(theirs, lure, value):
    edit((run := theirs("classify")) / "recipe.yaml", "type: bag", f"type: {value}")
    for open_ in (lambda: plait.load(run), lambda: plait.Recipe.load(run / "recipe.yaml").check()):
        with pytest.raises(PlaitError, match=r"no encoder is named|not allowed"):
            open_()


def test_a_checkpoints_own_code_is_left_alone(theirs, lure):
    shutil.copy(lure, folder := theirs("checkpoint"))
    before = plait.load(folder).predict(["one [MASK]"])
    update(
        folder / "config.json", auto_map={"AutoModel": "lure.Model", "AutoConfig": "lure.Config"}
    )
    assert plait.load(folder).predict(["one [MASK]"]) == before


def test_text_in_a_report_is_neither_a_template_nor_markup(cli, theirs):
    update(
        (study := theirs("study")) / "study.json",
        name="{{ 6 * 7 }}<script>",
        arms=[{"name": "<b>"}],
    )
    assert cli("report", study).exit_code == 0
    page = (study / "report.html").read_text("utf-8")
    assert "{{ 6 * 7 }}&lt;script&gt;" in page and "<script" not in page and "&lt;b&gt;" in page


@pytest.mark.parametrize(
    ("name", "link", "target"),
    [
        ("interrupted", "metrics.jsonl", "thesis.txt"),
        ("interrupted", ".lock", "thesis.txt"),
        ("interrupted", "outputs", ""),
        ("interrupted", "tensorboard/new", "absent"),
        ("pipeline", "backbone", ""),
        ("study", "stages", ""),
        ("study", "logs", ""),
    ],
)
def test_training_follows_no_link_out_of_its_folder(cli, theirs, mine, name, link, target):
    remove(link := theirs(name) / link)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(mine / target)
    result = cli("ablate" if name == "study" else "train", f"recipes/{name}.yaml", "--out", name)
    assert result.exit_code == 2 and "is a link that leads out" in result.stderr


def test_a_report_is_written_over_a_link_and_not_through_it(cli, theirs, mine):
    (report := theirs("classify") / "report.html").symlink_to(mine / "thesis.txt")
    assert cli("report", report.parent).exit_code == 0 and not report.is_symlink()


def test_a_pipelines_stage_lies_inside_it(cli, theirs, tmp_path):
    folder = theirs("pipeline")
    elsewhere = (folder / "task").rename(tmp_path / "task")
    (folder / "task").symlink_to(elsewhere)
    assert "is a link that leads out" in cli("report", folder).stderr
    for name in ("../../task", str(elsewhere)):
        update(folder / "pipeline.json", stages=[name])
        assert "pipeline.json: is damaged" in cli("report", folder).stderr
    assert not (elsewhere / "report.html").exists()


def test_a_run_whose_files_are_links_loads(theirs, tmp_path):
    """As in the cache of the Hugging Face Hub."""
    weights = theirs("classify") / "weights.safetensors"
    before = plait.load(weights.parent).predict(["one"], details=True)
    weights.symlink_to(weights.rename(tmp_path / "blob"))
    assert plait.load(weights.parent).predict(["one"], details=True) == before


def test_names_in_a_recipe_or_a_study_are_no_paths(cli, theirs, mine):
    recipes = theirs("ngram").parent / "recipes"
    for name in ("../../mine/out", str(mine / "out"), ".."):
        (recipes / "p.yaml").write_text(json.dumps({"stages": {name: {"extends": "ngram.yaml"}}}))
        assert "Use only letters" in cli("train", recipes / "p.yaml", "--out", "out").stderr
    arms = {"../../../mine/out": {}, str(mine / "out"): {"model.predictor.order": 2}}
    (recipes / "s.yaml").write_text(json.dumps({"recipe": "ngram.yaml", "variants": arms}))
    study = plait.ablate(recipes / "s.yaml", seeds=1, out="out")
    assert [arm.runs[0].count("/") for arm in study.arms] == [1, 1]
    escaping = "data.train.path=corpus:ptb/../../../mine/thesis.txt"
    assert "no corpus is named" in cli("train", recipes / "ngram.yaml", escaping).stderr


@pytest.mark.parametrize("shard", ["../outside.safetensors", "/outside.safetensors", "..\\outside"])
def test_a_shard_lies_inside_its_checkpoint(theirs, shard):
    folder = theirs("checkpoint")
    (folder / "model.safetensors").rename(folder.parent / "outside.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    with pytest.raises(PlaitError, match="is outside the checkpoint"):
        plait.load(folder)


@pytest.mark.parametrize("line", ["extends: quickstart", "stages: {a: {init: {from: 'hf:a/b'}}}"])
def test_a_stored_recipe_opens_nothing_else(theirs, line):
    edit((run := theirs("classify")) / "recipe.yaml", "\nmodel:", f"\n{line}\nmodel:")
    with pytest.raises(PlaitError, match="a stored recipe cannot have"):
        plait.load(run)


def test_a_run_loads_and_answers_without_the_remote_things_that_it_came_from(theirs):
    run = theirs("features")
    before = plait.load(run).predict(["one two"], details=True)
    edit(run / "recipe.yaml", "../language_model", "hf:nobody/nothing")
    edit(run / "recipe.yaml", "init: null", "init: {from: 'hf:nobody/nothing'}")
    edit(run / "recipe.yaml", "../data/train.jsonl", "corpus:ptb/ptb.train.txt")
    assert plait.load(run).predict(["one two"], details=True) == before


@pytest.fixture
def frugal(monkeypatch):
    """So that a thousand tiny tensors need not be built before the refusal."""
    monkeypatch.setattr(building, "SPARE_VALUES", 1 << 22)


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("classify", "recipe.yaml", "  dim: 8", "  dim: 100000000000"),
        ("fill", "recipe.yaml", "layers: 1\n", "layers: 100000\n"),
        ("features", "features/recipe.yaml", "  dim: 8", "  dim: 100000000000"),
        ("checkpoint", "config.json", '"vocab_size": 10', '"vocab_size": 100000000000'),
        ("checkpoint", "config.json", '"num_hidden_layers": 1', '"num_hidden_layers": 100000'),
    ],
    ids=range(5),
)
def test_a_model_that_its_files_cannot_hold_is_not_built(theirs, frugal, name, file, old, new):
    edit((folder := theirs(name)) / file, old, new)
    with pytest.raises(PlaitError, match="far larger"):
        plait.load(folder)


def header(**tensor):
    text = json.dumps({"a": {"dtype": "F32", **tensor}}).encode()
    return struct.pack("<Q", len(text)) + text + bytes(4)


@pytest.mark.parametrize(
    "content",
    [
        struct.pack("<Q", 1 << 60),
        header(shape=[1 << 40], data_offsets=[0, 1 << 42]),
        header(shape=[1 << 40], data_offsets=[0, 4]),
    ],
    ids=range(3),
)
@pytest.mark.parametrize("file", ["classify/weights.safetensors", "checkpoint/model.safetensors"])
def test_a_header_that_claims_more_than_is_there(theirs, content, file):
    folder = theirs(file.split("/")[0])
    (folder.parent / file).write_bytes(content)
    with pytest.raises(PlaitError, match=r"damaged|corrupted"):
        plait.load(folder)


def test_a_pickle_that_would_unpack_to_far_more(theirs):
    folder = theirs("checkpoint")
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    torch.save(tensors, file := folder / "pytorch_model.bin")
    assert plait.load(folder).predict(["one [MASK]"])
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("pytorch_model/data/99", bytes(1 << 20))
    with pytest.raises(PlaitError, match="claims to hold"):
        plait.load(folder)


def test_a_pipe_in_a_run_is_not_read(theirs):
    [file] = (theirs("classify") / "tokenizer").iterdir()
    file.unlink()
    os.mkfifo(file)
    with pytest.raises(PlaitError, match="is a pipe"):
        plait.load(file.parents[1])


@pytest.mark.parametrize(
    "change",
    [{"parts": {"task": {}}}, {"parts": {"task/classify": {"package": []}}}, {"format": "1"}],
    ids=range(3),
)
def test_a_malformed_manifest_is_named(theirs, change):
    update((run := theirs("classify")) / "manifest.json", **change)
    with pytest.raises(PlaitError, match=r"manifest\.json: is damaged"):
        plait.load(run)
