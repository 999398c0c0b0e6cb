"""The parts of the README and the manual that quote the recorded runs. Each is a template in pages/."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from analysis.report.typeset import Table, markdown
from paper.values import Values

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
    return {page: _BLOCK.sub(render, page.read_text(encoding="utf-8")) for page in pages}
