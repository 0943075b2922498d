"""The interface of a recipe's `adapter` section."""

from abc import abstractmethod

from torch import Tensor, nn

from plait.registry.options import option
from plait.registry.part import Part


class Adapter(Part, nn.Module, kind="adapter"):
    """A few trainable weights that change what one frozen linear layer computes.

    Each layer in `targets` gets an adapter of its own, as its submodule `adapter`. A new adapter
    should leave the layer's output as it was. The constructor reads the widths from `layer`, whose
    weights are not loaded yet. It must not keep a reference to it.
    """

    default_name = "lora"

    class Options(Part.Options):
        targets: list[str] | None = option(
            None,
            "The linear layers to adapt, each by a part of its dotted name, such as query or "
            "decoder.layers.0. * matches anything. If not set, all that `init` loads.",
            min_length=1,
        )
        unfreeze: list[str] = option(
            [], "Pretrained modules to train in full, such as embedding, named as in `targets`."
        )

    options: Options

    def __init__(self, options: Options, layer: nn.Linear) -> None:
        super().__init__(options)

    @abstractmethod
    def merge(self, weight: Tensor) -> Tensor:
        """Return the adapted form of the layer's `weight` [out, in], without changing it.

        It is what predictions and exports use, and what reading the layer's `weight` gives.
        """

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Map x [..., in] to the adapted layer's output. Override this if there is a faster way."""
        return nn.functional.linear(x, self.merge(weight), bias)
