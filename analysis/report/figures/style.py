"""The user's choice of sizes, fonts, colours and words. It needs no plotting library."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Formatter
from typing import Any

from analysis.errors import AnalysisError
from analysis.formats import listed

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LANGUAGES = ("en", "zh")
_LIMITS = {"width": (2, 40), "wide_width": (2, 40), "height": (1.5, 40), "font_size": (4, 48)}
_LEAST_WIDTH_EM = 24


@dataclass(frozen=True)
class Style:
    """Lengths are in inches. Without a `height`, a figure is as tall as its rows need."""

    titles: bool = True
    width: float = 3.33
    wide_width: float = 7.0
    height: float | None = None
    font: str = "DejaVu Sans"  # comes with matplotlib, so figures look the same everywhere
    font_size: float = 7.0
    colours: Mapping[str, str] = field(default_factory=dict)
    words: Mapping[str, str] = field(default_factory=dict)
    translations: Mapping[str, str] = field(default_factory=dict)

    def say(self, template: str, **values: object) -> str:
        """Our words in the chosen language and with the user's replacements; the values stay as they are."""
        rewritten = template in self.words
        text = self.words[template] if rewritten else self.translations.get(template, template)
        if not values:
            return text if rewritten else self._reworded(text)
        return "".join(
            (words if rewritten else self._reworded(words)) + (str(values[name]) if name else "")
            for words, name, _, _ in Formatter().parse(text)
        )

    def _reworded(self, text: str) -> str:
        phrases = "|".join(map(re.escape, sorted(self.words, key=len, reverse=True)))
        # A phrase must not begin or end in the middle of a Latin word.
        whole = rf"(?:(?<![A-Za-z])|(?![A-Za-z]))(?:{phrases})(?:(?![A-Za-z])|(?<![A-Za-z]))"
        return re.sub(whole, lambda found: self.words[found[0]], text) if phrases else text


STYLES = {
    "default": Style(),
    "paper": Style(titles=False, font_size=7.5),
    "slide": Style(width=40 / 3, wide_width=40 / 3, height=7.5, font_size=18),
}


def load_style(
    name: str | Path = "default", lang: str = "en", labels: Mapping[str, str] | None = None
) -> Style:
    """`name` is a built-in style or a TOML file. `labels` also replace any of the figures' own words."""
    if lang not in LANGUAGES:
        raise AnalysisError(f"There is no language {lang!r} for figures. Choose {' or '.join(LANGUAGES)}.")
    style, labels = STYLES.get(str(name)) or _from_file(Path(name)), labels or {}
    words = {old: new for old, new in {**style.words, **labels}.items() if old}
    for old, new in words.items():
        if "{" in old and not _blanks(new) <= _blanks(old):
            raise AnalysisError(f"The words {new!r} have a {{blank}} that {old!r} lacks. Remove it.")
    return replace(
        style,
        colours={**style.colours, **{words[n]: c for n, c in style.colours.items() if n in words}},
        words=words,
        translations={} if lang == "en" else _read(Path(__file__).with_name(f"{lang}.toml")),
    )


def _blanks(template: str) -> set[str]:
    try:
        return {name for _, name, _, _ in Formatter().parse(template) if name is not None}
    except ValueError:
        raise AnalysisError(f"The words {template!r} have a brace with no partner. Double it.") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        choices = f"Choose {', '.join(STYLES)} or a TOML file."
        raise AnalysisError(f"There is no style {str(path)!r} ({error.strerror}). {choices}") from None
    except ValueError as error:
        raise AnalysisError(f"{path} is no valid TOML in UTF-8: {error}. Mend it and save it so.") from None


def _from_file(path: Path) -> Style:
    given = {key.replace("colors", "colours"): value for key, value in _read(path).items()}
    for key, value in given.items():
        if need := _unmet_need(key, value):
            raise AnalysisError(f"{path}: `{key}` {need}.")
    if "width" in given:
        given.setdefault("wide_width", given["width"])
    style = replace(STYLES[given.pop("base", "default")], **given)
    if (least := _LEAST_WIDTH_EM * style.font_size / 72) > min(style.width, style.wide_width):
        raise AnalysisError(
            f"{path}: type of {style.font_size:g} pt needs figures {least:.1f} in wide or more. "
            "Raise `width` or lower `font_size`."
        )
    return style


def _unmet_need(key: str, value: Any) -> str:
    if key in _LIMITS:
        least, most = _LIMITS[key]
        met = type(value) in (int, float) and least <= value <= most
        return "" if met else f"must be a number from {least} to {most}"
    is_table = isinstance(value, dict) and all(isinstance(text, str) for text in value.values())
    others = {
        "base": (isinstance(value, str) and value in STYLES, f"one of {', '.join(STYLES)}"),
        "titles": (isinstance(value, bool), "true or false"),
        "font": (isinstance(value, str), "a font's name in quotes"),
        "colours": (is_table, 'a table with lines such as fuse = "#0072B2"'),
        "words": (is_table, 'a table with lines such as "speedup" = "gain"'),
    }
    if key not in others:
        return f"is no setting. The settings are {listed([*others, *_LIMITS])}"
    return "" if others[key][0] else f"must be {others[key][1]}"
