"""One split of a corpus, read once and then served from the cache."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from plait.data.entries import Facts, chunks, entry
from plait.interfaces.batch import Row
from plait.messages import log, notice

ROWS = "rows.arrow"
"""An Arrow stream, as `datasets` keeps. pyarrow alone reads it, and is far quicker to import."""


class Split:
    """Rows keyed by the task's fields. `read` gives at least one, unless `key` is in the cache.

    Attributes:
        fingerprint: a hash of the rows. Moving, compressing or re-encoding a file keeps it; any
            change of content, options or carving that alters a row does not.
    """

    def __init__(self, name: str, key: object, read: Callable[[], Iterable[Row]]) -> None:
        import pyarrow as pa

        self.name = name
        with _overheard() as said:
            folder, facts = entry("splits", key, lambda empty: _write(empty, read(), said))
        # Kept open, so that the cache can be deleted meanwhile. Mapped, it would fill memory.
        self._file = pa.OSFile(str(folder / ROWS))
        self._count: int = facts["count"]
        self.fingerprint: str = facts["fingerprint"]
        for message in facts["notices"]:  # what a format said of a file still holds
            if message not in said:
                notice(message)

    def __len__(self) -> int:
        return self._count

    def __deepcopy__(self, _: object) -> "Split":
        return self  # it never changes, and an open file cannot be copied

    def __iter__(self) -> Iterator[Row]:
        import pyarrow as pa

        for batch in pa.ipc.open_stream(self._file.get_stream(0, self._file.size())):
            yield from batch.to_pylist()


def _write(folder: Path, rows: Iterable[Row], notices: list[str]) -> Facts:
    import pyarrow as pa

    pieces = chunks(rows)
    first = next(pieces)
    schema = pa.schema(dict.fromkeys(first[0], pa.string()))
    content, count = hashlib.sha256(), 0
    with (folder / ROWS).open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for chunk in chain([first], pieces):
            content.update("".join(map(json.dumps, chunk)).encode())
            writer.write_batch(pa.RecordBatch.from_pylist(chunk, schema=schema))
            count += len(chunk)
    return {"count": count, "fingerprint": content.hexdigest()[:32], "notices": notices}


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
