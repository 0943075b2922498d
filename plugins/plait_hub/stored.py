"""Reads a checkpoint's tensors."""

import pickle
from pathlib import Path

import torch
from torch import Tensor

from plait import PlaitError
from plait_hub.checkpoint import Checkpoint, damaged

SAFETENSORS = "model.safetensors"
PICKLE = "pytorch_model.bin"


def read_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """From one file or from shards."""
    for name in SAFETENSORS, PICKLE:
        if file := checkpoint.find(name):
            return _read(file)
        if index := checkpoint.json(f"{name}.index.json"):
            shards = map(checkpoint.need, sorted(set(index.get("weight_map", {}).values())))
            return {key: tensor for shard in shards for key, tensor in _read(shard).items()}
    raise checkpoint.error(
        f"has neither {SAFETENSORS} nor {PICKLE}. Choose a checkpoint with weights for PyTorch."
    )


def _read(file: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        # Most Marian models come only as pickles. `weights_only` keeps these from running code.
        return dict(torch.load(file, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise PlaitError(
            "is damaged, or holds more than tensors, and reading the rest could run code. "
            f"Use a copy of the checkpoint that has a {SAFETENSORS}.",
            file=file,
        ) from error
    except Exception as error:  # A pickle can raise any kind.
        raise damaged(file, error) from error
