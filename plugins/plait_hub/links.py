"""The rows of a converter's table between a checkpoint's tensors and a model's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Link:
    """A module or a tensor under Plait's name and the checkpoint's. `#` is a layer's number.

    A subclass changes the layout on the way.
    """

    ours: str
    theirs: str

    def translate(self, name: str) -> str | None:
        """The checkpoint's name for one of the model's tensors, if this row is about it."""
        pattern = re.escape(self.ours).replace(r"\#", r"(?P<layer>\d+)")
        if match := re.fullmatch(rf"{pattern}(?P<end>\.weight|\.bias|)", name):
            return self.theirs.replace("#", match.groupdict().get("layer", "")) + match["end"]
        return None

    def read(self, theirs: Tensor) -> Tensor:
        return theirs

    def write(self, ours: Tensor, earlier: Tensor | None) -> Tensor:
        """`earlier` is what other rows have written under the same name."""
        return ours

    def within(self, ours: str, theirs: str) -> Self:
        return replace(self, ours=ours + self.ours, theirs=theirs + self.theirs)


def matches(links: Sequence[Link], ours: str) -> list[tuple[Link, str]]:
    """The rows about a tensor, each with the checkpoint's name for it. The first is preferred."""
    return [(link, theirs) for link in links if (theirs := link.translate(ours))]


def within(ours: str, theirs: str, *links: Link) -> list[Link]:
    """Rows whose names all begin alike."""
    return [link.within(ours, theirs) for link in links]


def attention(ours: str, theirs: str, names: str) -> list[Link]:
    """`names` are the checkpoint's for the query, key, value and output projections."""
    links = map(Link, ("query", "key", "value", "output"), names.split())
    return within(f"{ours}.body.attention.", theirs, *links)


class Transposed(Link):
    """A linear layer that is stored as [inputs, outputs]."""

    def read(self, theirs: Tensor) -> Tensor:
        return theirs.t()

    def write(self, ours: Tensor, earlier: Tensor | None) -> Tensor:
        return ours.t()


@dataclass(frozen=True)
class Third(Link):
    """One of three transposed linear layers that are stored side by side."""

    index: int

    def read(self, theirs: Tensor) -> Tensor:
        return theirs.chunk(3, dim=-1)[self.index].t()

    def write(self, ours: Tensor, earlier: Tensor | None) -> Tensor:
        padded = functional.pad(ours.t(), (self.index * len(ours), (2 - self.index) * len(ours)))
        return padded if earlier is None else earlier + padded


@dataclass(frozen=True)
class Shifted(Link):
    """A table whose first `rows` are never used."""

    rows: int

    def read(self, theirs: Tensor) -> Tensor:
        return theirs[self.rows :]

    def write(self, ours: Tensor, earlier: Tensor | None) -> Tensor:
        return functional.pad(ours, (0, 0, self.rows, 0))


class Scaled(Link):
    """A table that is stored already multiplied by the root of its width."""

    def read(self, theirs: Tensor) -> Tensor:
        return theirs.float() * float(theirs.size(1) ** -0.5)

    def write(self, ours: Tensor, earlier: Tensor | None) -> Tensor:
        return ours * float(ours.size(1) ** 0.5)


class Row(Link):
    """A vector that is stored as a matrix of one row."""

    def read(self, theirs: Tensor) -> Tensor:
        return theirs.squeeze(0)

    def write(self, ours: Tensor, earlier: Tensor | None) -> Tensor:
        return ours.unsqueeze(0)


class FirstRowOnly(Link):
    """A table of which the checkpoint only ever reads the first row."""

    def read(self, theirs: Tensor) -> Tensor:
        return theirs[:1].repeat(len(theirs), 1)
