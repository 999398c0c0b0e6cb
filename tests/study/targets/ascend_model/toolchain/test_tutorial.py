"""What the reconstructed compiler changes, and what it must leave alone."""

import dataclasses
import functools
from collections import defaultdict

import numpy as np
import pytest
import torch

from study.targets.ascend_model.estimator import AscendModel
from study.targets.ascend_model.model import core
from study.targets.ascend_model.model.contents import BUFFER_BITS, buffer_at
from study.targets.protocol import Request
from tests.study.placing import place_all
from variants.family.grid import parse_cell
from variants.family.loading import load_family
from variants.family.planning import Machine, candidate_plans
from variants.family.workloads import choose_workloads, make_inputs
from variants.plan import Buffer, Plan

pytestmark = pytest.mark.slow

COMPILERS = ("released", "tutorial")
N = 64
EACH = np.arange(N)


@functools.cache
def model(compiler):
    return AscendModel(Request(compiler=compiler, draws=200))


def kernel(*lines):
    """One program, with `i` running over N elements, and a run-time `k` of 3."""
    header = "import triton\nimport triton.language as tl\n@triton.jit\ndef move(src_ptr, dst_ptr, k):\n"
    body = "".join(f"    {line}\n" for line in (f"i = tl.arange(0, {N})", *lines))
    buffers = tuple(Buffer(name, "bfloat16", (4096,), (1,)) for name in ("src", "dst"))
    plan = Plan("move", header + body, (1,), buffers, {"k": 3}, {})
    return plan, place_all(plan, {name: torch.zeros(4096).bfloat16() for name in ("src", "dst")})


def conv1d(cell, workload="note"):
    family = load_family(None, ())
    [sizes] = choose_workloads(family, [workload]).values()
    plan = next(candidate_plans(family, sizes, parse_cell(family, cell), Machine("ascend", 48)))
    return plan, place_all(plan, make_inputs(family, sizes, 0))


def addresses(compiler, plan, tensors):
    """The elements that the final IR's transfers read and write, by direction and buffer."""
    touched = defaultdict(set)

    def watched(site, arguments, plain=core.CallSite.call):
        for place, (operand, view) in enumerate(zip(site._operation.operands, arguments, strict=True)):
            if operand.space == "gm":
                buffer = buffer_at(view.base)
                first = (view.base - (buffer + 1 << BUFFER_BITS)) * 8 // operand.bits + view.offset
                steps = np.tensordot(view.strides, np.indices(view.sizes), 1).ravel()
                touched["write" if place else "read", plan.buffers[buffer].name].update(first + steps)
        return plain(site, arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core.CallSite, "call", watched)
        model(compiler).counts(plan, tensors)
    return dict(touched)


TRANSPOSE = (
    "j = tl.arange(0, 768)",
    "x = tl.load(src_ptr + j).reshape(16, 48).trans().reshape(16, 48).trans()",
    "tl.store(dst_ptr + j, x.reshape(768))",
)


# Of one program of the tutorial's own two kernels, at its workload.
@pytest.mark.parametrize(
    ("cell", "compiler", "programs", "instructions", "bursts", "vector", "scalar_ub"),
    [
        ("baseline", "tutorial", 512, 527, 2051, 3555, 2317),
        ("all", "tutorial", 32, 6, 6, 29, 1),
        ("baseline", "released", 512, 18, 2050, 3555, 1292),
        ("all", "released", 32, 5, 6146, None, 0),  # theirs issues 183 vector instructions, and ours 72
    ],
)
def test_the_end_cells_compile_as_the_tutorials_kernels_do(
    cell, compiler, programs, instructions, bursts, vector, scalar_ub
):
    plan, tensors = conv1d(cell)
    assert np.prod(plan.launch_grid) == programs
    counts = model(compiler).counts(dataclasses.replace(plan, launch_grid=(1,)), tensors)
    assert (counts.dma_instructions, counts.dma_bursts) == (instructions, bursts)
    assert (counts.scalar_ub_accesses, counts.scalar_global_stores) == (scalar_ub, 0)
    assert vector is None or counts.vector_instructions == pytest.approx(vector, rel=0.05)


def test_a_subtraction_in_an_address_makes_a_load_go_element_by_element():
    def transfers(compiler, index):
        return model(compiler).counts(*kernel(f"tl.store(dst_ptr + i, tl.load(src_ptr + 8 + ({index})))"))

    assert transfers("released", "i - k").dma_instructions == 2
    assert transfers("tutorial", "i + k").dma_instructions == 2
    assert transfers("tutorial", "i - k").bursts_by_bytes == {2: N, 2 * N: 1}
    # An index that any version takes element by element.
    assert transfers("tutorial", "tl.maximum(i + k, 0)").bursts_by_bytes == {2: N, 2 * N: 1}


def test_a_subtraction_elsewhere_changes_nothing():
    shifted = kernel("tl.store(dst_ptr + i, tl.load(src_ptr + (8 - k) + i) * (i - k).to(tl.bfloat16))")
    assert model("tutorial").counts(*shifted).dma_instructions == 2


def test_a_flat_load_stays_flat():
    plan, tensors = kernel(*TRANSPOSE)
    assert model("tutorial").counts(plan, tensors).bursts_by_bytes == {1536: 2}
    assert model("released").counts(plan, tensors).dma_bursts > 100


@pytest.mark.parametrize(
    ("lines", "read", "written"),
    [
        (["tl.store(dst_ptr + i, tl.load(src_ptr + 8 + (i - k)))"], EACH + 5, EACH),
        (["tl.store(dst_ptr + i, tl.load(src_ptr + 8 + (i * 2 - 1)))"], EACH * 2 + 7, EACH),
        (["tl.store(dst_ptr + i, tl.load(src_ptr + (200 - i * k)))"], 200 - EACH * 3, EACH),
        (["tl.store(dst_ptr + i, tl.load(src_ptr + (i * 5 - i % k)))"], EACH * 5 - EACH % 3, EACH),
        (["tl.store(dst_ptr + 8 + (i - k), tl.load(src_ptr + i))"], EACH, EACH + 5),
        (["tl.store(dst_ptr + 8 + (i - k), tl.load(src_ptr + i), mask=i < k)"], EACH, EACH[:3] + 5),
        (
            [
                "at = i + 300",
                "for _ in range(k):",
                "    at -= 100",
                "    tl.store(dst_ptr + i, tl.load(src_ptr + at))",
            ],
            [*EACH, *EACH + 100, *EACH + 200],
            EACH,
        ),
        (TRANSPOSE, range(768), range(768)),
    ],
)
def test_the_edits_keep_the_addresses_that_the_source_means(lines, read, written):
    assert addresses("tutorial", *kernel(*lines)) == {
        ("read", "src"): set(read),
        ("write", "dst"): set(written),
    }


def test_a_load_that_goes_element_by_element_also_reads_what_its_mask_leaves_out():
    """So does any load that this front end takes that way of its own accord."""
    load = "tl.store(dst_ptr + i, tl.load(src_ptr + {}, mask=i < k))"
    edited = addresses("tutorial", *kernel(load.format("8 + (i - k)")))
    assert edited == addresses("tutorial", *kernel(load.format("2 + tl.maximum(i + k, 0)")))
    assert edited["read", "src"] == set(EACH + 5)


@pytest.mark.parametrize("cell", ["baseline", "cat", "align", "cat+align"])
def test_conv1d_reads_and_writes_the_same_addresses_under_both_compilers(cell):
    released, tutorial = (addresses(name, *conv1d(cell, "batch=2,dim=256")) for name in COMPILERS)
    assert tutorial.pop(("read", "indices")) == {0, 1}  # a scalar load, and so no transfer, under released
    assert tutorial == released
    assert released["write", "out"] == set(range(512))


@pytest.mark.parametrize(
    ("compiler", "transfers", "flat"),
    [("tutorial-subtraction", N + 1, False), ("tutorial-flat-load", 2, True)],
)
def test_each_edit_can_be_made_alone(compiler, transfers, flat):
    shifted = kernel("tl.store(dst_ptr + i, tl.load(src_ptr + 8 + (i - k)))")
    assert model(compiler).setup.reconstructed
    assert model(compiler).counts(*shifted).dma_instructions == transfers
    assert (model(compiler).counts(*kernel(*TRANSPOSE)).dma_bursts == 2) == flat
