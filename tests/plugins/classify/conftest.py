import csv
import itertools
import json

import pytest

import plait

TOPICS = {"billing": "refund", "delivery": "parcel", "技术": "crash"}
FILLERS = ["my", "the", "a late", "this odd", "one more small"]


@pytest.fixture(scope="session")
def ticket_recipe(tmp_path_factory):
    """Tickets in which one word of the title gives the queue away."""
    file = tmp_path_factory.mktemp("tickets") / "tickets.csv"
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["id", "title", "body", "queue"])
        for n, (queue, a, b) in enumerate(itertools.product(TOPICS, FILLERS, FILLERS)):
            writer.writerow([n, f"{a} {TOPICS[queue]}", f"hello, {b} thing", queue])
    train = {"type": "csv", "path": str(file), "text": ["title", "body"], "label": "queue"}
    return plait.Recipe.from_dict(
        {
            "task": {"type": "classify", "pooling": "attention"},
            "data": {"train": train, "split": {"valid": 9, "test": 9}},
            "tokenizer": "word",
            "model": {"dim": 8, "encoder": {"type": "gru", "layers": 2}},
            "train": {"steps": 40, "validate_every": 40, "optimizer": {"lr": 0.03}},
        }
    )


@pytest.fixture(scope="session")
def tickets(ticket_recipe, tmp_path_factory):
    """The trained run. Tests must not change it."""
    return plait.train(ticket_recipe, tmp_path_factory.mktemp("tickets") / "run")


@pytest.fixture
def on_rows(tmp_path):
    """A tiny recipe whose splits are these rows of cells, in the order of the task's fields."""

    def make(rows, test=None, /, **sections):
        data = {}
        for name, own in {"train": rows, "valid": rows, "test": test or rows}.items():
            file = tmp_path / f"{name}.jsonl"
            file.write_text("".join(json.dumps(row) + "\n" for row in own), encoding="utf-8")
            fields = {1: ["text"], 2: ["text", "label"], 3: ["text", "pair", "label"]}[len(rows[0])]
            data[name] = {"type": "jsonl", "path": str(file)}
            data[name] |= {field: n for n, field in enumerate(fields, 1)}
        usual = {"task": "classify", "tokenizer": "word", "model": {"dim": 8, "encoder": "gru"}}
        return plait.Recipe.from_dict(usual | {"data": data} | sections)

    return make
