"""Takes records from files to batches."""

from plait.data.batching import in_batches
from plait.data.lines import read_lines

__all__ = ["in_batches", "read_lines"]
