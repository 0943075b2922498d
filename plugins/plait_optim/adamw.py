"""AdamW (Loshchilov and Hutter 2019)."""

import torch
from torch import nn

from plait.interfaces import Optimizer, option
from plait_optim.groups import by_decay, can_fuse, trainable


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
