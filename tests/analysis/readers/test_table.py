"""What the columns of a user's table mean."""

import pandas as pd
import pytest

from analysis.errors import AnalysisError
from analysis.readers import results_from_frame
from tests.analysis.readers.samples import CELLS, STATES, TIMES_US, TOGGLES, read, refusal, table, times_of


@pytest.mark.parametrize(
    "states",
    ["-1 +1", "-1 1", "−1 +1", "FALSE True", "no yes", "off on", "0.0 1.0", "- +", "N Y", "否 是", " x"],
)
def test_spellings_of_off_and_on(tmp_path, states):
    assert times_of(read(tmp_path, table(states=states.split(" ")))) == TIMES_US


@pytest.mark.parametrize(
    ("header", "per_us"),
    [
        ("time_ns", 1e3),
        ("Latency [µs]", 1),
        ("us", 1),
        ("time ($\\mu$s)", 1),
        ("time in milli-seconds", 1e-3),
        ("us/iter", 1),
        ("medianMs", 1e-3),
        ("t/ms", 1e-3),
        ("耗时（毫秒）", 1e-3),  # noqa: RUF001
        ("time in seconds", 1e-6),
        ("time_s", 1e-6),
    ],
)
def test_the_header_gives_the_unit(tmp_path, header, per_us):
    text = table(f"fuse,pad,wide,{header}", time=lambda us: f"{us * per_us:.10g}")
    assert times_of(read(tmp_path, text)) == TIMES_US


@pytest.mark.parametrize("text", ["a,time\n0,1.4 ms\n1,12µs\n", "a,value,unit\n0,1.4,ms\n1,12,us\n"])
def test_each_value_may_have_its_own_unit(tmp_path, text):
    assert times_of(read(tmp_path, text)) == {"baseline": 1400, "a": 12}


def test_a_column_of_cell_names(tmp_path):
    names = ["Baseline.", "fuse", "pad", "PAD + fuse", "wide", "fuse+wide", "baseline+pad+wide", "ALL"]
    rows = [f"{name},{us}" for name, us in zip(names, TIMES_US.values(), strict=True)]
    results = read(tmp_path, "\n".join(["Times (us),H100", "what,time_us", *rows]))
    assert times_of(results) == TIMES_US
    assert results.timings[list(TOGGLES)].to_numpy().tolist() == [list(state) for state in STATES]


def test_toggles_may_have_the_names_of_units_and_statistics(tmp_path):
    results = read(tmp_path, table("s,Sum,compile time,time_us"))
    assert [toggle.name for toggle in results.toggles] == ["s", "Sum", "compile time"]


@pytest.mark.parametrize(
    ("name", "states"), [("order", "01"), ("repeat", ("-1", "1")), ("round", ("no", "yes"))]
)
def test_a_toggle_with_a_counters_name_is_a_toggle(tmp_path, name, states):
    results = read(tmp_path, table(f"fuse,pad,{name},time_us", states=states))
    assert times_of(results) == {cell.replace("wide", name): us for cell, us in TIMES_US.items()}


@pytest.mark.parametrize("header", ["kernel,time_us", "Name,Duration(us)"])
def test_generated_kernels_names_are_cell_names(tmp_path, header):
    rows = [f"norm__{cell.replace('+', '__')},{us}" for cell, us in TIMES_US.items()]
    assert times_of(read(tmp_path, "\n".join([header, *rows]))) == TIMES_US


def test_a_toggle_that_never_changes_is_held(tmp_path):
    results = read(tmp_path, table("fuse,pad,wide,time_us,tma,split", extra=["on", "off"]))
    assert times_of(results) == TIMES_US
    assert results.held_on == ("tma",)
    assert "'split'" in results.warnings[0]


def test_a_failed_cell_has_a_reason_and_no_time(tmp_path):
    text = "a,b,time_us,status\n0,0,9,OK\n1,0,OOM,\n0,1,,\n1,1,2,wrong\n"
    results = read(tmp_path, text)
    assert times_of(results) == {"baseline": 9}
    assert list(results.timings["reason"])[1:] == [
        "row 3 has 'OOM' for its time",
        "row 4 has no time",
        "row 5 has the status 'wrong'",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table("fuse,pad,wide,y"), "with --time and its unit with --unit"),
        (table("fuse,pad,wide,time"), "column 'time': '1400.5' has no unit"),
        (table("fuse,pad,wide,time (cycles)"), "column 'time (cycles)'"),
        (table("fuse,pad,wide,time (min)"), "column 'time (min)'"),
        (table("fuse,pad,wide,tokens/s"), "holds times with a known unit"),
        ("a,time\n0,3 ms\n1,2 ticks\n", "row 3, column 'time': '2 ticks' has the unknown unit 'ticks'"),
        ("a,time,unit\n0,3,ms\n1,2,ticks\n", "left out: 'ticks'"),
        ("a,time_us\n0,3\n1,0\n", "row 3, column 'time_us': '0' is not a positive time"),
        ("Title\n\na,time_us\n0,-3\n1,2\n", "row 4, column 'time_us': '-3' is not a positive time"),
        ("a,time_us\n0,3\n1,inf\n", "row 3, column 'time_us': 'inf' is not a number"),
        ("a,time_us\n0,3\n1,1e999\n", "not a possible time"),
        ("a,time_us\n0,3\n1,2 or 1\n", "is not a number"),
        (table("fuse,pad,wide,cold_us,warm_us", extra=["3"]), "'cold_us', 'warm_us' could each be the time"),
        (table("fuse,pad,wide,p50_us,p90_us", extra=["3"]), "could each be the time"),
        (table("fuse,pad,wide,time,setup_ms", extra=["3"]), "could each be the time"),
        (table().replace("1,1,0", "1,ye,0"), "row 5, column 'pad': 'ye' is neither on nor off"),
        (table().replace("1,1,0", "1,,0"), "row 5, column 'pad': an empty field"),
        ("a,time_us\n-1,3\n0,2\n1,1\n", "both -1 and 0"),
        ("size,time_us\n32,3\n64,5\n", "no grid"),
        ("a,time_us\n1,3\n1,5\n", "no grid"),
        ("cell,time_us\nbaseline,3\nall,2\n", "no grid"),
        ("cell,time_us\nbaseline,3\na+,2\n", "row 3, column 'cell': 'a+' is no cell name"),
        ("cell,time_us\nbaseline,3\nw/o a,2\n", "'w/o a' is no cell name"),
        ("cell,time_us\nbaseline,3\na+b,2\nall,1\n", "Write out the toggles"),
        ("cell,a,b,time_us\nbaseline,0,0,3\na,0,1,2\na+b,1,1,1\n", "named 'a', but its toggles make it 'b'"),
        (table("fuse,pad,cache,time_us"), "cannot be named 'cache'"),
        ("a,block,time_us\n0,64,3\n1,64,2\n0,128,3\n1,128,2\n", "look like tile sizes"),
        ("batch,a,time_us\n8,0,3\n,1,2\n16,0,5\n,1,4\n", "row 3, column 'batch': the field is empty"),
        *(
            (f"a,time ({unit})\n0,3\n1,2\n", "absent or unknown")
            for unit in ("?s", "\ufffds", "10 us", "ms/1000")
        ),
        ("a,kernel's time\n0,3\n1,2\n", "absent or unknown"),
        ("cell,time_us\nbaseline,9\na,5\nb,4\na_b,2\n", "'a_b' could be one toggle or several"),
        ("cell,time_us\nslow,9\na,5\nb,4\na+b,2\n", "name it 'baseline'"),
        (table("fuse,pad,launch,time_us"), "could be a toggle or a count"),
        ("a,role,time_us\n0,old,3\n1,new,2\n", "row 2, column 'role'"),
        ("cell,time_us\nbaseline,3\n" + "+".join("abcdefghijklm") + ",2\n", "13 toggles"),
    ],
)
def test_bad_tables_are_refused_with_the_place_and_the_cause(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


@pytest.mark.parametrize(
    "text",
    [
        "a,block,time_us\n0,1,10\n0,2,11\n1,1,5\n1,2,6\n",
        "a,Replicate,time_us\n0,0,10\n0,1,11\n1,0,5\n1,1,6\n",
        "a,run1_us,run2_us\n0,10,11\n1,5,6\n",
        "a,time_us\n0,10\n1,5\n0,11\n1,6\n",
        "a,time_us\n0,9\n0,11\n1,5\n0,11\n1,6\n1,6\n",
        "a,block,repeat,time_us\n0,1,1,9\n0,1,2,11\n0,2,1,11\n1,1,1,5\n1,2,1,6\n",
    ],
)
def test_independent_passes_are_blocks(tmp_path, text):
    by_block = read(tmp_path, text).timings.pivot(index="block", columns="a", values="time_us")
    assert by_block.to_numpy().tolist() == [[10, 5], [11, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "a,time_us\n0,10\n0,90\n0,11\n1,5\n1,6\n1,7\n",
        "a,iteration,time_us\n0,1,10\n1,1,5\n0,2,12\n1,2,7\n",
        "a,sample1_us,sample2_us\n0,10,12\n1,5,7\n",
    ],
)
def test_repeats_within_one_visit_give_one_time_and_no_blocks(tmp_path, text):
    results = read(tmp_path, text)
    assert times_of(results) == {"baseline": 11, "a": 6}
    assert "block" not in results.timings
    assert "not independent blocks" in results.warnings[0]


def test_repeats_in_random_order_are_independent_but_not_paired(tmp_path):
    timings = read(tmp_path, "a,b,time_us\n0,0,9\n1,0,5\n0,0,8\n0,1,4\n1,0,6\n0,1,3\n").timings
    assert list(timings["time_us"]) == [9, 5, 8, 4, 6, 3]
    assert timings["block"].is_unique


@pytest.mark.parametrize(
    ("header", "names"),
    [("Workload", ["32", "256"]), ("batch", ["batch=32", "batch=256"]), ("n", ["n=32", "n=256"])],
)
def test_workloads_are_never_pooled(tmp_path, header, names):
    timings = read(tmp_path, f"{header},a,time_us\n32,0,10\n32,1,5\n256,0,80\n256,1,20\n").timings
    assert timings.groupby("workload")["time_us"].agg(list).to_dict() == {
        names[0]: [10, 5],
        names[1]: [80, 20],
    }


def test_a_reading_that_changes_from_row_to_row_is_no_workload(tmp_path):
    results = read(tmp_path, "a,block,temp,time_us\n0,1,60,10\n1,1,61,5\n0,2,61,11\n1,2,60,6\n")
    assert "workload" not in results.timings
    assert "Not used: 'temp'." in results.reading


@pytest.mark.parametrize(
    "text",
    [
        "a,kind,block,time_us\n0,Estimated,1,10\n0,Estimated,2,12\n1,Estimated,1,5\n1,Estimated,2,7\n",
        "a,draw,time_us\n0,0,10\n1,0,5\n0,1,12\n1,1,7\n",
        "a,block,predicted_us\n0,1,10\n0,2,12\n1,1,5\n1,2,7\n",
    ],
)
def test_estimates_stay_visible_and_get_no_blocks(tmp_path, text):
    results = read(tmp_path, text)
    assert times_of(results) == {"baseline": 11, "a": 6}
    assert "block" not in results.timings
    assert results.timings[["kind", "target"]].drop_duplicates().to_numpy().tolist() == [
        ["imported", "estimated figures"]
    ]
    assert "not measurements" in results.warnings[0]


def test_estimates_are_not_pooled_with_measurements(tmp_path):
    text = "a,kind,time_us\n0,measured,10\n1,measured,5\n0,estimated,30\n1,estimated,20\n"
    by_target = read(tmp_path, text).timings.groupby("target")["time_us"].agg(list)
    assert by_target.to_dict() == {"": [10, 5], "estimated figures": [30, 20]}


def test_a_frame_is_read_like_a_file():
    frame = pd.DataFrame(STATES, columns=TOGGLES).astype(bool).assign(time_us=list(TIMES_US.values()))
    before = frame.copy()
    assert times_of(results_from_frame(frame)) == TIMES_US
    assert times_of(results_from_frame(frame.set_index(list(TOGGLES)))) == TIMES_US
    pd.testing.assert_frame_equal(frame, before)


def test_a_frame_may_hold_durations_and_gaps():
    frame = pd.DataFrame({"cell": CELLS[:3], "time": pd.to_timedelta([1400, 12, None], unit="us")})
    assert times_of(results_from_frame(frame)) == {"baseline": 1400, "fuse": 12}


def test_a_frames_bad_row_is_named():
    with pytest.raises(AnalysisError, match="row 1, column 'time_ms'"):
        results_from_frame(pd.DataFrame({"a": [0, 1], "time_ms": [1.234, -1.0]}))


def test_a_textbook_table_gives_its_published_coefficients(tmp_path):
    """R. Jain, The Art of Computer Systems Performance Analysis, example 18.4."""
    responses = {"-1,-1": (15, 18, 12), "1,-1": (45, 48, 51), "-1,1": (25, 28, 19), "1,1": (75, 75, 81)}
    rows = [f"{cell},{n},{y}" for cell, ys in responses.items() for n, y in enumerate(ys, start=1)]
    timings = read(tmp_path, "\n".join(["A,B,replicate,y", *rows]), time="y", unit="us").timings
    assert [((2 * timings[name] - 1) * timings["time_us"]).mean() for name in "AB"] == [21.5, 9.5]
    assert timings["block"].nunique() == 3


@pytest.mark.parametrize(
    "header", ["gb_s", "GiB s", "tok_s", "tokens_sec", "TFLOP_s", "img_sec", "throughput_ms", "tok_per_s"]
)
def test_a_rate_is_never_taken_for_a_time(tmp_path, header):
    with pytest.raises(AnalysisError, match="time"):
        read(tmp_path, f"fuse,{header}\n0,140\n1,270\n")
    assert times_of(read(tmp_path, f"fuse,{header},step_ms\n0,140,2\n1,270,1\n")) == {
        "baseline": 2000,
        "fuse": 1000,
    }
