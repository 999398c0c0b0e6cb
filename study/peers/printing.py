"""The peer table as text."""

import functools
import itertools

from rich import box
from rich.console import Console
from rich.table import Table

from analysis.formats import UNKNOWN, number, plural, printable, span, times
from study.peers.rows import Record, Row


def print_record(record: Record) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    setup = record.setup
    say = functools.partial(console.print, soft_wrap=True)
    say(f"{setup.device}: {setup.kind}, {setup.cache} cache, median of {plural(record.blocks, 'block')}")
    for (workload, layout), rows in itertools.groupby(record.rows, lambda row: (row.workload, row.layout)):
        table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None, show_edge=False, pad_edge=False)
        table.add_column("")
        for heading in ("µs", "over blocks", "/ ours", "/ copy"):
            table.add_column(heading, justify="right")
        for row in rows:
            table.add_row(row.name, *_figures(row))
        say(f"\n{workload}, {layout}")
        console.print(table)
    say()
    for line in dict.fromkeys(f"{_titled(row)}: {row.note}." for row in record.rows):
        say(line)
    for line in dict.fromkeys(
        f"{row.name} is {row.status}: {row.reason}" for row in record.rows if row.reason
    ):
        say(printable(line))
    for warning in dict.fromkeys(warning for row in record.rows for warning in row.warnings):
        say(f"Warning for times marked *: {warning}")


def _titled(row: Row) -> str:
    return f"{row.name} {row.version}".strip()


def _figures(row: Row) -> list[str]:
    if row.time_us is None or row.low_us is None or row.high_us is None:
        return [row.status]
    ratios = [UNKNOWN if ratio is None else times(ratio) for ratio in (row.over_ours, row.over_copy)]
    time = number(row.time_us) + ("*" if row.warnings else "")
    return [time, span(number(row.low_us), number(row.high_us)), *ratios]
