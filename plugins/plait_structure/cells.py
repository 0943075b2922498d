"""A row holds strings, so a sentence's words, or its tags, share one."""

from collections.abc import Iterable

from plait import PlaitError
from plait.interfaces import Row


def pack(items: Iterable[str]) -> str:
    """End each item with a tab, since a word may hold a space or be empty."""
    return "".join(f"{item}\t" for item in items)


def unpack(cell: str) -> list[str]:
    """What `pack` took. A cell with no tab, as in a table, is split on spaces."""
    if "\t" not in cell:
        return cell.split()
    return [item.strip(" ") for item in cell.removesuffix("\t").split("\t")]


def by_word(row: Row, field: str) -> list[str]:
    """A field that has one item for each of the row's words."""
    words, items = unpack(row["words"]), unpack(row[field])
    if len(words) != len(items):
        raise PlaitError(
            f"the sentence {' '.join(words)!r:.80} has {len(words)} word(s) and {len(items)} "
            f"{field}. Give one for each word, with spaces between them."
        )
    return items
