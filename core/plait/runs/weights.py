"""Tensors to and from safetensors files. Nothing is pickled."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from plait.errors import PlaitError, explain
from plait.files import PARTIAL, atomic, remove
from plait.runs.formats import FORMAT, upgraded

HEADER = "plait"
"""The one key of the metadata: safetensors writes several in an order that does not repeat."""
_DAMAGE = safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """The model's own tensors by name. One that is tied appears once, under its first name."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first.setdefault(id(tensor), (name, tensor))
    return {name: tensor.detach() for name, tensor in first.values()}


def mismatches(weights: Mapping[str, Tensor], model: nn.Module) -> list[str]:
    """What keeps `weights` from filling `model` exactly."""
    given = {name: list(tensor.shape) for name, tensor in weights.items()}
    wanted = {name: list(tensor.shape) for name, tensor in weights_of(model).items()}
    wanted |= {name: given[name] for name in _unsized(model) if name in given}
    return [
        f"{name} is {given.get(name, 'missing')} where the recipe needs {wanted.get(name, 'none')}"
        for name in wanted | given
        if given.get(name) != wanted.get(name)
    ]


def listed(items: Sequence[str], between: str = ", ") -> str:
    """The first few, and how many follow."""
    rest = [f"and {len(items) - 4} more"] if len(items) > 4 else []
    return between.join([*items[:4], *rest])


def fill(model: nn.Module, weights: Mapping[str, Tensor], file: object) -> None:
    if wrong := mismatches(weights, model):
        raise PlaitError(
            f"these weights do not fit the model: {listed(wrong, '; ')}. "
            "A trained model's shape cannot be overridden.",
            file=file,
        )
    refuse_nan(weights, file)
    for name in _unsized(model):
        model.get_buffer(name).resize_(weights[name].shape)
    model.load_state_dict(weights, strict=False)  # a tied tensor's second name is absent


def _unsized(model: nn.Module) -> list[str]:
    """Buffers that were built empty, since only training tells their size."""
    stored = model.state_dict(keep_vars=True)
    return [name for name, each in model.named_buffers() if not each.numel() and name in stored]


def digest(tensors: Mapping[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(name.encode())
        hashed.update(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:16]


def _checksum(version: int, tensors: Mapping[str, Tensor], notes: object) -> str:
    if version == 1:
        return digest(tensors)
    layout = [[name, str(each.dtype), each.shape] for name, each in sorted(tensors.items())]
    return hashlib.sha256(json.dumps([digest(tensors), layout, notes]).encode()).hexdigest()[:16]


def refuse_nan(tensors: Mapping[str, Tensor], file: object = None) -> None:
    """Raise if a weight is NaN. Infinity is allowed, since it may be the logarithm of zero."""
    floats = ((name, each) for name, each in tensors.items() if each.is_floating_point())
    if broken := [name for name, each in floats if each.numel() and each.amax().isnan()]:
        raise PlaitError(
            f"these weights hold NaN, so the model's answers would mean nothing: {listed(broken)}. "
            "Its training has probably diverged. Use earlier weights, or train it again with a "
            "lower learning rate.",
            file=file,
        )


def write(
    file: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None
) -> None:
    """Save atomically, with JSON `notes`, the format and a checksum."""
    # safetensors refuses shared storage, such as cuDNN's flattened RNN weights.
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    apart = {
        name: tensor.to("cpu", copy=users[tensor.untyped_storage().data_ptr()] > 1).contiguous()
        for name, tensor in tensors.items()
    }
    notes = json.loads(json.dumps(notes or {}))
    facts = {"format": FORMAT, "checksum": _checksum(FORMAT, apart, notes), "notes": notes}
    header = {HEADER: json.dumps(facts)}
    with atomic(file) as partial:
        # safetensors writes a private file under a name of its own. Here, a kill leaves no litter.
        scratch = partial.with_suffix(f".folder{PARTIAL}")
        try:
            scratch.mkdir(exist_ok=True)
            safetensors.torch.save_file(apart, written := scratch / file.name, header)
            written.chmod(scratch.stat().st_mode & 0o666)
            written.replace(partial)
        except safetensors.SafetensorError as error:  # which is how it reports a full disk
            raise OSError(str(error)) from error
        finally:
            remove(scratch)


def read(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes. safetensors refuses a header that claims more than is there."""
    try:
        with safetensors.safe_open(file, "pt") as opened:
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
            metadata = opened.metadata() or {}
        if not any('"checksum"' in each or key == HEADER for key, each in metadata.items()):
            return tensors, metadata  # another tool wrote it
        facts = dict(json.loads(metadata[HEADER]))
        stored = upgraded("weights", facts | {"tensors": tensors}, file)
        if facts["checksum"] != _checksum(facts["format"], tensors, facts["notes"]):
            raise ValueError("its checksum is wrong")
        return stored["tensors"], stored["notes"]
    except _DAMAGE as error:
        raise PlaitError(
            f"is missing or damaged ({explain(error)}). Restore it from a copy, or train again.",
            file=file,
        ) from error
