"""A flipped bit in anything that Plait stored is named or repaired, and never trusted."""

import json
import random
import shutil

import pytest
import torch

import plait
from plait.interfaces import Listener
from plait_vectors import trainer


class Crash(BaseException):
    pass


class CrashAtSeven(Listener, name="crash_at_seven"):
    def on_event(self, event, folder):
        if event.step == 7:
            raise Crash


def flip(file, place, bit=1):
    """`place` is an offset, or bytes whose last one is meant."""
    data = bytearray(file.read_bytes())
    data[data.index(place) + len(place) - 1 if isinstance(place, bytes) else place] ^= bit
    file.write_bytes(data)


def same_weights(one, other):
    return all(map(torch.equal, one.model.parameters(), other.model.parameters()))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    lines = (f"{each} {n}\n" for n in range(20) for each in ["neg awful", "pos lovely"])
    (folder / "train.txt").write_text("".join(lines))
    data = {"train": {"type": "labelled", "path": folder / "train.txt"}, "split": {"valid": 2}}
    recipe = plait.Recipe.load("classify/sst2-tfidf", {"data": data, "train.steps": 2})
    return recipe, plait.train(recipe, folder / "run").folder


@pytest.mark.parametrize(
    ("name", "place"),
    [("task.json", b'"n'), ("tokenizer/*", b'"awf'), ("scores.json", b'"examples": 2')],
)
def test_damage_to_a_runs_file_is_named(labelled, tmp_path, name, place):
    recipe, original = labelled
    [file] = shutil.copytree(original, tmp_path / "run").glob(name)
    flip(file, place)
    with pytest.raises(plait.PlaitError, match=f"{file.name}: is .*damaged"):
        plait.load(tmp_path / "run")
    with pytest.raises(plait.PlaitError, match=f"{file.name}: is .*damaged"):
        plait.train(recipe, tmp_path / "run")


def test_other_line_ends_are_no_damage(labelled, tmp_path, caplog):
    for file in shutil.copytree(labelled[1], tmp_path / "run").rglob("*.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert plait.load(tmp_path / "run").task.learned["labels"] == ["neg", "pos"]
    assert not caplog.text


def test_an_edited_recipe_is_named_and_damaged_outputs_are_rebuilt(labelled, tmp_path, caplog):
    recipe, original = labelled
    run = shutil.copytree(original, tmp_path / "run")
    flip(run / "recipe.yaml", b"log_every: 2")
    flip(outputs := run / "outputs/valid.json", b'"reference": "n')
    plait.train(recipe, run)
    assert "recipe.yaml has been edited or damaged" in caplog.text
    before = json.loads((original / "outputs/valid.json").read_text())
    assert json.loads(outputs.read_text())["records"] == before["records"]


def test_damage_anywhere_in_a_header_of_weights_changes_no_answer(labelled, tmp_path):
    run = shutil.copytree(labelled[1], tmp_path / "run")
    whole = (file := run / "weights.safetensors").read_bytes()
    expected, chance = plait.load(run).predict(["awful"], details=True), random.Random(0)
    for place in chance.sample(range(8 + int.from_bytes(whole[:8], "little")), 40):
        file.write_bytes(whole)
        flip(file, place, 1 << chance.randrange(7))
        try:
            assert plait.load(run).predict(["awful"], details=True) == expected
        except plait.PlaitError as error:
            assert "weights.safetensors" in str(error)


@pytest.mark.parametrize("place", [rb'"step\": 6', b'"plait', rb'"lr\": 0.0'])
def test_a_checkpoint_with_damaged_notes_is_passed_over(recipe, registry, tmp_path, caplog, place):
    recipe = recipe.override({"train.checkpoint_every": 2, "train.log_every": 1})
    with pytest.raises(Crash):
        plait.train(recipe.override({"train.listeners": [plait.register(CrashAtSeven)]}), tmp_path)
    flip(newest := max(tmp_path.glob("checkpoints/step-*")), place)
    resumed = plait.train(recipe, tmp_path)
    assert f"{newest} is damaged" in caplog.text and "from step 4" in caplog.text
    assert same_weights(resumed, plait.train(recipe, tmp_path.parent / "unbroken-ten"))


def test_a_damaged_checkpoint_of_word_vectors_is_passed_over(corpus, tmp_path, monkeypatch, caplog):
    recipe = plait.Recipe.from_dict(
        {
            "task": {"type": "word_vectors", "similarities": [], "analogies": []},
            "data": {"train": {"type": "text", "path": corpus / "train.en"}},
            "model": {"dim": 8},
            "train": {"type": "hogwild", "epochs": 4, "threads": 1},
        }
    )
    unbroken, save = plait.train(recipe, tmp_path / "unbroken"), trainer.HogwildLoop._save

    def save_and_crash(self):
        save(self)
        if self.epoch == 3:
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(trainer.HogwildLoop, "_save", save_and_crash)
        plait.train(recipe, tmp_path / "run")
    flip(newest := max(tmp_path.glob("run/checkpoints/step-*")), -2)
    assert same_weights(plait.train(recipe, tmp_path / "run"), unbroken)
    assert f"{newest} is damaged" in caplog.text and "after epoch 2" in caplog.text


def test_a_damaged_cache_is_rebuilt(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(cache := tmp_path / "cache"))
    first = plait.train(recipe, tmp_path / "first")
    files = {file: file.read_bytes() for file in cache.glob("*/*/[!.]*")}
    for file, content in files.items():
        flip(file, len(content) // 2)
    assert same_weights(plait.train(recipe, tmp_path / "second"), first)
    assert len(files) > 5 and all(file.read_bytes() == content for file, content in files.items())
