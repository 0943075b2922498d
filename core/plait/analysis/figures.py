"""What every matplotlib figure shares: fonts for users' text, and the style of a paper."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from plait.files import atomic
from plait.messages import notice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ft2font import FT2Font

STYLE_LOCK = threading.Lock()
"""Guards matplotlib's style context, which is global."""
COLOURS = ("#1f68c9", "#d9650b", "#0c8c68", "#b8428f", "#7454cf", "#9c8300", "#1599b8", "#6b7280")
MARKERS = "osD^vPX*"
PAPER: dict[str, Any] = {
    "font.size": 8,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titley": 1,  # a fixed position saves a layout pass
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "plait",
}
FORMATS: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
"""Each format's metadata. Without a date, the same figure gives the same bytes."""


@contextmanager
def paper_figure(
    stem: Path, texts: Iterable[str], size: tuple[float, float] = (5.5, 2.8)
) -> Iterator["Figure"]:
    """Yield an empty figure of `size` inches, then save it as `stem`.pdf and `stem`.svg.

    `texts` are the users' words that it will show, for which fonts are found. No text is read as
    mathematics, so give a logarithmic axis plain labels, as `log_axis` does.
    """
    from matplotlib import rc_context, style
    from matplotlib.figure import Figure

    with STYLE_LOCK, style.context(["default", PAPER]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # there has been a notice
        with rc_context({"font.family": text_properties(texts)["fontfamily"]}):
            yield (figure := Figure(size, layout="constrained"))
            for suffix, metadata in FORMATS.items():
                with atomic(stem.with_name(f"{stem.name}.{suffix}")) as partial:
                    figure.savefig(partial, format=suffix, metadata=metadata)
                figure.set_layout_engine(None)  # the first format's layout serves the second


def log_axis(axes: "Axes", which: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, with labels such as 0.002 and 1e+12. Call it after plotting."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 300 * low else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=steps) if high > 6 * low else MaxNLocator(4))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def line_style(number: int) -> dict[str, Any]:
    """Return the style of the series `number`, from 0. Its marker tells it apart in grey too."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": "-" if number < len(COLOURS) else "--",
    }


def text_properties(texts: Iterable[str]) -> dict[str, Any]:
    """Return text properties that show users' `texts` literally, in fonts with their glyphs."""
    from matplotlib import font_manager, rcParams

    default = font_manager.findfont(font_manager.FontProperties())
    wanted = frozenset(each for text in texts for each in text if each.isprintable())
    families, missing = _fallback_fonts(_missing_glyphs(font_manager.get_font(default), wanted))
    if missing:
        notice(
            f"No installed font has {' '.join(sorted(missing)[:5])}, so the figure shows boxes "
            "there. For Chinese, install Noto Sans CJK (Debian and Ubuntu: `apt install "
            "fonts-noto-cjk`), or put any font that has them in ~/.fonts."
        )
    family = [*rcParams["font.family"], *families]
    return {"fontfamily": family, "parse_math": False, "usetex": False}


@cache
def _fallback_fonts(missing: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """Return installed font families that cover these characters, and the characters left over."""
    from matplotlib import font_manager
    from matplotlib.ft2font import FT2Font

    # Scan the files, because matplotlib's font cache misses fonts installed after it was built.
    files = sorted(font_manager.findSystemFonts()) if missing else []
    candidates = []
    for file in files:
        try:
            font = FT2Font(file)
            lacking = _missing_glyphs(font, missing)
            placeholder = "lastresort" in font.family_name.replace(" ", "").lower()
            if lacking != missing and font.scalable and not placeholder:
                plain = font.style_name in ("Regular", "Book"), "Serif" not in font.family_name
                candidates.append((len(lacking), -sum(plain), file, font.family_name, lacking))
        except (OSError, RuntimeError):  # a font that FreeType cannot read
            continue
    families = []
    for *_, file, family, lacking in sorted(candidates):
        if missing - lacking:
            if family not in font_manager.get_font_names():
                font_manager.fontManager.addfont(file)
            families.append(family)
            missing &= lacking
    return families, missing


def _missing_glyphs(font: "FT2Font", characters: frozenset[str]) -> frozenset[str]:
    return frozenset(each for each in characters if not font.get_char_index(ord(each)))
