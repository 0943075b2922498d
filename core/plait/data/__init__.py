"""Takes records from files to batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plait.data.limits import Limits
from plait.data.lines import open_decompressed, read_lines, uncompressed_name
from plait.data.shipped import locate

__all__ = [
    "Limits",
    "in_batches",
    "locate",
    "open_decompressed",
    "read_lines",
    "uncompressed_name",
    "unknown_words",
]

if TYPE_CHECKING:
    from plait.data.batching import in_batches
    from plait.data.spellings import unknown_words
else:

    def __getattr__(name: str) -> Any:
        """Reading lines must not wait for torch."""
        homes = {"in_batches": "batching", "unknown_words": "spellings"}
        if name not in homes:
            raise AttributeError(f"module 'plait.data' has no attribute {name!r}")
        return getattr(import_module(f"plait.data.{homes[name]}"), name)
