"""An output never takes the place of something else of the user's."""

import os
import shutil
import subprocess
import sys

import pytest

import plait
from plait.files import write_text
from plait.interfaces import Exporter
from toy import files


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(plait.PlaitError, match="a device or a pipe"):
        write_text(pipe, "text")
    assert pipe.is_fifo()


def test_a_study_leaves_another_study_json_alone(recipe, tmp_path):
    (tmp_path / "study.json").write_text('{"mine": 1}')
    with pytest.raises(plait.PlaitError, match="not a study's results file"):
        plait.ablate(recipe, ["search=greedy,beam"], seeds=1, out=tmp_path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ['{"mine": 1}']


@pytest.fixture
def own_run(trained, corpus, tmp_path):
    """A copy of the trained run, whose data is a copy too."""
    data = shutil.copytree(corpus, tmp_path / "data")
    splits = {name: files(data, name) for name in ("train", "valid", "test")}
    plait.load(trained.folder, {"data": splits}).save(tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize(
    "name",
    [
        "run/weights.safetensors",
        "run/task.json",
        "run/tokenizer/*",
        "data/train.de",
        "data/test.en",
    ],
)
@pytest.mark.parametrize("by_link", [False, True])
def test_predict_out_replaces_no_model_and_no_data(cli, own_run, tmp_path, name, by_link):
    [file] = tmp_path.glob(name)
    before, out = file.read_bytes(), tmp_path / "link.txt" if by_link else file
    if by_link:
        out.symlink_to(file)
    result = cli("predict", own_run, "eins", "--out", out)
    assert result.exit_code == 2 and "is not overwritten" in result.stderr
    assert file.read_bytes() == before


def test_predict_out_follows_a_link_and_keeps_the_mode(cli, own_run, tmp_path):
    (target := own_run / "answers.txt").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link.txt").symlink_to(target)
    assert cli("predict", own_run, "eins zwei", "--out", link).exit_code == 0
    assert link.is_symlink() and target.read_text() == "two one\n"
    assert target.stat().st_mode & 0o777 == 0o640


def launch(*arguments, **streams):
    command = [sys.executable, "-m", "plait", *map(str, arguments)]
    return subprocess.run(command, check=False, **streams)


def test_predict_out_does_not_replace_standard_input(trained, tmp_path):
    (file := tmp_path / "texts.txt").write_text("eins zwei\n")
    with file.open() as stdin:
        result = launch("predict", trained.folder, "--out", file, stdin=stdin, capture_output=True)
    assert result.returncode == 2 and file.read_text() == "eins zwei\n"


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield {"stdout": writing, "stderr": writing}
    os.close(writing)


def test_a_closed_pipe_loses_no_training_and_no_predictions(recipe, tmp_path, closed_pipe):
    (file := tmp_path / "recipe.yaml").write_text(recipe.to_yaml())
    run, table = tmp_path / "run", tmp_path / "answers.csv"
    assert launch("train", file, "--out", run, **closed_pipe).returncode == 0
    assert "test" in plait.load(run).scores and (run / "report.html").is_file()
    texts = ["eins"] * 99
    assert launch("predict", run, *texts, "--json", "--out", table, **closed_pipe).returncode == 0
    assert len(table.read_text().splitlines()) == 100


def test_an_export_shows_nothing_until_it_is_whole(trained, registry, tmp_path):
    class Watched(Exporter, name="watched"):
        def write(self, run, path):
            path.mkdir()
            assert [each.name for each in tmp_path.iterdir() if each.name[0] != "."] == []

    plait.register(Watched)
    trained.export("watched", tmp_path / "exported")
    assert [each.name for each in tmp_path.iterdir()] == ["exported"]


def test_predict_out_replaces_its_own_earlier_table_in_the_run(cli, own_run):
    for _ in range(2):
        assert cli("predict", own_run, "eins", "--out", own_run / "table.csv").exit_code == 0


@pytest.mark.parametrize(("name", "header"), [("in.txt", "eins"), ("in.csv", "source")])
def test_an_input_over_the_limit_is_named_by_file_and_line(cli, own_run, tmp_path, name, header):
    (file := tmp_path / name).write_text(f"{header}\nzwei\n{'eins ' * 50}\ndrei\n")
    result = cli("predict", own_run, "--input", file, "--set", "task.max_input_length=20")
    assert result.exit_code == 2 and f"{name}:3: the input" in result.stderr.replace("\n", "")
