"""What a position encoding does, and how it changes with distance."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from plait.analysis.inspection.probes import position_marks, similarity_by_distance
from plait.analysis.inspection.subjects import Subject, label, position_of
from plait.errors import PlaitError
from plait.plots.lettering import lettering

TITLES = {"added": "Added to the input", "rotated": "A query of ones, rotated"}
MOST_IN_LEGEND = 8


def positions(encoding: Subject, *, length: int = 64, decoder: bool = False) -> Figure:
    """A position encoding, beside its similarity (or its bias on attention) by distance.

    `encoding` is a name, a mapping or `Options`; or a stack or a run, for the one that it learned.
    With `decoder`, it is a decoder's.
    """
    part, site = position_of(encoding, decoder=decoder)
    if not (marks := position_marks(part, site, length)):
        raise PlaitError(
            f"the encoding {part.name!r} marks no position, so there is nothing to draw. "
            "`plait list position` shows others."
        )
    figure = Figure((10, 3.8 * len(marks)), layout="constrained")
    grid = figure.subplots(len(marks), 2, squeeze=False)
    for (left, right), (way, values) in zip(grid, marks.items(), strict=True):
        if way == "bias":
            _bias(left, right, values, site.causal)
        else:
            _vectors(left, right, values, TITLES[way])
        right.grid(alpha=0.3)
    title = f"Positions: {label(encoding)}"
    figure.suptitle(title, **lettering([title]))
    return figure


def _vectors(left: Axes, right: Axes, vectors: Tensor, title: str) -> None:
    _heat(left, vectors)
    left.set(title=title, xlabel="feature", ylabel="position")
    right.plot(similarity_by_distance(vectors).numpy())
    right.set(title="Similarity by distance", xlabel="distance, in tokens", ylabel="mean cosine")


def _bias(left: Axes, right: Axes, bias: Tensor, causal: bool) -> None:
    heads, length, _ = bias.shape
    _heat(left, bias[0].tril() if causal else bias[0])
    left.set(title="Added to head 1's scores", xlabel="key's position", ylabel="query's position")
    offsets = range(1 - length, 1 if causal else length)
    for number, head in enumerate(bias, 1):
        means = [float(head.diagonal(offset).mean()) for offset in offsets]
        right.plot(offsets, means, label=f"head {number}")
    right.set(title="Bias by distance", xlabel="key's offset from the query", ylabel="bias")
    if heads <= MOST_IN_LEGEND:
        right.legend()


def _heat(axes: Axes, values: Tensor) -> None:
    reach = float(values.abs().max()) or 1.0
    image = axes.imshow(
        values.numpy(), cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
    )
    axes.figure.colorbar(image, ax=axes)
