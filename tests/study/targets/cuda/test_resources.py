"""What kernels take of a real GPU, against the driver's own answers."""

import pytest
import torch

from study.targets.cuda import resources
from study.targets.cuda.gpu import open_target
from study.targets.operations import operation_of
from study.targets.protocol import Request
from tests.study.targets.cuda.kernels import elementwise, needs_gpu

pytestmark = [needs_gpu, pytest.mark.slow]

INDEXED = """
extern "C" __global__ void indexed(float* x, int n) {
    float own[400] = {};  // too large for registers, and indexed at run time
    for (int k = 0; k < n; k++) own[k * n % 400] += x[k];
    x[64 + threadIdx.x] = own[(threadIdx.x + n) % 400];
}
"""


@pytest.fixture(scope="module")
def target():
    return open_target(Request())


@pytest.fixture(scope="module")
def indexed():
    return pytest.importorskip("cupy").RawKernel(INDEXED, "indexed")


def test_kernels_that_are_not_tritons_have_their_grid_and_spills(target, indexed):
    def call(tensors):
        indexed((3, 2), (64,), (tensors["x"].data_ptr(), 7))
        tensors["x"].neg_()

    own, torchs = target.rehearse(operation_of(call, {"x": torch.ones(4096)}, target.device))
    assert (own.name, own.launch_grid, own.facts["programs"], own.facts["warps"]) == (
        "indexed",
        (3, 2, 1),
        6,
        2,
    )
    assert own.facts["spills"] == indexed.local_size_bytes / 4 >= 400
    assert torchs.facts["spills"] == 0


@pytest.mark.parametrize("threads", [32, 96, 256, 1024])
@pytest.mark.parametrize("shared_bytes", [0, 7000, 40_000])
def test_occupancy_is_the_drivers(target, indexed, threads, shared_bytes):
    from cupy.cuda import driver

    programs = driver.occupancyMaxActiveBlocksPerMultiprocessor(indexed.kernel.ptr, threads, shared_bytes)
    facts = {
        each.name: each.value for each in resources.launch_facts(threads, indexed.num_regs, shared_bytes)
    }
    assert facts["resident_programs"] == programs * target.setup.cores


def test_the_listing_has_resources_instructions_and_layouts(target):
    listing = target.final_ir(elementwise())
    assert all(part in listing for part in ("// registers: ", "× ld.global.v4.b32", "sizePerThread"))
