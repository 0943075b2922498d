"""Line charts, as the coordinates that a template draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plait.analysis.report import axes
from plait.analysis.report.axes import Axis
from plait.analysis.report.evidence import Points

MOST_POINTS = 150
MOST_DOTS = 20


@dataclass(frozen=True)
class Series:
    """One entry of a legend. Its lines, such as a line for each seed, share a `style`."""

    name: str
    style: int
    lines: list[Points]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    x: Axis
    y: Axis
    series: list[Series]

    width: ClassVar[int] = 420
    height: ClassVar[int] = 260
    left: ClassVar[int] = 62
    right: ClassVar[int] = 402
    top: ClassVar[int] = 10
    bottom: ClassVar[int] = 216

    def across(self, value: float) -> float:
        return round(self.left + self.x.share(value) * (self.right - self.left), 1)

    def down(self, value: float) -> float:
        return round(self.bottom - self.y.share(value) * (self.bottom - self.top), 1)

    def path(self, line: Points) -> str:
        return "M" + "L".join(f"{self.across(x)} {self.down(y)}" for x, y in line)

    def dots(self, line: Points) -> Points:
        return line if len(line) <= MOST_DOTS else []


def by_step(
    title: str,
    y_label: str,
    series: Sequence[Series],
    scale: Callable[[Sequence[float]], Axis] = axes.fitting,
) -> Chart | None:
    """Figures against training steps. None if there are no figures."""
    drawn = [
        Series(each.name, each.style, [_thinned(line) for line in each.lines if line])
        for each in series
        if any(each.lines)
    ]
    if not drawn:
        return None
    steps, values = zip(*(p for each in drawn for line in each.lines for p in line), strict=True)
    ticks = axes.linear([0, *steps], whole=True, most=6).ticks
    last = max(*steps, 1)
    x = Axis(0, last, {tick: text for tick, text in ticks.items() if tick <= last})
    y = scale(values)
    return Chart(title, "training step", y_label + " (log scale)" * y.log, x, y, drawn)


def _thinned(line: Points) -> Points:
    """The lowest and the highest point of each stretch, so that no spike is lost."""
    if len(line) <= MOST_POINTS:
        return line
    values, kept = np.array(line)[:, 1], {0, len(line) - 1}
    for stretch in np.array_split(np.arange(len(line)), MOST_POINTS // 2 - 1):
        kept |= {int(stretch[values[stretch].argmin()]), int(stretch[values[stretch].argmax()])}
    return [line[index] for index in sorted(kept)]
