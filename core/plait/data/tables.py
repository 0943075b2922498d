"""Tables in the cache, as the memory-mapped Arrow streams that `datasets` keeps.

`datasets.Dataset.from_file` opens one. They are written and read with pyarrow alone, which spares
every command the seconds that importing `datasets` takes.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from plait.errors import PlaitError, explain

CHUNK = 1024
"""The number of records that are in memory at once."""

Item = TypeVar("Item")


def chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, CHUNK)):
        yield chunk


def write_table(folder: Path, records: Iterable[dict[str, Any]], dtype: Any) -> int:
    """Write records that share their keys and hold one Arrow type, and count them."""
    import pyarrow as pa

    pieces = chunks(records)
    first = next(pieces, [])
    if not first:
        return 0
    schema = pa.schema(dict.fromkeys(first[0], dtype))
    count = 0
    with (folder / "table.arrow").open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for chunk in chain([first], pieces):
            columns = [[record[name] for record in chunk] for name in schema.names]
            writer.write_batch(pa.record_batch(columns, schema=schema))
            count += len(chunk)
    return count


def write_facts(folder: Path, count: int, **facts: object) -> None:
    """Record what was learnt while the table of `count` records was written."""
    (folder / "facts.json").write_text(json.dumps({"count": count, **facts}), encoding="utf-8")


def open_table(folder: Path) -> tuple[Any, dict[str, Any]]:
    """The memory-mapped table, and its facts."""
    import pyarrow as pa

    try:
        facts = json.loads((folder / "facts.json").read_text(encoding="utf-8"))
        table = pa.ipc.open_stream(pa.memory_map(str(folder / "table.arrow"))).read_all()
        if len(table) != facts["count"]:
            raise ValueError("records are missing")
    except (OSError, ValueError) as error:
        raise PlaitError(
            f"this part of the cache is damaged ({explain(error)}). Delete it and run again.",
            file=folder,
        ) from error
    return table, facts
