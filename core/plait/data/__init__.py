"""Takes records from files to batches. What a format plugin needs is exported here."""

from plait.data.lines import read_lines
from plait.errors import explain, suggest

__all__ = ["explain", "read_lines", "suggest"]
