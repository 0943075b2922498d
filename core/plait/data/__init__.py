"""Takes records from files to batches. A format plugin needs only the line reader."""

from plait.data.lines import read_lines

__all__ = ["read_lines"]
