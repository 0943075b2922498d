"""Unicode chores that the tokenizers share."""

import re
from functools import cache

from plait import PlaitError

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
"""The scripts of Chinese and Japanese, for use inside a character class."""


@cache
def pattern(source: str) -> re.Pattern[str]:
    r"""Compile an expression that may use Unicode properties such as \p{L}, which `re` lacks."""
    import regex  # type: ignore[import-untyped]

    compiled: re.Pattern[str] = regex.compile(source)
    return compiled


def checked(text: str) -> str:
    """Refuse lone surrogates, which is how Python passes on bytes that it could not decode."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        near = text[max(error.start - 20, 0) : error.end + 20]
        raise PlaitError(f"The text {near!a} is not valid Unicode. Convert it to UTF-8.") from error
    return text
