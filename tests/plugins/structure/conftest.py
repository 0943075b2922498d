"""A toy language whose tags, trees and answers a tiny model learns in a few dozen steps."""

import json
import random

import pytest

import plait

NAMES = ["Ada", "Bo", "Cyrus"]
PLACES = [["Oslo"], ["New", "York"], ["San", "Luis", "Obispo"]]


def sentence(chance):
    """Each word, with its part of speech, entity tag, head and relation."""
    rows = [("today", "ADV", "O", 3, "advmod")] * chance.randint(0, 1)
    verb = len(rows) + 2
    rows.append((chance.choice(NAMES), "PROPN", "B-PER", verb, "nsubj"))
    rows.append((chance.choice(["visits", "leaves"]), "VERB", "O", 0, "root"))
    first, *rest = chance.choice(PLACES)
    rows.append((first, "PROPN", "B-LOC", verb, "obj"))
    rows += [(word, "PROPN", "I-LOC", verb + 1, "flat:name") for word in rest]
    return [*rows, (".", "PUNCT", "O", verb, "punct")]


def paragraph(chance):
    before, after = (
        " ".join(chance.choices(["so", "it", "goes"], k=k)) for k in chance.sample(range(1, 16), 2)
    )
    name, place = chance.choice(NAMES), " ".join(chance.choice(PLACES))
    context = f"{before} {name} visits {place} {after}"
    qas = [
        {"question": question, "answers": [{"text": text, "answer_start": context.index(text)}]}
        for question, text in [("who", name), ("where", place)]
    ]
    return {"context": context, "qas": qas}


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("structure"), random.Random(0)
    for split, size in [("train", 80), ("valid", 8)]:
        conll = conllu = ""
        for _ in range(size):
            for id_, (word, tag, entity, head, relation) in enumerate(sentence(chance), 1):
                conll += f"{word}\t{entity}\n"
                conllu += f"{id_}\t{word}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t_\n"
            conll, conllu = conll + "\n", conllu + "\n"
        squad = json.dumps({"data": [{"paragraphs": [paragraph(chance) for _ in range(size)]}]})
        for kind, text in [("conll", conll), ("conllu", conllu), ("squad", squad)]:
            (folder / f"{split}.{kind}").write_text(text)
    return folder


@pytest.fixture(scope="session")
def toy(toys):
    """A recipe for a task, on the toy files in a format."""

    def make(task, kind, overrides=()):
        data = {
            name: {"type": kind, "path": toys / f"{name}.{kind}"} for name in ("train", "valid")
        }
        train = {"steps": 50, "validate_every": 50, "batch_tokens": 160}
        return plait.Recipe.from_dict(
            {
                "task": {"type": task},
                "data": data,
                "tokenizer": {"type": "bpe", "vocab_size": 310},
                "model": {"dim": 16, "encoder": {"type": "lstm", "dropout": 0}},
                "train": train | {"optimizer": {"type": "adamw", "lr": 3e-2}},
                "device": "cpu",
                "precision": "float32",
            }
        ).override(overrides)

    return make


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="data.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return to_file
