"""How far a stack reaches: back in time, and sideways with depth."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from plait.analysis.inspection.probes import influence
from plait.analysis.inspection.subjects import Subject, label, stack_of
from plait.errors import PlaitError
from plait.plots.lettering import lettering


def gradients(*stacks: Subject, length: int = 100, decoder: bool = False) -> Figure:
    """The size of the last state's gradient with respect to the input k tokens earlier.

    Each stack is an encoder's name, mapping or `Options` (a decoder's, with `decoder`), a built
    stack or a run.
    """
    if not stacks:
        raise PlaitError("there is nothing to draw. Name a stack; `plait list encoder` shows them.")
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    lines, names = [], [label(each) for each in stacks]
    for each in stacks:
        sizes = influence(stack_of(each, decoder=decoder), length, length - 1)[-1].flip(0).numpy()
        lines += axes.plot(np.ma.masked_equal(sizes, 0), marker=".", markersize=3)
    axes.set(title="Gradient size by time lag", xlabel="lag, in tokens", yscale="log")
    axes.set_ylabel("‖∂ last state / ∂ input‖")
    axes.grid(alpha=0.3)
    style = lettering(names)
    for text in axes.legend(lines, names).get_texts():
        text.update(style)
    return figure


def receptive_field(stack: Subject, *, length: int = 33, decoder: bool = False) -> Figure:
    """Which inputs each layer's state depends on, and how strongly, among `length` tokens.

    `stack` is given as to `gradients`. The state is an encoder's middle one, or a decoder's last.
    """
    built = stack_of(stack, decoder=decoder)
    place = length - 1 if built.causal else length // 2
    sizes = np.ma.masked_equal(influence(built, length, place).numpy(), 0)
    depths = range(1, len(sizes) + 1)

    figure = Figure((8, min(1.9 + 0.4 * len(sizes), 12)), layout="constrained")
    axes = figure.subplots()
    extent = (-place - 0.5, length - place - 0.5, 0.5, len(sizes) + 0.5)
    image = axes.imshow(
        sizes, cmap="viridis", norm=LogNorm(), origin="lower", extent=extent, aspect="auto"
    )
    seen = [f"{depth}: sees {row.count()}" for depth, row in zip(depths, sizes, strict=True)]
    axes.set_yticks(depths, seen)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="input's offset, in tokens (white: no effect)", ylabel="layer")
    title = f"Receptive field: {label(stack)}"
    axes.set_title(title, **lettering([title]))
    figure.colorbar(image, ax=axes, label="‖∂ state / ∂ input‖")
    return figure
