"""Tables as people publish them, and the options that settle those with two readings."""

from pathlib import Path

import pandas as pd
import pytest

import analysis
from analysis.stats.attribution import attribute_runs
from tests.analysis.readers.samples import read, refusal, times_of

TABLES = Path(__file__).with_name("tables")


def content(source):
    return source if "\n" in source else (TABLES / source).read_bytes()


@pytest.mark.parametrize(
    ("source", "options", "speedups"),
    [
        ("before-after.md", {}, {"rows=512": 2, "rows=2048": 3}),
        ("bold.md", {}, {"": 2.5}),
        ("emoji.md", {}, {"": 2.5}),
        ("compile-time.csv", {"time": "min_us"}, {"": 3.48}),
        ("described.csv", {}, {"description=prefill": 3.48, "description=decode": 3.48}),
        ("perf-report.csv", {"unit": "ms"}, {"N=1024": 3.48, "N=2048": 3.5}),
        ("plus-minus.csv", {}, {"": 3.48}),
        ("remark.csv", {}, {"": 2}),
        ("toggle-named-device.csv", {"toggles": ["fuse", "device"]}, {"": 2.8}),
        ("two-shapes.csv", {}, {"Input Shapes=64,512": 2, "Input Shapes=640,512": 2}),
        ("two-tables.md", {}, {"batch 1": 3.48, "batch 256": 1.55}),
        ("unbalanced.csv", {}, {"": 1}),
        (
            "add:\n   N  baseline  a\n0  2.0  0.2  0.1\n1  3.0  0.9  0.3\n",
            {"unit": "ms"},
            {"N=2": 2, "N=3": 3},
        ),
        ("M,K,cuBLAS,Triton\n2,4,2.5,1.25\n", {"unit": "ms", "toggles": ["Triton"]}, {"": 2}),
        ("a,conv_us,min_us,max_us\n0,8,3,9\n1,4,3,9\n", {}, {"": 2}),
        ("wide.md", {}, {"rows=512": 2.5, "rows=2048": 4.5}),
        (
            "N,Triton,Torch\n1024.000000,1.5,3.0\n2048.000000,2,8\n",
            {"unit": "ms", "toggles": ["Triton"]},
            {"N=1024": 2, "N=2048": 4},
        ),
        (
            "| | `main` | PR | speedup |\n|-|-|-|-|\n| a | 4 ms | 2 ms (2x) | 2 |\n| b | 9 ms | 3 ms | 3 |\n",
            {},
            {"a": 2, "b": 3},
        ),
        (
            "causal,baseline_us,a_us,b_us,a+b_us,a_std\nno,8,4,4,2,.1\nyes,9,3,3,1,.2\n",
            {},
            {"causal=no": 4, "causal=yes": 9},
        ),
        ("n,baseline,baseline-min,a,a-min\n2,8,7,4,2\n3,9,8,3,2\n", {"unit": "us"}, {"n=2": 2, "n=3": 3}),
        ("a,time\n0,1.4 ± 0.1 ms\n1,700 us +/- 2%\n", {}, {"": 2}),
        ("a,time_us\n0,8\n1,4\n# large\n0,90\n1,30\n", {"by": ["table"]}, {"table 1": 2, "table 2": 3}),
        ("a,time_us,host\n0,8,p\n1,4,q\n0,8,r\n1,4,s\n", {"by": ["none"]}, {"": 2}),
        (
            "a,block,time_us\n0,64,8\n1,64,4\n0,128,9\n1,128,3\n",
            {"by": ["Block"]},
            {"block=64": 2, "block=128": 3},
        ),
        (
            "a,causal,time_us\n0,0,8\n1,0,4\n0,1,9\n1,1,3\n",
            {"toggles": ["a"]},
            {"causal=0": 2, "causal=1": 3},
        ),
        (
            "Name,Duration(us),n\nk__baseline,8,2\nk__a,4,2\nk__baseline,9,3\nk__a,3,3\n",
            {},
            {"n=2": 2, "n=3": 3},
        ),
    ],
)
def test_each_workload_gets_its_own_speedup(tmp_path, source, options, speedups):
    found = attribute_runs([read(tmp_path, content(source), **options)])
    assert {one.workload: one.speedup for one in found} == pytest.approx(speedups, abs=0.006)
    assert {(one.kind, one.target) for one in found} == {("imported", "")}


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        ("rate.csv", {}, "'events_sec' could be a rate"),
        ("compile-time.csv", {}, "'min_us', 'compile_s' could each be the time. Choose one with --time"),
        ("compile-time.csv", {"time": "min"}, "--time: there is no column 'min'"),
        ("compile-time.csv", {"time": "min_us", "unit": "ms"}, "contradicts the header"),
        ("perf-report.csv", {}, "Give it with --unit"),
        ("perf-report.csv", {"unit": "GB/s"}, "is no unit of time"),
        ("a,latency,compile_time_s\n0,8,2\n1,4,3\n", {}, "could each be the time"),
        ("a,y,compile_ms\n0,8,2\n1,4,3\n", {}, "'compile_ms' could be a rate or an overhead"),
        ("a,n,TFLOPS\n0,8,2\n1,8,3\n", {"unit": "ms"}, "has to be turned into a time"),
        ("a,sparsity,us\n0,10%,8\n1,10%,4\n0,90%,3\n1,90%,2\n", {}, "--by 'sparsity'"),
        ("a,us\n0,8\n1,4\n\na,ms\n0,8\n1,4\n", {}, "Row 5 starts a table with other columns"),
        ("prose-plus.md", {}, "could be several toggles or a sentence"),
        ("toggle-named-device.csv", {}, "'device' could be a toggle"),
        ("two-words.md", {}, "none of the columns 'variant', 'time' is"),
        ("a,GB/s\n0,8\n1,9\n", {"time": "GB/s", "unit": "s"}, "is a rate"),
        ("a,time_us,host\n0,8,p\n1,4,q\n0,8,r\n1,4,s\n", {}, "--by 'host'; if repeats, --by none"),
        ("a,time_us,notes\n0,8,\n1,4,\n0,80,large\n1,40,\n", {}, "--by 'notes'"),
        ("a,time_us\n0,8\n1,4\na,time_us\n0,90\n1,30\n", {}, "--by 'table'"),
        ("n,baseline,a,regs\n2,8,4,32\n3,9,3,40\n", {"unit": "us"}, "Pass the toggles"),
        ("step,us\nbaseline,9\n+a,5\n+b,4\nall,2\n", {}, "is no ladder"),
        ("n,step,us\n2,base,9\n2,+a,5\n2,+b,4\n3,base,9\n3,+b,5\n3,+a,4\n", {}, "row 6, column 'step'"),
    ],
)
def test_two_readings_are_refused_with_the_option_that_settles_them(tmp_path, source, options, advice):
    assert advice in refusal(tmp_path, content(source), **options)


@pytest.mark.parametrize(
    "source",
    [
        "ladder.md",
        "ladder-spelled.csv",
        "what,us\nnaive kernel,240\n+ a,120\n+b,80\n+ keep x + y on chip,64\n",
        "c,b,a,us\n,,,240\n,,✓,120\n,✓,✓,80\n✓,✓,✓,64\n",
        "| baseline | +a | +b | +c |\n|-|-|-|-|\n| 240 us | 120 us | 80 us | 64 us |\n",
    ],
)
def test_a_ladder_gets_its_steps(tmp_path, source):
    (found,) = attribute_runs([read(tmp_path, content(source))])
    assert [step.speedup for step in found.steps] == pytest.approx([2, 1.5, 1.25])


def test_additions_that_are_also_combined_are_no_ladder(tmp_path):
    results = read(tmp_path, "cell,us\nbaseline,9\n+a,5\n+b,4\n+a +b,2\n")
    assert (times_of(results), results.ladder) == ({"baseline": 9, "a": 5, "b": 4, "a+b": 2}, False)


@pytest.mark.parametrize(
    "source",
    [
        "failed-once.csv",
        "fuse,time_us\n0,9\n0,9\n1,5\n1,OOM\n1,5\n",
        "fuse,block,time_us,check\n0,1,9,pass\n1,1,5,pass\n0,2,9,pass\n1,2,5,FAIL\n",
        "fuse,block,time_us,correct\n0,1,9,✓\n1,1,5,✓\n0,2,9,✓\n1,2,5,✗\n",
        "fuse,block,time_us,crashed\n0,1,9,0\n1,1,5,0\n0,2,9,0\n1,2,5,1\n",
        "fuse,block,time_us,error\n0,1,9,\n1,1,5,\n0,2,9,\n1,2,,illegal address\n",
        "fuse,block,time_us,result\n0,1,9,ok\n1,1,5,ok\n0,2,9,ok\n1,2,5,wrong output\n",
        "fuse,block,time_us,notes\n0,1,9,warm\n1,1,5,\n0,2,9,\n1,2,5,crashed\n",
        "run,baseline_us,fuse_us\n1,9,5\n2,9,crashed\n",
    ],
)
def test_a_cell_that_failed_once_has_no_time(tmp_path, source):
    (found,) = attribute_runs([read(tmp_path, content(source))])
    assert [(cell.name, cell.status in ("wrong", "crashed", "failed")) for cell in found.cells] == [
        ("baseline", False),
        ("fuse", True),
    ]
    assert pd.isna(found.speedup)


def test_the_reading_and_the_workloads_fields(tmp_path):
    results = read(
        tmp_path, "M,N,dtype,a,ms,std\n8,8,f16,0,2,.1\n8,8,f16,1,1,.1\n9,9,f32,0,4,.1\n9,9,f32,1,1,.1\n"
    )
    assert " ".join(results.reading) == (
        "Times: 'ms', in ms. Toggles: 'a'. Workloads: 2, told apart by 'M', 'N', 'dtype'. Repeats: none. "
        "Not used: 'std'."
    )
    assert results.workload_fields["M=8,N=8,dtype=f16"] == {"M=N": 8, "dtype": "f16"}


def test_tidy_takes_the_options():
    frame = pd.DataFrame({"a": [0, 1, 0, 1], "causal": [0, 0, 1, 1], "y": [8, 4, 9, 3]})
    timings = analysis.tidy(frame, time="y", unit="ms", by="causal", toggles="a")
    assert timings["time_us"].tolist() == [8000, 4000, 9000, 3000]
    assert analysis.cells(timings)["speedup"].tolist() == pytest.approx([1, 2, 1, 3])
    assert "'y', in ms" in timings.attrs["reading"]
