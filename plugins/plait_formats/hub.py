"""Data sets from the Hugging Face Hub, or from a folder laid out like one."""

import glob
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from plait import PlaitError, notice
from plait.errors import explain
from plait.interfaces import File, Row, option
from plait_formats.annotations import Entry, Fault
from plait_formats.base import Nested, as_text, find

COMMIT = re.compile("[0-9a-f]{40}")
MINUS_ONE = ("-1", "-1.0")
LABELS_INSPECTED = 200_000


class Hub(Nested, name="hub"):
    """One split of a Hugging Face data set, by name.

    Each of the task's fields is an option that names its column: `source: translation.de` or
    `text: [title, body]`. Class labels are read as their names.
    """

    class Options(Nested.Options):
        alternatives = ("name", "path")
        name: str | None = option(None, "The data set's name on the Hub, such as wmt/wmt14.")
        path: File | None = option(None, "A folder that holds the data set, in place of a name.")
        config: str | None = option(None, "Which configuration, where there are several.")
        # With a default, forgetting it would score a model on its training data.
        split: str = option(..., "Which of the data set's splits, such as train or validation.")
        revision: str | None = option(None, "A commit, tag or branch. By default, the latest.")
        unlabelled: bool | None = option(
            None,
            "Whether the label -1 means that a record has none. By default it does, unless the "
            "training split's labels are -1, 0 and 1, or include other negative numbers.",
        )

    options: Options

    def __init__(self, options: Options, fields: tuple[str, ...]) -> None:
        super().__init__(options, fields)
        self.origin = options.path or options.name or ""
        if bool(options.name) == bool(options.path):
            raise options.refuse(None, "give either a `name` on the Hub or a folder's `path`.")
        if options.path and options.revision:
            raise options.refuse("revision", "a folder has no revisions. Remove it.")
        for field, columns in self.columns.items():
            if any(isinstance(column, int) for column in columns):
                raise options.refuse(field, "a data set's columns have names, not numbers.")

    def revision(self) -> str:
        """A folder's content, or the Hub's commit."""
        if not self.options.path and not Path(self.origin).is_dir():
            return self._commit
        if not (folder := Path(self.origin)).is_dir():
            raise PlaitError("no such folder. Name the one that holds the data set.", file=folder)
        content = hashlib.sha256()
        with self._explained():
            for file in sorted(filter(Path.is_file, folder.rglob("*"))):
                if not (inner := file.relative_to(folder).as_posix()).startswith("."):
                    with file.open("rb") as stream:
                        content.update(f"{inner}\0".encode())
                        content.update(hashlib.file_digest(stream, "sha256").digest())
        return content.hexdigest()

    def read(self) -> Iterator[Row]:
        return self.rows_of(self._entries())

    def named(self, row: Row, fault: Fault) -> Row:
        if row.get("label") in MINUS_ONE and self._minus_one_is_unlabelled:
            row = row | {"label": ""}
        return super().named(row, fault)

    def _entries(self) -> Iterator[Entry]:
        for number, record in enumerate(self._records(self.options.split), 1):
            yield self.entry(record, f"{self.origin}, record {number}")

    def _records(self, split: str, fallback: str | None = None) -> Iterator[Any]:
        """Yield a split's records, or those of `fallback` if the data set has no such split."""
        with self._explained(), TemporaryDirectory() as scratch:
            data = self._load(scratch, None if fallback else split)
            if fallback:
                data = data[split if split in data else fallback]
            if data.features:
                data = data.decode(False)  # images and sound stay bytes
            for record in data:
                yield _with_class_names(record, data.features)

    @cached_property
    def _minus_one_is_unlabelled(self) -> bool:
        """The training split decides, so that -1 means the same in every split."""
        if self.options.unlabelled is not None:
            return self.options.unlabelled
        if self.classes:
            return not set(MINUS_ONE) & set(self.classes)
        records = islice(self._records("train", self.options.split), LABELS_INSPECTED)
        column = self.columns["label"][0]
        labels = {as_text(find(record, column)).removesuffix(".0") for record in records} - {""}
        if any(re.match(r"-\d", label) for label in labels - {"-1"}):
            return False
        if "-1" not in labels or labels == {"-1"}:
            return True
        unlabelled = not labels <= {"-1", "0", "1"}
        if unlabelled or "0" in labels:
            meaning = "no label" if unlabelled else "a label like any other"
            notice(
                f"{self.origin}: the label -1 is read as {meaning}. "
                f"If that is wrong, set `unlabelled: {as_text(not unlabelled)}`."
            )
        return unlabelled

    @cached_property
    def _commit(self) -> str:
        from huggingface_hub import HfApi

        if COMMIT.fullmatch(revision := self.options.revision or "main"):
            return revision  # so that a cached split needs no network
        with self._explained():
            return str(HfApi().dataset_info(self.origin, revision=revision, timeout=30).sha)

    def _load(self, scratch: str, split: str | None) -> Any:
        import datasets

        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or a folder, too, calls the network
        datasets.disable_progress_bars()
        origin, local = self.origin, Path(self.origin).is_dir()
        if local and glob.has_magic(whole := str(Path(origin).resolve())):
            # The library would take the brackets in a folder's name for a pattern.
            origin = shutil.copytree(whole, f"{scratch}/data", copy_function=os.symlink)
        # Streamed, because the library's own cache would be a second copy that misses edits.
        return datasets.load_dataset(
            origin,
            self.options.config,
            split=split,
            revision=None if local else self._commit,
            streaming=True,
            cache_dir=scratch,
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PlaitError:
            raise
        except Exception as error:  # from any of several libraries and their file readers
            mend = "Check `config` and `split`."
            if not self.options.path:
                mend += " Check `name` and the network too, or download it and give its `path`."
            raise PlaitError(
                f"the data set could not be read ({explain(error)}). {mend}", file=self.origin
            ) from error


def _with_class_names(value: Any, feature: Any) -> Any:
    """`value` with each class's number replaced by its name. Unlabelled records (-1) get none."""
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: _with_class_names(item, feature.get(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_class_names(item, getattr(feature, "feature", None)) for item in value]
    if isinstance(value, int) and hasattr(feature, "names"):
        return feature.names[value] if value >= 0 else None
    return value
