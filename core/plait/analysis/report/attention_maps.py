"""Attention weights as heat maps for the report.

A page can hold hundreds of maps, so each is a few SVG paths and not a matplotlib figure.
"""

import unicodedata
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from plait.analysis.attention import KINDS, AttentionKind
from plait.analysis.report.data import Record

SHADES = 12
MAX_TOKENS = 32
MAX_LABEL_LENGTH = 14


@dataclass(frozen=True)
class HeatMap:
    peak: float
    shades: dict[float, str]
    """For each opacity, an SVG path through the cells that have it. A cell is one unit wide."""


@dataclass(frozen=True)
class AttentionMaps:
    """The heat maps of one kind of attention. `limits` lists how they were truncated."""

    kind: AttentionKind
    queries: list[str]
    keys: list[str]
    mean: HeatMap
    heads: int
    layers: dict[int, list[HeatMap]]
    limits: list[str]

    cell: ClassVar[int] = 14

    @property
    def left(self) -> int:
        return _label_width(self.queries)

    @property
    def top(self) -> int:
        return _label_width(self.keys)


def attention_maps(
    explanation: Record | None, max_layers: int, max_heads: int
) -> list[AttentionMaps]:
    """Return the heat maps for each kind of attention in an explained prediction."""
    recorded = (explanation or {}).get("attention", [])
    return [
        _maps(kind, layers, max_layers, max_heads)
        for name, kind in KINDS.items()
        if (layers := [each for each in recorded if each["kind"] == name])
    ]


def _maps(
    kind: AttentionKind, layers: list[Record], max_layers: int, max_heads: int
) -> AttentionMaps:
    weights = [np.array(each["weights"])[:, :MAX_TOKENS, :MAX_TOKENS] for each in layers]
    queries, keys, heads = layers[0]["queries"], layers[0]["keys"], np.concatenate(weights)
    chosen = np.linspace(0, len(layers) - 1, min(len(layers), max_layers)).round().astype(int)
    limits = {
        f"the first {MAX_TOKENS} tokens": max(len(queries), len(keys)) > MAX_TOKENS,
        f"{max_layers} of the {len(layers)} layers": len(layers) > max_layers,
        f"the first {max_heads} heads of a layer": max(map(len, weights)) > max_heads,
    }
    return AttentionMaps(
        kind,
        [_label(token) for token in queries[:MAX_TOKENS]],
        [_label(token) for token in keys[:MAX_TOKENS]],
        _heat_map(heads.mean(0)),
        len(heads),
        {layers[n]["layer"]: [_heat_map(head) for head in weights[n][:max_heads]] for n in chosen},
        [phrase for phrase, applies in limits.items() if applies],
    )


def _heat_map(weights: NDArray[np.float64]) -> HeatMap:
    weights = np.nan_to_num(weights, posinf=0).clip(0)
    peak = float(weights.max())
    levels = (weights / (peak or 1) * SHADES).round().astype(int)
    paths = {
        round(level / SHADES, 2): "".join(
            f"M{column} {row}h1" for row, column in np.argwhere(levels == level).tolist()
        )
        for level in range(1, SHADES + 1)
    }
    return HeatMap(peak, {opacity: path for opacity, path in paths.items() if path})


def _label(token: str) -> str:
    return token if len(token) <= MAX_LABEL_LENGTH else f"{token[: MAX_LABEL_LENGTH - 1]}…"


def _label_width(labels: list[str]) -> int:
    """Estimate the width of the longest label in pixels, from its characters."""
    return 8 + max(
        sum(11 if unicodedata.east_asian_width(each) in "WFA" else 7 for each in label)
        for label in labels
    )
