"""The compiled code against the bytes that the source needs, with the real compiler."""

import textwrap

import pytest
import torch

from study.targets.ascend_model.coverage import Miscompiled
from study.targets.ascend_model.estimator import open_target
from study.targets.protocol import Request
from tests.study.placing import place_all
from variants.plan import Address, Buffer, Plan

pytestmark = pytest.mark.slow

S, H = 32, 13
HEADER = """\
import triton
import triton.language as tl

@triton.jit
def kernel(src, dst, index, S: tl.constexpr, H: tl.constexpr):
    q, at = tl.program_id(0), tl.arange(0, 32)
"""
LOSING = {
    "stores": """
        a = tl.make_block_ptr(src, (S, S, H), (S * H, H, 1), (q, 0, 0), (1, 16, 16), (2, 1, 0))
        tile = tl.trans(tl.load(a, boundary_check=(0, 1, 2)), (2, 1, 0))
        b = tl.make_block_ptr(dst, (H, S, S), (S, 1, H * S), (0, 0, q), (16, 16, 1), (2, 1, 0))
        tl.store(b, tile, boundary_check=(0, 1, 2))
    """,
    "loads and needs": """
        a = tl.make_block_ptr(src, (H, S, S), (S, 1, H * S), (0, 0, q), (16, 16, 1), (2, 1, 0))
        b = tl.make_block_ptr(dst, (S, S, H), (S * H, H, 1), (q, 0, 0), (1, 16, 16), (2, 1, 0))
        pass
        tl.store(b, tl.trans(tl.load(a, boundary_check=(0, 1, 2)), (2, 1, 0)), boundary_check=(0, 1, 2))
    """,
}
RIGHT = {
    "masks": "tl.store(dst + q * S + at, tl.load(src + q * S + at, at < q, 0), at <= q)",
    "a dead load": "x = tl.load(src + at, volatile=True); tl.store(dst + q * S + at, 1.0)",
    "one element of a load": "tl.store(dst + q, tl.get_element(tl.load(src + at) * 2, (3,)))",
    "a slice of a load": "tl.store(dst + q * 8 + tl.arange(0, 8), "
    "tl.extract_slice(tl.load(src + at) * 2, (8,), (8,), (1,)))",
    "a load that a select narrows": "tl.store(dst + q * S + at, tl.where(at < 5, tl.load(src + at), 0))",
    "a store of what was there": "tl.store(dst + q * S + at, tl.load(dst + q * S + at))",
    "a store that is overwritten": "tl.store(dst + q * S + at, 0.0); tl.store(dst + q * S + at, 1.0)",
    "a gather": "tl.store(dst + q * S + at, tl.load(src + tl.load(index + at) * H))",
    "a scattered mask": "tl.store(dst + q * S + at, tl.load(src + at), tl.load(index + at) % 2 == 0)",
    "an index that it advances": "i = tl.load(index + q); tl.store(index + q, i + 1); "
    "tl.store(dst + q * S + at, tl.load(src + i + at))",
    "atomics": "tl.atomic_add(dst + at, tl.load(src + q * S + at), at < 20)",
    "strides": "tl.store(dst + q + at * S, tl.load(src + 400 - at * 3))",
}


@pytest.fixture(scope="module")
def target():
    return open_target(Request(compiler="released", draws=200))


def timed(target, body):
    source = HEADER + textwrap.indent(textwrap.dedent(body).strip(), "    ")
    values = {
        "src": torch.randn(S * S * H),
        "dst": torch.zeros(S * S * H),
        "index": torch.arange(S).flip(0).int(),
    }
    buffers = tuple(Buffer.dense(name, str(each.dtype)[6:], each.shape) for name, each in values.items())
    addresses = {each.name: Address(each.name, each.dtype) for each in buffers}
    plan = Plan("kernel", source, (S,), buffers, {}, {"S": S, "H": H}, addresses=addresses)
    return target.time(plan, place_all(plan, values))


@pytest.mark.parametrize("verb", LOSING)
def test_lost_work_gets_no_time(target, verb):
    with pytest.raises(Miscompiled, match=f"compiler is at fault on line 10: .* that the source {verb}"):
        timed(target, LOSING[verb])


@pytest.mark.parametrize("name", RIGHT)
def test_what_the_compiler_may_leave_out_is_no_fault(target, name):
    assert timed(target, RIGHT[name]).samples_us
