"""The multi-layer stack, options and dropout that recurrent encoders and decoders share."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from plait.interfaces import Options, State, option
from plait.nn import Dropout
from plait_recurrent.cells import Cell


class RecurrentOptions(Options):
    layers: int = option(1, "Number of layers.", ge=1)
    connections: Literal["stacked", "residual", "dense"] = option(
        "stacked",
        "A layer above the first reads the one below (stacked), also adds that to its own output "
        "(residual), or reads the input and every layer below (dense).",
    )
    variational: bool = option(False, "`dropout` drops the same units at every token of a row.")
    weight_dropout: float = option(
        0.0, "Dropout on the weights from state to state, drawn once a batch.", ge=0, lt=1
    )


class Layers(nn.Module):
    """Stacked, residual (Wu et al. 2016) or dense (Huang et al. 2017) layers.

    `layer` builds one from the width of its input; its output has width `output_dim`.
    """

    def __init__(
        self,
        options: RecurrentOptions,
        layer: Callable[[int], nn.Module],
        input_dim: int,
        output_dim: int,
        dropout: Dropout,
    ) -> None:
        super().__init__()
        if options.layers == 1 and options.connections != "stacked":
            raise options.refuse(
                "connections",
                f"{options.connections} connections join layers, and there is only one. "
                "Set `layers` to 2 or more, or remove this option.",
            )
        self.connections = options.connections
        self.dropout = dropout
        dense = options.connections == "dense"
        self.cells = nn.ModuleList(
            layer(input_dim + below * output_dim if dense or not below else output_dim)
            for below in range(options.layers)
        )

    def forward(self, x: Tensor, mask: Tensor, state: State) -> list[Tensor]:
        """Each layer's outputs, lowest first. Layer i keeps its carry in `state.child(i)`."""
        outputs: list[Tensor] = []
        for index, cell in enumerate(self.cells):
            if outputs:
                below = self.dropout(outputs[-1])
                x = torch.cat([x, below], dim=-1) if self.connections == "dense" else below
            output = cell(x, mask, state.child(index))
            if outputs and self.connections == "residual":
                output = output + outputs[-1]
            outputs.append(output)
        return outputs

    def begin(self, carries: Tensor, state: State) -> None:
        """Start from `carries` [N, *], each layer's side by side, instead of from zeros."""
        for index, carry in enumerate(carries.chunk(len(self.cells), dim=-1)):
            state.child(index).per_hypothesis["carry"] = carry

    def top(self, state: State) -> Tensor:
        """The top layer's latest h: [N, 1, dim]."""
        index = len(self.cells) - 1
        cell = self.cells[index]
        assert isinstance(cell, Cell)
        return cell.hidden(state.child(index).per_hypothesis["carry"])


class VariationalDropout(Dropout):
    """One mask for all the tokens of a row of x [N, T, D]."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        return input * super().forward(input.new_ones(len(input), 1, input.size(2)))
