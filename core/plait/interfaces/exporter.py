"""Writes a run for another tool to read."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from plait.interfaces.part import Part

if TYPE_CHECKING:
    from plait.runs.run import Run


class Exporter(Part, kind="exporter"):
    """What `plait export --to` names."""

    @abstractmethod
    def write(self, run: "Run", path: Path) -> None:
        """Create the file or folder `path`, or refuse, by name, what the format cannot express.

        `path` is temporary and has the final name. A file named .gz is compressed afterwards.
        """
