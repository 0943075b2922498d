"""The options of the recurrent stacks."""

from typing import Literal

from plait.interfaces import Options, option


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
