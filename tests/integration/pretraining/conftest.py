import random

import pytest

import plait

STEMS = ["walk", "talk", "jump", "paint", "cook", "lift"]
ENDINGS = ["", "ed", "ing", "er", "ers"]
DOCUMENTS, SENTENCES = 30, 12


def sentence(chance, document, number):
    """It names its document and its place, so that a test can tell where any text came from."""
    words = [chance.choice(STEMS) + chance.choice(ENDINGS) for _ in range(chance.randint(2, 6))]
    return f"D{document} s{number} {' '.join(words)}."


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("texts"), random.Random(0)
    documents = [
        "\n".join(
            " ".join(sentence(chance, document, n) for n in range(first, first + 3))
            for first in range(0, SENTENCES, 3)
        )
        for document in range(DOCUMENTS)
    ]
    (folder / "wiki.txt").write_text("\n\n".join(documents) + "\n")
    rows = [
        (stem, f"we {stem}{end} {n} zebras") for stem in STEMS[:2] for end in ENDINGS for n in "123"
    ]
    (folder / "labels.tsv").write_text("label\ttext\n" + "".join(f"{a}\t{b}\n" for a, b in rows))
    tagged = (
        f"we\tPRON\n{text.split()[1]}\tVERB\n{n}\tNUM\n\n" for n, (_, text) in enumerate(rows)
    )
    (folder / "tags.conll").write_text("".join(tagged))
    (folder / "pairs.tsv").write_text("source\ttarget\n" + "".join(f"{b}\t{a}\n" for a, b in rows))
    return folder


@pytest.fixture(scope="session")
def tiny(texts):
    """Makes a shipped pre-training recipe small, and points it at the generated text."""

    def load(name, **changes):
        small = {
            "data": {"train": {"type": "text", "path": texts / "wiki.txt"}},
            "model.dim": 16,
            "train.steps": 2,
            "train.batch_tokens": 256,
            "device": "cpu",
            "precision": "float32",
        }
        edits = {key.replace("__", "."): value for key, value in changes.items()}
        return plait.Recipe.load(f"pretrain/{name}", small | edits)

    return load


@pytest.fixture(scope="session")
def elmo(tiny, tmp_path_factory):
    return plait.train(tiny("elmo"), tmp_path_factory.mktemp("elmo") / "run")


@pytest.fixture(scope="session")
def bert(tiny, tmp_path_factory):
    recipe = tiny("bert-small", tokenizer__vocab_size=70, task__max_length=48)
    return plait.train(recipe, tmp_path_factory.mktemp("bert") / "run")


@pytest.fixture(scope="session")
def classifier(texts):
    return {
        "task": "classify",
        "data": {"train": {"type": "tsv", "path": texts / "labels.tsv"}, "split": {"valid": 4}},
        "train": {"steps": 2, "batch_tokens": 64},
        "device": "cpu",
    }
