"""Ranks that share a task's batches get the assessment of a single process."""

import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import plait
from plait.ranks import Ranks

ENCODER_TASKS = ["classify", "embed", "fill", "tag", "parse", "answer"]


class ThreadRank(Ranks):
    """One of two ranks in threads. Results travel as pickles, as they do between processes."""

    def __init__(self, rank, mailbox, barrier):
        super().__init__()
        self.rank, self.size, self.mailbox, self.barrier = rank, 2, mailbox, barrier
        self.batches = 0

    def all_gather(self, value):
        self.batches += len(value)
        self.mailbox[self.rank] = pickle.dumps(value)
        self.barrier.wait()
        values = [pickle.loads(each) for each in self.mailbox]
        self.barrier.wait()
        return values


def record(number):
    words = ["we", "saw", "a", "red", "kite", "fly", "home"][: 2 + number % 6]
    text, rest = " ".join(words), len(words) - 1
    return {
        **dict.fromkeys(["text", "source", "words", "context"], text),
        **dict.fromkeys(["pair", "target", "question", "answers"], " ".join(words[1:])),
        "label": str(number % 3),
        "tags": " ".join(["B-PER", *["O"] * rest]),
        "heads": " ".join(["0", *["1"] * rest]),
        "relations": " ".join(["root", *["dep"] * rest]),
    }


@pytest.mark.parametrize(
    ("task", "model"),
    [
        *((task, {"encoder": "gru"}) for task in ENCODER_TASKS),
        ("translate", {"encoder": "gru", "decoder": "gru"}),
        ("language_model", {"decoder": "gru"}),
        ("language_model", {"decoder": {"type": "transformer", "layers": 1}}),
    ],
)
def test_two_ranks_share_the_batches_and_get_one_process_scores(task, model, tmp_path):
    file = tmp_path / "rows.jsonl"
    file.write_text("".join(json.dumps(record(number)) + "\n" for number in range(12)))
    split = {"type": "jsonl", "path": str(file)}
    recipe = {
        "task": {"type": task, "batch_tokens": 16},
        "data": {"train": split, "valid": split},
        "tokenizer": "word",
        "model": {"dim": 16} | model,
        "device": "cpu",
    }
    if task == "embed":  # it has no objective of its own
        recipe["objectives"] = ["mlm"]
    run = plait.build(plait.Recipe.from_dict(recipe))
    run.model.eval()
    rows = list(run.rows("valid"))

    def assess(ranks):
        with ranks.sharing_work(), torch.no_grad():
            return run.task.assess(run, rows)

    alone = assess(Ranks())
    mailbox, barrier = [None, None], threading.Barrier(2, timeout=60)
    ranks = [ThreadRank(rank, mailbox, barrier) for rank in range(2)]
    with ThreadPoolExecutor(2) as pool:
        for shared in pool.map(assess, ranks):
            assert (shared.records, shared.details) == (alone.records, alone.details)
            for name, statistics in alone.statistics.items():
                np.testing.assert_array_equal(shared.statistics[name], statistics)
    assert all(rank.batches for rank in ranks)
