"""Dependency trees as they are read, compared and written."""

from collections.abc import Callable, Sequence
from typing import Any

from plait import PlaitError
from plait.interfaces import Row
from plait_structure.cells import by_word
from plait_structure.words import Word

COMPARED: dict[str, Callable[[Word], object]] = {
    "las": lambda word: (word["head"], word["relation"].partition(":")[0]),
    "uas": lambda word: word["head"],
    "accuracy": lambda word: word["tag"],
}
"""What must match for each metric. As in the CoNLL 2018 shared task, nmod:poss is nmod."""


def heads_of(row: Row) -> list[int]:
    heads = by_word(row, "heads")
    for number, head in enumerate(heads, 1):
        if not head.isdecimal() or int(head) > len(heads) or int(head) == number:
            raise PlaitError(
                f"word {number} of {' '.join(row['words'].split())!r:.80} has the head {head!r}. "
                "Give another word's number, from 1, or 0 for the root."
            )
    return [int(head) for head in heads]


def words_of(row: Row) -> list[Word]:
    """A row's tree, in the form that the parser answers in."""
    columns: dict[str, Any] = {"head": heads_of(row), "relation": by_word(row, "relations")}
    if "tags" in row:
        columns["tag"] = by_word(row, "tags")
    return [dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)]


def line(texts: Sequence[str], words: Sequence[Word]) -> str:
    """A tree on one line: "Dogs/2/nsubj bark/0/root"."""
    pairs = zip(texts, words, strict=True)
    return " ".join(f"{text}/{word['head']}/{word['relation']}" for text, word in pairs)


def conllu(text: str, words: Sequence[Word]) -> str:
    """A sentence's lines. When it is printed, the blank line that ends a sentence follows."""
    lines = [f"# text = {' '.join(text.split())}\n"] if words else []
    for number, word in enumerate(words, 1):
        touches = number < len(words) and words[number]["start"] == word["end"]
        cells = [number, word["text"], "_", word.get("tag", "_"), "_", "_", word["head"]]
        cells += [word["relation"], "_", "SpaceAfter=No" if touches else "_"]
        lines.append("\t".join(map(str, cells)) + "\n")
    return "".join(lines)
