import json
import os
import socket
from contextlib import suppress
from types import SimpleNamespace

import datasets
import pytest
from huggingface_hub import HfApi

from plait import PlaitError
from plait.errors import OptionError
from plait_formats import Hub

FIELDS = ("text", "label")
COMMIT = "0123456789" * 4


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*address, **_):
        attempts.append(address)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts


@pytest.fixture
def reviews():
    columns = {"body": [{"de": "gut"}, {"de": "NA"}, {"de": "na ja"}], "label": [1, 0, -1]}
    features = {
        "body": {"de": datasets.Value("string")},
        "label": datasets.ClassLabel(names=["neg", "pos"]),
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_a_folder_with_class_labels(given, reviews, tmp_path, capfd):
    folder = tmp_path / "评论 [1]"
    folder.mkdir()
    with (folder / "test.parquet").open("wb") as file:
        reviews.to_parquet(file)
    capfd.readouterr()
    options = {"type": "hub", "path": str(folder), "split": "test", "text": "body.de"}
    rows = [tuple(row.values()) for row in given(FIELDS, **options)]
    assert rows == [("gut", "pos"), ("NA", "neg"), ("na ja", "")]
    assert capfd.readouterr() == ("", "")
    with pytest.raises(PlaitError, match=r"could not be read.*dev.*`split`"):
        given(FIELDS, **options | {"split": "dev"})
    with pytest.raises(PlaitError, match=r"record 1: has no column 'text', only 'body\.de'"):
        given(FIELDS, **options | {"text": None})
    with pytest.raises(PlaitError, match="no such folder"):
        given(FIELDS, **options | {"path": str(tmp_path / "absent")})


def test_an_edit_in_a_folder_is_seen(given, write, tmp_path):
    for word in ("old", "new"):
        os.utime(write(json.dumps({"text": word, "label": 1}), "set/train.jsonl"), (1, 1))
        split = given(FIELDS, type="hub", path=str(tmp_path / "set"), split="train")
        assert list(split) == [{"text": word, "label": "1"}]


def test_a_name_is_read_once_for_each_commit(given, reviews, monkeypatch):
    loads, latest = [], SimpleNamespace(sha=COMMIT)

    def load_dataset(name, config, *, split, revision, **_):
        loads.append((name, config, split, revision))
        return reviews.to_iterable_dataset()

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(HfApi, "dataset_info", lambda *_, **__: latest)
    options = {"type": "hub", "name": "a/b", "config": "de", "split": "train", "text": "body.de"}
    for latest.sha in (COMMIT, COMMIT, "f" * 40):
        assert list(given(FIELDS, limit=1, **options)) == [{"text": "gut", "label": "pos"}]
    assert loads == [("a/b", "de", "train", COMMIT), ("a/b", "de", "train", "f" * 40)]

    def unreachable(*_, **__):
        raise ConnectionError("unreachable")

    monkeypatch.setattr(HfApi, "dataset_info", unreachable)
    assert len(given(FIELDS, revision=COMMIT, **options)) == 3
    with pytest.raises(PlaitError, match=r"a/b: .*unreachable.*give its `path`"):
        given(FIELDS, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"name": "a/b", "path": "c"}, "either"),
        ({"path": "c", "revision": "v1"}, "no revisions"),
        ({"name": "a/b", "source": 1}, "names, not numbers"),
    ],
)
def test_invalid_hub_options_are_refused(corpus, options, message):
    with pytest.raises(OptionError, match=message):
        corpus({"train": {"type": "hub", "split": "train", **options}})


@pytest.mark.parametrize("split", ["test", "absent"])
def test_the_global_configuration_of_datasets_is_restored(split, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
    (tmp_path / "test.jsonl").write_text('{"text": "good", "label": "pos"}\n')
    bars_disabled = datasets.are_progress_bars_disabled()
    with suppress(PlaitError):
        next(Hub(Hub.Options(path=str(tmp_path), split=split), FIELDS).read())
    assert datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    assert datasets.are_progress_bars_disabled() == bars_disabled
