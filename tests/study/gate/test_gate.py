import math
from types import SimpleNamespace

import pytest
import torch

from analysis.folder.read import read_run
from study.gate.family import Expected, check
from study.targets.memory import copy_to, place, whole_storage
from study.targets.protocol import WrongResult
from tests.study.run.driving import ROOT, TINY, ablate, toggle_file
from variants.plan import Buffer

# Each is added to a kernel that is right. `at` is a program's elements, and `size` is 96.
MISTAKES = {
    "output": ("tl.store(out_ptr + at, x * 2.001, mask=at == 13)", "out: 1 of 96 elements differ", "[1, 5]"),
    "state": ("tl.store(state_ptr + at, x * 1.000001, mask=at < 8)", "state: 8 of 96 elements", "[0, 0]"),
    "input": ("tl.store(x_ptr + at, x + 1, mask=at == 95)", "x: 1 of 96 elements changed", "[11, 7]"),
    "after": ("tl.store(out_ptr + at, x, mask=at == size)", "out: 1 written outside", "1 past its end"),
    "before": ("tl.store(state_ptr + at - 1, x, mask=at == 0)", "state: 1 written outside", "1 before its"),
}


def test_real_kernels_that_are_wrong_in_the_interpreter_are_never_timed(tmp_path):
    names = list(MISTAKES)
    toggles = [
        f"name={name!r}, excludes={names[:n]}, source='{{% macro finish() %}}{line}{{% endmacro %}}'"
        for n, (name, (line, _, _)) in enumerate(MISTAKES.items())
    ]
    flags = ("--family", TINY, "--toggles", "", "--toggle-file", toggle_file(tmp_path, *toggles))
    ended = ablate("run", "--target", "ascend-model", *flags, "--draws", 200, "--out", tmp_path / "run")
    assert ended.code == 1, ended.err
    [results] = read_run(tmp_path / "run")
    timings = results.timings
    assert set(timings[timings.time_us > 0].cell) == {"baseline"}
    for name, (_, count, place_of_first) in MISTAKES.items():
        [row] = timings[timings.cell == name].itertuples()
        assert row.status == "wrong"
        assert row.reason.startswith(count) and place_of_first in row.reason


def rows_dealt(name, row, **more):
    body = f"row = {row}\nstart = tl.program_id(1) * TILE\n{{{{ update_row() }}}}"
    source = f"{{% macro schedule() %}}\n{body}\n{{% endmacro %}}"
    return f"name={name!r}, source={source!r}, **{more}"


def statuses(folder, *flags):
    ablate(
        "run", "--target", "ascend-model", "--toggles", "", *flags, "--draws", 200, "--out", folder / "run"
    )
    [results] = read_run(folder / "run")
    return dict(zip(results.timings.cell, results.timings.status, strict=True))


def test_a_kernel_is_judged_at_the_size_asked_for(tmp_path):
    stagger = rows_dealt("stagger", "tl.program_id(0) * 2 % batch")  # right for odd batches only
    eighths = "tl.program_id(0) % 8 * (batch // 8) + tl.program_id(0) // 8"  # for multiples of 8 only
    mine = toggle_file(tmp_path, stagger, rows_dealt("swizzle", eighths, excludes=["stagger"]))
    found = statuses(tmp_path, "--toggle-file", mine, "--workload", "batch=16,dim=128")
    assert found == {"baseline": "ok", "stagger": "wrong", "swizzle": "ok"}


def test_a_launch_grid_that_stops_short_of_many_rows_is_wrong(tmp_path):
    mine = toggle_file(tmp_path, "name='capped', launch_grid=lambda c: (min(c.workload.rows, 10000),)")
    flags = ("--family", ROOT / "docs/examples/rms_norm.py", "--workload", "rows=16384,cols=64")
    assert statuses(tmp_path, "--toggle-file", mine, *flags) == {"baseline": "ok", "capped": "wrong"}


def test_a_copy_of_booleans_keeps_its_guard_bands():
    view = place(Buffer("keep", "bool", (2, 3), (0, 1)), torch.tensor([True, False, True]).expand(2, 3))
    assert view.tolist() == [[True, False, True]] * 2
    assert torch.equal(*(whole_storage(each).view(torch.uint8) for each in (view, copy_to(view, "cpu"))))


def gate(got, want, dtype="bfloat16", exact=(), tolerance=0.0, also=lambda view: None):
    """A kernel that leaves `got` in a buffer of two rows with a gap between them."""
    got, want = (torch.tensor([values] * 2, dtype=getattr(torch, dtype)) for values in (got, want))
    buffer = Buffer("out", dtype, tuple(want.shape), (want.shape[1] + 2, 1))
    tensors = {"out": place(buffer, torch.zeros_like(want))}
    target = SimpleNamespace(run=lambda _, views: also(views["out"].copy_(got)))
    check(target, None, tensors, Expected({"out": want}, exact, tolerance))
    assert not tensors["out"].any(), "the tensors that are timed must stay fresh"


@pytest.mark.parametrize(("dtype", "unit"), [("bfloat16", 2**-7), ("float16", 2**-10), ("float32", 2**-23)])
def test_one_unit_in_the_last_place_passes_and_two_do_not(dtype, unit):
    gate([1.5 + unit, -4 - 4 * unit], [1.5, -4], dtype)
    with pytest.raises(WrongResult, match=r"2 of 4 elements differ.*\[0, 0\]"):
        gate([1.5 + 2 * unit, -4], [1.5, -4], dtype)
    with pytest.raises(WrongResult):
        gate([1.5 + unit], [1.5], dtype, exact=("out",))


def test_the_tolerance_is_a_share_of_the_largest_finite_value():
    gate([0.009, 10, math.inf], [0, 10, math.inf], "float32", tolerance=1e-3)
    with pytest.raises(WrongResult):
        gate([0.011, 10, math.inf], [0, 10, math.inf], "float32", tolerance=1e-3)


@pytest.mark.parametrize("exact", [(), ("out",)])
@pytest.mark.parametrize(("got", "want"), [(math.nan, 1), (math.nan, math.nan), (math.inf, 1), (1, math.inf)])
def test_nan_and_a_stray_infinity_never_pass(got, want, exact):
    with pytest.raises(WrongResult):
        gate([got], [want], exact=exact, tolerance=1.0)


def test_integers_get_no_tolerance():
    with pytest.raises(WrongResult, match=r"\(1001, expected 1000\)"):
        gate([1001], [1000], "int32", tolerance=0.5)


def test_a_write_between_two_rows_is_caught():
    def stray(view):
        whole_storage(view)[view.storage_offset() + 3] = 0

    with pytest.raises(WrongResult, match="in a gap, 3 from its start"):
        gate([1, 2], [1, 2], also=stray)
