"""Each piece of advice is given for the right kernel, and following it makes the estimate fall."""

import textwrap
from typing import NamedTuple

import pytest

from study.estimate.arguments import make_plan
from study.estimate.excerpt import Excerpt
from study.estimate.standalone import Summary, estimate_alone
from study.targets.ascend_model.model.one_element import one_element_operation
from study.targets.ascend_model.model.prices import TimeCause
from study.targets.ascend_model.model.rewrites import Rewrite
from tests.study.targets.ascend_model.model.launches import model, us

pytestmark = pytest.mark.slow
HEADER = """\
import triton
import triton.language as tl
@triton.jit
def larger(a, b):
    return tl.maximum(a, b)
@triton.jit
def kernel(x, y, out, n, m, TILE: tl.constexpr):
    p, lane = tl.program_id(0), tl.arange(0, TILE)
    i, row, column = p * TILE + lane, tl.arange(0, TILE // 32)[:, None], tl.arange(0, 32)[None, :]
    a = tl.load(x + i)
    b = tl.load(y + i)
"""
LINE = HEADER.count("\n") + 1


def estimate(body, kind="i32", programs=8, tile=2048, m=7, compiler="released"):
    """A body that stores nothing is an expression, whose value is stored. `y` holds integers."""
    if "(out" not in body:
        *first, last = body.split("\n")
        body = "\n".join([*first, f"r = {last}", "tl.store(out + i, tl.reshape(r, (TILE,)))"])
    arguments = {"x": f"*{kind}", "y": "*i32", "out": f"*{kind}", "n": 100_000, "m": m, "TILE": tile}
    excerpt = Excerpt("kernel", HEADER + textwrap.indent(body, "    "), dict.fromkeys(arguments))
    plan = make_plan(excerpt, str(programs), [f"{name}={value}" for name, value in arguments.items()])
    return estimate_alone(model(compiler=compiler), plan)


def advice_of(found):
    return found.explanation(details=False).partition("What usually helps")[2]


class Case(NamedTuple):
    slow: str
    operation: str
    rewrite: Rewrite
    fast: str
    kind: str = "i32"


NARROW = "a.to(tl.int32)"
AS_FLOAT = "a.to(tl.float32, bitcast=True)"
ROWS = "tl.reshape(a, (TILE // 32, 32))"
SCAN_BY_ROWS = """\
rows = tl.reshape({}, (32, TILE // 32))
totals = tl.sum(rows, 1)
tl.trans(tl.cumsum(tl.trans(rows), 0)) + (tl.cumsum(totals, 0) - totals)[:, None]"""
WORD = "tl.load(x + row)"
CASES = [
    Case("a % b", "integer `%`", Rewrite.REMAINDER, "a - a // b * b"),
    Case("a % 8", "integer `%`", Rewrite.REMAINDER, "a & 7"),
    Case("a % m", "64-bit integer `%`", Rewrite.WIDE_REMAINDER, f"{NARROW} - {NARROW} // m * m", "i64"),
    Case("a * 3 + b", "64-bit integer arithmetic", Rewrite.WIDE, f"{NARROW} * 3 + b", "i64"),
    Case("a < n", "a comparison of 64-bit integers", Rewrite.WIDE, f"{NARROW} < n", "i64"),
    Case(
        "b + tl.sum(a, 0).to(tl.int32)",
        "a reduction of 64-bit integers",
        Rewrite.WIDE,
        f"b + tl.sum({NARROW}, 0)",
        "i64",
    ),
    Case(
        "tl.where(b > 0, a, 0)",
        "a select on 64-bit integers",
        Rewrite.WIDE,
        f"tl.where(b > 0, {NARROW}, 0)",
        "i64",
    ),
    Case(
        "a < b.to(tl.int16)",
        "a comparison of 16-bit integers",
        Rewrite.COMPARISON,
        "a.to(tl.float32) < b.to(tl.float32)",
        "i16",
    ),
    Case(
        "b + tl.argmax(a, 0)",
        "`tl.argmax` or `tl.argmin` of integers",
        Rewrite.ARGMAX,
        "b + tl.argmax(a.to(tl.float32), 0)",
    ),
    Case(
        f"(({WORD} >> column) & 1) != 0",
        "a shift by a different amount in each lane",
        Rewrite.SHIFT,
        f"({WORD} & (1 << tl.arange(0, 32))[None, :]) != 0",
    ),
    Case("tl.cumsum(a, 0)", "`tl.cumsum`", Rewrite.SCAN, SCAN_BY_ROWS.format("a"), "fp32"),
    Case(
        "tl.cumsum(a, 0)",
        "`tl.cumsum` of 64-bit integers",
        Rewrite.WIDE_SCAN,
        SCAN_BY_ROWS.format(NARROW),
        "i64",
    ),
    Case(
        f"tl.cumprod({ROWS}, 1)",
        "`tl.cumprod`",
        Rewrite.SCAN,
        f"tl.trans(tl.cumprod(tl.trans({ROWS}), 0))",
        "fp32",
    ),
    Case(
        f"tl.cumsum({ROWS}, 1, reverse=True)",
        "`tl.cumsum`",
        Rewrite.SCAN,
        f"tl.trans(tl.cumsum(tl.trans({ROWS}), 0, reverse=True))",
        "fp32",
    ),
    Case("tl.flip(a, 0)", "`tl.flip`", Rewrite.FLIP, f"tl.gather({AS_FLOAT}, TILE - 1 - lane, 0)"),
    Case(
        "tl.load(x + b)",
        "a load through a tile of indices",
        Rewrite.GATHER,
        f"tl.gather({AS_FLOAT}, b - p * TILE, 0).to(tl.int32, bitcast=True)",
    ),
    Case(
        "tl.store(out + b, a)",
        "a store through a tile of indices",
        Rewrite.SCATTER,
        "tl.gather(a, b - p * TILE, 0)",
        "fp32",
    ),
    Case(
        "tl.load(x + lane // 32 * n + lane % 32)",
        "a load with `%` and `//` in its address",
        Rewrite.DIVIDED_ADDRESS,
        "tl.load(x + row * n + column)",
    ),
    Case(
        "tl.load(x + tl.minimum(i, n - 1))",
        "a load with a clamped address",
        Rewrite.CLAMPED_ADDRESS,
        "tl.load(x + i, i < n)",
    ),
    Case(
        "tl.load(x + (n - i))",
        "a load whose address is computed for each element",
        Rewrite.PLAIN_ADDRESS,
        "tl.gather(tl.load(x + (n + 1 - (p + 1) * TILE) + lane), TILE - 1 - lane, 0)",
        "fp32",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.slow)
def test_the_operation_is_named_and_its_rewrite_helps(case):
    slow, fast = estimate(case.slow, case.kind), estimate(case.fast, case.kind)
    said = advice_of(slow).split("\n")
    below = said[said.index(f"  line {LINE}, one element at a time: {case.operation}") :]
    assert next(row for row in below if row.startswith("    ")).strip() == case.rewrite.value
    assert us(fast) < us(slow) / 3


def test_a_strided_tile_is_blamed_for_the_selects_that_it_slows():
    body = "strided = tl.load(x + i * m)\ntl.where(strided > 0, a, 0.0)"
    slow, fast = (estimate(body, "fp32", tile=512, m=stride) for stride in (7, 1))
    assert "a select on a strided tile" in advice_of(slow) and Rewrite.STRIDED.value in advice_of(slow)
    assert us(fast) < us(slow) / 3


def test_a_negative_offset_is_named_only_on_the_compiler_that_is_slow_with_it():
    body = "tl.load(x + p * TILE + (lane - 8), lane - 8 >= 0, 0.0)"
    moved = (
        "start = tl.extract_slice(a, (0,), (TILE - 8,), (1,))\n"
        "tl.insert_slice(tl.zeros((TILE,), tl.float32), start, (8,), (TILE - 8,), (1,))"
    )
    slow, fast = (estimate(each, "fp32", tile=512, compiler="tutorial") for each in (body, moved))
    assert f"a load with a negative offset\n    {Rewrite.NEGATIVE_OFFSET.value}" in advice_of(slow)
    assert us(fast) < us(slow) / 3
    assert not one_element_operation(estimate(body, "fp32", tile=512).kernel, LINE)


def test_every_rewrite_is_tried_above():
    apart = {Rewrite.STRIDED, Rewrite.NEGATIVE_OFFSET, Rewrite.UNKNOWN}
    assert {case.rewrite for case in CASES} == set(Rewrite) - apart


@pytest.mark.parametrize(
    ("body", "operation"),
    [
        ("tl.umulhi(a, b)", "the high half of a product (`tl.umulhi`, which `tl.rand` uses)"),
        ("tl.associative_scan(a, 0, larger)", "`tl.associative_scan`"),
        ("tl.atomic_add(out + b, a)", "an atomic update through a tile of indices"),
        ("tl.histogram(a, TILE)", "the compiler's loop of `cmpi`, `select`, `ori`, `addi`"),
    ],
)
def test_what_has_no_known_rewrite_is_named_and_gets_none(body, operation):
    found = estimate(body)
    assert one_element_operation(found.kernel, LINE) == operation
    assert f"{operation}\n    {Rewrite.UNKNOWN.value}" in advice_of(found)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("a // b", "i32"),
        ("a % a", "fp32"),
        ("a >> m", "i32"),
        ("tl.where(a < b, a, b)", "i32"),
        ("a & 7", "i64"),
        ("a + tl.sum(a, 0)", "i32"),
        (f"tl.cumsum({ROWS}, 0)", "fp32"),
        ("a + p % m", "i32"),
        ("tl.load(x + tl.load(y + row) * 32 + column)", "fp32"),
        ("for j in range(n // 1000):\n    a += tl.load(y + j)\na", "i32"),
    ],
)
def test_what_only_looks_slow_in_the_source_is_not_named(body, kind):
    found = estimate(body, kind)
    assert not any(one_element_operation(found.kernel, line, found.trace.calls) for line in range(LINE + 3))
    assert "one element at a time" not in advice_of(found)


def test_each_line_gets_its_own_operation_in_the_text_and_in_the_data():
    found = estimate("c = a % b\nd = c % m\nd >> b")
    assert f"lines {LINE}, {LINE + 1}, one element at a time: integer `%`\n" in advice_of(found)
    named = {row["line"]: row["operation"] for row in Summary.of(found, (), False).shares if row["operation"]}
    shift = "a shift by a different amount in each lane"
    assert named == {LINE: "integer `%`", LINE + 1: "integer `%`", LINE + 2: shift}


def test_of_two_operations_on_a_line_the_one_with_more_elements_is_named():
    found = estimate(f"{ROWS} % (1 << column)")
    assert one_element_operation(found.kernel, LINE) == "integer `%`" and "shift" not in advice_of(found)


REPEATED = "for j in range(200):\n    a = tl.exp(a)\na"
COPIES = """\
for j in range(64):
    at = (p * 64 + j) * (TILE + m) + lane
    tl.store(out + at, tl.load(x + at))"""
ROW_BY_ROW = """\
for j in range(TILE // 32):
    at = p * TILE + j * 32 + tl.arange(0, 32)
    values = tl.load(x + at)
    tl.store(out + at, values / tl.maximum(tl.max(values, 0), 1.0))"""
ALL_ROWS = f"{ROWS} / tl.maximum(tl.max({ROWS}, 1), 1.0)[:, None]"
TRANSPOSES = """\
for j in range(50):
    a = tl.reshape(tl.trans(tl.reshape(a, (TILE // 64, 8, 8)), 1, 0, 2), (TILE,)) + 1
a"""
NARROW_ROWS = """\
tile = tl.load(x + tl.arange(0, TILE // {0})[:, None] * {0} + tl.arange(0, {0})[None, :])
bias = tl.load(x + tl.arange(0, {0}))[None, :]
for j in range(200):
    tile = tile * bias
tile"""
SINGLE_VALUES = """\
for j in range(64):
    at = (p * 64 + j) * 32 + column
    tl.store(out + at, tl.load(x + at) * tl.load(y + j * n))"""
VALUES_AS_A_TILE = "tl.load(x + p * TILE + row * 32 + column) * tl.load(y + row * n)"


@pytest.mark.parametrize(
    ("words", "slow", "fast"),
    [
        (
            "uses 2 of 48 cores",
            {"body": REPEATED, "programs": 2, "tile": 8192},
            {"body": REPEATED, "programs": 32, "tile": 512},
        ),
        (
            "less than half full",
            {"body": NARROW_ROWS.format(8), "programs": 48},
            {"body": NARROW_ROWS.format(64), "programs": 48},
        ),
        (
            "Start rows on 512-byte boundaries",
            {"body": COPIES, "programs": 48, "m": 8},
            {"body": COPIES, "programs": 48, "m": 128},
        ),
        ("load their single values as one tile", {"body": SINGLE_VALUES}, {"body": VALUES_AS_A_TILE}),
    ],
)
def test_other_remedies_are_given_only_where_they_apply_and_they_help(words, slow, fast):
    before, after = estimate(kind="fp32", **slow), estimate(kind="fp32", **fast)
    assert words in advice_of(before) and words not in advice_of(after)
    assert us(after) < us(before) / 1.1


def test_reductions_to_a_scalar_are_told_to_take_several_rows_and_that_helps():
    slow, fast = estimate(ROW_BY_ROW, "fp32"), estimate(ALL_ROWS, "fp32")
    remedy = slow.adviser.advice(LINE + 3, TimeCause.SCALAR_UB).remedy
    assert "several rows at once" in remedy and "reduce_max" in remedy
    assert us(fast) < us(slow) / 3


def test_a_short_launch_of_few_programs_is_not_told_to_change_their_number():
    found = estimate("a + b", programs=8)
    remedies = {found.adviser.advice(line, cause).remedy for line, cause in found.shares}
    assert any("Fuse" in remedy for remedy in remedies)
    assert not any("programs" in remedy or "one program" in remedy for remedy in remedies)


def test_a_lock_is_not_taken_for_the_users_own_scalar_loads():
    said = advice_of(estimate("tl.atomic_xchg(out + i, a)", programs=48))
    assert "takes a lock" in said and "single values" not in said


def test_copies_are_put_down_to_the_routine_that_makes_them():
    said = advice_of(estimate(TRANSPOSES, "fp32"))
    assert "copies are in the library's `" in said
