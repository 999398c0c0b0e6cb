"""Fonts, and fitting users' text into a given width. Lengths are in ems: multiples of the type size."""

import hashlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTFont
from matplotlib import font_manager, ft2font
from matplotlib.textpath import text_to_path

from analysis.errors import AnalysisError
from analysis.formats import printable

SMALL, LARGE = 0.86, 1.2
PLAIN_FONT = "DejaVu Sans"
QUICK_FONT = "AblatePlain"
_CHINESE_FILE = "fonts/NotoSansCJKsc-Regular.otf"
_FAMILY_NAME_IDS = (1, 16)
_UNIX_EPOCH = 2_082_844_800  # fonts count seconds from 1904
# Text up to a place where a line may break. There is none inside "1,024" or before "µs".
_WORD = re.compile(
    r"(?:[^ +,\u3000-\uffef]|,(?=[0-9])| (?=µs))*"
    r"(?:[+,] ?|[\u3000-\uffef][\u3001\u3002\uff09-\uff1b]*| |$)"
)


def require_font(name: str) -> None:
    try:
        font_manager.findfont(font_manager.FontProperties(family=[name]), fallback_to_default=False)
    except ValueError:
        raise AnalysisError(f"The font {name!r} is not installed. Name one that `fc-list` shows.") from None


def fonts_for(text: str, chosen: list[str]) -> list[str]:
    """The chosen fonts, any more that the text needs, and last a generic family for an SVG's viewer."""
    fonts = list(dict.fromkeys([*chosen, PLAIN_FONT]))
    if missing := undrawable(text, fonts):
        fonts += _chinese_font(missing)
    return [*fonts, "sans-serif"]


def undrawable(text: str, fonts: list[str]) -> str:
    return "".join(sorted(c for c in set(printable(text)) if not any(ord(c) in _glyphs(f) for f in fonts)))


@cache
def _glyphs(font: str) -> frozenset[int]:
    path = font_manager.findfont(font_manager.FontProperties(family=[font]))
    return frozenset(ft2font.FT2Font(path).get_charmap())


@cache
def _font_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="ablate-fonts-")


@cache
def add_quick_font() -> None:
    """Registers the plain font without its layout tables, whose subsetting takes half a report's time."""
    path = Path(_font_folder().name, f"{QUICK_FONT}.ttf")
    with TTFont(font_manager.findfont(PLAIN_FONT), lazy=True, recalcTimestamp=False) as font:
        for name in ("GDEF", "GPOS", "GSUB", "MATH"):
            if name in font:
                del font[name]
        for record in font["name"].names:
            if record.nameID in _FAMILY_NAME_IDS:
                record.string = QUICK_FONT
        font.save(path)
    font_manager.fontManager.addfont(path)


@cache
def _chinese_font(characters: str) -> list[str]:
    """These characters of Noto Sans CJK as TrueType. Its own outlines would make a PDF's fonts Type 3."""
    # Only the package's file is used: importing it would change the user's matplotlib settings.
    package = find_spec("mplfonts")
    if not (package and package.origin):
        return []
    with TTFont(Path(package.origin).parent / _CHINESE_FILE, lazy=True) as source:
        outlines, known = source.getGlyphSet(), source.getBestCmap()
        used = {code: known[code] for code in map(ord, characters) if code in known}
        glyphs = {}
        for name in (".notdef", *used.values()):
            pen = TTGlyphPen(None)
            outlines[name].draw(Cu2QuPen(pen, max_err=1, reverse_direction=True))
            glyphs[name] = pen.glyph()
        metrics = {name: source["hmtx"][name] for name in glyphs}
    family = f"AblateCJK{hashlib.sha256(characters.encode()).hexdigest()[:8]}"
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap(used)
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(metrics)
    font.setupHorizontalHeader(ascent=880, descent=-120)
    font.setupNameTable({"familyName": family, "fullName": family, "psName": family, "styleName": "Regular"})
    font.setupOS2(sTypoAscender=880, sTypoDescender=-120, fsType=0)
    font.setupPost()
    font.updateHead(created=_UNIX_EPOCH, modified=_UNIX_EPOCH)  # the same run gives the same bytes
    path = Path(_font_folder().name, f"{family}.ttf")
    font.save(path)
    font_manager.fontManager.addfont(path)
    return [family]


def width_em(text: str) -> float:
    return max(sum(map(_advance, line)) for line in text.split("\n"))


def height_em(text: str) -> float:
    return (text.count("\n") + 1) * 1.25


@cache
def _advance(char: str) -> float:
    """A character's width in the plain font, since few fonts are wider. One that it lacks counts as 1 em."""
    if ord(char) not in _glyphs(PLAIN_FONT):
        return 1.0
    font = font_manager.FontProperties(family=[PLAIN_FONT], size=100)
    pair, frame = (text_to_path.get_text_width_height_descent(s, font, False)[0] for s in (f"|{char}|", "||"))
    return (pair - frame) / 100


def shorten(text: str, ems: float) -> str:
    """Cut out the middle: similar names tend to differ at one end."""
    text = printable(text)
    kept = min(len(text), 200)
    shown = text
    while width_em(shown) > ems and kept > 2:
        kept -= 1
        shown = f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}"
    return shown


def wrap(text: str, ems: float, most_lines: int = 3) -> str:
    """Breaks after a space, `+`, comma or Chinese character, or anywhere in a word longer than a line."""
    lines = [""]
    for word in _WORD.findall(printable(text)):
        for piece in word if width_em(word.rstrip()) > ems else [word]:
            if lines[-1] and width_em(lines[-1] + piece.rstrip()) > ems:
                lines.append("")
            lines[-1] += piece
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [shorten("".join(lines[most_lines - 1 :]), ems)]
    return "\n".join(line.strip() for line in lines)
