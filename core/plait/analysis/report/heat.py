"""Attention weights as heat maps: a few SVG paths each, whatever the size of the model."""

import unicodedata
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from plait.analysis.attention import KINDS
from plait.analysis.attention import AttentionKind as Kind
from plait.analysis.report.evidence import Record

SHADES = 12
MOST_TOKENS = 32
LONGEST_LABEL = 14


@dataclass(frozen=True)
class Heat:
    peak: float
    shades: dict[float, str]
    """For each opacity, a path through the cells that have it, a unit a cell."""


@dataclass(frozen=True)
class Maps:
    """All the attention of one kind. `omitted` says what there was no room for."""

    kind: Kind
    queries: list[str]
    keys: list[str]
    mean: Heat
    heads: int
    layers: dict[int, list[Heat]]
    omitted: list[str]

    cell: ClassVar[int] = 14

    @property
    def left(self) -> int:
        return _room(self.queries)

    @property
    def top(self) -> int:
        return _room(self.keys)


def heat_maps(explanation: Record | None, most_layers: int, most_heads: int) -> list[Maps]:
    found = (explanation or {}).get("attention", [])
    return [
        _maps(kind, layers, most_layers, most_heads)
        for name, kind in KINDS.items()
        if (layers := [each for each in found if each["kind"] == name])
    ]


def _maps(kind: Kind, layers: list[Record], most_layers: int, most_heads: int) -> Maps:
    weights = [np.array(each["weights"])[:, :MOST_TOKENS, :MOST_TOKENS] for each in layers]
    queries, keys, heads = layers[0]["queries"], layers[0]["keys"], np.concatenate(weights)
    chosen = np.linspace(0, len(layers) - 1, min(len(layers), most_layers)).round().astype(int)
    omitted = {
        f"the first {MOST_TOKENS} tokens": max(len(queries), len(keys)) > MOST_TOKENS,
        f"{most_layers} of the {len(layers)} layers": len(layers) > most_layers,
        f"the first {most_heads} heads of a layer": max(map(len, weights)) > most_heads,
    }
    return Maps(
        kind,
        [_label(token) for token in queries[:MOST_TOKENS]],
        [_label(token) for token in keys[:MOST_TOKENS]],
        _heat(heads.mean(0)),
        len(heads),
        {layers[n]["layer"]: [_heat(head) for head in weights[n][:most_heads]] for n in chosen},
        [phrase for phrase, holds in omitted.items() if holds],
    )


def _heat(weights: NDArray[np.float64]) -> Heat:
    weights = np.nan_to_num(weights, posinf=0).clip(0)
    peak = float(weights.max())
    levels = (weights / (peak or 1) * SHADES).round().astype(int)
    paths = {
        round(level / SHADES, 2): "".join(
            f"M{column} {row}h1" for row, column in np.argwhere(levels == level).tolist()
        )
        for level in range(1, SHADES + 1)
    }
    return Heat(peak, {opacity: path for opacity, path in paths.items() if path})


def _label(token: str) -> str:
    return token if len(token) <= LONGEST_LABEL else f"{token[: LONGEST_LABEL - 1]}…"


def _room(labels: list[str]) -> int:
    """The width that the longest label needs, to judge by its characters."""
    return 8 + max(
        sum(11 if unicodedata.east_asian_width(each) in "WFA" else 7 for each in label)
        for label in labels
    )
