"""Names a study's runs by all that they depend on, and finds them again."""

import re
from collections import defaultdict
from pathlib import Path

from plait import fingerprints
from plait.data.cache import digest
from plait.fingerprints import parts_used
from plait.interfaces import Options
from plait.run_folder import RunFolder

NAME = re.compile(r"[^+]*-([0-9a-f]{10})(?:\+\d{1,9})?")
"""A label, a key, and `+2`, `+3` and so on if the same run was made again with other code."""


class Folders:
    """Other options or inputs give another key, and other code another number.

    So a stale run is never reused, and never lost.

    Attributes:
        releases: the other versions of Plait whose runs were given out.
    """

    def __init__(self, home: Path) -> None:
        self.home = home
        self.releases: set[str] = set()
        self._given: dict[str, Path] = {}
        self._stored: defaultdict[str, list[Path]] = defaultdict(list)
        for path in sorted(home.glob("*")):
            if name := NAME.fullmatch(path.name):
                self._stored[name[1]].append(path)

    def of(self, label: str, options: Options, *inputs: object) -> Path:
        """The folder for these options and inputs, whatever label it was first given."""
        key = digest(fingerprints.non_default(options), inputs)[:10]
        if key not in self._given:
            self._given[key] = self._reusable(key, parts_used(options)) or self._new(label, key)
        return self._given[key]

    def _reusable(self, key: str, parts: fingerprints.Parts) -> Path | None:
        begun, older = [], []
        for path in self._stored[key]:
            if (manifest := RunFolder(path).manifest()) is None:
                begun.append(path)
            elif not fingerprints.changed_code(manifest.parts, parts):
                if (release := fingerprints.other_release(manifest.parts, parts)) is None:
                    return path
                older.append((path, release))
        if len(older) == 1:  # of several, all but one had edited code, and nothing says which
            self.releases.add(older[0][1])
            return older[0][0]
        return next(iter(begun), None)

    def _new(self, label: str, key: str) -> Path:
        number = max(map(number_of, self._stored[key]), default=0) + 1
        return self.home / (f"{label}-{key}" if number == 1 else f"{label}-{key}+{number}")


def label_of(name: str) -> str:
    """Return what of an arm's or a study's name can stand in the name of a folder."""
    return re.sub(r"[^\w.=]+", "-", name).strip("-.")[:60]


def number_of(path: Path) -> int:
    return int(path.name.partition("+")[2] or 1)
