"""AdamW and SGD, and the parameter groups that all optimizers use."""

from typing import Any

import torch
from torch import nn

from plait.interfaces import Optimizer, option


class AdamW(Optimizer, name="adamw"):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    class Options(Optimizer.Options):
        lr: float = option(1e-3, "Peak learning rate.", gt=0)
        beta1: float = option(0.9, "Decay rate of the first moment.", ge=0, lt=1)
        beta2: float = option(0.98, "Decay rate of the second moment.", ge=0, lt=1)
        eps: float = option(1e-8, "Added to the denominator.", gt=0)
        weight_decay: float = option(0.01, "Decoupled weight decay, applied to matrices.", ge=0)

    options: Options

    def create(self, model: nn.Module) -> torch.optim.Optimizer:
        options, parameters = self.options, trainable_parameters(model)
        return torch.optim.AdamW(
            weight_decay_groups(parameters, options.weight_decay),
            lr=options.lr,
            betas=(options.beta1, options.beta2),
            eps=options.eps,
            fused=can_fuse(parameters),
        )


class Sgd(Optimizer, name="sgd"):
    """Stochastic gradient descent, with optional momentum."""

    class Options(Optimizer.Options):
        lr: float = option(0.5, "Peak learning rate.", gt=0)
        momentum: float = option(0.0, "The momentum factor.", ge=0, lt=1)
        nesterov: bool = option(False, "Use Nesterov's form of momentum.")
        weight_decay: float = option(0.0, "L2 penalty on matrices.", ge=0)

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.nesterov and not options.momentum:
            raise options.refuse("nesterov", "Nesterov needs a `momentum` above 0. Try 0.9.")

    def create(self, model: nn.Module) -> torch.optim.Optimizer:
        options, parameters = self.options, trainable_parameters(model)
        return torch.optim.SGD(
            weight_decay_groups(parameters, options.weight_decay),
            options.lr,
            options.momentum,
            nesterov=options.nesterov,
            # Fusing saves fp16 a synchronisation, but a skipped step would corrupt the momentum.
            fused=not options.momentum and all(each.is_cuda for each in parameters),
        )


def trainable_parameters(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def weight_decay_groups(
    parameters: list[nn.Parameter], weight_decay: float
) -> list[dict[str, Any]]:
    """Return parameter groups that apply weight decay to matrices, but not to biases or norms."""
    groups = [
        {"params": [each for each in parameters if each.dim() > 1], "weight_decay": weight_decay},
        {"params": [each for each in parameters if each.dim() <= 1], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def can_fuse(parameters: list[nn.Parameter]) -> bool:
    return all(each.device.type in ("cpu", "cuda") for each in parameters)
