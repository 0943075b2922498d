"""Writes a run in another tool's format."""

import gzip
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from plait.errors import PlaitError
from plait.files import atomic
from plait.interfaces import Exporter
from plait.registry.catalog import registry

if TYPE_CHECKING:
    from plait.runs.run import Run


def export(run: "Run", to: str, path: Path) -> None:
    exporter = Exporter.build(registry().find("exporter", to).Options())
    if path.is_file() or any(path.glob("*")):
        raise PlaitError(
            "exists already, and is left alone. Name another, or delete it.", file=path
        )
    with atomic(path) as partial, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        written = Path(scratch, path.name)
        with run._scoring():
            exporter.write(run, written)
        if path.suffix == ".gz" and written.is_file():
            with written.open("rb") as plain, gzip.open(partial, "wb", compresslevel=6) as packed:
                shutil.copyfileobj(plain, packed)
        else:
            written.replace(partial)
