import functools

import pytest
import torch

from study.targets.ascend_model.ttir import schedule
from study.targets.protocol import DoesNotFit
from tests.variants.conv1d.cells import ASCEND_CHIP, DEVICE, cells_that_keep_layouts
from variants import causal_conv1d_update, causal_conv1d_update_reference
from variants.cells import cell_name
from variants.conv1d import FAMILY
from variants.conv1d.calls import buffers_of, steps_of, workload_of
from variants.errors import MissingRequirement
from variants.family.planning import Machine, candidate_plans
from variants.nvidia import has_dependent_launch


@pytest.fixture(scope="session")
def ascend():
    pytest.importorskip("platformdirs", reason="the Ascend toolchain's installer is not installed")
    from study.targets.ascend_model.toolchain.compiler import Compiler

    try:
        return Compiler(ASCEND_CHIP)
    except MissingRequirement as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def fitting_plan(ascend):
    def first_that_compiles(workload, cell, cores=48, **choices):
        for plan in candidate_plans(FAMILY, workload, cell, Machine("ascend", cores), **choices):
            try:
                ascend.compile(plan)
            except DoesNotFit:
                continue
            return plan
        pytest.fail(f"no tile of {cell_name(cell)} fits")

    return first_that_compiles


def _interpret_on_ascend(
    compiler, cell, x, state, weight, bias=None, activation=None, conv_state_indices=None
):
    out = torch.full(x.shape, torch.nan, dtype=x.dtype)
    for step in steps_of(x, state, weight, bias, conv_state_indices, out):
        buffers = buffers_of(step)
        plans = candidate_plans(
            FAMILY, workload_of(buffers, activation), cell, Machine("ascend", 2), buffers=buffers
        )
        plan = next(plans)
        schedule.interpret(*compiler.triton_ir(plan), plan, step)
    return out


_WAYS = [
    pytest.param(("reference", None), id="reference"),
    pytest.param(("cuda", None), id="default"),
    *(
        pytest.param((dialect, cell), id=f"{dialect}-{cell_name(cell)}")
        for dialect in ("cuda", "ascend")
        for cell in cells_that_keep_layouts(dialect)
    ),
]


@pytest.fixture(params=_WAYS)
def update(request):
    """The operator as one cell of one dialect. Tensors are made on `update.device` while it is in use."""
    way, cell = request.param
    if way == "ascend":
        function = functools.partial(_interpret_on_ascend, request.getfixturevalue("ascend"), cell)
    elif way == "cuda":
        if "pdl" in (cell or ()) and not has_dependent_launch(torch.device(DEVICE)):
            pytest.skip("dependent launch needs an NVIDIA GPU of compute capability 9.0")
        function = functools.partial(causal_conv1d_update, toggles=cell)
    else:
        function = functools.partial(causal_conv1d_update_reference)
    function.way, function.cell = way, cell or ()
    function.device = DEVICE if way == "cuda" else "cpu"
    with torch.device(function.device):
        yield function
