"""What keeps memory flat on a large corpus, with its thresholds lowered to suit a small one."""

import copy
import shutil
from collections import Counter

import numpy as np
import pytest

from data_fixtures import tokenize
from plait.data import holdout
from plait.data.splits import Split

TRAIN, VALID, TEST = range(3)


def hold_out(rows, wanted, label=None):
    return holdout.hold_out(rows, wanted, inputs=("text",), label=label, seed=0)


@pytest.fixture
def rows():
    return [{"text": f"text {n % 3500}", "label": "aaab"[n % 4]} for n in range(4000)]


def test_a_sample_of_candidates_gives_the_same_splits(rows, monkeypatch):
    whole = hold_out(rows, {"test": 40, "valid": 60})
    monkeypatch.setattr(holdout, "CANDIDATES", 300)
    assert hold_out(rows, {"test": 40, "valid": 60}).tolist() == whole.tolist()
    assert Counter(whole.tolist()) == {TRAIN: 3900, VALID: 60, TEST: 40}


def test_a_sample_keeps_classes_duplicates_and_the_test_split(rows, monkeypatch):
    monkeypatch.setattr(holdout, "CANDIDATES", 600)
    splits = hold_out(rows, {"test": 100, "valid": 50}, "label")
    assert splits[:500].tolist() == splits[3500:].tolist()
    assert sum(rows[n]["label"] == "b" for n in np.flatnonzero(splits == TEST)) in range(21, 30)
    more = hold_out(rows, {"test": 100, "valid": 700}, "label")
    assert np.array_equal(more == TEST, splits == TEST)


def test_few_distinct_inputs_are_all_candidates(monkeypatch):
    rows = [{"text": str(n % 5)} for n in range(4000)]
    whole = hold_out(rows, {"valid": 10})
    monkeypatch.setattr(holdout, "CANDIDATES", 10)
    assert hold_out(rows, {"valid": 10}).tolist() == whole.tolist()


def test_the_cache_can_be_deleted_while_it_is_read(rows, cache):
    split = Split("train", "key", lambda: rows)
    examples = tokenize(split, lambda some: [{"ids": [len(r["text"])] * 30} for r in some], "key")
    examples.batch([0])
    lengths = examples.lengths
    shutil.rmtree(cache)
    assert list(zip(split, copy.deepcopy(split), strict=True)) == [(row, row) for row in rows]
    assert examples.batch([3499, 3999, 0])["ids"].tolist() == [[n] * 30 for n in (9, 8, 6)]
    assert lengths["ids"].tolist() == [30] * 4000
