"""Tables as tools print them and papers set them, with checks, units and other quantities in them."""

from pathlib import Path

import pytest

from tests.analysis.readers.samples import read, refusal, times_of

GRID = {"baseline": 120, "fuse": 60, "unroll": 96, "fuse+unroll": 48}
STATES = ["0,0", "1,0", "0,1", "1,1"]


def content(source):
    return source if "\n" in source else (Path(__file__).with_name("tables") / source).read_bytes()


def cells(*names):
    return "variant;time (us)\n" + "".join(
        f"{name};{us}\n" for name, us in zip(names, GRID.values(), strict=False)
    )


def by_workload(results):
    timings = results.timings.fillna({"time_us": 0})
    return timings.groupby("workload", sort=False)["time_us"].agg(list).to_dict()


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("ncu-mixed.csv", {}),
        ("ncu-mixed.csv", {"time": "Metric Value", "unit": "ms"}),
        ("ncu-sections.csv", {}),
        ("ncu-raw.csv", {}),
        ("nsys.csv", {"time": "Med (ns)"}),
        ("nsys.txt", {"time": "Avg (ns)"}),
        ("nsys-trace.csv", {}),
        ("nvbench.csv", {"time": "GPU Time (sec)"}),
        ("nvbench.md", {"time": "GPU Time"}),
        ("gbench.csv", {"time": "real_time"}),
        ("gbench.txt", {"time": "Time"}),
        ("torchprof.txt", {"time": "CUDA time avg"}),
        ("torchprof-labels.txt", {"time": "CUDA time avg", "toggles": ["fuse", "unroll"]}),
        ("boxed.txt", {}),
        ("plus-both.md", {}),
        (
            "baseline (us),w/o unroll (us),w/o fuse (us),full (us)\n120,60,96,48\n",
            {"toggles": ["fuse", "unroll"]},
        ),
        (cells("baseline", "+ fuse", "+ unroll", "+ both (ours)"), {}),
        (cells("baseline", "+ fuse", "+ unroll", "+ the two"), {}),
        (
            cells("baseline", "all (no unroll)", "all (no fuse)", "everything"),
            {"toggles": ["fuse", "unroll"]},
        ),
        ("cell,y,unit\nbaseline,.12,ms/op\nfuse,60,us/op\nunroll,96,us/op\nfuse+unroll,48,us/op\n", {}),
        (cells("naive", "fuse only", "with unroll", "combined"), {}),
        (cells("Baseline (eager)", "+ fuse", "+ unroll", "both"), {}),
        (cells("baseline", "w/o unroll", "w/o fuse", "Ours (full)"), {"toggles": ["fuse", "unroll"]}),
        (cells("full w/o fuse & unroll", "Full - unroll", "full (no fuse)", "Full"), {}),
        (cells("no_both", "no_unroll", "no_fuse", "full"), {"toggles": ["fuse", "unroll"]}),
        (cells(*(f"k[fuse={a}-unroll={b}]" for b in (False, True) for a in (False, True))), {}),
        ("metric,baseline,fuse,unroll,fuse+unroll\nLatency (us),120,60,96,48\nMemory (GB),3,2,3,2\n", {}),
        (
            "cell,metric,y\nfuse,memory,3\n" + "".join(f"{c},latency,{us}\n" for c, us in GRID.items()),
            {"unit": "us"},
        ),
        ("cell,value,in\nbaseline,0.12,ms\nfuse,60,µs\nunroll,96,µs\nfuse+unroll,48000,ns\nfuse,3,MB\n", {}),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_the_grid_is_found(tmp_path, source, options):
    found = times_of(read(tmp_path, content(source), **options))
    assert {frozenset(cell.lower().split("+")): us for cell, us in found.items()} == pytest.approx(
        {frozenset(cell.split("+")): us for cell, us in GRID.items()}
    )


@pytest.mark.parametrize(
    ("source", "options", "times_us"),
    [
        (
            "tritonbench.csv",
            {"toggles": ["fast_norm"], "unit": "ms"},
            {
                f"(M, H)=(2048, {n})": us
                for n, us in {1024: [80, 20], 2048: [150, 30], 4096: [300, 0]}.items()
            },
        ),
        ("liger.csv", {"time": "y_value_50"}, {"x_value=1024": [80, 20], "x_value=2048": [150, 30]}),
        ("side-metrics.csv", {}, {"batch=8": [1e5, 5e4], "batch=16": [2.4e5, 8e4]}),
        ("merged.xlsx", {}, {"batch=1": [120, 60, 96, 48], "batch=32": [900, 300, 600, 200]}),
        (
            "zh-before-after.md",
            {},
            {"用例=甲,shape=(512, 512)": [120, 40], "用例=乙,shape=(1024, 1024)": [500, 100]},
        ),
        (
            "printed-perf-report.txt",
            {"toggles": ["Triton Optimized"], "unit": "us"},
            {
                "batch_size=1,extend_len=32": [120, 20],
                "batch_size=1,extend_len=64": [125, 20],
                "batch_size=2,extend_len=32": [130, 20],
            },
        ),
        (
            "n,provider,ms\n1,huggingface,8\n1,liger,4\n2,huggingface,9\n2,liger,3\n",
            {"toggles": ["liger"], "by": ["n"]},
            {"n=1": [8e3, 4e3], "n=2": [9e3, 3e3]},
        ),
        ("S,before (us),after (us),peak\n64,8,4,1.5\n128,9,3,2.5\n", {}, {"S=64": [8, 4], "S=128": [9, 3]}),
        (
            "n,old us,new us,old cpu us,new cpu us,regs old,regs new\n2,8,4,7,7,32,40\n3,9,3,6,6,48,64\n",
            {},
            {"n=2": [8, 4], "n=3": [9, 3]},
        ),
        ("n,a,us,smem\n2,0,8,16.5\n2,1,4,16.5\n3,0,9,33\n3,1,3,33\n", {}, {"n=2": [8, 4], "n=3": [9, 3]}),
        (
            "pad,a,us\nsame,0,8\nsame,1,4\nvalid,0,9\nvalid,1,3\n",
            {},
            {"pad=same": [8, 4], "pad=valid": [9, 3]},
        ),
        ("pass,a,us\nfwd,0,8\nfwd,1,4\nbwd,0,9\nbwd,1,3\n", {}, {"pass=fwd": [8, 4], "pass=bwd": [9, 3]}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_what_describes_a_workload_names_it(tmp_path, source, options, times_us):
    assert by_workload(read(tmp_path, content(source), **options)) == times_us


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("精度", "通过", "不通过"),
        ("对比", "一致", "精度不达标"),
        ("vs torch", "✅ OK", "❌ off by 0.3"),
        ("output", "same", "differs"),
        ("Ergebnis", "OK", "falsch"),
        ("numerics", "", "result is wrong"),
        ("max error", "1e-3", "0.4 ❌"),
        ("matches reference", "✅", "❌"),
        ("is_valid", "True", "False"),
        ("mismatches", "0", "512"),
        ("has_nan", "no", "yes"),
        ("tests", "12/12", "9/12"),
        ("pass_rate", "100%", "75%"),
        ("max_abs_err", "1e-6", "nan"),
        ("output", "exact", "garbage"),
    ],
)
def test_a_failed_check_is_seen_under_any_name(tmp_path, header, good, bad):
    rows = [
        f"{state},{us},{bad if us == 48 else good}" for state, us in zip(STATES, GRID.values(), strict=True)
    ]
    timings = read(tmp_path, "\n".join([f"fuse,unroll,time_us,{header}", *rows])).timings
    assert list(timings["status"]) == ["ok", "ok", "ok", "failed"]


@pytest.mark.parametrize("source", ["wrong-tick.md", "wrong-zh.md"])
def test_the_fastest_cell_failed(tmp_path, source):
    assert list(read(tmp_path, content(source)).timings["status"]) == ["ok", "ok", "ok", "failed"]


def test_a_leave_one_out_table_is_a_partial_grid(tmp_path):
    text = ",time (ms)\nBaseline,9\nOurs,1\n− a,2\nw/o b,3\nwithout c,4\n"
    assert times_of(read(tmp_path, text)) == {
        "baseline": 9e3,
        "a+b+c": 1e3,
        "b+c": 2e3,
        "a+c": 3e3,
        "a+b": 4e3,
    }
    assert times_of(read(tmp_path, content("leave-one-out.md"))) == {
        "baseline": 120,
        "fuse+unroll": 40,
        "unroll": 80,
        "fuse": 50,
    }


def test_a_leave_one_out_table_may_have_cells_as_columns(tmp_path):
    text = "N,full (us),w/o a (us),w/o b (us),w/o c (us)\n8,10,20,30,40\n"
    assert times_of(read(tmp_path, text)) == {"a+b+c": 10, "b+c": 20, "a+c": 30, "a+b": 40}


def test_a_ladder_may_step_back_once_its_steps_are_listed(tmp_path):
    assert read(tmp_path, cells("baseline", "+ fuse", "+ unroll"), toggles=["fuse", "unroll"]).ladder


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        ("a,b,agrees,us\n0,0,yes,9\n1,0,yes,5\n0,1,yes,4\n1,1,no,2\n", {}, "only in 'agrees'. If such"),
        ("cell,us,sane\nbaseline,9,✓\na,5,✓\nb,4,✓\na+b,2,✗\n", {}, "name it 'correct'"),
        ("n,old us,new us,same\n2,8,4,True\n3,9,1,False\n", {"toggles": ["new"]}, "--by 'same'"),
        ("a,value,unit\n0,8,MB\n1,4,MB\n", {"unit": "ms"}, "be units of time"),
        (
            cells("baseline", "+ fuse", "+ unroll", "+ the lot"),
            {},
            "row 4, column 'variant': this step is slower",
        ),
        (cells("baseline", "+ fuse", "+ unroll", "+ fuse & unroll"), {}, "one toggle or several"),
        (cells("baseline", "+ fuse", "+ unroll", "+ all"), {}, "is no ladder"),
        (cells("none", "no_unroll", "no_fuse", "all"), {}, "Write out the toggles"),
        (cells("cuBLAS", "w/o unroll", "w/o fuse", "full"), {}, "not among the toggles"),
        ("nsys.csv", {"time": "Total Time (ns)"}, "sums unequal 'Instances'"),
        ("n  baseline  a  b  a+b\n2  8  4  4  2\n3  9     3  1\n", {"unit": "us"}, "Row 3 lacks a field"),
        ("printed-perf-report.txt", {}, "the one column to compare with the baseline"),
        ("n,old ms,new ms,compile ms\n2,8,4,900\n", {}, "'compile ms' could hold"),
        ("cell,us,test\nbaseline,8,green\na,4,green\nb,4,green\na+b,1,red\n", {}, "only in 'test'"),
        ("cell,us,ci\nbaseline,8,green\na,4,green\nb,4,green\na+b,1,red\n", {}, "only in 'ci'"),
        ("removed,us\nnone,4\na,6\nb,5\na+b,9\n", {}, "seems to list what is off"),
        ("cell,us\nbaseline,9\na,6\nb,5\nc,4\nboth,3\n", {}, "more than one cell"),
        ("cell,us\nbaseline,9\n+ a,6\n+ b,5\n+ c,4\n+ everything,3\n", {}, "is no ladder"),
        ("cell,us\nbaseline,9\n+ a,6\n+ b,5\n+ c,4\n+ all (ours),3\n", {}, "is no ladder"),
        ("cell,time_ms,u\nbaseline,1,ms\na,800,us\nb,9,us\na+b,600,ns\n", {}, "'u' holds units"),
        ("cell,ms\nfull,1.0\nw/o a,+0.5\nw/o b,+0.2\n", {}, "'+0.5' seems to be a difference"),
        ("gbench.json", {}, "Google Benchmark's. Save a table with"),
        ("paper.tex", {}, "LaTeX. Save its table as CSV"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_what_is_unsure_is_refused(tmp_path, source, options, advice):
    assert advice in refusal(tmp_path, content(source), **options)


def test_a_skipped_cell_is_left_out_on_purpose(tmp_path):
    results = read(tmp_path, "a,b,Skipped,us\n0,0,No,9\n1,0,No,\n0,1,Yes,\n1,1,No,not run\n")
    assert list(results.timings["status"]) == ["ok", "missing", "unsupported", "unsupported"]
