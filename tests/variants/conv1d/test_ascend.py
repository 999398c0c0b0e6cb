"""The Ascend dialect through the real compiler."""

import re
import statistics

import pytest

from study.gate.family import Expected, check
from study.targets.protocol import NotLaunchable, Request
from tests.study.placing import place_all
from tests.variants.conv1d.cells import ASCEND_CHIP, NOTE_CELLS, further_cells
from variants.cells import cell_name
from variants.conv1d import FAMILY
from variants.conv1d.fastest import FASTEST_ON_ASCEND
from variants.conv1d.workloads import Workload
from variants.family.workloads import expected_outputs, make_inputs

NOTE = FAMILY.workloads["note"]
BASELINE, REWRITE = NOTE_CELLS[0], NOTE_CELLS[-1]


@pytest.fixture(scope="module")
def model(ascend):
    from study.targets.ascend_model.estimator import open_target

    return open_target(Request(chip=ASCEND_CHIP, draws=200))


def tensors(plan, workload=NOTE):
    return place_all(plan, make_inputs(FAMILY, workload, seed=0))


@pytest.mark.parametrize("layout", [(), ("token_major",), ("token_major", "weights_t")], ids=cell_name)
def test_the_fastest_cell_moves_memory_only_in_long_runs(model, fitting_plan, layout):
    plan = fitting_plan(NOTE, (*FASTEST_ON_ASCEND, *layout))
    counts = model.counts(plan, tensors(plan))
    assert min(counts.bursts_by_bytes) >= 2 * plan.tile
    assert counts.scalar_ub_accesses == counts.scalar_global_stores == 0


def test_in_the_tutorials_layout_the_fastest_cell_is_estimated_at_8_times_the_rewrite(model, fitting_plan):
    plans = [fitting_plan(NOTE, cell) for cell in (REWRITE, FASTEST_ON_ASCEND)]
    rewrite_us, fastest_us = (statistics.median(model.time(plan, tensors(plan)).samples_us) for plan in plans)
    assert rewrite_us > 8 * fastest_us


@pytest.mark.parametrize(("toggle", "bursts"), [("flat_load", 5), ("weights_t", 4099), ("token_major", 2052)])
def test_further_toggles_remove_the_short_bursts_that_they_claim_to(model, fitting_plan, toggle, bursts):
    plan = fitting_plan(NOTE, (*REWRITE, toggle))
    assert sum(model.counts(plan, tensors(plan)).bursts_by_bytes.values()) == bursts


@pytest.mark.parametrize("cell", [*NOTE_CELLS, *further_cells("ascend")], ids=cell_name)
@pytest.mark.parametrize(
    "workload",
    [
        Workload(batch=3, dim=300, seqlen=2, bias=True, padded=1, indices="int64"),
        Workload(batch=2, dim=128, seqlen=5, width=3, state_len=5, dtype="float16", state_dtype="float32"),
    ],
    ids=["two-tokens", "five-tokens"],
)
def test_awkward_shapes_compile_and_pass_the_gate(model, fitting_plan, workload, cell):
    plan = fitting_plan(workload, cell, cores=2)
    expected = expected_outputs(FAMILY, workload, make_inputs(FAMILY, workload, seed=0))
    assert set(expected) == {"out", "state"}
    check(model, plan, tensors(plan, workload), Expected(expected, ("state",), FAMILY.tolerance))


def test_a_slots_offset_is_64_bits_wide(ascend, fitting_plan):  # vllm PR 20838
    ir = ascend.compile(fitting_plan(NOTE, REWRITE)).text
    assert re.search(r"arith\.extsi .*i32 to i64", ir)
    assert not re.search(r"arith\.muli .*c6144_i32", ir)


def test_too_many_programs_are_not_launchable(model, fitting_plan):  # ms-swift 9621
    workload = Workload(batch=1024, dim=8192)
    plan = fitting_plan(workload, BASELINE)
    with pytest.raises(NotLaunchable, match="65,536 programs"):
        model.time(plan, tensors(plan, workload))
