"""Turns an example that holds a long text's windows into a row for each window.

Such an example has its windows end to end in `source` (or `target`) and `SIDE.segments`, and their
lengths in `windows`. An example that fits in one has no lengths.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from plait.data.batching import SPELLINGS
from plait.interfaces.batch import TEXT_OF_WINDOW, WINDOWS


def split_windows(columns: Mapping[str, Sequence[Any]]) -> Mapping[str, Sequence[Any]]:
    """Return a batch's columns with a row for each window. Labels and the like are repeated."""
    if WINDOWS not in columns:
        return columns
    others = {name: rows for name, rows in columns.items() if name != WINDOWS}
    if not any(map(len, columns[WINDOWS])):
        return others
    side = "source" if "source" in columns else "target"
    spans = [
        (row, start, end)
        for row, (ids, lengths) in enumerate(zip(columns[side], columns[WINDOWS], strict=True))
        for start, end in pairwise([0, *accumulate(lengths if len(lengths) else [len(ids)])])
    ]
    split: dict[str, Sequence[Any]] = {TEXT_OF_WINDOW: [[row] for row, _, _ in spans]}
    for name, rows in others.items():
        if name in (side, f"{side}.segments"):
            split[name] = [rows[row][start:end] for row, start, end in spans]
        elif name == side + SPELLINGS:
            split[name] = [_spellings_in(rows[row], start, end) for row, start, end in spans]
        else:
            split[name] = [rows[row] for row, _, _ in spans]
    return split


def _spellings_in(packed: Sequence[int], start: int, end: int) -> list[int]:
    """Return the entries of `with_spellings` for the tokens from `start` to `end`."""
    kept, at = [], 0
    while at < len(packed) and packed[at] < end:
        place, stop = packed[at], at + 2 + packed[at + 1]
        if place >= start:
            kept += [place - start, *packed[at + 1 : stop]]
        at = stop
    return kept
