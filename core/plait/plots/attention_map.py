"""Where a model looks as it answers one input."""

import math
import os

import numpy as np
from matplotlib.figure import Figure

from plait.analysis.inspection.attending import explained
from plait.analysis.inspection.kinds import KINDS
from plait.errors import PlaitError, suggest
from plait.plots.lettering import lettering
from plait.runs.api import load
from plait.runs.run import Run

INCHES_A_TOKEN, LARGEST_PANEL = 0.24, 12.0


def attention(
    run: Run | str | os.PathLike[str],
    text: str,
    *,
    kind: str | None = None,
    layer: int | None = None,
) -> Figure:
    """The attention weights for `text`: the mean of all heads and layers, or each head of `layer`.

    `kind` is `cross` (the decoder reading the input), or `encoder` or `decoder` for that stack's
    self-attention; if not given, the first of these that the model has. Layers count from 1.
    """
    if kind is not None and kind not in KINDS:
        raise PlaitError(f"there is no kind of attention named {kind!r}. {suggest(kind, KINDS)}")
    if not text.strip():
        raise PlaitError("the text is empty. Give a sentence.")
    found = explained(run if isinstance(run, Run) else load(run), text).get("attention", [])
    if not (kinds := [name for name in KINDS if any(each["kind"] == name for each in found)]):
        raise PlaitError("this model does not attend, so there is nothing to draw.")
    if (kind := kind or kinds[0]) not in kinds:
        raise PlaitError(
            f"this model has no {kind} attention. Choose a `kind` from: {', '.join(kinds)}."
        )
    maps = [each for each in found if each["kind"] == kind]
    if layer is None:
        heads = np.concatenate([each["weights"] for each in maps])
        panels = {f"Mean of all {len(heads)} heads" if len(heads) > 1 else "": heads.mean(0)}
    elif 1 <= layer <= len(maps):
        weights = maps[layer - 1]["weights"]
        panels = {f"Layer {layer}, head {n}": np.array(each) for n, each in enumerate(weights, 1)}
    else:
        raise PlaitError(f"there is no layer {layer}. Choose from 1 to {len(maps)}.")

    queries, keys = maps[0]["queries"], maps[0]["keys"]
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    step = min(INCHES_A_TOKEN, LARGEST_PANEL / max(len(queries), len(keys)))
    size = (columns * max(len(keys) * step + 1.2, 3) + 1, rows * (len(queries) * step + 1.4) + 0.6)
    figure = Figure(size, layout="constrained")
    style = lettering([*queries, *keys])
    style["fontsize"] = 40 * step
    for number, (title, shares) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(keys)), keys, rotation=90, **style)
        axes.set_yticks(range(len(queries)), queries, **style)
        axes.set(xlabel=KINDS[kind].keys, ylabel=KINDS[kind].queries)
        axes.set_title(title, fontsize="medium")
    figure.colorbar(image, ax=figure.axes, label="weight", shrink=0.8)
    figure.suptitle(KINDS[kind].title)
    return figure
