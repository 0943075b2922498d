import numpy as np
import pytest
import torch
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

from data_fixtures import tokenize
from plait import PlaitError
from plait.data import dataset
from plait.data.batching import plan_batches
from plait.data.splits import Split


@pytest.fixture
def split(given, write):
    return given(("n",), type="tsv", header=False, path=write("\n".join(map(str, range(4000)))))


def example(n):
    if 1024 <= n < 2048:
        return "an empty side"
    if n % 1000 == 0:
        return "a side too long"
    return {"source": [n] * (n % 7), "target": list(range(n % 5 + 1)), "nothing": []}


def to_examples(rows):
    return [example(int(row["n"])) for row in rows]


def test_batches_equal_torchs_padding(split):
    kept = [each for each in map(example, range(4000)) if isinstance(each, dict)]
    examples = tokenize(split, to_examples, "key")
    assert len(examples) == len(kept)
    indices = np.random.default_rng(0).permutation(len(kept))
    batch = examples.batch(indices)
    for name in ("source", "target"):
        assert examples.lengths[name].tolist() == [len(each[name]) for each in kept]
        ids = [torch.tensor(kept[index][name], dtype=torch.long) for index in indices]
        padded = pad_sequence(ids, batch_first=True, padding_value=-1)
        torch.testing.assert_close(batch[name], padded.clamp(min=0))
        torch.testing.assert_close(batch[f"{name}.mask"], padded >= 0)
    assert examples.batch([0, 1])["nothing.mask"].tolist() == [[False], [False]]


def test_drops_are_counted_from_the_cache_too(split, caplog):
    tokenize(split, to_examples, "key")
    tokenize(split, lambda rows: pytest.fail("the cache has them"), "key")
    counts = "1,024 with an empty side, 3 with a side too long"
    assert caplog.messages == [f"Dropped 1,027 of the 4,000 records of data.train: {counts}."] * 2
    with pytest.raises(PlaitError, match=r"every record .* 4,000 with an empty side"):
        tokenize(split, lambda rows: ["an empty side"] * len(rows), "another tokenizer")


def greedy(pairs, tokens):
    batches = []
    for pair in sorted(pairs, key=lambda pair: (pair[0], (-1) ** pair[0] * pair[1])):
        grown = [*batches[-1], pair] if batches else []
        area = len(grown) * max([1, *(width for _, width in grown)])
        if grown and sum(size for size, _ in grown) <= tokens and area <= 4 * tokens:
            batches[-1] = grown
        else:
            batches.append([pair])
    return batches


@settings(derandomize=True, deadline=None)
@for_all(
    pairs=st.lists(st.tuples(st.integers(0, 12), st.integers(0, 60)), max_size=40),
    tokens=st.integers(1, 40),
    seed=st.none() | st.lists(st.integers(0, 9), min_size=1, max_size=2),
)
def test_plan_equals_greedy_filling_under_any_seed(pairs, tokens, seed):
    plan = plan_batches([size for size, _ in pairs], [width for _, width in pairs], tokens, seed)
    assert sorted(index for batch in plan for index in batch) == list(range(len(pairs)))
    shapes = [[pairs[index] for index in batch] for batch in plan]
    order = sorted if seed else list
    assert order(shapes) == order(greedy(pairs, tokens))


def test_the_seed_mixes_ties_and_batches():
    sizes = np.arange(200) % 4 + 1

    def plan(*seed):
        return [batch.tolist() for batch in plan_batches(sizes, sizes, 20, seed)]

    assert plan(1, 0) == plan(1, 0)
    assert sorted(map(sorted, plan(1, 0))) != sorted(map(sorted, plan(1, 1)))
    firsts = [sizes[batch[0]] for batch in plan(1, 0)]
    assert firsts != sorted(firsts)


def test_a_column_of_floats_stays_float_however_late_its_first_value(monkeypatch):
    monkeypatch.setattr(dataset, "WRITER_BATCH", 2)
    labels = [[], [], [], [0.25], [1.5, -2.0]]
    split = Split("train", "floats", lambda: [{"n": str(n)} for n in range(5)])

    def to_examples(rows):
        return [{"ids": [int(row["n"])], "label": labels[int(row["n"])]} for row in rows]

    batch = tokenize(split, to_examples, "key").batch([4, 0, 3])
    assert batch["label"].tolist() == [[1.5, -2.0], [0, 0], [0.25, 0]]
    assert batch["label.mask"].sum(1).tolist() == [2, 0, 1] and batch["ids"].dtype == torch.int64
