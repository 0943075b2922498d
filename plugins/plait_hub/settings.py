"""The rows of a converter's table between config.json and a recipe's `model` section."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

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
