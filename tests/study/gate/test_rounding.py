"""Right and wrong forms of computations whose rounding is hard to foresee, in plain torch."""

import math
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from study.gate.baseline import LiveBaseline
from study.gate.launcher import ResultChecker
from tests.study.gate.observing import Work, refusal

f32, f16, bf16, f8, f8_wide = (
    torch.float32,
    torch.half,
    torch.bfloat16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
)


@dataclass
class Case:
    draw: object
    baseline: object
    right: list
    wrong: list


def randn(*shape, dtype=f32, scale=1.0):
    return (torch.randn(shape) * scale).to(dtype)


def in_turn(rows):
    """As atomics add, rounding each time."""
    return sum(rows.unbind(0))


def quantized(x, top=127.0, rounded=torch.round, by_reciprocal=False):
    x = x.float()
    largest = x.abs().amax(1, keepdim=True)
    return rounded(x * (top / largest) if by_reciprocal else x / (largest / top)).clamp(-127, 127).char()


def to_float8(x, dtype, factor=1.0, by_reciprocal=False):
    x = x.float() * factor
    scale = x.abs().amax(1, keepdim=True) / 400
    return (x * (1 / scale) if by_reciprocal else x / scale).to(dtype)


def attended(q, k, v, shift=0.0, scale=0.125):
    weights = (q.float() @ k.float().T * scale - shift).exp()
    return weights.to(q.dtype).float() @ v.float() / weights.sum(1, keepdim=True)


def halves(a, b):
    return a[:, ::2].float() @ b[::2].float() + a[:, 1::2].float() @ b[1::2].float()


def causal(x, filler=-65504.0):
    return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), filler)


def gelu(x):
    return x / 2 * (1 + (x / 2**0.5).erf())


def rotated(x, angles):
    return (x.float() * angles.cos()).to(x.dtype)


def query_gradient(q, k, v, backend=SDPBackend.MATH, scale=None):
    q = q.clone().requires_grad_()
    with sdpa_kernel(backend):
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)
    return torch.autograd.grad(out, q, k)[0]


def truncated(x):
    """To TF32, as tensor cores do."""
    return (x.view(torch.int32) & -(1 << 13)).view(f32)


def quantizing(dtype):
    return Case(
        lambda: [randn(256, 512, dtype=dtype)],
        quantized,
        [lambda x: quantized(x, by_reciprocal=True)],
        [lambda x: quantized(x, rounded=torch.trunc), lambda x: quantized(x, 128.0)],
    )


def narrowing(dtype):
    return Case(
        lambda: [randn(64, 512, dtype=bf16)],
        lambda x: to_float8(x, dtype),
        [lambda x: to_float8(x, dtype, by_reciprocal=True)],
        [lambda x: (to_float8(x, f32) * 1.03).to(dtype), lambda x: to_float8(x + 0.02, dtype)],
    )


CASES = {
    "masked scores": Case(
        lambda: [randn(128, 128, dtype=f16)],
        lambda x: causal(x / 3),
        [lambda x: causal(x * (1 / 3))],
        [lambda x: causal(x * 0), lambda x: causal(x / 3, -1e4), lambda x: causal(x / 3.02)],
    ),
    "a mask that is added": Case(
        lambda: [randn(128, 128), causal(torch.zeros(128, 128), -1e30) + randn(128, 128)],
        lambda x, mask: x / 3 + mask,
        [lambda x, mask: (x + 3 * mask) / 3],
        [lambda x, mask: x / 3.01 + mask],
    ),
    "small rows": Case(
        lambda: [randn(64, 64) * torch.tensor([1, 1e-6]).repeat(32)[:, None]],
        lambda x: x / 3,
        [lambda x: x * (1 / 3)],
        [lambda x: x.where(x.abs() > 1e-4, 0) / 3],
    ),
    "small columns": Case(
        lambda: [randn(128, 256), randn(256, 512) * randn(512, scale=3).exp()],
        torch.matmul,
        [halves],
        [lambda a, b: a @ b.where(b.abs().amax(0) > 0.1, 0)],
    ),
    "a weight update of 1e-5": Case(
        lambda: [randn(8192), randn(8192, scale=0.01)],
        lambda w, g: w - 1e-3 * g,
        [lambda w, g: (w.double() - 1e-3 * g).float()],
        [lambda w, g: w + 1e-3 * g, lambda w, g: w + 0],
    ),
    "an update that most bfloat16 weights lose": Case(
        lambda: [randn(8192, dtype=bf16), randn(8192, dtype=bf16)],
        lambda w, g: w - 1e-3 * g,
        [lambda w, g: (w.float() - 1e-3 * g.float()).to(bf16)],
        [lambda w, g: w + 1e-3 * g, lambda w, g: w + 0],
    ),
    "a cross-entropy": Case(
        lambda: [randn(4, 131072, dtype=bf16)],
        lambda x: x.float().logsumexp(1) - x[:, 7],
        [lambda x: x.float().exp().sum(1).log() - x[:, 7]],
        [lambda x: x[:, 128:].float().logsumexp(1) - x[:, 7]],
    ),
    "a long softmax": Case(
        lambda: [randn(2, 131072, dtype=f16)],
        lambda x: x.float().softmax(1).half(),
        [lambda x: x.float().log_softmax(1).exp().half()],
        [lambda x: (x.float().exp() / x[:, 2048:].float().exp().sum(1, True)).half()],
    ),
    "a float8 product": Case(
        lambda: [randn(64, 8224, dtype=f8), randn(8224, 64, dtype=f8)],
        lambda a, b: (a.float() @ b.float()).half(),
        [lambda a, b: halves(a, b).half()],
        [lambda a, b: halves(a[:, 32:], b[32:]).half(), lambda a, b: (halves(a, b) * 1.01).half()],
    ),
    "a product and relu": Case(
        lambda: [randn(256, 1024), randn(1024, 256)],
        lambda a, b: (a @ b).relu(),
        [lambda a, b: halves(a, b).relu()],
        [lambda a, b: halves(a[:, 1:], b[1:]).relu(), lambda a, b: F.leaky_relu(a @ b)],
    ),
    "float16 atomics": Case(
        lambda: [randn(256, 2048, dtype=f16)],
        in_turn,
        [lambda x: in_turn(x.flip(0)), lambda x: x.float().sum(0).half()],
        [lambda x: in_turn(x[1:])],
    ),
    "atomics in place of a sum": Case(
        lambda: [randn(64, 2048, dtype=bf16)],
        lambda x: x.sum(0),
        [in_turn],
        [lambda x: x[1:].sum(0)],
    ),
    "a long sum of positives": Case(
        lambda: [torch.rand(1024, 64)],
        torch.sum,
        [lambda x: in_turn(x.sum(1)), lambda x: x.flatten().cumsum(0)[-1]],
        [lambda x: x[1:].sum()],
    ),
    "weights rounded inside attention": Case(
        lambda: [randn(256, 64, dtype=bf16) for _ in range(3)],
        attended,
        [lambda *qkv: attended(*qkv, shift=1.3)],
        [lambda *qkv: attended(*qkv, scale=0.12)],
    ),
    "a gradient whose first row is zero but for rounding": Case(
        lambda: [randn(1, 4, 128, 64, dtype=bf16) for _ in range(3)],
        query_gradient,
        [lambda *qkv: query_gradient(*qkv, SDPBackend.FLASH_ATTENTION)],
        [lambda *qkv: query_gradient(*qkv, scale=0.12)],
    ),
    "a baseline in TF32": Case(
        lambda: [randn(64, 64), randn(64, 64)],
        lambda a, b: truncated(a) @ truncated(b),
        [torch.matmul],
        [lambda a, b: a @ b * 1.005],
    ),
    "a loss of float8 logits": Case(
        lambda: [randn(16, 8000, dtype=f8, scale=2)],
        lambda x: x.float().logsumexp(1),
        [lambda x: x.float().exp().sum(1).log()],
        [lambda x: x[:, 16:].float().logsumexp(1)],
    ),
    "gelu in its own narrow type": Case(
        lambda: [randn(4096, dtype=bf16, scale=2)],
        lambda x: gelu(x.float()).to(bf16),
        [gelu, lambda x: F.gelu(x, approximate="tanh")],
        [F.silu],
    ),
    "silu by tanh": Case(
        lambda: [randn(64, 512, scale=4)],
        F.silu,
        [lambda x: x / 2 * (1 + (x / 2).tanh())],
        [lambda x: x * (1.001 * x).sigmoid()],
    ),
    "large angles beside narrow data": Case(
        lambda: [randn(512, 64, dtype=bf16), torch.arange(512.0)[:, None] * torch.rand(64)],
        rotated,
        [lambda x, angles: x * angles.cos().to(bf16)],
        [lambda x, angles: rotated(x, angles + 0.05)],
    ),
    "a variance beside a large mean": Case(
        lambda: [randn(64, 1024) + 100],
        lambda x: x.var(1, correction=0),
        [lambda x: (x - x.flip(1).mean(1, True)).square().mean(1)],
        [lambda x: x.var(1)],
    ),
    "probabilities at the edge of their domain": Case(
        lambda: [torch.rand(4096).sqrt().sqrt().to(bf16).clamp(max=1 - 2**-8)],
        lambda p: (p.float() / (1 - p.float())).log(),
        [lambda p: p.float().log() - (-p.float()).log1p()],
        [lambda p: (p.float() / (1.001 - p.float())).log()],
    ),
    "indices that are given as floats": Case(
        lambda: [randn(64, 100), torch.randperm(64).float()],
        lambda x, at: x[at.long()].sum(1),
        [lambda x, at: in_turn(x[at.long()].T)],
        [lambda x, at: x[at.long() // 2 * 2].sum(1)],
    ),
    "indices that are stored as floats": Case(
        lambda: [randn(64, 2000)],
        lambda x: x.argmax(1).half(),
        [lambda x: (1999 - x.flip(1).argmax(1)).half()],
        [lambda x: (x.argmax(1) + (x.argmax(1) > 1900)).half()],
    ),
    "indices of near ties": Case(
        lambda: [randn(2048, 64, dtype=bf16), randn(64, 32, dtype=bf16)],
        lambda a, b: (a @ b).argmax(1),
        [lambda a, b: halves(a, b).argmax(1)],
        [lambda a, b: (a @ b[:, :31]).argmax(1)],
    ),
    "a mask of a product": Case(
        lambda: [randn(512, 64, dtype=f16), randn(64, 64, dtype=f16)],
        lambda a, b: a @ b > 1,
        [lambda a, b: halves(a, b) > 1],
        [lambda a, b: a @ b > 1.1],
    ),
    "int8 from float32": quantizing(f32),
    "int8 from bfloat16": quantizing(bf16),
    "float8 from bfloat16": narrowing(f8),
    "wide float8 from bfloat16": narrowing(f8_wide),
    "large integers": Case(
        lambda: [torch.tensor([2**60, 2**33 + 5])],
        torch.clone,
        [lambda x: x.to(torch.uint64)],
        [lambda x: x | 1, lambda x: x.int()],
    ),
    "overflow": Case(
        lambda: [torch.tensor([1e6 + 0.5, 1.5, -1e30, math.inf])],
        torch.clone,
        [torch.Tensor.double],
        [torch.Tensor.half, lambda x: x + 0.1, lambda x: x - x + x],
    ),
}


def work_of(case, form, seed):
    def draw():
        return {f"x{place}": each for place, each in enumerate(case.draw())}

    return Work(draw, lambda empty, **inputs: form(*inputs.values()), seed)


def refusals(case, seed=0):
    checker = ResultChecker(LiveBaseline(work_of(case, case.baseline, seed)), "the baseline", None)
    return [
        [refusal(checker, work_of(case, form, seed)) for form in forms] for forms in (case.right, case.wrong)
    ]


@pytest.mark.parametrize("name", CASES)
def test_right_forms_pass_and_wrong_ones_do_not(name):
    of_right, of_wrong = refusals(CASES[name])
    assert not any(of_right)
    assert all(of_wrong)


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_a_cell_may_round_its_inputs_to_another_type(dtype):
    def cell(dtype, factor=1.0):
        return Work(
            lambda: {"x": randn(64, 48, dtype=dtype)}, lambda empty, x: (x * x.roll(1) + x.exp()) * factor
        )

    for first, second in ((f32, dtype), (dtype, f32)):
        checker = ResultChecker(LiveBaseline(cell(first)), "the baseline", None)
        assert not refusal(checker, cell(second))
        assert refusal(checker, cell(second, 1.02))


def test_a_baseline_that_races_is_no_standard_for_itself():
    lots = torch.Generator().manual_seed(0)

    def racing(empty, x):
        return (x * (torch.rand(64, 1, generator=lots) < 0.8)).sum(0)

    work = Work(lambda: {"x": randn(64, 512, dtype=bf16)}, racing)
    assert refusal(ResultChecker(LiveBaseline(work), "the baseline", None), work)
