import random

import pytest

import plait


@pytest.fixture(scope="session")
def sentences():
    """Text with enough rare and repeated phrases for discounts to be estimated."""
    chance = random.Random(0)
    words = [f"w{n}" for n in range(300)] + ["<unk>", "词"]
    weights = [1 / rank**1.3 for rank in range(1, len(words) + 1)]
    return [" ".join(chance.choices(words, weights, k=chance.randint(1, 9))) for _ in range(700)]


@pytest.fixture(scope="session")
def counted(tmp_path_factory):
    """Trains the shipped recipe on some lines, which are its other splits too."""

    def counted(lines, overrides=None):
        folder = tmp_path_factory.mktemp("ngram")
        (folder / "text").write_text("\n".join(lines), encoding="utf-8")
        split = {"type": "text", "path": str(folder / "text")}
        data = {"data.train": split, "data.valid": split | {"limit": 4}}
        recipe = plait.Recipe.load("lm/ngram").override(data).override(overrides or {})
        return plait.train(recipe, folder / "run")

    return counted


@pytest.fixture(scope="session")
def four_gram(counted, sentences):
    return counted(sentences[:600], {"model.predictor.order": 4})
