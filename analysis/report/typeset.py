"""A table of plain text, as Markdown and LaTeX, and the headline numbers as LaTeX macros."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, isfinite

from analysis.formats import distinct, number, percent, printable, ratio, times
from analysis.report.captions import interval_name, setting
from analysis.report.printing import Table
from analysis.report.setting import describe_compiler
from analysis.stats.records import Attribution, Factor, Ratio

# Characters of \footnotesize text that fit one column, and both, of a conference page.
_ONE_COLUMN, _TWO_COLUMNS = 58, 130
_ROWS_ON_A_PAGE = 48
_LONG_WORD, _WIDEST_COLUMN = 30, 56
_DIGITS = ("Zero", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
_LATEX = str.maketrans(
    {
        **{char: "\\" + char for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[]*`"},  # after \\, a bracket or a star would be an argument
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"\ensuremath{\times}",
        "÷": r"\ensuremath{\div}",
        "−": r"\ensuremath{-}",
        "→": r"\ensuremath{\rightarrow}",
        "–": "--",
        "µ": r"\textmu{}",
        "μ": r"\textmu{}",
    }
)
# Commands that LaTeX defines, but refuses in its default font encoding, or outside mathematics or latexsym.
_NEEDS_T1 = re.compile(r"\{?\\(k|th|ng|dj|dh|guil\w+|quote\w+base)\b", re.IGNORECASE)
_NOT_IN_TEXT = re.compile(r"^\{?\\(varepsilon|acute|Upsilon|flat|natural|sharp)\b|\\(sqsu[bp]set|leadsto)\b")
_LATEX_BREAKING = {**_LATEX, ord("+"): r"+\allowbreak{}", ord("_"): r"\_\allowbreak{}"}


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", printable(text))


def text_and_code(text: str) -> list[str]:
    """Split at backticks: the even parts are text, and the odd ones are code."""
    return re.split(r"`([^`]+)`(?!`)", text)


def markdown_with_code(text: str, *, in_table: bool = False) -> str:
    """Escapes the text outside backticks. Inside them, only a `|` in a table needs escaping."""
    parts = text_and_code(printable(text))
    parts[::2] = map(markdown_text, parts[::2])
    parts[1::2] = (code.replace("|", r"\|") if in_table else code for code in parts[1::2])
    return "`".join(parts)


def _latex_text(text: str) -> str:
    """Escapes the text, and lets a long name break after `+` or `_`."""
    words = printable(text).split(" ")
    text = " ".join(word.translate(_LATEX_BREAKING if len(word) > _LONG_WORD else _LATEX) for word in words)
    return "".join(char if char.isascii() else _latex_character(char) for char in text)


def _latex_character(char: str) -> str:
    """Chinese stays as it is. What needs a package that the paper does not load shows its code point."""
    from pylatexenc.latexencode import unicode_to_latex

    if unicodedata.east_asian_width(char) in "WF" and unicodedata.category(char) != "So":
        return char
    command = unicode_to_latex(char, unknown_char_policy="ignore", unknown_char_warning=False)
    code_point = f"(U+{ord(char):04X})"
    if _NOT_IN_TEXT.search(command):
        return code_point
    if _NEEDS_T1.match(command):
        return rf"{{\fontencoding{{T1}}\selectfont{command}}}"
    for name in re.findall(r"\\[A-Za-z]+", command):
        command = rf"\ifdefined{name}{{{command}}}\else{{{code_point}}}\fi{{}}"
    return command or code_point


def markdown(table: Table) -> str:
    return f"**{markdown_text(table.title)}.** {markdown_text(table.caption)}\n\n{markdown_rows(table)}"


def markdown_rows(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (
            markdown_with_code(text, in_table=True) if heading in table.with_code else markdown_text(text)
            for heading, text in zip(table.header, cells, strict=True)
        )
        return f"| {' | '.join(texts)} |\n"

    rule = line(["--:" if numeric else ":--" for numeric in table.numeric])
    return line(table.header) + rule + "".join(map(line, table.rows))


def latex(table: Table, label: str) -> str:
    """Floats that need only booktabs. What is too wide or too long for a page continues in another."""
    floats: list[str] = []
    for piece in table.split(_TWO_COLUMNS, _WIDEST_COLUMN):
        rows_on_a_page = max(1, _ROWS_ON_A_PAGE // ceil(max(piece.widths) / _WIDEST_COLUMN))
        for first in range(0, len(piece.rows), rows_on_a_page):
            about = f"{table.title}, continued." if floats else f"{table.title}. {table.caption}"
            caption = rf"\caption{{{_latex_text(about)}}}" + ("" if floats else rf"\label{{tab:{label}}}")
            floats.append(_float(piece, piece.rows[first : first + rows_on_a_page], caption))
    body = "\n".join(floats)
    return (
        f"% Needs booktabs{'' if body.isascii() else ', and for Chinese names XeLaTeX with xeCJK'}.\n{body}"
    )


def _float(table: Table, rows: Sequence[Sequence[str]], caption: str) -> str:
    environment = "table" if sum(table.widths) <= _ONE_COLUMN else "table*"
    columns = "".join(
        r"p{0.46\linewidth}" if width > _WIDEST_COLUMN else "r" if numeric else "l"
        for numeric, width in zip(table.numeric, table.widths, strict=True)
    )

    def entry(heading: str, text: str) -> str:
        parts = list(map(_latex_text, text_and_code(text) if heading in table.with_code else [text]))
        parts[1::2] = (rf"\texttt{{{code}}}" for code in parts[1::2])
        return "".join(parts)

    header, *body = (" & ".join(map(entry, table.header, row)) + r" \\" for row in (table.header, *rows))
    lines = [
        rf"\begin{{{environment}}}[tp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        caption + r"\smallskip",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def latex_figure(name: str, caption: str, *, two_columns: bool) -> str:
    """A float for a document that lies beside the folder `figures`."""
    environment = "figure*" if two_columns else "figure"
    lines = [
        f"% Needs graphicx{'' if _latex_text(caption).isascii() else ', and XeLaTeX with xeCJK'}.",
        rf"\begin{{{environment}}}[tp]",
        rf"\centering\includegraphics{{figures/{name}.pdf}}",
        rf"\caption{{{_latex_text(caption)}}}\label{{fig:{name}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def macros(attributions: Sequence[Attribution]) -> str:
    prefixes = _macro_words([a.label for a in attributions], "Grid") if len(attributions) > 1 else [""]
    names, values = [], []
    for prefix, found in zip(prefixes, attributions, strict=True):
        for name, value in _headlines(found):
            names.append(f"Ablate{prefix}{name}")
            values.append(value)
    return "".join(
        f"\\newcommand{{\\{_spelled(name)}}}{{{_latex_text(value)}}}\n"
        for name, value in zip(distinct(list(map(_spelled, names)), "{}"), values, strict=True)
    )


def _headlines(found: Attribution) -> Iterator[tuple[str, str]]:
    """Each macro's name and value. An unknown number gets a word such as "unknown", and is never empty."""

    def ranged(name: str, value: Ratio, otherwise: str) -> Iterator[tuple[str, str]]:
        yield (
            name,
            f"{ratio(value.speedup)}×" if isfinite(value.speedup) and otherwise != "no effect" else otherwise,
        )
        yield f"{name}Low", ratio(value.low)
        yield f"{name}High", ratio(value.high)

    yield "Kind", found.kind
    yield "Setting", setting(found)
    yield "Compiler", describe_compiler(found) or "not stated"
    yield "Interval", interval_name(found)
    yield from ranged("Speedup", found.total, "unknown")
    for name, cell in (("Start", found.start), ("End", found.end), ("Best", found.best)):
        time_us = found.cell(cell).us if cell else float("nan")
        yield f"{name}Cell", cell
        yield f"{name}Time", f"{number(time_us)} µs" if isfinite(time_us) else "unknown"
    if isfinite(found.published_speedup):
        yield "PublishedSpeedup", f"{ratio(found.published_speedup)}×"
    for word, credit in zip(_macro_words(list(found.credits), "Toggle"), found.credits.values(), strict=True):
        yield from ranged(
            f"{'Factor' if isinstance(credit, Factor) else 'Gain'}{word}", credit, credit.verdict
        )
        yield f"Verdict{word}", credit.verdict
        if isinstance(credit, Factor):
            yield f"Share{word}", percent(credit.share)
            yield f"Removal{word}", times(credit.left_out.speedup)
    for word, step in zip(
        _macro_words([step.name for step in found.steps], "Toggle"), found.steps, strict=True
    ):
        yield from ranged(f"Step{word}", step, "unknown")
    yield "OrdersUsed", f"{found.orders.count:,}"
    yield "OrdersPossible", f"{found.orders.of:,}"
    if found.orders.leads:
        shown = replace(found.leading, orders=replace(found.orders, leads=False))
        yield from ((f"Orders{name}", value) for name, value in _headlines(shown) if "Orders" not in name)
    if found.anchored:
        yield from ((f"Anchored{name}", value) for name, value in _headlines(found.anchored))


def _macro_words(names: Sequence[str], stand_in: str) -> list[str]:
    """Each name in CamelCase. One with no Latin letter or digit becomes `stand_in` and its position."""
    words = ["".join(map(str.capitalize, re.findall("[A-Za-z]+|[0-9]+", name))) for name in names]
    return distinct([word or f"{stand_in}{index}" for index, word in enumerate(words, 1)], "{}")


def _spelled(name: str) -> str:
    return re.sub("[0-9]", lambda digit: _DIGITS[int(digit[0])], name)
