"""Scripts that put no spaces between words, and how to split them without a dictionary."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from plait_tokenizers.base import pattern

SAMPLE_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Script:
    """A writing system. Its unit is a letter with its combining marks, or a Tibetan syllable.

    Attributes:
        characters: the content of a regular expression's character class.
        longest_mean_word: text with more units than this between spaces is not segmented.
        word_length: the number of units that covers most words.
        spaced: whether its writers normally do put spaces between words.
    """

    characters: str
    longest_mean_word: int
    word_length: int
    spaced: bool = False
    extent: str = r"\X"

    @property
    def unit(self) -> str:
        """Return a regular expression that matches one unit."""
        return rf"(?=[{self.characters}])(?=[\p{{L}}\p{{M}}\p{{Nl}}]){self.extent}"


SOUTHEAST_ASIAN = (
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Tai_Viet}"
    r"\p{Javanese}\p{Balinese}"
)
SCRIPTS = {
    # Unicode assigns Japanese's long vowel signs and half-width voicing marks to no script.
    "han": Script(r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}ーｰﾞﾟ", 3, 2),
    "southeast_asian": Script(SOUTHEAST_ASIAN, 5, 3),
    "tibetan": Script(r"\p{Tibetan}", 3, 2, extent=r"(?:(?=\p{Tibetan})[\p{L}\p{M}])+"),
    "hangul": Script(r"\p{Hangul}", 5, 2, spaced=True),
}
"""The keys are stored in saved tokenizers."""


def find_unsegmented(texts: Iterable[str], min_share: float) -> tuple[list[str], Iterator[str]]:
    """Return the scripts that the corpus writes without spaces, and an iterator over all `texts`.

    Only the start of the corpus is examined. The result excludes scripts that are already segmented
    into words, and those with less than `min_share` of the characters.
    """
    rest, sample, size = iter(texts), list[str](), 0
    while size < SAMPLE_CHARACTERS and (text := next(rest, None)) is not None:
        sample.append(text)
        size += len(text) + 1
    others = [text for text in sample if not text.isascii()]
    found = []
    for name, script in SCRIPTS.items():
        units, gaps, spaces = _count_gaps(others, script)
        may_come_later = not units and not script.spaced and size >= SAMPLE_CHARACTERS
        unsegmented = gaps > script.longest_mean_word * spaces or may_come_later
        if unsegmented and units >= min_share * size:
            found.append(name)
    return found, chain(sample, rest)


def _count_gaps(texts: list[str], script: Script) -> tuple[int, int, int]:
    """Count the units, the gaps between neighbouring units, and the gaps that hold a space."""
    present = pattern(f"[{script.characters}]").search
    # Tibetan ends a syllable with a tsheg, which is punctuation.
    units = pattern(rf"{script.unit}(?:་?(\s*)(?=({script.unit})))?").findall
    found = [each for text in texts if present(text) for each in units(text)]
    gaps = [space for space, following in found if following]
    return len(found), len(gaps), sum(map(bool, gaps))


class ScriptSplitter:
    """Splits text at the units of the named scripts."""

    def __init__(self, scripts: Iterable[str]) -> None:
        self.scripts = [SCRIPTS[name] for name in scripts]
        characters = "".join(script.characters for script in self.scripts)
        self._present = pattern(f"[{characters}]" if characters else "(?!)")
        self._unit = pattern(f"({'|'.join(script.unit for script in self.scripts) or '(?!)'})")
        self._word_lengths: dict[str, int] = {}

    def occur_in(self, text: str) -> bool:
        return bool(self.scripts) and not text.isascii() and bool(self._present.search(text))

    def split(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield each unit with True, and each run of text between units with False."""
        pieces = enumerate(self._unit.split(text))
        return ((piece, index % 2 == 1) for index, piece in pieces if piece)

    def word_length(self, token: str) -> int:
        """Return the `word_length` of the script that `token` starts with, or 0 if it is none."""
        first = token[:1]
        if first not in self._word_lengths:
            matching = (each for each in self.scripts if pattern(each.unit).match(first))
            self._word_lengths[first] = next((each.word_length for each in matching), 0)
        return self._word_lengths[first]
