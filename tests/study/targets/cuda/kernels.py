"""Small plans for testing the target, and the mark of tests that need a GPU."""

import pytest
import torch

from tests.study.placing import place_all
from variants.plan import Buffer, Plan

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

BLOCK = 1024
SOURCE = """\
import triton
import triton.language as tl


@triton.jit
def {name}(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets)
    tl.store(out_ptr + offsets, {result})
"""


def elementwise(size=BLOCK, result="x + 1", name="step", **options):
    buffers = tuple(Buffer(buffer, "float32", (size,), (1,)) for buffer in ("x", "out"))
    source = SOURCE.format(name=name, result=result)
    return Plan(name, source, (size // BLOCK,), buffers, constants={"BLOCK": BLOCK}, options=options)


def tensors_for(plan):
    generator = torch.Generator().manual_seed(0)
    return place_all(plan, {b.name: torch.randn(b.shape, generator=generator) for b in plan.buffers})
