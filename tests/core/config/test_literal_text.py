"""An option that wants text gets what was typed, however YAML would read it."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait import PlaitError, Recipe

SCALARS = ["01", "1.10", "no", "True", "1e3", "0x1F", "0o17", "1_000", "2024-01-01", ".inf", "+1"]
SCALARS += ["12:30", "0x_", "a: b"]
INLINE = [*SCALARS, "set #2", "#1", "@a", "*", "*.csv", "&a", "!a", "%", "`a`", "|", ">5", "?", "-"]
NOT_YAML = ["[a-z]+", "{a}.csv", "a: b: c", "'", ",", "[draft] a", "- a", "...", "'a' b"]
DATA = {"train": {"type": "csv", "path": "a.csv"}}
BASE = Recipe.from_dict({"extends": "classify/sst2-tfidf", "data": DATA})


def stored(recipe, folder):
    (folder / "stored.yaml").write_text(recipe.to_yaml(), "utf-8")
    return Recipe.load(folder / "stored.yaml")


@pytest.mark.parametrize("text", INLINE + NOT_YAML)
def test_an_override_is_taken_as_typed(text, tmp_path):
    recipe = BASE.override([f"data.train.path={text}", f"data.train.text={text}"])
    for each in (recipe, stored(recipe, tmp_path)):
        train = each.to_dict()["data"]["train"]
        assert (train["path"], train["text"]) == (str(Path.cwd() / text), text)


def test_the_items_of_an_override_are_taken_as_typed(tmp_path):
    labels = [*INLINE, "null", "~"]
    listed = ", ".join(labels)
    data = f"data={{train: {{type: csv, path: set #2.csv, classes: [{listed}]}}}}"
    recipe = BASE.override([f"task.labels=[{listed}]", data])
    for each in (recipe, stored(recipe, tmp_path)):
        assert each.options.task.labels == each.options.data.train.classes == labels
        assert each.options.data.train.path == str(Path.cwd() / "set #2.csv")
    assert recipe.override(["task.labels.0=007"]).options.task.labels[0] == "007"


@pytest.mark.parametrize("listed", [f" [{', '.join(SCALARS)}]", "\n  - ".join(["", *SCALARS])])
def test_a_recipe_file_is_taken_as_typed(listed, tmp_path):
    (file := tmp_path / "r.yaml").write_text(
        f"extends: classify/sst2-tfidf\ntask:\n  labels:{listed}\n"
        "data:\n  train: {type: csv, path: 1.10, text: 02, label: 2}  # a comment\n"
        "  languages: {text: no}\n"
    )
    found = Recipe.load(file).to_dict()
    assert found["task"]["labels"] == SCALARS
    train = found["data"]["train"]
    assert (train["path"], train["text"], train["label"]) == (str(tmp_path / "1.10"), "02", 2)


def test_quotes_null_and_numbers_keep_their_meaning():
    changes = ["tokenizer.word='a b'", "train.optimizer.lr=1e-3", "train.seed=1_000"]
    recipe = BASE.override(changes)
    train = recipe.options.train
    assert (recipe.options.tokenizer.word, train.optimizer.lr, train.seed) == ("a b", 0.001, 1000)
    assert recipe.override(["tokenizer.word=null"]).options.tokenizer.word is None
    assert recipe.override(["tokenizer.word=[a-z]"]).options.tokenizer.word == "[a-z]"
    for broken in ("task.labels=[a, b", "data={train: ", "model.encoder={type: bag"):
        with pytest.raises(PlaitError, match="not valid YAML"):
            BASE.override([broken])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.text("01.e_x:#@*-'\"\\ \n\r\x85\u2028\ufeffa", min_size=1, max_size=6))
def test_any_text_survives_a_stored_recipe(tmp_path_factory, text):
    recipe = stored(BASE.override({"tokenizer.word": text}), tmp_path_factory.getbasetemp())
    assert recipe.options.tokenizer.word == text


def test_the_axes_of_a_study_are_taken_as_typed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set #2.csv").write_text("01,1.10,label\n" + "aa,cc,01\nbb,dd,1.10\n" * 2)
    split = "{type: csv, path: set #2.csv, text: 01}"
    result = cli(
        *("ablate", "classify/sst2-tfidf", f"data={{train: {split}, valid: {split}}}"),
        *("task.labels=[01, 1.10]", "train.steps=1", "data.train.text=01,1.10"),
        *("--seeds", 1, "--out", "study"),
    )
    assert result.exit_code == 0, result.output
    runs = [plait.load(each.parent) for each in Path("study").rglob("task.json")]
    assert {each.recipe.to_dict()["data"]["train"]["text"] for each in runs} == {"01", "1.10"}
    assert {json.dumps(each.task.learned["labels"]) for each in runs} == {'["01", "1.10"]'}
