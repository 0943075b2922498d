"""The one JSON file in which each of these tokenizers is saved."""

import hashlib
import json
from pathlib import Path
from typing import Any

from plait import PlaitError

NAME = "plait-tokenizer.json"
VERSION = 1


def write(folder: Path, content: dict[str, Any]) -> None:
    saved = {"version": VERSION, "sha256": _digest(content), "content": content}
    (folder / NAME).write_text(json.dumps(saved, ensure_ascii=False), encoding="utf-8")


def read(folder: Path) -> dict[str, Any]:
    """What `write` was given. A checksum guards it, since a shifted id would garble silently."""
    path = folder / NAME
    mend = "Restore it from a copy, or train again."
    try:
        saved = json.loads(path.read_bytes())
        version, intact = saved["version"], saved["sha256"] == _digest(saved["content"])
    except OSError as error:
        raise PlaitError(f"cannot be read ({error.strerror}). {mend}", file=path) from error
    except (ValueError, KeyError, TypeError) as error:
        raise PlaitError(f"is damaged or cut short. {mend}", file=path) from error
    if version != VERSION:
        raise PlaitError(f"has the unknown format version {version}. Upgrade Plait.", file=path)
    if not intact:
        raise PlaitError(f"is damaged: it has changed since it was saved. {mend}", file=path)
    content: dict[str, Any] = saved["content"]
    return content


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
