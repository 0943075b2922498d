"""Splits raw text into words, and packs per-word values into the strings that a row holds."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Literal

from plait import PlaitError
from plait.interfaces import Row

Rule = Literal["punctuation", "english", "whitespace"]
Span = tuple[int, int]

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
PUNCTUATION = r"\p{P}!-/:-@\[-`{-~"
"""What BERT counts as punctuation: Unicode's, and ASCII's symbols."""
JOINED = r"\p{Hangul}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""Scripts in which a space ends a phrase, or a word together with its particles."""
SINGLE_CHARACTER_WORDS = UNSPACED + PUNCTUATION
LETTER = rf"(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}])"
CLITIC = r"(?i:n['’]t|['’](?:s|m|d|re|ve|ll))\b"
ENGLISH = [
    r"(?:https?://|www\.)\S*[\w/]",
    r"(?<![\w.+-])[\w.+-]+@\w[\w.-]*\w",
    r"(?<!\w)[@#]\p{L}\w*",
    r"(?:\p{L}\.){2,}|(?:Mrs?|Ms|Dr|Prof|St|Jr|Inc|Corp|Ltd|vs)\.",
    r"\d+(?:[.,:/]\d+)+",
    CLITIC,
    r"(?i:can(?=not\b))",
    rf"{LETTER}+?(?={CLITIC})",
    rf"{LETTER}+(?:(?!{CLITIC})['’]{LETTER}+)?",
    r"[.!?]+|-+|[:;]-?[()DP](?!\w)",
    r"(?![\s\p{C}])\X",
]


def _words_around(characters: str) -> str:
    """Return a pattern that matches one of `characters` with its accents, or a run of others."""
    return rf"[{characters}]\p{{M}}*|[^\s\p{{C}}{characters}][^\s{characters}]*"


RULES = {
    "punctuation": _words_around(SINGLE_CHARACTER_WORDS),
    "english": "|".join(ENGLISH),
    "whitespace": r"\S+",
}


@cache
def pattern(source: str) -> re.Pattern[str]:
    r"""Compile an expression that uses Unicode properties such as \p{L}, which `re` lacks."""
    import regex  # type: ignore[import-untyped]

    compiled: re.Pattern[str] = regex.compile(source)
    return compiled


def find_words(text: str, rule: Rule) -> list[Span]:
    """Return each word's start and end offsets in the text."""
    return [word.span() for word in pattern(RULES[rule]).finditer(text)]


def expand_to_words(text: str, start: int, end: int) -> Span:
    """Expand a span to word boundaries, in the scripts that mark them with spaces."""
    found = (
        word.span()
        for word in pattern(_words_around(SINGLE_CHARACTER_WORDS + JOINED)).finditer(text)
    )
    words = [(a, b) for a, b in found if a < end and start < b]
    return (words[0][0], words[-1][1]) if words else (start, end)


def pack(items: Iterable[str]) -> str:
    """End each item with a tab, since a word may hold a space or be empty."""
    return "".join(f"{item}\t" for item in items)


def unpack(cell: str) -> list[str]:
    """Undo `pack`. A cell with no tab, as in a table, is split on spaces."""
    if "\t" not in cell:
        return cell.split()
    return [item.strip(" ") for item in cell.removesuffix("\t").split("\t")]


def per_word(row: Row, field: str) -> list[str]:
    """Return the items of a field, and check that there is one for each of the row's words."""
    words, items = unpack(row["words"]), unpack(row[field])
    if len(words) != len(items):
        raise PlaitError(
            f"the sentence {' '.join(words)!r:.80} has {len(words)} word(s) and {len(items)} "
            f"{field}. Give one for each word, with spaces between them."
        )
    return items
