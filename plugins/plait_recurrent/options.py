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
