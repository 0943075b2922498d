import gzip
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from plait import PlaitError
from plait.data.corpus import SPLITS
from plait.data.holdout import default_valid_size
from plait.errors import OptionError
from plait.registry.catalog import registry
from plait_formats import Tsv


@pytest.fixture
def table(write):
    def table(rows, name="data.tsv"):
        path = write("".join(f"{a}\t{b}\n" for a, b in rows), name)
        return {"type": "tsv", "path": path, "header": False}

    return table


@pytest.fixture
def reads(monkeypatch):
    calls, read = [], Tsv.read
    monkeypatch.setattr(Tsv, "read", lambda self: calls.append(self) or read(self))
    return calls


def numbered(count):
    return [(f"s{n}", f"t{n}") for n in range(count)]


def split_sets(corpus):
    return {name: [tuple(row.values()) for row in corpus.split(name) or []] for name in SPLITS}


def test_the_cache_follows_content_not_paths_or_times(given, table, write, reads):
    options = table([("a", "b")])
    os.utime(options["path"], (1, 1))
    first = given(**options)
    assert given(**table([("a", "b")], "moved.tsv")).fingerprint == first.fingerprint
    assert len(reads) == 1
    zipped = options | {"path": write(gzip.compress(b"a\tb\r\n"), "data.gz")}
    assert given(**zipped).fingerprint == first.fingerprint
    os.utime(table([("a", "c")])["path"], (1, 1))
    assert list(given(**options)) == [{"source": "a", "target": "c"}]
    assert given(**options).fingerprint != first.fingerprint


def test_an_edited_plugin_reads_again(given, table, reads, monkeypatch):
    first = given(**table(numbered(2)))
    edited = replace(registry().plugin_of(Tsv), source="edited")
    monkeypatch.setattr(registry(), "plugin_of", lambda _: edited)
    assert given(**table(numbered(2))).fingerprint == first.fingerprint
    assert len(reads) == 2


def test_readers_at_once_share_one_reading(given, table, reads):
    options = table(numbered(3000))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: len(given(**options)), range(3))) == [3000] * 3
    assert len(reads) == 1


def test_a_failed_reading_leaves_nothing(given, table, cache):
    with pytest.raises(PlaitError, match="tsv:2001: has 3 columns"):
        given(**table([*numbered(2000), ("a", "b\tc")]))
    assert {path.suffix for path in (cache / "splits").iterdir()} <= {".lock"}


def test_a_file_edited_while_it_is_read(given, table, monkeypatch):
    read = Tsv.read
    monkeypatch.setattr(Tsv, "read", lambda self: table(numbered(3)) and read(self))
    with pytest.raises(PlaitError, match="changed while"):
        given(**table(numbered(2)))


def test_a_format_that_gives_no_text(given, table, monkeypatch):
    monkeypatch.setattr(Tsv, "read", lambda _: iter([{"source": "a", "target": 1}]))
    with pytest.raises(PlaitError, match="the format tsv must give text"):
        given(**table(numbered(2)))


def test_datasets_opens_the_cache_and_a_damaged_one_is_rebuilt(given, table, cache):
    import datasets

    rows = list(given(**table(numbered(3))))
    [file] = cache.rglob("*.arrow")
    assert datasets.Dataset.from_file(str(file)).to_list() == rows
    file.write_bytes(file.read_bytes()[:-30])
    assert list(given(**table(numbered(3)))) == rows


def test_a_cache_that_cannot_be_written(given, table, write, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", write("a file"))
    with pytest.raises(PlaitError, match="Set PLAIT_CACHE"):
        given(**table(numbered(2)))


def test_a_folder_is_no_file(given, tmp_path):
    with pytest.raises(PlaitError, match="is a folder"):
        given(type="tsv", path=str(tmp_path))


def test_limit_and_swapped_columns(given, table):
    split = given({"source": "target", "target": "source"}, **table(numbered(5)), limit=2)
    assert list(split) == [{"source": "t0", "target": "s0"}, {"source": "t1", "target": "s1"}]


def test_the_test_split_needs_no_training_files(corpus, table):
    data = corpus({"train": {"type": "tsv", "path": "gone.tsv"}, "test": table(numbered(2))})
    assert len(data.split("test")) == 2
    assert data.split("test") is data.split("test")
    assert corpus({"train": {"type": "tsv", "path": "gone.tsv"}}).split("test") is None


def test_a_missing_validation_split_is_held_out_with_a_notice(corpus, table, caplog):
    splits = split_sets(corpus({"train": table(numbered(200))}))
    assert len(splits["valid"]) == 10
    assert sorted(splits["train"] + splits["valid"]) == sorted(numbered(200))
    assert splits["valid"] not in (numbered(200)[:10], numbered(200)[-10:])
    assert "10 of the 200" in caplog.text
    assert [default_valid_size(range(total), 0, None) for total in (2, 10**6)] == [1, 1000]


def test_holding_out_keeps_equal_inputs_together_and_labels_in_proportion(corpus, table):
    labels = ["a"] * 300 + ["b"] * 150 + ["c"] * 50
    rows = [(f"s{n}", label) for n, label in enumerate(labels) for _ in range(1 + n % 2)]
    data = {"train": table([*rows, ("lone", "rare")]), "split": {"valid": 100, "test": 0.2}}
    splits = split_sets(corpus(data, label="target"))
    assert [len(splits[name]) for name in SPLITS] == [501, 100, 150]
    assert sum(len({source for source, _ in rows}) for rows in splits.values()) == 501
    assert ("lone", "rare") in splits["train"]
    for rows in splits.values():
        counts = Counter(label for _, label in rows)
        for label, share in {"a": 0.6, "b": 0.3, "c": 0.1}.items():
            assert abs(counts[label] - share * len(rows)) <= 2


def test_only_the_seed_moves_a_held_out_test_split(corpus, table):
    def test(rows, **split):
        return set(
            split_sets(corpus({"train": table(rows), "split": {"test": 10, **split}}))["test"]
        )

    rows = numbered(100)
    assert test(rows) == test(rows[::-1]) == test(rows, valid=30) != test(rows, seed=1)


@pytest.mark.parametrize(
    ("rows", "split"),
    [(numbered(1), {}), ([("a", "b")] * 50, {}), (numbered(9), {"valid": 5, "test": 4})],
)
def test_too_small_to_split(corpus, table, rows, split):
    with pytest.raises(PlaitError, match="too small to split"):
        corpus({"train": table(rows), "split": split}).split("train")


@pytest.mark.parametrize("name", ["valid", "test", "seed"])
def test_holding_out_what_is_given_is_refused(corpus, name):
    formats = {split: {"type": "tsv", "path": split} for split in SPLITS}
    with pytest.raises(OptionError, match=f"^{name}: "):
        corpus(formats | {"split": {name: 1}})
