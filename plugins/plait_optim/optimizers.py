"""AdamW and SGD, and the parameter groups that all optimizers use."""

from typing import Any

import torch
from torch import nn

from plait.interfaces import Optimizer, option


class AdamW(Optimizer, name="adamw"):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    class Options(Optimizer.Options):
        lr: float = option(1e-3, "Peak learning rate.", gt=0)
        beta1: float = option(0.9, "Decay of the gradient's running mean.", ge=0, lt=1)
        beta2: float = option(0.98, "Decay of its square's running mean.", ge=0, lt=1)
        eps: float = option(1e-8, "Added to the denominator.", gt=0)
        weight_decay: float = option(0.01, "Decay of matrices, times the learning rate.", ge=0)

    options: Options

    def create(self, model: nn.Module) -> torch.optim.Optimizer:
        options, parameters = self.options, trainable(model)
        return torch.optim.AdamW(
            by_decay(parameters, options.weight_decay),
            lr=options.lr,
            betas=(options.beta1, options.beta2),
            eps=options.eps,
            fused=can_fuse(parameters),
        )


class Sgd(Optimizer, name="sgd"):
    """Stochastic gradient descent, with optional momentum."""

    class Options(Optimizer.Options):
        lr: float = option(0.5, "Peak learning rate.", gt=0)
        momentum: float = option(0.0, "Share of the last step that is kept.", ge=0, lt=1)
        nesterov: bool = option(False, "Use Nesterov's form of momentum.")
        weight_decay: float = option(0.0, "L2 penalty on matrices.", ge=0)

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.nesterov and not options.momentum:
            raise options.refuse("nesterov", "there is no `momentum` to apply it to. Try 0.9.")

    def create(self, model: nn.Module) -> torch.optim.Optimizer:
        options, parameters = self.options, trainable(model)
        return torch.optim.SGD(
            by_decay(parameters, options.weight_decay),
            options.lr,
            options.momentum,
            nesterov=options.nesterov,
            # Fused, fp16's scaler need not wait for a GPU; but a skipped step would spoil momentum.
            fused=not options.momentum and all(each.is_cuda for each in parameters),
        )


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
