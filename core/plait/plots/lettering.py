"""Sets users' text in a figure: as it is, and in fonts that have its characters."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.ft2font import FT2Font

from plait.messages import notice


def lettering(texts: Iterable[str]) -> dict[str, Any]:
    """The properties to give matplotlib with any of `texts`."""
    usual = font_manager.findfont(font_manager.FontProperties())
    wanted = frozenset(each for text in texts for each in text if each.isprintable())
    families, missing = _fallbacks(_lacking(font_manager.get_font(usual), wanted))
    if missing:
        notice(
            f"No installed font has {' '.join(sorted(missing)[:5])}, so the figure shows boxes "
            "there. For Chinese, install Noto Sans CJK (Debian and Ubuntu: `apt install "
            "fonts-noto-cjk`), or put any font that has them in ~/.fonts."
        )
    family = [*rcParams["font.family"], *families]
    return {"fontfamily": family, "parse_math": False, "usetex": False}


@cache
def _fallbacks(missing: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """Installed families that have these characters, and the characters that none has."""
    # The files are listed afresh, since matplotlib's own list misses fonts installed after it.
    files = sorted(font_manager.findSystemFonts()) if missing else []
    candidates = []
    for file in files:
        try:
            font = FT2Font(file)
            lacking = _lacking(font, missing)
            placeholder = "lastresort" in font.family_name.replace(" ", "").lower()
            if lacking != missing and font.scalable and not placeholder:
                plain = font.style_name in ("Regular", "Book"), "Serif" not in font.family_name
                candidates.append((len(lacking), -sum(plain), file, font.family_name, lacking))
        except (OSError, RuntimeError):  # a font that FreeType cannot read
            continue
    families = []
    for *_, file, family, lacking in sorted(candidates):
        if missing - lacking:
            font_manager.fontManager.addfont(file)
            families.append(family)
            missing &= lacking
    return families, missing


def _lacking(font: FT2Font, characters: frozenset[str]) -> frozenset[str]:
    return frozenset(each for each in characters if not font.get_char_index(ord(each)))
