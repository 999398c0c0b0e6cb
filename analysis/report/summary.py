"""summary.md: the answer, short enough for a pull request."""

from collections.abc import Sequence

from analysis.report.briefs import briefs, report_title
from analysis.report.captions import shape
from analysis.report.notes import provisos
from analysis.report.pull_request import summary_blocks
from analysis.report.typeset import markdown_rows, markdown_text
from analysis.stats.records import Attribution

_MOST_CELLS_SUMMARIZED = 8


def render_summary(attributions: Sequence[Attribution], remarks: Sequence[str]) -> str:
    """`remarks` are the notes on the run."""
    blocks = [f"### {markdown_text(report_title(attributions))}"]
    is_diff = all(found.diffs for found in attributions)
    blocks += (summary_blocks if is_diff else _grid_blocks)(attributions, remarks)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _grid_blocks(attributions: Sequence[Attribution], remarks: Sequence[str]) -> list[str]:
    blocks: list[str] = []
    for brief in briefs(attributions):
        setting = "; ".join(filter(None, (brief.setting, shape(brief.members))))
        blocks += map(markdown_text, (*brief.paragraphs, " ".join(brief.trust)))
        blocks += [f"> **Caution:** {markdown_text(caution)}" for caution in brief.cautions]
        blocks.append(f"*{markdown_text(setting)}.*")
        for table in brief.short_tables(_MOST_CELLS_SUMMARIZED):
            if table.rows and table.name != "levels":
                blocks.append(markdown_rows(table).rstrip())
            if len(brief.members) > 1:
                blocks.append(markdown_text(table.caption))
        blocks.append(markdown_text(" ".join(brief.small_print)))
    closing = dict.fromkeys([*(line for found in attributions for line in provisos(found)), *remarks])
    blocks.append("\n".join(f"- Note: {markdown_text(line)}" for line in closing))
    return blocks
