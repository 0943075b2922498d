"""Labels as people type them: `Pos`, `pos` and `pos ` are one class, and so are `1` and `1.0`."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

MOST_NAMED = 10


def plain(label: str) -> str:
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded)


def classes_among(counts: Counter[str]) -> list[str]:
    """Each class by its commonest spelling, in alphabetical order but with 2 before 10."""
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[plain(label)].append(" ".join(label.split()))
    ordered = sorted(spellings, key=lambda key: re.sub(r"\d+", lambda n: n[0].zfill(20), key))
    return [spellings[key][0] for key in ordered]


class Index:
    """Finds a label among `names`: as it is spelt, or else as the only one that it could mean."""

    def __init__(self, names: Sequence[str]) -> None:
        alike = Counter(map(plain, names))
        self._exact = {name: n for n, name in enumerate(names)}
        self._loose = {plain(name): n for n, name in enumerate(names) if alike[plain(name)] == 1}

    def find(self, label: str) -> int | None:
        exact = self._exact.get(label.strip())
        return self._loose.get(plain(label)) if exact is None else exact


def listed(items: Iterable[str]) -> str:
    """The first few, for a message."""
    every = list(items)
    more = f" and {len(every) - MOST_NAMED:,} more" if len(every) > MOST_NAMED else ""
    return ", ".join(every[:MOST_NAMED]) + more


def quoted(labels: Iterable[str]) -> str:
    return listed(f"{label!r:.60}" for label in labels)
