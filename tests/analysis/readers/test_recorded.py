"""A run's timings.csv without its folder."""

import pytest

from analysis import results as limits
from tests.analysis.readers.samples import read, refusal
from variants import cells
from variants.family import toggle

HEADER = "workload,target,kind,cache,cell,fuse,role,block,draw,status,time_us,reason\n"
MEASURED = (
    HEADER
    + "'=big,cuda,measured,cold,baseline,0,cell,0,,ok,10.125,\n"
    + "'=big,cuda,measured,cold,baseline,0,control,0,,ok,10.5,\n"
    + "'=big,cuda,measured,cold,fuse,1,cell,,,wrong,,'-1 in the output\n"
)
ESTIMATED = HEADER + "".join(
    f"note,model,estimated,warm,{cell},{on},cell,,{draw},ok,{10 - 5 * on + draw},\n"
    for on, cell in enumerate(("baseline", "fuse"))
    for draw in (0, 1)
)


def test_a_measurement_keeps_its_kind_roles_and_text(tmp_path):
    timings = read(tmp_path, MEASURED).timings
    assert timings[["workload", "kind", "role", "status", "reason"]].to_numpy().tolist() == [
        ["=big", "measured", "cell", "ok", ""],
        ["=big", "measured", "control", "ok", ""],
        ["=big", "measured", "cell", "wrong", "-1 in the output"],
    ]
    assert timings["time_us"].dropna().tolist() == [10.125, 10.5]


def test_an_estimate_keeps_its_draws_after_a_spreadsheet_saved_it(tmp_path):
    timings = read(tmp_path, ESTIMATED.replace(",", ";").replace("time_us", "Time_US"), "utf-16").timings
    assert set(timings["kind"]) == {"estimated"}
    assert timings.pivot(index="draw", columns="fuse", values="time_us").to_numpy().tolist() == [
        [10, 5],
        [11, 6],
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ESTIMATED.replace("estimated", "measured"), "row 2, column 'draw': only an estimate has draws"),
        (ESTIMATED.replace("estimated", "guessed"), "column 'kind'"),
        (MEASURED.replace("10.125", ""), "row 2, column 'time_us'"),
        (MEASURED + MEASURED, "row 6, column 'cell': this cell already has a time"),
        (ESTIMATED[:-3], "cut short in row 5"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_toggles_and_tables_agree_on_the_limits():
    assert (toggle.RESERVED_NAMES, cells.MAX_TOGGLES) == (limits.RESERVED_NAMES, limits.MAX_TOGGLES)
