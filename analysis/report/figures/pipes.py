"""Each cell's busy time by pipe. Pipes work at the same time, so the times are points and never stacked."""

from itertools import cycle

import seaborn as sns

from analysis.formats import micros
from analysis.report.captions import setting
from analysis.report.figures.frame import (
    Chart,
    cell_label,
    chosen_cells,
    finish,
    labelled_rows,
    log_axis,
    subtitle,
)
from analysis.report.figures.style import INK, Look, key, marker_style
from analysis.report.frames import pipes_frame
from analysis.stats.records import Attribution

_MOST_CELLS = 16
_MARKERS = "osv^DP<>X"
_SHADES = ("#222222", "#7a5230", "#7b7b7b", "#5b4a8a")  # none of them a toggle's colour


def draw_pipes(found: Attribution, look: Look) -> Chart | None:
    data = pipes_frame(found)
    if data.empty:
        return None
    cells, remark = chosen_cells(found, _MOST_CELLS)
    places = {cell.name: place for place, cell in enumerate(cells)}
    busy = data[(data["busy_us"] > 0) & data["cell"].isin(list(places)) & data["cell_us"].notna()]
    if busy.empty:
        return None
    totals = [micros(cell.us) if cell.status == "ok" else cell.status for cell in cells]
    figure, axes, inches = labelled_rows(look, [cell_label(found, cell) for cell in cells], totals, 0.22)
    axes.yaxis.grid(True)
    keys = [key("whole cell", "|")]
    axes.scatter([cell.us for cell in cells], range(len(cells)), marker="|", s=110, color=INK, linewidth=1.1)
    pipes = list(busy.groupby("pipe", sort=False))
    for index, ((pipe, rows), marker, shade) in enumerate(zip(pipes, cycle(_MARKERS), cycle(_SHADES))):
        y = rows["cell"].map(places) + 0.5 * ((index + 0.5) / len(pipes) - 0.5)
        sns.scatterplot(x=rows["busy_us"], y=y, marker=marker, s=12, ax=axes, **marker_style(found, shade))
        keys.append(key(pipe, marker, shade, hollow=found.kind == "estimated"))
    log_axis(axes, [*busy["busy_us"], *(cell.us for cell in cells)], inches)
    axes.set(xlabel=f"{found.kind} busy time (µs)", ylabel="")

    busiest = busy.loc[busy.groupby("cell", sort=False)["busy_us"].idxmax()].set_index("cell")["pipe"]
    ends = [name for name in dict.fromkeys((found.start, found.best)) if name in busiest] or busiest.index[:1]
    told = [f"{busiest[name]} in {cell_label(found, found.cell(name))}" for name in ends]
    title = f"The busiest pipe is {', and '.join(told)}"
    finish(figure, title, subtitle(found, remark), keys)
    about = f"How long each pipe is busy. Pipes overlap, so their times need not add up. {setting(found)}."
    return Chart(title, about, figure, data)
