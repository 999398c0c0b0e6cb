"""Fonts, and fitting users' text into a given width."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from matplotlib import font_manager, ft2font
from matplotlib.textpath import text_to_path

from analysis.formats import printable

LATIN_FONT = "DejaVu Sans"  # comes with matplotlib, so figures look the same everywhere
_CHINESE_FILE = "fonts/NotoSansCJKsc-Regular.otf"
_SYSTEM_CHINESE_FONTS = ("Noto Sans CJK SC", "WenQuanYi Micro Hei", "PingFang SC", "Microsoft YaHei")
LINE_SPACING = 1.3


def fonts_for(text: str) -> list[str]:
    """The Latin font, and a Chinese one if the text needs more."""
    fonts = [LATIN_FONT]
    return fonts + _chinese_fonts() if undrawable(text, fonts) else fonts


def undrawable(text: str, fonts: list[str]) -> str:
    return "".join(sorted(c for c in set(printable(text)) if not any(ord(c) in _glyphs(f) for f in fonts)))


@cache
def _glyphs(font: str) -> frozenset[int]:
    path = font_manager.findfont(font_manager.FontProperties(family=[font]))
    return frozenset(ft2font.FT2Font(path).get_charmap())


@cache
def _chinese_fonts() -> list[str]:
    # Only the package's font file is used: importing it would change the user's matplotlib settings.
    package = find_spec("mplfonts")
    if package and package.origin and (path := Path(package.origin).parent / _CHINESE_FILE).exists():
        font_manager.fontManager.addfont(path)
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _SYSTEM_CHINESE_FONTS if name in installed][:1]


def width_inches(text: str, points: float) -> float:
    return max(sum(map(_advance, line)) for line in text.split("\n")) * points / 72


def height_inches(text: str, points: float) -> float:
    return (text.count("\n") + 1) * points * LINE_SPACING / 72


@cache
def _advance(char: str) -> float:
    """In units of the font size. Chinese characters are square."""
    if ord(char) not in _glyphs(LATIN_FONT):
        return 1.0
    font = font_manager.FontProperties(family=[LATIN_FONT], size=100)
    pair, frame = (text_to_path.get_text_width_height_descent(s, font, False)[0] for s in (f"|{char}|", "||"))
    return (pair - frame) / 100


def shorten(text: str, inches: float, points: float) -> str:
    """Cut out the middle: similar names tend to differ at one end."""
    text = printable(text)
    kept = min(len(text), 200)
    shown = text
    while width_inches(shown, points) > inches and kept > 2:
        kept -= 1
        shown = f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}"
    return shown


def wrap(text: str, inches: float, points: float, most_lines: int = 3) -> str:
    """Break after spaces and joints, or anywhere in a word that is longer than a line."""
    lines = [""]
    for word in re.findall(r"[^ +_,]*(?:[+_] ?|, ?(?![0-9])|,[^ +_]* ?| |$)", printable(text)):
        for piece in word if width_inches(word.rstrip(), points) > inches else [word]:
            if lines[-1] and width_inches(lines[-1] + piece.rstrip(), points) > inches:
                lines.append("")
            lines[-1] += piece
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [shorten("".join(lines[most_lines - 1 :]), inches, points)]
    return "\n".join(line.strip() for line in lines)
