"""Takes records from files to batches."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plait.data.lines import read_lines

if TYPE_CHECKING:
    from plait.data.batching import in_batches
else:

    def __getattr__(name: str) -> Any:
        """Reading lines must not wait for torch."""
        if name != "in_batches":
            raise AttributeError(f"module 'plait.data' has no attribute {name!r}")
        return import_module("plait.data.batching").in_batches


__all__ = ["in_batches", "read_lines"]
