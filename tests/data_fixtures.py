"""Fixtures for the tests of corpora and formats."""

import pytest

from plait.data.corpus import Corpus, DataOptions
from plait.data.dataset import tokenize_split


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache for each test, since many are about what it holds."""
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("PLAIT_DATA", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def corpus():
    def corpus(data, columns=("source", "target"), label=None):
        columns = columns if isinstance(columns, dict) else {field: field for field in columns}
        options = DataOptions.model_validate(data)
        return Corpus(options, columns, inputs=tuple(columns)[:1], label=label)

    return corpus


@pytest.fixture
def given(corpus):
    """The split that one format's options give, with nothing carved."""

    def given(fields=("source", "target"), **options):
        return corpus({"train": options, "valid": options}, fields).split("train")

    return given


def tokenize(split, to_examples, key):
    """The split's examples, each of which counts for the length of its first column."""
    return tokenize_split(
        split, to_examples, key, count_tokens=lambda own: next(iter(own.values()))
    )
