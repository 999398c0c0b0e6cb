"""Tables as people type them into a pull request or a worklog."""

from pathlib import Path

import pytest

from analysis.stats.attribution import attribute_runs
from tests.analysis.readers.samples import read, refusal, times_of

TABLES = Path(__file__).with_name("tables")
LADDER = ["naive,24", "+ a,6", "+ b,3"]


def content(source):
    return source if "\n" in source else (TABLES / source).read_bytes()


def markdown(header, *rows):
    return "".join(f"| {row} |\n" for row in (header, "---|---", *rows))


def worklog(*rows):
    return "\n".join(["stage,ms", *rows, ""])


@pytest.mark.parametrize(
    ("source", "options", "speedups"),
    [
        ("header.md", {}, [1.5, 3, 2]),
        (
            markdown("case | old | new", "duration | 8 s | 4 s", "b | 9 s | 3 s", "c | 8 s | 2 s"),
            {},
            [2, 3, 4],
        ),
        ("rivals.md", {}, [2, 0.5, 3, 0.8]),
        ("cell,us\nbaseline,8\na,4\nb,2\n", {}, [2, 4]),
        ("a,b,c,us\n0,0,0,8\n1,0,0,4\n0,1,0,2\n0,0,1,1\n", {}, [2, 4, 8]),
        ("cell,us\nbaseline,12\na,6\nb,4\nc,8\na+c,3\nb+c,2\n", {}, [4, 6]),
        ("two_numbers.md", {}, [1.25, 2]),
        (markdown("n | old | new", "2 | 10 GB/s, 8 ms | 40 GB/s, 2 ms"), {}, [4]),
        (markdown("n | old | new", "2 | ~1 ms (9 TF) | 250 us (36 TF, 4x)"), {}, [4]),
        (markdown("n | old | new", "2 | 8 ms<br>10 GB/s | 2 ms<br>40 GB/s"), {}, [4]),
        (markdown("n | old (ms) | new (ms)", "2 | 8 (10 GB/s) | 2 (40 GB/s)"), {}, [4]),
        (markdown("n | old (TFLOPS / ms) | new (TFLOPS / ms)", "2 | 10 / 8 | 40 / 2"), {}, [4]),
        (markdown("n | latency", "2 | 8 → 2 us", "3 | 1 ms -> 500 us"), {}, [4, 2]),
        (
            markdown("metric | old | new", "calls | 5 | 1", "rate | 9 tok/s | 18 tok/s", "p | 8 ms | 2 ms"),
            {},
            [4],
        ),
        (
            markdown("metric | old | new", "Latency | | ", "first (ms) | 8 | 2", "next (ms) | 9 | 3"),
            {},
            [4, 3],
        ),
        (markdown("n | latency (ms)", "2 | 2 → 500 us"), {}, [4]),
        ("before_after.csv", {}, [3, 0.75]),
        ("n,after_kernel_us,before_kernel_us\n2,2,8\n", {}, [4]),
        ("n,kernel_us_before,kernel_us_after,regs_before,regs_after\n2,8,2,32,64\n", {}, [4]),
        ("n,kernel_us_before,kernel_us_after\n2,8,2\n", {"toggles": ["after"]}, [4]),
        ("n,fwd_old_us,fwd_new_us,bwd_old_us,bwd_new_us\n2,8,2,9,3\n", {"time": "bwd"}, [3]),
        ("n,mm_old_us,mm_new_us,mm_add_old_us,mm_add_new_us\n2,8,2,9,3\n", {"time": "mm"}, [4]),
        ("kernel,us\nnorm_new,2\nnorm_old,8\nrope_old,9\nrope_new,3\n", {}, [4, 3]),
        (markdown("n | Baseline, us | Tuned, us", "2 | 8 | 2"), {}, [4]),
        ("n,pre-PR (ms),this PR (ms)\n2,8,2\n", {}, [4]),
        ("n,x (us),y (us),x/y\n2,8.5,4.25,2.0\n3,7.5,2.5,3.1\n", {"toggles": ["y"]}, [2, 3]),
        ("M,K,No split (us),Split-K (us)\n1,2,8,4\n1,3,9,3\n", {"toggles": ["Split-K"]}, [2, 3]),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_the_speedups(tmp_path, source, options, speedups):
    found = attribute_runs([read(tmp_path, content(source), **options)])
    assert [one.speedup for one in found] == pytest.approx(speedups)
    assert all(one.complete for one in found)


@pytest.mark.parametrize(
    "source",
    ["a,b,us\n0,0,8\n1,0,4\n0,1,2\n", "cell,us\nbaseline,9\na,6\nb,5\nc,4\na+b,3\n"],
)
def test_a_grid_with_a_gap_has_no_alternatives(tmp_path, source):
    (found,) = attribute_runs([read(tmp_path, source)])
    assert not found.complete


@pytest.mark.parametrize(
    ("source", "options", "steps"),
    [
        ("worklog.md", {}, [4, 2, 1.25]),
        (worklog("cuBLAS,2", *LADDER), {}, [4, 2]),
        (worklog(*LADDER, "tuned by hand,2"), {"toggles": ["a", "b"]}, [4, 2]),
        (worklog("torch,48", "v0,24", *LADDER[1:]), {"toggles": ["a", "b"]}, [4, 2]),
        (worklog(*LADDER, "+ c,1"), {"toggles": ["a", "b"]}, [4, 2]),
        (markdown("naive | +a | +b | cuDNN", "24 ms | 6 ms | 3 ms | 2 ms"), {}, [4, 2]),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_stands_beside_a_ladder_is_no_step(tmp_path, source, options, steps):
    (found,) = attribute_runs([read(tmp_path, content(source), **options)])
    assert [step.speedup for step in found.steps] == pytest.approx(steps)


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        (worklog(*LADDER, "tuned by hand,2"), {}, "'tuned by hand' has no '+'"),
        (worklog(*LADDER, "ours (torch),2"), {}, '--toggles "a,b"'),
        (worklog("naive,24", "+ a,6", "cuBLAS,4", "+ b,3"), {}, "'cuBLAS' has no '+'"),
        (worklog("v0,30", "v1,24", *LADDER[1:]), {}, "could add to any of 'v0', 'v1'"),
        (worklog(*LADDER, "+ c,1"), {"toggles": ["a", "c"]}, "leaves out '+ b'"),
        (markdown("n | old | new", "2 | 8 ms / 9 ms | 2 ms / 3 ms"), {}, "several numbers that could be"),
        (markdown("n | old | new", "2 | 8 ms / 10 calls | 2 ms / 5 calls"), {}, "several numbers that"),
        ("n,fwd_old_us,fwd_new_us,bwd_old_us,bwd_new_us\n2,8,2,9,3\n", {}, "versions of 'fwd', 'bwd'"),
        (markdown("n | range", "2 | 2 → 8 us"), {}, "several numbers that could be"),
        ("n,compile_ms_old,compile_ms_new\n2,8,2\n", {}, "versions of 'compile'"),
        ("n,main_loop_us,tail_loop_us\n2,8,2\n", {}, "could each be the time"),
        ("n,before_sync_us,after_sync_us\n2,8,2\n", {}, "could each be the time"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_has_two_readings_is_refused(tmp_path, source, options, advice):
    assert advice in refusal(tmp_path, source, **options)


@pytest.mark.parametrize(
    ("source", "sentence"),
    [
        ("rivals.md", "'static', 'dynamic' are never on together, so they are alternatives."),
        ("two_numbers.md", "Of each field in 'baseline', 'optimized', only the time is used."),
        ("worklog.md", "Not steps of the ladder, and left out: 'vendor library'."),
        ("before_after.csv", "with 'kernel_us_before' as the baseline."),
        ("points.csv", "In 'rows', 2.048 is 2048, since the times have decimal commas."),
        ("n,old us,new us\n512,8.5,4\n2.048,9,3\n", "In 'n', 2.048 could be 2048, so it is only a name."),
    ],
)
def test_the_reading_says_what_was_done(tmp_path, source, sentence):
    assert sentence in " ".join(read(tmp_path, content(source)).reading)


def test_points_group_a_size_where_times_have_decimal_commas(tmp_path):
    fields = read(tmp_path, content("points.csv")).workload_fields
    assert fields == {f"rows={rows}": {"rows": rows} for rows in (512, 2048, 16384)}


def test_versions_in_names_are_workloads_beside_a_toggle(tmp_path):
    results = read(tmp_path, "a,kernel,us\n0,k_old,8\n1,k_old,4\n0,k_new,9\n1,k_new,3\n")
    assert list(results.workload_fields) == ["kernel=k_old", "kernel=k_new"]


def test_a_failure_of_one_version_leaves_the_other_its_time(tmp_path):
    assert times_of(read(tmp_path, "n,k_us_old,k_us_new,new_ok\n2,8,2,failed\n")) == {"baseline": 8}


@pytest.mark.parametrize(
    ("source", "options", "targets"),
    [
        ("nvbench.csv", {"time": "GPU Time (sec)"}, ["GPU A"]),
        ("ncu-raw.csv", {}, [""]),
        ("device,a,us\n2,0,8\n2,1,4\n3,0,9\n3,1,3\n", {}, ["device 2", "device 3"]),
        (
            "device,device name,a,us\n2,X,0,8\n2,X,1,4\n3,X,0,9\n3,X,1,3\n",
            {},
            ["X (device 2)", "X (device 3)"],
        ),
        ("device,a,us\n4090,0,8\n4090,1,4\n", {}, ["4090"]),
    ],
)
def test_a_devices_number_is_not_its_name(tmp_path, source, options, targets):
    assert [one.target for one in attribute_runs([read(tmp_path, content(source), **options)])] == targets
