"""Reads a sequence from left to right, with or without a source."""

from abc import abstractmethod

from torch import Tensor

from plait.interfaces.attention import Attention
from plait.interfaces.memory import Memory
from plait.interfaces.options import Options as BaseOptions
from plait.interfaces.options import option, slots
from plait.interfaces.stack import Stack
from plait.interfaces.state import State


class Decoder(Stack, kind="decoder"):
    """A causal stack. `memory_dim` is the encoder's output width, or None in a language model."""

    causal = True

    class Options(Stack.Options):
        attention: Attention.Options = option("scaled_dot", "How the source is read.")

    options: Options

    def __init__(self, options: Options, input_dim: int, memory_dim: int | None = None) -> None:
        super().__init__(options, input_dim)
        self.memory_dim = memory_dim
        if memory_dim is None:
            self.refuse_without_source("attention")

    def refuse_without_source(self, *names: str) -> None:
        """Refuse these options if they differ from their defaults, there being no source."""
        for name in names:
            slot = slots(type(self.options))[name]
            default = slot.default
            if slot.options and default:
                default = slot.options.model_validate(default)
            if _content(getattr(self.options, name)) != _content(default):
                raise self.options.refuse(
                    name, "there is no source to read. Add `model.encoder`, or remove this option."
                )

    def start(self, memory: Memory | None = None, *, continues: bool = True) -> State:
        """A state in which no token has been seen. Parts fill it on their first call."""
        if (memory is None) != (self.memory_dim is None):
            wanted = "no memory" if self.memory_dim is None else "a memory"
            raise ValueError(f"built with memory_dim={self.memory_dim}, so it takes {wanted}")
        return State(memory, continues=continues)

    @abstractmethod
    def forward(self, x: Tensor, mask: Tensor, state: State) -> Memory:
        """Take the next T >= 1 tokens x [N, T, input_dim], give [N, T, output_dim], and advance.

        One call with a whole sentence equals any run of calls with its pieces. In each call, a row
        may end in padding, or be all padding, where mask [N, T] is False; the row's next call goes
        on from its last real token. The `summary` is the state at this call's last real token.
        """


def _content(value: object) -> object:
    """What an option says, wherever in a recipe it stands and whether or not it is registered."""
    if isinstance(value, BaseOptions):
        return type(value), {name: _content(each) for name, each in value}
    return [_content(each) for each in value] if isinstance(value, list) else value
