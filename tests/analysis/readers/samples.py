"""One small grid with known times, and the means to write it down and read it back."""

import itertools

import pytest

from analysis.errors import AnalysisError
from analysis.readers import ImportOptions, read_timings

TOGGLES = ("fuse", "pad", "wide")
STATES = [state[::-1] for state in itertools.product((0, 1), repeat=3)]
CELLS = ["+".join(itertools.compress(TOGGLES, state)) or "baseline" for state in STATES]
TIMES_US = dict(zip(CELLS, (1400.5, 700.25, 350.5, 175.75, 96.5, 48.25, 24.5, 12.25), strict=True))


def table(header="fuse,pad,wide,time_us", states=("0", "1"), time=str, delimiter=",", extra=()):
    rows = [
        [*(states[on] for on in state), time(time_us), *extra]
        for state, time_us in zip(STATES, TIMES_US.values(), strict=True)
    ]
    return "\n".join(delimiter.join(row) for row in [header.split(","), *rows]) + "\n"


def read(folder, content, encoding="utf-8", **options):
    path = folder / "times.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return read_timings(path, ImportOptions(**options))


def refusal(folder, content, **options):
    with pytest.raises(AnalysisError) as caught:
        read(folder, content, **options)
    return str(caught.value).replace(str(folder), "")


def times_of(results):
    timed = results.timings[results.timings["status"] == "ok"]
    assert timed["cell"].is_unique
    return dict(zip(timed["cell"], timed["time_us"], strict=True))
