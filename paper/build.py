"""Rebuilds paper.pdf, the README's figure and the quoted numbers: python -m paper.build [CARD_RUN]"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import typst

from analysis.errors import AnalysisError
from analysis.report.page import Picture
from paper.pictures import paper_pictures, readme_picture
from paper.quoting import filled_pages
from paper.recorded import RUNS, add_card, read_recorded
from paper.values import Values, quoted_values
from variants.errors import AblationError

HOME = Path(__file__).parent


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
    values, figures = quoted_values(recorded), paper_pictures(recorded)
    (HOME / "paper.pdf").write_bytes(typeset(values, figures))
    (HOME / "main.png").write_bytes(readme_picture(recorded))
    for page, text in filled_pages(HOME.parent, values).items():
        page.write_text(text, encoding="utf-8")
    print(f"Wrote {HOME / 'paper.pdf'}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (AblationError, AnalysisError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
