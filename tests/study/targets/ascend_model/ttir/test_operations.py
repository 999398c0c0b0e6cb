"""Kernels through the real front end and the gate's interpreter, against torch."""

import math
import textwrap

import pytest
import torch

from study.targets.ascend_model.estimator import open_target
from study.targets.ascend_model.ttir.arithmetic import NotInterpreted
from study.targets.protocol import Request, WrongResult
from tests.study.placing import place_all
from variants.plan import Buffer, Plan

ROWS, COLS = 6, 16
SOURCE = """
import triton
import triton.language as tl
from triton.language.extra.ascend import libdevice

@triton.jit
def affine(a, b, c, d):
    return a * c, b * c + d

@triton.jit{inlining}
def early(x, row):
    if row % 3 == 0:
        return x + 1
    return x * 2

@triton.jit
def kernel(x_ptr, out_ptr, scale, N: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, N)
    x = tl.load(x_ptr + row * N + at)
{body}
"""
ROW, AT = torch.arange(ROWS)[:, None], torch.arange(COLS)


@pytest.fixture(scope="module")
def target():
    return open_target(Request(compiler="released"))


def values(dtype):
    x = torch.randn(ROWS, COLS, generator=torch.Generator().manual_seed(0))
    return (x if dtype.is_floating_point else x * 40).to(dtype)


def run(target, body, x, out_dtype=None, inlining=""):
    """A body that leaves `y` has it stored as its row."""
    body = textwrap.dedent(body) + "\ntl.store(out_ptr + row * N + at, y)" * ("out_ptr" not in body)
    inputs = {"x": x, "out": torch.zeros_like(x, dtype=out_dtype)}
    buffers = tuple(Buffer.dense(name, str(each.dtype)[6:], each.shape) for name, each in inputs.items())
    source = SOURCE.format(body=textwrap.indent(body, "    "), inlining=inlining)
    plan = Plan("kernel", source, (ROWS,), buffers, {"scale": 0.3}, {"N": COLS})
    tensors = place_all(plan, inputs)
    target.run(plan, tensors)
    return tensors["out"]


def recurrence(a, b):
    totals = [b[:, 0]]
    for column in range(1, COLS):
        totals.append(totals[-1] * a[:, column] + b[:, column])
    return torch.stack(totals, 1)


FLOATS = {
    "y = tl.exp(x) + tl.sin(x) * tl.erf(x) - tl.rsqrt(tl.abs(x)) * scale + tl.fma(x, x, tl.floor(x))": (
        lambda x: x.exp() + x.sin() * x.erf() - x.abs().rsqrt() * 0.3 + x * x + x.floor()
    ),
    "y = libdevice.tanh(x) + libdevice.pow(x * x, x) + libdevice.log1p(x * x) + libdevice.atan(x)": (
        lambda x: x.tanh() + (x * x) ** x + (x * x).log1p() + x.atan()
    ),
    "y = libdevice.round(at - 7.5) + libdevice.relu(x) + libdevice.isnan(tl.sqrt(x)) + tl.clamp(x, -1, 1)": (
        lambda x: AT - 8 + (AT > 7).int() + x.relu() + (x < 0) + x.clamp(-1, 1)
    ),
    "y = tl.where(tl.sqrt(x) != 1, tl.where(x > 0, x, float('-inf')), 0)": lambda x: x.where(
        x > 0, -math.inf
    ),
    "y = tl.softmax(x) + tl.argmax(x, 0) + tl.min(x, 0)": (
        lambda x: x.softmax(1) + x.argmax(1, True) + x.amin(1, True)
    ),
    "y = tl.cumsum(x, 0) + tl.cumsum(x, 0, reverse=True) * tl.sort(x, descending=True) + tl.flip(x)": (
        lambda x: x.cumsum(1) + x.flip(1).cumsum(1).flip(1) * x.sort(1, True).values + x.flip(1)
    ),
    "y = tl.associative_scan((x, x + 1), 0, affine)[1] + tl.reduce((x, x + 1), 0, affine)[1]": (
        lambda x: recurrence(x, x + 1) + recurrence(x, x + 1)[:, -1:]
    ),
    "m = x.reshape(4, 4); y = (tl.dot(m, m.T) + tl.sum(m, 0)[None, :]).reshape(N)": (
        lambda x: ((m := x.view(-1, 4, 4)) @ m.mT + m.sum(1, True)).flatten(1)
    ),
    "a, b = tl.split(x.reshape(8, 2)); y = tl.join(b, a).reshape(N) + tl.gather(x, (at + row) % N, 0)": (
        lambda x: x.view(-1, 8, 2).flip(2).flatten(1) + x.gather(1, (AT + ROW) % COLS)
    ),
    "y = tl.insert_slice(x, tl.extract_slice(x, (row,), (4,), (2,)), (12,), (4,), (1,))"
    " + tl.get_element(x, (row,))": (
        lambda x: torch.cat([x[:, :12], x.gather(1, ROW + 2 * AT[:4])], 1) + x.gather(1, ROW)
    ),
    "y = tl.load(tl.where(at < row, x_ptr, out_ptr) + at, at > 0, -1)\n"
    "tl.store(out_ptr + N + at, y, row == 5)": (
        lambda x: (ROW == 1) * x[0].where(AT < 5, 0).where(AT > 0, -1)
    ),
    """
    y = x
    for i in range(row, 0, -2):
        k = 0
        while k < i:
            y += k
            k += 1
    if row == 4:
        return
    """: lambda x: (x + torch.tensor([0, 0, 1, 3, 0, 13])[:, None]) * (ROW != 4),
    """
    window = tl.make_block_ptr(x_ptr, (6, 13), (N, 1), (row - 1, 0), (1, N), (1, 0))
    y = tl.zeros([N], tl.float32)
    for _ in range(row % 2 + 1):
        y += tl.load(window, boundary_check=(0, 1), padding_option="zero").reshape(N)
        window = tl.advance(window, (1, 0))
    """: lambda x: (x.roll(1, 0) * (ROW > 0) + x * (ROW % 2)) * (AT < 13),
    """
    source = tl.make_tensor_descriptor(x_ptr, [6, 13], [N, 1], [1, N])
    tl.make_tensor_descriptor(out_ptr, [6, 11], [N, 1], [1, N]).store([row, 0], source.load([5 - row, 0]))
    """: lambda x: x.flip(0) * (AT < 11),
    """
    rows = 5 - row - tl.arange(0, 2) * (row < 5)
    y = libdevice.index_select_simd(x_ptr, 0, rows, [6, N], [-1, 8], [-1, 8]).reshape(N)
    """: lambda x: torch.cat([x.flip(0)[:, 8:], x[[4, 3, 2, 1, 0, 0], 8:]], 1),
    "tl.atomic_add(out_ptr + at % 4, x); tl.atomic_max(out_ptr + N + at, x)": (
        lambda x: (ROW == 0) * (AT < 4) * x.view(-1, 4).sum(0).repeat(4) + (ROW == 1) * x.amax(0).relu()
    ),
}
INTEGERS = {
    "y = x // 7 * 100 + x % 7 + (x >> 1) + (x.to(tl.uint32) >> 28).to(tl.int32)": (
        lambda x: x.div(7, rounding_mode="trunc") * 100 + x.fmod(7) + (x >> 1) + 15 * (x < 0)
    ),
    "y = x * 2000000000 + (x * 9).to(tl.int8) + (x.to(tl.uint8) > 100) + tl.sum((x > 0) * 1, 0)": (
        lambda x: x * 2000000000 + (x * 9).char() + (x.byte() > 100) + (x > 0).sum(1, True)
    ),
    "y = tl.histogram(x & 15, N) + tl.xor_sum(at + 1, 0) + tl.umulhi(at << 20, 1 << 14)": (
        lambda x: ((x & 15)[..., None] == AT).sum(1) + 16 + 4 * AT
    ),
    "tl.store(out_ptr + N + row * 4 + at, tl.atomic_add(out_ptr + at * 0, 1, at < 4), at < 4)": (
        lambda x: torch.tensor([24] + [0] * 15 + list(range(24)) + [0] * 56).view(ROWS, COLS)
    ),
    """
    while tl.atomic_cas(out_ptr, 0, 1) == 1:
        pass
    tl.store(out_ptr + N + at, tl.load(out_ptr + N + at) + x)
    tl.atomic_xchg(out_ptr, 0)
    """: lambda x: (ROW == 1) * x.sum(0),
    "y = tl.load(x_ptr.to(tl.pointer_type(tl.int16)) + 2 * (row * N + at) + 1)": lambda x: x >> 16,
}


@pytest.mark.parametrize("body", [*FLOATS, *INTEGERS], ids=range(len(FLOATS) + len(INTEGERS)))
def test_operations_agree_with_torch(target, body):
    x = values(torch.float32 if body in FLOATS else torch.int32)
    torch.testing.assert_close(run(target, body, x), (FLOATS | INTEGERS)[body](x).to(x.dtype))


def test_a_function_returns_early_for_some_programs(target):
    x = values(torch.float32)
    assert torch.equal(run(target, "y = early(x, row)", x), torch.where(ROW % 3 == 0, x + 1, x * 2))
    called = run(target, "y = x + early(scale, row)", x, inlining="(noinline=True)")
    torch.testing.assert_close(called, x + torch.where(ROW % 3 == 0, 1.3, 0.6))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_round_after_each_operation_as_torch_does(target, dtype):
    x = values(dtype)
    got = run(target, "y = tl.where(x > 0, x * x + x, (x.to(tl.float32) / 3).to(x.dtype))", x)
    assert torch.equal(got, torch.where(x > 0, x * x + x, x / 3))
    total = run(target, "tl.atomic_add(out_ptr + at, x)", x)[0]
    assert torch.equal(total, sum(x))


def test_rounding_toward_zero_drops_the_low_bits(target):
    x = values(torch.float32)
    got = run(target, "y = x.to(tl.bfloat16, fp_downcast_rounding='rtz')", x, torch.bfloat16)
    assert torch.equal(got.float(), (x.view(torch.int32) & -65536).view(torch.float32))


@pytest.mark.parametrize(
    ("cast", "dtype", "expected"),
    [
        (
            "(x * 200).cast(tl.int8, overflow_mode='saturate')",
            torch.int8,
            lambda x: (x * 200).clamp(-128, 127),
        ),
        ("(x * 200).cast(tl.int8, overflow_mode='trunc')", torch.int8, lambda x: (x * 200).int()),
        (
            "(x * 200).cast(tl.uint8, overflow_mode='saturate')",
            torch.uint8,
            lambda x: (x * 200).clamp(0, 255),
        ),
        (
            "(x * 4e4).to(tl.int32).cast(tl.int16, overflow_mode='saturate')",
            torch.int16,
            lambda x: (x * 4e4).clamp(-32768, 32767),
        ),
        ("(x * 0 + 3e9).to(tl.uint32)", torch.int64, lambda x: x * 0 + 3e9),
    ],
)
def test_a_cast_to_integers_saturates_only_when_asked(target, cast, dtype, expected):
    x = values(torch.float32)
    assert torch.equal(run(target, f"tl.multibuffer(x, 2); y = {cast}", x, dtype), expected(x).to(dtype))


def test_an_unknown_hint_is_refused(target):
    with pytest.raises(NotInterpreted, match=r"line 20: .* the hint 'bitwise_mask'"):
        run(target, "tl.compile_hint(x, 'bitwise_mask'); y = x", values(torch.float32))


def test_booleans_are_stored_as_torch_holds_them(target):
    x = values(torch.float32)
    assert torch.equal(run(target, "y = (x > 0) ^ (at < 3)", x, torch.bool), (x > 0) ^ (AT < 3))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "tl.store(out_ptr + at + 100000 * (row == 4), x)",
            "line 20: program 4 reaches memory far outside out",
        ),
        ("y = tl.load(x_ptr - 100000 + at)", "program 0 reaches memory far outside x"),
        ("y = x + tl.get_element(x, (row * 4,))", "program 4 takes an element that leaves an axis of 16"),
        (
            "y = x + tl.sum(tl.extract_slice(x, (row * 2,), (8,), (1,)))",
            "program 5 takes a slice that leaves",
        ),
    ],
)
def test_a_wild_access_names_its_line_and_program(target, body, reason):
    with pytest.raises(WrongResult, match=reason):
        run(target, body, values(torch.float32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
@pytest.mark.parametrize(("reduction", "sign"), [("sum", 1), ("max", 1), ("min", -1)])
def test_padding_that_a_load_does_not_care_for_is_not_zero(target, dtype, reduction, sign):
    x = (sign * (1 + AT % 2)).expand(ROWS, COLS).to(dtype).contiguous()
    load = "padded = tl.load(x_ptr + row * N + at, mask=at < 12, care_padding={})\n".format
    reduced = f"y = x * 0 + tl.{reduction}({{}})".format
    right = run(target, load(True) + reduced("padded"), x)
    assert (right == getattr(torch, reduction)(x[0, :12])).all()
    assert torch.equal(run(target, load(False) + reduced("tl.where(at < 12, padded, 0)"), x), right)
    assert (run(target, load(False) + reduced("padded"), x) != right).all()
