"""Rebuilds paper.pdf, the README's figure and the quoted numbers: python -m paper.build [CARD_RUN]"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import typst

from analysis.errors import AnalysisError
from analysis.report.documents import Picture
from analysis.report.figures.export import Exporter
from analysis.stats.attribution import labelled
from paper.cards import add_card
from paper.quoting import filled_pages
from paper.recorded import RUNS, Recorded, read_recorded
from paper.values import Values, quoted_values
from variants.errors import AblationError

HOME = Path(__file__).parent


def draw_figures(recorded: Recorded) -> dict[str, Picture]:
    runs = recorded.runs
    warm = runs["ascend"].note
    compared = ["ascend", "ascend-cold", "ascend-qwen", *recorded.cards, "h100", "h100-qwen"]
    across = labelled([found for name in compared for found in runs[name].grids.values()])
    pictures = [*Exporter([warm], wide=False).grid(warm, ""), *Exporter(across, wide=True).overview()]
    return {picture.name: picture for picture in pictures}


def typeset(values: Values, figures: dict[str, Picture]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "values.json").write_text(json.dumps(values), encoding="utf-8")
        for name, picture in figures.items():
            (folder / f"{name}.pdf").write_bytes(picture.files["pdf"])
        return typst.compile(shutil.copy(HOME / "paper.typ", folder), ignore_system_fonts=True)


def main(cards: list[str]) -> None:
    for card in cards:
        print(f"Added {add_card(Path(card), RUNS)}")
    recorded = read_recorded()
    values, figures = quoted_values(recorded), draw_figures(recorded)
    (HOME / "paper.pdf").write_bytes(typeset(values, figures))
    (HOME / "cells.png").write_bytes(figures["cells"].files["png"])
    for page, text in filled_pages(HOME.parent, values).items():
        page.write_text(text, encoding="utf-8")
    print(f"Wrote {HOME / 'paper.pdf'}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (AblationError, AnalysisError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
