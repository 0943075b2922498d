"""One split of a corpus, read once and then served from the cache."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from plait.data.cache import cached
from plait.data.tables import open_table, write_facts, write_table
from plait.interfaces.batch import Row
from plait.messages import log, notice


class Split:
    """Rows keyed by the task's fields. `read` gives at least one, unless `key` is in the cache.

    Attributes:
        fingerprint: a hash of the rows. Moving, compressing or re-encoding a file keeps it; any
            change of content, options or carving that alters a row does not.
    """

    def __init__(self, name: str, key: object, read: Callable[[], Iterable[Row]]) -> None:
        self.name = name
        with _overheard() as said:
            folder = cached("splits", key, lambda empty: _write(empty, read(), said))
        self._table, facts = open_table(folder)
        self.fingerprint: str = facts["fingerprint"]
        for message in facts["notices"]:  # what a format said of a file still holds
            if message not in said:
                notice(message)

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Row]:
        for batch in self._table.to_batches():
            columns = batch.to_pydict()
            for values in zip(*columns.values(), strict=True):
                yield dict(zip(columns, values, strict=True))


def _write(folder: Path, rows: Iterable[Row], notices: list[str]) -> None:
    import pyarrow as pa

    content = hashlib.sha256()

    def hashed(row: Row) -> Row:
        content.update(json.dumps(row).encode())
        return row

    count = write_table(folder, map(hashed, rows), pa.string())
    write_facts(folder, count, fingerprint=content.hexdigest()[:32], notices=notices)


@contextmanager
def _overheard() -> Iterator[list[str]]:
    """Collect the notices that are given meanwhile."""
    said: list[str] = []

    def hear(record: logging.LogRecord) -> bool:
        said.append(record.getMessage())
        return True

    log.addFilter(hear)
    try:
        yield said
    finally:
        log.removeFilter(hear)
