"""Reports what `--stub auto` stubbed and skipped in a run's cells."""

import re
from collections.abc import Sequence

from analysis.formats import grouped, listed
from variants.launcher.options import Skipped, Stubbed

_MOST_FILES, _LONGEST_ERROR = 4, 160


def stub_notes(cells: Sequence[Stubbed]) -> tuple[str, ...]:
    """One note that covers all the cells, or none if nothing was stubbed or skipped."""
    modules = sorted({name for cell in cells for name in cell.modules})
    by_file = grouped(dict.fromkeys(each for cell in cells for each in cell.skipped), lambda each: each.file)
    parts = [f"stubbed {listed(modules, len(modules))}"] if modules else []
    if by_file:
        parts.append(f"skipped {listed([_in_words(each) for each in by_file.values()], _MOST_FILES)}")
    return (f"--stub auto {', and '.join(parts)}.",) if parts else ()


def _in_words(skipped: Sequence[Skipped]) -> str:
    first, *others = skipped
    error = re.split(r"\. |, because| \(", first.error)[0]  # the rest is advice or detail
    error = error if len(error) <= _LONGEST_ERROR else f"{error[:_LONGEST_ERROR]}..."
    more = f" and {len(others)} more there" if others else ""
    return f"{first.file}:{first.line} ({error}){more}"


def unshared_failure(cell: Stubbed, baseline: Stubbed) -> str:
    """Describes an import error that this cell has and the baseline has not. Empty if there is none.

    Half of a diff may break an `__init__.py`. Skipping that error would time code that nobody could run.
    """
    for each in cell.skipped:
        if not each.lacks_dependency and each not in baseline.skipped:
            return f"Unlike in the baseline, {each.file}:{each.line} fails on import, with {each.error}."
    return ""
