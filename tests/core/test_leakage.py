"""No score is passed off as held out when the model has learned its examples."""

import json
import random
import shutil

import pytest

import plait

LINES = [f"{each} number{n}\n" for n in range(50) for each in ["neg awful", "pos lovely"]]
UNSEEN = [line.replace("number", "other") for line in LINES]


@pytest.fixture
def recipe_with(tmp_path):
    def recipe_with(**splits):
        data = {} if "valid" in splits else {"split": {"valid": 0.05}}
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


@pytest.mark.parametrize(
    "columns", [{"text": ["text", "label"]}, {"text": [1, 2]}, {"label": "Text"}, {"text": "label"}]
)
def test_a_label_column_that_is_also_an_input_is_refused(tmp_path, columns):
    (file := tmp_path / "a.csv").write_text("text,label\n" + "".join(LINES).replace(" n", ",n"))
    data = {"train": {"type": "csv", "path": file, **columns}}
    with pytest.raises(plait.PlaitError, match="the answer would leak"):
        plait.train(plait.Recipe.load("classify/sst2-tfidf", {"data": data}), tmp_path / "run")


def relabelled(label, lines=UNSEEN):
    return [f"{label} {line.partition(' ')[2]}" for line in lines]


@pytest.mark.parametrize("label", ["-1", "?"])
def test_hidden_test_labels_leave_the_split_unlabelled(recipe_with, tmp_path, caplog, label):
    run = plait.train(recipe_with(test=relabelled(label)), tmp_path / "run")
    assert list(run.scores) == ["valid"] and (run.folder / "report.html").is_file()
    assert "data.test has no labels" in caplog.text


def test_some_hidden_labels_count_toward_no_score(recipe_with, tmp_path):
    run = plait.train(recipe_with(test=UNSEEN[:4] + relabelled(-1, UNSEEN[4:7])), tmp_path / "run")
    assert run.scores["test"]["unlabelled"] == 3 and set(run.scores["test"]["classes"]) == {
        "neg",
        "pos",
    }


@pytest.mark.parametrize(("split", "label"), [("test", "good"), ("valid", "-1")])
def test_labels_that_cannot_be_scored_are_refused_before_training(
    recipe_with, tmp_path, split, label
):
    with pytest.raises(plait.PlaitError, match=f"data.{split}: "):
        plait.train(recipe_with(**{split: relabelled(label)}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_truncated_inputs_are_counted_over_the_whole_file(recipe_with, tmp_path, cli):
    run = plait.train(recipe_with().override({"task.max_length": 8}), tmp_path / "run")
    lines = (["awful " * 20] + ["lovely"] * 1999) * 3
    said = cli("predict", run.folder, stdin="\n".join(lines)).stderr
    assert said.count("truncated") == 1 and "3 of 6,000 inputs" in said


def test_independent_samples_of_few_texts_are_counted_and_not_refused(recipe_with, tmp_path):
    chance = random.Random(0)
    train, test = (chance.choices(LINES, k=count) for count in (700, 100))
    run = plait.train(recipe_with(train=train, test=test), tmp_path / "run")
    assert run.scores["test"]["overlap"] >= 90
    with pytest.raises(plait.PlaitError, match="665 of its 700 records"):
        plait.train(recipe_with(train=train, test=train[::-1]), tmp_path / "copy")


def test_a_carved_test_split_is_never_refused(recipe_with, tmp_path):
    lines = [
        f"{case.__name__} {case('a text')} {n}\n"
        for n in range(99)
        for case in (str.upper, str.lower)
    ]
    run = plait.train(recipe_with(train=lines).override({"data.split.test": 4}), tmp_path / "run")
    assert run.scores["test"]["examples"] == 4
