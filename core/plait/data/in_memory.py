"""Lets a split be given from Python as a Dataset, a data frame or a list of dicts."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from plait.data.cache import cached
from plait.data.lines import hash_file
from plait.data.splits import SPLITS, key_of
from plait.errors import PlaitError, explain

CACHE_KIND, FILE = "records", "train.parquet"


def with_files(sections: Mapping[str, Any], above: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a recipe's sections or overrides, with each split in memory replaced by a format.

    A recipe is plain data, so the records are saved in the cache, under a hash of their content. A
    split is either the records themselves, or a mapping of `records` and the format's options.
    """
    result = {}
    for name, value in sections.items():
        key = (*above, *str(name).split("."))
        if (key[-2:-1] == ("data",) and key[-1] in SPLITS) or key[-3:-1] == ("data", "tests"):
            options = dict(value) if isinstance(value, Mapping) else {"records": value}
            if _is_table(records := options.pop("records", None)):
                path = _save(records, ".".join(key))
                # As in a CSV file, -1 means the same in every split: a label, if train has it.
                saved = {"type": "hub", "path": str(path), "split": "train", "unlabelled": False}
                value = saved | options
        elif isinstance(value, Mapping):
            value = with_files(value, key)
        result[name] = value
    return result


def is_saved_records(path: object) -> bool:
    """Return whether `path` is the cache's copy of records that were given from Python."""
    folder = Path(str(path))
    return folder.parent.name == CACHE_KIND and bool(re.fullmatch("[0-9a-f]{32}", folder.name))


def require_saved_records(split: str, path: object) -> None:
    """Raise if `path` names records that were given from Python and are no longer in the cache."""
    if is_saved_records(path) and not (folder := Path(str(path))).exists():
        raise PlaitError(
            f"{key_of(split)} was given from Python, and its copy in the cache is gone. Give the "
            'same records again, as in plait.load(run, {"data": ...}).',
            file=folder,
        )


def _is_table(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(each, Mapping) for each in value)
    return hasattr(value, "column_names") or hasattr(value, "columns")


def _save(records: Any, key: str) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, FILE)
        try:
            dataset = _as_dataset(records, key)
            tables = dataset.with_format("arrow").iter(batch_size=10_000)
            first = next(tables)
            schema = dataset.features.arrow_schema if dataset.features else first.schema
            with pq.ParquetWriter(file, schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table)
        except (pa.ArrowException, TypeError, ValueError, AttributeError, StopIteration) as error:
            raise PlaitError(
                f"{key}: these records do not form a table ({explain(error)}). Give at least one "
                "record, and values of one type in each column."
            ) from error
        return cached(CACHE_KIND, hash_file(file), lambda new: _move(file, new))


def _as_dataset(records: Any, key: str) -> Any:
    import datasets
    import pyarrow as pa

    if isinstance(records, datasets.Dataset) and records.format["type"] == "custom":
        raise PlaitError(f"{key}: Plait does not apply `with_transform`. Use `map` instead.")
    if isinstance(records, datasets.Dataset | datasets.IterableDataset):
        return records
    if isinstance(records, list | tuple):
        return datasets.Dataset(pa.Table.from_struct_array(pa.array(records, from_pandas=True)))
    return datasets.Dataset(pa.table(records))


def _move(file: Path, folder: Path) -> None:
    shutil.move(file, folder / FILE)
