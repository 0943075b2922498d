"""Where a model computes, and in what precision."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from plait.interfaces import Batch
from plait.messages import notice
from plait.ops.hardware import has_bf16
from plait.recipe.options import RecipeOptions

_TYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Placement:
    def __init__(self, options: RecipeOptions) -> None:
        self.device = _device(options)
        self.scoring_type = _TYPES.get(options.precision, torch.float32)
        self.training_type = _TYPES.get(options.precision) or _fastest_type(self.device)
        check_precision(options, self.device.type)
        if options.precision == "bf16" and not has_bf16(self.device):
            notice(f"This {self.device.type} has no bf16 hardware; precision=auto is much faster.")

    def autocast(self, *, training: bool) -> AbstractContextManager[Any]:
        dtype = self.training_type if training else self.scoring_type
        return nullcontext() if dtype == torch.float32 else torch.autocast(self.device.type, dtype)

    def move(self, batch: Batch) -> Batch:
        return {name: tensor.to(self.device) for name, tensor in batch.items()}


def check_precision(options: RecipeOptions, device: str) -> None:
    if options.precision == "fp16" and device == "cpu":
        raise options.refuse("precision", "fp16 needs a GPU as the `device`. Use auto.")


def _device(options: RecipeOptions) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = [f"cuda:{index}" for index in range(gpus)]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(options.device, options.device)
    if name not in present:
        raise options.refuse(
            "device", f"this machine has no {options.device}. Use auto or {', '.join(present)}."
        )
    return torch.device(name)


def _fastest_type(device: torch.device) -> torch.dtype:
    if has_bf16(device):
        return torch.bfloat16
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return torch.float16 if has_tensor_cores else torch.float32
