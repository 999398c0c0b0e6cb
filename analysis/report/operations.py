"""What an operation's run adds to its times: each cell's kernels, and its speed beside a copy's."""

from collections.abc import Callable, Collection, Iterator, Sequence
from math import isfinite, nan

from analysis.formats import bytes_text, count, listed, number, percent, rough_count, times
from analysis.report.phrases import spoken
from analysis.report.printing import Table, table
from analysis.results import KernelTime
from analysis.stats.records import Attribution, CellResult

_LONGEST_NAME = 44
_MOST_KERNELS = 8
# A cell that only reads can beat a copy by a little. One that beats it by more does not move all its bytes.
_MOST_OVER_A_COPY = 1.15
_ABOUT_KERNELS = "Kernels are timed one by one, so their times need not add up to the cell's."
_NEAR_A_COPY = 2  # a cell that takes at most this many times a copy's time is limited by memory
_BUSY_MEMORY = 0.5
_Columns = dict[str, tuple[str, Callable[[float], str]]]  # by heading: the fact, and how it is written
_RESOURCES: _Columns = {
    "warps": ("warps", count),
    "registers": ("registers", count),
    "spills": ("spills", count),
    "shared": ("shared_memory", bytes_text),
    "occupancy": ("occupancy", percent),
}
_COUNTERS: _Columns = {
    "memory": ("dram_bytes", bytes_text),
    "L2": ("l2_bytes", bytes_text),
    "coalescing": ("coalescing", percent),
    "bank conflicts": ("bank_conflicts", rough_count),
    "instructions": ("instructions", rough_count),
    "tensor cores": ("busy.tensor", percent),
}


def kernels_table(found: Attribution) -> Table:
    rows = [
        [
            cell.name,
            kernel.name,
            f"{kernel.calls:,}",
            number(kernel.us),
            percent(kernel.us / (sum(each.us for each in cell.kernels) or nan)),
            "rough estimate" if kernel.rough else "",
        ]
        for cell in found.cells
        for kernel in cell.kernels
    ]
    header = ["cell", "kernel", "calls", f"{found.kind} µs", "share", "note"]
    return table(
        "kernels", "Time by kernel", _ABOUT_KERNELS, header, rows if _kernels_say_more(found) else [], [1, 5]
    )


def resources_table(found: Attribution) -> Table:
    rows = [
        [cell, _short(kernel.name), " × ".join(map(str, _without_ones(kernel.launch_grid))), *values]
        for cell, kernel, values in _kernel_facts(found, _RESOURCES)
    ]
    header, about = ["cell", "kernel", "launch grid", *_RESOURCES], "Registers and spills are a thread's."
    return table("resources", "Resources by kernel", about, header, rows, words=[1])


def counters_table(found: Attribution) -> Table:
    rows = [[cell, _short(kernel.name), *values] for cell, kernel, values in _kernel_facts(found, _COUNTERS)]
    about = "Over all of a kernel's calls, each from empty caches."
    return table("counters", "Counters by kernel", about, ["cell", "kernel", *_COUNTERS], rows, words=[1])


def _kernel_facts(found: Attribution, columns: _Columns) -> Iterator[tuple[str, KernelTime, list[str]]]:
    """Each kernel that has any of the columns' facts, with its cell and its text in each column."""
    for cell in found.cells:
        for kernel in cell.kernels:
            if any(fact in kernel.facts for fact, _ in columns.values()):
                yield (
                    cell.name,
                    kernel,
                    [shown(kernel.facts.get(fact, nan)) for fact, shown in columns.values()],
                )


def _without_ones(launch_grid: Sequence[int]) -> Sequence[int]:
    return _without_ones(launch_grid[:-1]) if launch_grid[1:] and launch_grid[-1] == 1 else launch_grid


def end_kernels_table(found: Attribution, most: int = _MOST_KERNELS, where: str = "") -> Table:
    """The baseline against the end cell, with the kernels that take longest first."""
    ends = [cell for cell in map(found.cell, dict.fromkeys((found.start, found.end))) if cell.kernels]
    longest = sorted((kernel for cell in ends for kernel in cell.kernels), key=lambda kernel: -kernel.us)
    names = list(dict.fromkeys(kernel.name for kernel in longest))
    sure = not any(cell.name in found.unsure_cells for cell in ends)  # a kernel's gain has no range

    def row(label: str, chosen: Collection[str]) -> list[str]:
        parts = [[kernel for kernel in cell.kernels if kernel.name in chosen] for cell in ends]
        times_us = [sum(kernel.us for kernel in own) for own in parts]
        saved = [number(times_us[0] - times_us[1])] if ends[1:] else []
        gain = [times(times_us[0] / times_us[1])] if ends[1:] and all(times_us) and sure else []
        return [label, *map(_entry, parts), *saved, *gain]

    rest = names[most:] if names[most + 1 :] else []
    rows = [row(_short(name), [name]) for name in names if name not in rest]
    rows += [row(f"({len(rest)} more)", rest)] if rest else []
    title = f"{found.kind} µs by kernel" + (f", {where}" if where else "")
    header = [title, *(spoken(found, cell.name) for cell in ends), "saved", "gain"]
    return table(
        "end-kernels", "Time by kernel", _ABOUT_KERNELS, header, rows if _kernels_say_more(found) else []
    )


def _entry(kernels: Sequence[KernelTime]) -> str:
    calls = sum(kernel.calls for kernel in kernels)
    marks = [f"{calls:,} calls" if calls > 1 else "", "rough" if any(each.rough for each in kernels) else ""]
    time = number(sum(kernel.us for kernel in kernels)) if kernels else ""
    return time + (f" ({', '.join(filter(None, marks))})" if any(marks) else "")


def _short(name: str) -> str:
    """Cut a long name in the middle, since a renamed kernel tends to differ only at the end."""
    half = (_LONGEST_NAME - 3) // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[-half:]}"


def _kernels_say_more(found: Attribution) -> bool:
    """Whether a table of kernels would say more than the cells' times do."""
    kernels = [kernel for cell in found.cells for kernel in cell.kernels]
    return len({kernel.name for kernel in kernels}) > 1 or any(k.calls > 1 or k.rough for k in kernels)


def rough_shares(found: Attribution) -> str:
    shares = [
        f"{percent(rough_us / sum(kernel.us for kernel in cell.kernels))} of {spoken(found, cell.name)}"
        for cell in found.cells
        if (rough_us := sum(kernel.us for kernel in cell.kernels if kernel.rough))
    ]
    return f"Rough estimates, made from bytes alone, are {listed(shares, 3)}." if shares else ""


def gigabytes_a_second(cell: CellResult) -> tuple[float, float]:
    """The cell's bandwidth and that of a plain copy of its tensors, or NaN unless memory limits the cell.

    The first is also NaN if the cell is so much faster than the copy that it cannot move all those bytes.
    """
    size, copy_us = (cell.facts.get(name) or nan for name in ("tensor_bytes", "copy_time"))
    if not (cell.us <= _NEAR_A_COPY * copy_us or _keeps_memory_busy(cell)):
        return nan, nan
    own = nan if copy_us > _MOST_OVER_A_COPY * cell.us else size / cell.us / 1000
    return own, size / copy_us / 1000


def _keeps_memory_busy(cell: CellResult) -> bool:
    """Whether the hardware counters show DRAM busy for most of the time. False without counters."""
    busy_us = sum(kernel.us * kernel.facts.get("busy.dram", 0) for kernel in cell.kernels)
    return busy_us > _BUSY_MEMORY * sum(kernel.us for kernel in cell.kernels)


def bandwidth(found: Attribution) -> str:
    if not found.best:
        return ""
    own, copy = gigabytes_a_second(found.cell(found.best))
    if not isfinite(copy):
        return ""
    if not isfinite(own):
        return "The fastest cell beats a copy of its tensors, so it may touch only part of them."
    return (
        f"The fastest cell moves {'an estimated ' if found.kind == 'estimated' else ''}{number(own)} GB/s "
        f"and a copy {number(copy)}, counting each input and result once."
    )
