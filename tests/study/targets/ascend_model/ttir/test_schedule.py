"""Launches that are too long for the budget, and programs that race."""

import dataclasses
from dataclasses import replace

import pytest
import torch

from study.gate.family import Checked, Expected, check
from study.targets.ascend_model.estimator import open_target
from study.targets.ascend_model.ttir import schedule
from study.targets.ascend_model.ttir.arithmetic import NotInterpreted
from study.targets.protocol import Request, WrongResult
from tests.study.placing import place_all
from tests.study.targets.ascend_model.plans import STORE, plan_of

TILE, PROGRAMS = 32, 64
N = TILE * PROGRAMS
SOURCE = torch.arange(1.0, N + 1)


@pytest.fixture(scope="module")
def target():
    return open_target(Request(compiler="released"))


@pytest.fixture
def tight_budget(monkeypatch):
    monkeypatch.setattr(schedule, "_BATCH_ELEMENTS", TILE)
    monkeypatch.setattr(schedule, "WORK_BUDGET", 4_500_000)


def gate(target, *lines, want=SOURCE, start=-SOURCE, full=False, **changes):
    plan = dataclasses.replace(plan_of(*lines, n=N, tile=TILE), **changes)
    tensors = place_all(plan, {"src": SOURCE, "dst": start})
    return check(target, plan, tensors, Expected({"dst": want}, (), 1e-5), full)


BUSY = ("for _ in tl.static_range(40):", "    x = tl.sqrt(x * x)")
ONE = "(tl.program_id(0) == {})".format


def test_a_long_launch_says_how_much_was_checked_and_always_the_same(target, tight_budget):
    checked = gate(target, *BUSY, STORE)
    programs = int(checked.part.split()[0])
    assert 2 < programs < PROGRAMS
    assert checked.part == (
        f"{programs} of 64 programs, and where the others store ({programs * TILE} of 2,048 values of dst)"
    )
    assert gate(target, *BUSY, STORE) == checked
    assert replace(gate(target, *BUSY, STORE, full=True), facts=()) == Checked()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"tl.store(dst_ptr + at, x, mask=~{ONE(30)})", r"dst: 32 of 2,048 elements differ.*\[960\]"),
        (f"tl.store(dst_ptr + at - TILE * {ONE(30)}, x)", r"dst: 32 of 2,048 elements differ.*\[960\]"),
        (f"{STORE}; tl.store(src_ptr + at, x, mask={ONE(30)})", "src: 32 of 2,048 elements changed"),
        (f"{STORE}; tl.store(dst_ptr + n, 1, mask={ONE(30)})", "1 past its end"),
        (f"tl.store(dst_ptr + at, x + {ONE(63)})", r"first at \[2016\]"),
    ],
)
def test_a_long_launch_still_has_its_ends_and_all_its_stores_checked(target, tight_budget, line, reason):
    with pytest.raises(WrongResult, match=reason):
        gate(target, *BUSY, line)


def test_full_finds_a_wrong_value_that_the_budget_leaves_out(target, tight_budget):
    lines = (*BUSY, f"tl.store(dst_ptr + at, x + {ONE(30)})")
    assert gate(target, *lines).part
    with pytest.raises(WrongResult):
        gate(target, *lines, full=True)


def test_addresses_that_come_from_the_kernels_own_stores_are_not_guessed(target, tight_budget):
    lines = ("tl.store(dst_ptr + at, at)", "tl.store(dst_ptr + tl.load(dst_ptr + at).to(tl.int32), x)")
    assert "nothing of the others" in gate(target, *BUSY, *lines).part


def test_a_fault_in_code_from_another_file_is_named_by_its_place_there(target):
    source = plan_of("tl.store(dst_ptr + at + 1000000, x)", n=N, tile=TILE).source
    copied = source.replace("@triton.jit", "# From 'far.py', line 100.\n@triton.jit")
    with pytest.raises(WrongResult, match=r"^far\.py:1\d\d: program"):
        gate(target, source=copied)


@pytest.mark.parametrize(
    "lines", [("while n > 0:", f"    {STORE}"), (*BUSY, "tl.atomic_add(dst_ptr + at, x)")]
)
def test_what_cannot_be_judged_in_part_is_refused(target, tight_budget, lines):
    with pytest.raises(NotInterpreted, match="--gate full"):
        gate(target, *lines)


@pytest.mark.parametrize(
    ("lines", "want"),
    [
        # Each is right when the programs run in step, and most are when they run in their order.
        (("tl.store(dst_ptr + at + TILE, 0, mask=at + TILE < n)", STORE), SOURCE),
        (("tl.store(dst_ptr + at - TILE, 0, mask=at >= TILE)", STORE), SOURCE),
        (("tl.store(dst_ptr + at, tl.load(dst_ptr + (at + TILE) % n))",), -SOURCE.roll(-TILE)),
        (("tl.store(dst_ptr + at, x + tl.load(dst_ptr))",), SOURCE - 1),
        (("tl.store(dst_ptr + at, 0)", "tl.atomic_add(dst_ptr + (n - 1 - at), n + 1 - x)"), SOURCE),
    ],
)
def test_a_result_that_needs_one_order_of_the_programs_is_wrong(target, lines, want):
    with pytest.raises(WrongResult, match=r"depends on the order of the programs: programs 0 and \d"):
        gate(target, *lines, want=want)


def test_two_programs_that_update_one_tile_in_place_are_wrong(target):
    lines = ("at %= n", "tl.store(dst_ptr + at, -tl.load(dst_ptr + at))")
    gate(target, *lines)
    with pytest.raises(WrongResult, match="programs 0 and 64"):
        gate(target, *lines, launch_grid=(PROGRAMS + 1,))


def test_a_read_past_a_buffer_passes_with_a_warning_if_it_is_not_used(target):
    checked = gate(target, "x = tl.where(at < n, x, tl.load(src_ptr + at + 1))", STORE)
    assert checked.warnings == ("line 14 reaches outside src, which can crash on a card",)


def test_an_element_that_is_never_stored_does_not_pass_by_being_close(target):
    lines, near = ("tl.store(dst_ptr + at, x, mask=at != 5)",), SOURCE + 1e-3
    with pytest.raises(WrongResult, match=r"1 of 2,048 elements differ.*\[5\]"):
        gate(target, *lines, start=near)
    negligible = SOURCE.index_fill(0, torch.tensor(5), 1e-30)
    assert replace(gate(target, *lines, start=torch.zeros(N), want=negligible), facts=()) == Checked()
