import numpy as np
import pytest

import plait

TOPICS = {
    "animals": ["cat", "dog", "horse", "sheep", "goat", "mouse"],
    "colours": ["red", "green", "blue", "yellow", "pink", "brown"],
    "actions": ["walking", "running", "jumping", "singing", "talking", "eating"],
}


@pytest.fixture(scope="session")
def topics():
    return TOPICS


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """300 lines, each of 12 words on one topic."""
    rng, groups = np.random.default_rng(0), list(TOPICS.values())
    file = tmp_path_factory.mktemp("text") / "text.txt"
    lines = [" ".join(rng.choice(groups[n % 3], 12)).capitalize() + "." for n in range(300)]
    file.write_text("\n".join(lines))
    return file


@pytest.fixture(scope="session")
def small(text):
    """A shipped recipe on that text, with no benchmark to download."""

    def make(name, changes=None):
        settings = {"data.train.path": text, "model.dim": 12}
        if name != "doc2vec":
            settings |= {"task.analogies": [], "task.similarities": []}
        if name == "fasttext":
            settings |= {"model.embedding.buckets": 500}
        if "train" not in (changes or {}):
            settings |= {"train.threads": 1, "train.batch_tokens": 600}
        return plait.Recipe.load(f"vectors/{name}", settings | (changes or {}))

    return make


@pytest.fixture(scope="session")
def skipgram(small, tmp_path_factory):
    return plait.train(small("skipgram"), tmp_path_factory.mktemp("skipgram") / "run")


@pytest.fixture(scope="session")
def fasttext(small, tmp_path_factory):
    return plait.train(small("fasttext"), tmp_path_factory.mktemp("fasttext") / "run")
