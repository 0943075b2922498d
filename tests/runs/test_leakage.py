"""No score is passed off as held out when the model has learned its examples."""

import json
import shutil

import pytest

import plait

LINES = [f"{each} number{n}\n" for n in range(50) for each in ["neg awful", "pos lovely"]]
UNSEEN = [line.replace("number", "other") for line in LINES]


@pytest.fixture
def recipe_with(tmp_path):
    def recipe_with(**splits):
        data = {}
        for name, lines in ({"train": LINES} | splits).items():
            (file := tmp_path / f"{name}.txt").write_text("".join(lines))
            data[name] = {"type": "labelled", "path": file}
        return plait.Recipe.load("classify/sst2-tfidf", {"data": data, "train.steps": 2})

    return recipe_with


@pytest.mark.parametrize(
    "test",
    [LINES, LINES[::-1], LINES[:30], LINES + UNSEEN, [each.replace(" n", "  N") for each in LINES]],
    ids=["copy", "reordered", "sample", "superset", "respelt"],
)
def test_the_training_data_is_refused_as_a_test_split(recipe_with, tmp_path, test):
    with pytest.raises(plait.PlaitError, match=r"data\.test: .* are also in data\.train"):
        plait.train(recipe_with(test=test), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_smaller_overlap_is_counted(recipe_with, tmp_path, cli):
    run = plait.train(recipe_with(valid=UNSEEN[50:], test=LINES[:7] + UNSEEN[:9]), tmp_path / "run")
    assert run.scores["test"]["overlap"] == 7 and "overlap" not in run.scores["valid"]
    assert json.loads(cli("evaluate", run.folder, "--json").stdout)["overlap"] == 7

    copy = shutil.copy(tmp_path / "train.txt", tmp_path / "copy.txt")
    refused = cli("evaluate", run.folder, f"data.test.path={copy}")
    assert refused.exit_code == 2 and "100 of its 100 records" in refused.stderr
    (tmp_path / "train.txt").unlink()
    assert plait.load(run.folder).evaluate()["examples"] == 16
