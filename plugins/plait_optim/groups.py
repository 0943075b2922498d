"""Sorts a model's parameters by how they should be treated."""

from typing import Any

from torch import nn


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def by_decay(parameters: list[nn.Parameter], weight_decay: float) -> list[dict[str, Any]]:
    """Weight decay applies to matrices. Biases and gains are left alone."""
    groups = [
        {"params": [each for each in parameters if each.dim() > 1], "weight_decay": weight_decay},
        {"params": [each for each in parameters if each.dim() <= 1], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def can_fuse(parameters: list[nn.Parameter]) -> bool:
    return all(each.device.type in ("cpu", "cuda") for each in parameters)
