"""The Ascend dialect through the real compiler."""

import re

import pytest

from study.targets.gate import Expected, check
from study.targets.protocol import NotLaunchable, Request
from tests.study.placing import place_all
from tests.variants.conv1d.cells import ASCEND_CHIP, NOTE_CELLS, further_cells
from variants.cells import cell_name
from variants.conv1d import FAMILY
from variants.conv1d.workloads import Workload
from variants.workloads import expected_outputs, make_inputs

NOTE = FAMILY.workloads["note"]
BASELINE, REWRITE = NOTE_CELLS[0], NOTE_CELLS[-1]


@pytest.fixture(scope="module")
def model(ascend):
    from study.targets.ascend_model.estimator import open_target

    return open_target(Request(chip=ASCEND_CHIP, draws=200))


def tensors(plan, workload=NOTE):
    return place_all(plan, make_inputs(FAMILY, workload, seed=0))


@pytest.mark.parametrize(
    ("cell", "launch_grid", "fingerprint"),
    [(BASELINE, (32, 16), (5, 1666, 384, 1676)), (REWRITE, (32,), (0, 6146, 0, 0))],
    ids=["original", "rewrite"],
)
def test_the_end_cells_trace_like_the_tutorials_own_kernels(
    model, fitting_plan, cell, launch_grid, fingerprint
):
    plan = fitting_plan(NOTE, cell)
    counts = model.counts(plan, tensors(plan))
    assert plan.launch_grid == launch_grid
    assert fingerprint == (
        counts.one_element_loops_by_trips.get(512, 0),
        sum(counts.bursts_by_bytes.values()),
        counts.scalar_global_stores,
        counts.scalar_ub_accesses,
    )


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
