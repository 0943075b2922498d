"""A corpus and a recipe small enough to train in a test."""

import random

import plait

WORDS = {
    "eins": "one",
    "zwei": "two",
    "drei": "three",
    "vier": "four",
    "fünf": "five",
    "acht": "eight",
}


def translation(source):
    return " ".join(WORDS[word] for word in reversed(source.split()))


def write_corpus(folder):
    """Number words, translated and put in reverse order."""
    chance = random.Random(0)
    for split, size in [("train", 400), ("valid", 12), ("test", 20)]:
        sources = [" ".join(chance.sample(list(WORDS), chance.randint(2, 5))) for _ in range(size)]
        for language, lines in [("de", sources), ("en", map(translation, sources))]:
            (folder / f"{split}.{language}").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder


def files(corpus, split):
    return {"type": "parallel", "source": corpus / f"{split}.de", "target": corpus / f"{split}.en"}


def toy_recipe(corpus):
    stack = {"type": "transformer", "layers": 1}
    return plait.Recipe.from_dict(
        {
            "task": "translate",
            "data": {split: files(corpus, split) for split in ("train", "valid", "test")},
            "tokenizer": "word",
            "model": {"dim": 16, "encoder": stack, "decoder": stack},
            "train": {"steps": 10, "batch_tokens": 256, "optimizer": {"type": "muon", "lr": 1e-2}},
            "search": {"type": "beam", "size": 2},
            "device": "cpu",
            "precision": "float32",
        }
    )
