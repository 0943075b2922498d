"""The report's line charts, drawn by matplotlib as inline SVG.

matplotlib does the geometry. Colours and fonts come from the page's style sheet, so that a chart
follows the light or dark theme. Users' text never passes through matplotlib.
"""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from plait.analysis.figures import STYLE_LOCK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Points = list[tuple[float, float]]

MAX_POINTS = 150
MAX_MARKERS = 20
"""A line with more points than this has no markers."""
LOG_SCALE_RATIO = 30
WIDTH, HEIGHT = 420, 260
PLOT_AREA = (62 / WIDTH, 44 / HEIGHT, 340 / WIDTH, 206 / HEIGHT)
STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "font.size": 12,
    "axes.titley": 1,  # a fixed position saves a layout pass
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "xtick.major.size": 5,
    "ytick.left": False,
    "ytick.major.pad": 3,
    "lines.markersize": 5,
}


@dataclass(frozen=True)
class Series:
    """One legend entry. Its lines, such as one for each seed, share the colour `style`."""

    name: str
    style: int
    lines: list[Points]


@dataclass(frozen=True)
class Chart:
    title: str
    series: list[Series]
    svg: str


def style_class(style: int) -> str:
    """Return the CSS classes of a series: one of eight colours, dashed from the ninth series on."""
    return f"s{style % 8}{' dashed' if style >= 8 else ''}"


def training_chart(
    title: str, y_label: str, series: Sequence[Series], *, allow_log: bool = True
) -> Chart | None:
    """Plot values against training steps, or return None if there are no values.

    With `allow_log`, positive values that span a wide range get a log scale.
    """
    series = [
        Series(each.name, each.style, [_downsample(line) for line in each.lines if line])
        for each in series
        if any(each.lines)
    ]
    if not series:
        return None
    steps, values = zip(*(p for each in series for line in each.lines for p in line), strict=True)
    last_step = max(*steps, 1)
    x_ticks = linear_ticks([0, last_step], intervals=6, integer=True)
    x_ticks = {tick: label for tick, label in x_ticks.items() if tick <= last_step}
    log = allow_log and 0 < LOG_SCALE_RATIO * min(values) <= max(values)
    x = _Axis("training step", x_ticks, (0, last_step))
    y = _Axis(y_label, linear_ticks(values))
    if log:
        y = _Axis(f"{y_label} (log scale)", _log_ticks(values), scale="log")
    return _draw(title, series, x, y)


def bucket_chart(
    title: str, x_label: str, y_label: str, buckets: Sequence[str], series: list[Series]
) -> Chart:
    """Plot values against named buckets. A point's x is the index of its bucket."""
    values = [value for each in series for line in each.lines for _, value in line]
    x = _Axis(x_label, dict(enumerate(buckets)), (-0.5, len(buckets) - 0.5))
    return _draw(title, series, x, _Axis(y_label, linear_ticks([0, *values])))


def percent_chart(title: str, x_label: str, y_label: str, series: list[Series]) -> Chart:
    """Plot one percentage against another, whose axis runs from 0 to 100."""
    values = [value for each in series for line in each.lines for _, value in line]
    y_ticks = linear_ticks([min(*values, 95), 100])
    return _draw(title, series, _Axis(x_label, linear_ticks([0, 100])), _Axis(y_label, y_ticks))


def linear_ticks(
    values: Sequence[float], *, intervals: int = 5, integer: bool = False
) -> dict[float, str]:
    """Return round ticks that enclose `values`, with their labels."""
    from matplotlib.ticker import MaxNLocator

    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-12):  # the labels would all read the same
        margin = max(abs(low) / 10, 1e-12) if low else 1
        low, high = low - margin * (low != 0), high + margin
    slack = (high - low) * 1e-12  # a perfect BLEU is a rounding error above 100
    locator = MaxNLocator(intervals, steps=[1, 2, 5, 10], integer=integer)
    return {float(tick): _tick_label(tick) for tick in locator.tick_values(low, high - slack)}


def _log_ticks(values: Sequence[float]) -> dict[float, str]:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    stride = math.ceil((high - low) / 6)
    ticks = [10.0**exponent for exponent in range(low, high + stride, stride)]
    return {tick: _tick_label(tick) for tick in ticks}


def _tick_label(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if 10 * size <= abs(value) < 1e10:
            return f"{value / size:g}{suffix}"
    return f"{value:g}".replace("e-0", "e-")


def _downsample(line: Points) -> Points:
    """Keep the lowest and the highest point of each chunk, so that no spike is lost."""
    if len(line) <= MAX_POINTS:
        return line
    values, kept = np.array(line)[:, 1], {0, len(line) - 1}
    for chunk in np.array_split(np.arange(len(line)), MAX_POINTS // 2 - 1):
        kept |= {int(chunk[values[chunk].argmin()]), int(chunk[values[chunk].argmax()])}
    return [line[index] for index in sorted(kept)]


@dataclass(frozen=True)
class _Axis:
    label: str
    ticks: dict[float, str]
    limits: tuple[float, float] | None = None
    """The default is from the first tick to the last."""
    scale: str = "linear"


def _draw(title: str, series: list[Series], x: _Axis, y: _Axis) -> Chart:
    from matplotlib import style

    output = io.StringIO()
    # The salt makes the SVG's ids reproducible, and distinct from those of the page's other charts.
    with STYLE_LOCK, style.context(["default", STYLE | {"svg.hashsalt": title}]):
        axes = _shared_axes()
        for previous in list(axes.lines):
            previous.remove()
        axes.set_yscale(y.scale)
        for axis, spec in ((axes.xaxis, x), (axes.yaxis, y)):
            axis.set_ticks(list(spec.ticks), list(spec.ticks.values()))
        axes.minorticks_off()
        axes.set_xlim(x.limits or (min(x.ticks), max(x.ticks)))
        axes.set_ylim(y.limits or (min(y.ticks), max(y.ticks)))
        for i, each in enumerate(series):
            for j, line in enumerate(each.lines):
                marker = "o" if len(line) <= MAX_MARKERS else None
                xs, ys = np.reshape(line, (-1, 2)).T
                axes.plot(xs, ys, "k", marker=marker, clip_on=False, gid=f"line-{i}-{j}")
        axes.figure.canvas.print_figure(output, format="svg")
    return Chart(title, series, _inline(output.getvalue(), title, series, x, y))


@cache
def _shared_axes() -> "Axes":
    """Return the axes that every chart reuses. Creating them takes longer than drawing on them."""
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    figure = Figure((WIDTH / 72, HEIGHT / 72), frameon=False)
    FigureCanvasSVG(figure)
    axes = figure.add_axes(PLOT_AREA)
    axes.patch.set_visible(False)
    axes.set_xlabel("x", gid="x-label")
    axes.set_ylabel("y", gid="y-label")
    axes.xaxis.set_label_coords(0.5, -0.145)
    axes.yaxis.set_label_coords(-0.142, 0.5)
    return axes


def _inline(document: str, title: str, series: list[Series], x: _Axis, y: _Axis) -> str:
    """Turn matplotlib's SVG file into an element of the page, with CSS classes and hover text."""
    root = ElementTree.fromstring(document)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        if anchor := re.search(r"text-anchor: (\w+)", element.attrib.pop("style", "")):
            element.set("text-anchor", anchor[1])
        for name in element.attrib.keys() & {"d", "x", "y", "transform"}:  # a tenth of a pixel
            element.set(name, " ".join(re.sub(r"(\.\d)\d+", r"\1", element.attrib[name]).split()))
        element.text, element.tail = element.text and element.text.strip(), None
    groups = {group.attrib.pop("id", ""): group for group in root.iter("g")}
    groups["x-label"][0].text, groups["y-label"][0].text = x.label, y.label
    for i, each in enumerate(series):
        for j, line in enumerate(each.lines):
            group = groups[f"line-{i}-{j}"]
            group.set("class", f"series {style_class(each.style)}{' many' * (len(each.lines) > 1)}")
            for marker, (_, value) in zip(list(group.iter("use")), line, strict=False):
                ElementTree.SubElement(marker, "title").text = f"{value:.4g}"
            ElementTree.SubElement(group, "title").text = each.name
    attributes = {"class": "chart", "role": "img", "aria-label": title}
    svg = ElementTree.Element("svg", attributes, viewBox=root.attrib["viewBox"])
    svg.append(groups["axes_1"])
    return ElementTree.tostring(svg, encoding="unicode")
