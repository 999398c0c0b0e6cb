"""The parts of the README, the manual and the terminal that quote the records, from templates in pages/."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from analysis.report.typeset import Table, markdown
from paper.values import Values

TERMINAL_NOTE = "variants/conv1d/recorded.txt"  # printed beside the anchored answer
_BLOCK = re.compile(r"(<!-- from paper/pages/(\S+) -->\n).*?(<!-- end -->)", re.S)


def filled_pages(root: Path, values: Values) -> dict[Path, str]:
    """Each page's text, with every marked block rendered anew."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("pages")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["markdown"] = lambda table: markdown(Table(**table)).rstrip()

    def render(block: re.Match[str]) -> str:
        return block[1] + environment.get_template(block[2]).render(values) + block[3]

    pages = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    filled = {page: _BLOCK.sub(render, page.read_text(encoding="utf-8")) for page in pages}
    return {**filled, root / TERMINAL_NOTE: environment.get_template("terminal.txt.jinja").render(values)}
