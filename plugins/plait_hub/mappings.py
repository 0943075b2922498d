"""The rows of a converter's table between config.json and a recipe's `model` section."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor
from torch.nn import functional

Places = dict[str, Any]
"""Options by their dotted names, such as `encoder.self_attention.heads`."""


class Setting(ABC):
    """One key of config.json. `default` is what transformers takes when the key is absent."""

    default: Any

    @abstractmethod
    def expects(self, value: Any) -> str | None:
        """What should stand in place of `value`, or None if it will do."""

    @abstractmethod
    def read(self, value: Any) -> Places:
        """The options that say the same."""

    @abstractmethod
    def write(self, places: Places) -> Any:
        """The key's value for these options. If none fits, any value: the exporter checks."""


class Number(Setting):
    """A number that goes to each of `places`, less `offset`."""

    def __init__(self, default: float, *places: str, offset: int = 0) -> None:
        self.default, self.places, self.offset = default, places, offset

    def expects(self, value: Any) -> str | None:
        return None if type(value) in (int, float) else "a number"

    def read(self, value: Any) -> Places:
        return dict.fromkeys(self.places, value - self.offset)

    def write(self, places: Places) -> Any:
        value = places.get(self.places[0])
        return self.default if value is None else value + self.offset


class Choice(Setting):
    """One of a few values, each with the options that it stands for."""

    def __init__(self, default: Any, meanings: Mapping[Any, Places]) -> None:
        self.default, self.meanings = default, meanings

    def expects(self, value: Any) -> str | None:
        return None if value in list(self.meanings) else " or ".join(map(spelt, self.meanings))

    def read(self, value: Any) -> Places:
        return self.meanings[value]

    def write(self, places: Places) -> Any:
        fitting = (value for value, own in self.meanings.items() if own.items() <= places.items())
        return next(fitting, self.default)


def only(value: Any) -> Choice:
    """A key whose other values Plait cannot follow."""
    return Choice(value, {value: {}})


def activation(default: str, *places: str) -> Choice:
    names = {"gelu": "gelu", "relu": "relu", "swish": "silu", "silu": "silu"}
    names |= dict.fromkeys(["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "gelu_tanh")
    return Choice(default, {key: dict.fromkeys(places, ours) for key, ours in names.items()})


def both(name: str) -> tuple[str, str]:
    """An option or a module of the encoder and of the decoder."""
    return f"encoder.{name}", f"decoder.{name}"


def nested(places: Places) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for place, value in places.items():
        *path, name = place.split(".")
        branch = tree
        for step in path:
            branch = branch.setdefault(step, {})
        branch[name] = value
    return tree


def flat(tree: Mapping[str, Any], above: str = "") -> Places:
    places: Places = {}
    for name, value in tree.items():
        place = above + name
        places |= flat(value, f"{place}.") if isinstance(value, dict) else {place: value}
    return places


def spelt(value: object) -> str:
    """As JSON and YAML write it."""
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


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
