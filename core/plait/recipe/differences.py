"""What sets two recipes apart."""

import json
from typing import Any

from plait.interfaces.options import FILE, Options, slots


def settings(options: Options) -> dict[str, Any]:
    """All that bears on what a run learns, by dotted key.

    Neutral options are left out, and so are paths: files count by their content.
    """
    found: dict[str, Any] = {"type": options.part.name} if options.part else {}
    declared = slots(type(options))
    for name, value in options:
        slot = declared.get(name)
        if slot and (slot.neutral or FILE in slot.types):
            continue
        if isinstance(value, Options):
            found |= {f"{name}.{key}": item for key, item in settings(value).items()}
        elif slot and slot.options and slot.many:
            for index, nested in enumerate(value):
                found |= {f"{name}.{index}.{key}": item for key, item in settings(nested).items()}
        else:
            found[name] = value
    return found


def differences(old: Options, new: Options) -> list[str]:
    """Lines such as `train.epochs: 8 → 10`. A part of another type counts as one change."""
    before, after = settings(old), settings(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    swapped = tuple(key.removesuffix("type") for key in changed if key.endswith(".type"))
    return [
        f"{key}: {_show(before.get(key))} → {_show(after.get(key))}"
        for key in changed
        if not any(key.startswith(part) and key != f"{part}type" for part in swapped)
    ]


def _show(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
