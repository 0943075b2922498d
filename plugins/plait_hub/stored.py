"""Reads a checkpoint's tensors."""

import pickle
import zipfile
from pathlib import Path

import torch
from torch import Tensor

from plait import PlaitError
from plait_hub.checkpoint import Checkpoint, damaged

SAFETENSORS = "model.safetensors"
PICKLE = "pytorch_model.bin"


def read_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {key: tensor for file in tensor_files(checkpoint) for key, tensor in _read(file).items()}


def tensor_files(checkpoint: Checkpoint) -> list[Path]:
    """One file, or shards."""
    for name in SAFETENSORS, PICKLE:
        if file := checkpoint.find_alternative(name):
            return [file]
        if checkpoint.find_alternative(listing := f"{name}.index.json"):
            index = checkpoint.json(listing)
            try:
                shards = sorted(set(map(str, index["weight_map"].values())))
            except (KeyError, TypeError, AttributeError) as error:
                raise damaged(checkpoint.need(listing), error) from error
            return list(map(checkpoint.need, shards))
    raise checkpoint.error(
        f"has neither {SAFETENSORS} nor {PICKLE}. Choose a checkpoint with weights for PyTorch."
    )


def _read(file: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        # Most Marian models come only as pickles. `weights_only` keeps these from running code.
        _refuse_compressed(file)
        return dict(torch.load(file, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise PlaitError(
            "is damaged, or holds more than tensors, and reading the rest could run code. "
            f"Use a copy of the checkpoint that has a {SAFETENSORS}.",
            file=file,
        ) from error
    except Exception as error:  # A pickle can raise any kind.
        raise damaged(file, error) from error


def _refuse_compressed(file: Path) -> None:
    """torch packs nothing, and would unpack an archive to whatever size it claims."""
    with file.open("rb") as opened:
        is_archive = opened.read(4) == b"PK\x03\x04"
    if is_archive:
        with zipfile.ZipFile(file) as archive:
            claimed = sum(each.file_size for each in archive.infolist())
        if claimed > 4 * file.stat().st_size:
            raise ValueError(f"it claims to hold {claimed:,} bytes")
