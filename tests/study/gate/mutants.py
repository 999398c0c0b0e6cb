"""Wrong kernels, and right ones that look odd, for the gate to tell apart.

`python -m tests.study.gate.mutants` judges them all, and exits with 1 if a verdict is wrong.
"""

import functools
import itertools
import random
import sys
import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch

from study.gate.baseline import LiveBaseline
from study.gate.elements import same_bits
from study.gate.family import Expected, check
from study.gate.launcher import ResultChecker
from study.gate.observation import Observation
from study.targets.ascend_model.estimator import open_target
from study.targets.ascend_model.executor import OnModel
from study.targets.memory import place
from study.targets.protocol import Recording, Request, WrongResult
from variants.plan import Buffer, Plan

PADDED_ROWS, BINS = 2, 7
# Rows, columns and tile. Each has a tail, and its rows are a multiple of 8 and no multiple of 11.
SMALL, SQUARE, TALL, LARGE = (40, 200, 64), (1000, 1000, 256), (60_000, 70, 32), (16_384, 4000, 512)

KERNEL = """
import triton
import triton.language as tl

@triton.jit
def locate(row, tile, ROWS: tl.constexpr, COLS: tl.constexpr, TILE: tl.constexpr, R, T):
    here, onward, spot = row == R, row >= R, (row == R) & (tile == T)
    src_row, dst_row, src_tile, dst_tile, src_slot, dst_slot = row, row, tile, tile, 0, 0
    src_stride, dst_stride, src_end, dst_end, src_shift, dst_shift = COLS, COLS, COLS, COLS, 0, 0
    {change}
    src_col = src_tile * TILE + src_shift + tl.arange(0, TILE)
    dst_col = dst_tile * TILE + dst_shift + tl.arange(0, TILE)
    return (src_row, src_slot, src_stride, src_col, src_col < src_end,
            dst_row, dst_slot, dst_stride, dst_col, dst_col < dst_end)

@triton.jit(do_not_specialize=["R", "T"])
def subject({pointers}, R, T, ROWS: tl.constexpr, COLS: tl.constexpr, TILE: tl.constexpr):
    if tl.program_id(0) >= {useful}:
        return
{body}
"""
LOCATE = (
    "src_row, src_slot, src_stride, src_col, src_mask, dst_row, dst_slot, dst_stride, dst_col, dst_mask"
    " = locate(row, tile, ROWS, COLS, TILE, R, T)"
)
LOAD = "x = tl.load(x_ptr + src_row * src_stride + src_col, src_mask, 0)"
OUT = "out_ptr + dst_row * dst_stride + dst_col"


@dataclass(frozen=True)
class Subject:
    """A right kernel. `repeatable` says that doing a tile twice does no harm."""

    name: str
    dtype: str
    body: str
    launch_grid: Callable
    reference: Callable
    repeatable: bool


def _state_reference(t):
    live = t["slots"] >= 0
    slots, state, out = t["slots"][live].long(), t["state"].clone(), torch.zeros_like(t["x"])
    out[live] = state[slots] + t["x"][live]
    state[slots] = (state[slots].float() / 2 + t["x"][live].float()).half()
    return {"out": out, "state": state}


SUBJECTS = [
    Subject(
        "gated silu",
        "bfloat16",
        f"""
        row, tile = tl.program_id(0), tl.program_id(1)
        {LOCATE}
        {LOAD}.to(tl.float32)
        tl.store({OUT}, x * tl.sigmoid(x) * tl.load(weight_ptr + src_col, src_mask, 0), dst_mask)
        """,
        lambda rows, tiles: (rows, tiles),
        lambda t: {"out": torch.nn.functional.silu(t["x"].float()) * t["weight"]},
        repeatable=True,
    ),
    Subject(
        "rms norm",
        "float32",
        f"""
        row, squares = tl.program_id(0), tl.zeros([TILE], tl.float32)
        for tile in range(tl.cdiv(COLS, TILE)):
            col = tile * TILE + tl.arange(0, TILE)
            source = locate(row, tile, ROWS, COLS, TILE, R, T)[0]
            x = tl.load(x_ptr + source * COLS + col, col < COLS, 0)
            squares += x * x
        scale = tl.rsqrt(tl.sum(squares, 0) / COLS)
        for tile in range(tl.cdiv(COLS, TILE)):
            {LOCATE}
            {LOAD}
            tl.store({OUT}, x * scale * tl.load(weight_ptr + src_col, src_mask, 0), dst_mask)
        """,
        lambda rows, tiles: (rows,),
        lambda t: {"out": t["x"] * t["x"].square().mean(1, keepdim=True).rsqrt() * t["weight"]},
        repeatable=True,
    ),
    Subject(
        "state update",
        "float16",
        f"""
        job, tiles = tl.program_id(0), tl.cdiv(COLS, TILE)
        while job < ROWS * tiles:
            row, tile = job // tiles, job % tiles
            {LOCATE}
            {LOAD}
            slot = tl.load(slots_ptr + src_row)
            if slot >= 0:
                old = tl.load(state_ptr + (slot + src_slot) * COLS + src_col, src_mask, 0)
                new = old.to(tl.float32) / 2 + x
                tl.store(state_ptr + (slot + dst_slot) * COLS + dst_col, new, dst_mask)
                x += old
            else:
                x = tl.zeros_like(x)
            tl.store({OUT}, x, dst_mask)
            job += 48
        """,
        lambda rows, tiles: (48,),
        _state_reference,
        repeatable=False,
    ),
    Subject(
        "binned sum",
        "int32",
        f"""
        row, tile = tl.program_id(0), tl.program_id(1)
        {LOCATE}
        {LOAD}
        tl.atomic_add(out_ptr + (dst_row % {BINS} + 1) * dst_stride + dst_col, x, dst_mask)
        """,
        lambda rows, tiles: (rows, tiles),
        lambda t: {"out": t["out"].index_add(0, torch.arange(len(t["x"])) % BINS + 1, t["x"])},
        repeatable=False,
    ),
]

_NEIGHBOUR = "tl.where(row == R, R - 1, tl.where(row == R - 1, R, row))"
_NEXT_TILE = "tl.where((row == R) & (tile <= 1), 1 - tile, tile)"
# Each changes a line of `locate`, about row R and tile T. A pair changes the launch grid's first axis too.
FAULTS = {
    "skipped row": "dst_end = tl.where(here, 0, COLS)",
    "skipped tile": "dst_end = tl.where(spot, 0, COLS)",
    "skipped rows from some row on": "dst_end = tl.where(onward, 0, COLS)",
    "repeated row": "src_row = row - here; dst_row = src_row",
    "repeated tile": "src_tile = tl.where(spot, tl.abs(T - 1), tile); dst_tile = src_tile",
    "swapped rows in loads": f"src_row = {_NEIGHBOUR}",
    "swapped rows in stores": f"dst_row = {_NEIGHBOUR}",
    "swapped tiles in loads": f"src_tile = {_NEXT_TILE}",
    "swapped tiles in stores": f"dst_tile = {_NEXT_TILE}",
    "one tile loaded from the row before": "src_row = row - spot",
    "one tile loaded one element late": "src_shift = spot.to(tl.int32)",
    "load stride from some row on": "src_stride = COLS - onward",
    "store stride from some row on": "dst_stride = COLS - onward",
    "load mask one short in one row": "src_end = COLS - here",
    "store mask one short in one row": "dst_end = COLS - here",
    "store mask too long in one row": "dst_end = tl.where(here, COLS + TILE, COLS)",
    "load bound without the tail from some row on": "src_end = tl.where(onward, COLS // TILE * TILE, COLS)",
    "wrong slot in one load": "src_slot = here.to(tl.int32)",
    "wrong slot in one store": "dst_slot = spot.to(tl.int32)",
    "launch grid one short": ("pass", -1),
    "one row twice, by an extra program": ("src_row = tl.where(row == ROWS, R, row); dst_row = src_row", 1),
}
ODDITIES = {
    "unchanged": "pass",
    "rows backwards": "src_row = ROWS - 1 - row; dst_row = src_row",
    "rows dealt in eight groups": "src_row = row % 8 * (ROWS // 8) + row // 8; dst_row = src_row",
    "rows in steps of eleven": "src_row = row * 11 % ROWS; dst_row = src_row",
    "two rows swapped in loads and stores": f"src_row = {_NEIGHBOUR}; dst_row = src_row",
    "tiles rotated by row": "src_tile = (tile + row) % tl.cdiv(COLS, TILE); dst_tile = src_tile",
    "loads that run into the next row": "src_end = tl.where(row < ROWS - 1, COLS + TILE, COLS)",
    "64-bit rows from the far end": "src_row = (row.to(tl.int64) - ROWS) % ROWS; "
    "src_row += ROWS * (src_row < 0); dst_row = src_row",
    "idle programs": ("pass", 5),
    "last tile overlaps": "src_shift = tl.minimum(0, COLS - (tile + 1) * TILE); dst_shift = src_shift",
    "one row twice, by an extra program": FAULTS["one row twice, by an extra program"],
}


def _applies(subject, kind, wrong):
    if "slot" in kind:
        return subject.name == "state update"
    if "too long" in kind:
        return subject.name != "binned sum"  # which would add zeros, and still be right
    if "twice" in kind:
        return subject.name != "state update" and wrong != subject.repeatable
    return subject.repeatable or "overlaps" not in kind


@dataclass(frozen=True)
class Mutant:
    """`by_value` judges it as a launcher's cell, against the unchanged kernel."""

    subject: Subject
    size: tuple
    kind: str
    wrong: bool
    row: int
    tile: int
    by_value: bool

    def __str__(self):
        checker = "launcher" if self.by_value else "family"
        return f"{self.subject.name} {self.size}, {checker}: {self.kind} (row {self.row}, tile {self.tile})"

    def plan(self):
        subject, (rows, cols, tile) = self.subject, self.size
        entry = (FAULTS if self.wrong else ODDITIES)[self.kind]
        change, extra = entry if isinstance(entry, tuple) else (entry, 0)
        first, *others = subject.launch_grid(rows, -(-cols // tile))
        tensors = inputs(subject, self.size)
        source = KERNEL.format(
            change=change,
            pointers=", ".join(f"{name}_ptr" for name in tensors),
            useful=first + ("twice" in self.kind),
            body=textwrap.indent(textwrap.dedent(subject.body), "    "),
        )
        buffers = {name: Buffer.dense(name, str(t.dtype)[6:], t.shape) for name, t in tensors.items()}
        return Plan(
            "subject",
            source,
            (first + extra, *others),
            tuple(buffers.values()),
            {"R": self.row, "T": self.tile},
            {"ROWS": rows, "COLS": cols, "TILE": tile},
        )


@functools.lru_cache(maxsize=1)
def inputs(subject, size):
    (rows, cols, _), seeded = size, torch.Generator().manual_seed(0)

    def values(*shape):
        scale = 1e5 if subject.dtype == "int32" else 1
        return (torch.randn(shape, generator=seeded) * scale).to(getattr(torch, subject.dtype))

    tensors = {"x": values(rows, cols), "out": values(BINS + 1 if "atomic" in subject.body else rows, cols)}
    if "weight_ptr" in subject.body:
        tensors["weight"] = values(cols)
    if "slots_ptr" in subject.body:
        slots = torch.randperm(rows, generator=seeded).int()
        slots[1 : 1 + PADDED_ROWS] = -1
        tensors |= {"slots": slots, "state": values(rows + 1, cols)}
    return tensors


def mutants(sizes=(SMALL, SMALL, SQUARE, TALL, LARGE)):
    """The largest size takes seconds a kernel, so it gets every fourth kind."""
    rng = random.Random(0)
    for (place_of_subject, subject), size in itertools.product(enumerate(SUBJECTS), sizes):
        rows, cols, tile = size
        kinds = [(kind, True) for kind in FAULTS] + [(kind, False) for kind in ODDITIES]
        for kind, wrong in kinds[place_of_subject::4] if size == LARGE else kinds:
            if _applies(subject, kind, wrong):
                row, spot = rng.randrange(PADDED_ROWS + 2, rows), rng.randrange(-(-cols // tile))
                yield Mutant(subject, size, kind, wrong, row, spot, by_value=rng.random() < 0.5)


def _observer(target, mutant, order=0):
    def observe(disturbance):
        tensors = {name: each.clone() for name, each in inputs(mutant.subject, mutant.size).items()}
        if disturbance.inputs:
            disturbance.inputs(list(tensors.values()))
        before = {name: each.clone() for name, each in tensors.items() if name not in ("out", "state")}
        OnModel(target)._interpret(mutant.plan(), tensors, Recording(order))
        kept = frozenset(name for name in before if same_bits(before[name], tensors[name]))
        return Observation(
            {name: each for name, each in tensors.items() if name not in before},
            {name: tensors[name] for name in before.keys() - kept},
            kept,
            input_types=frozenset([tensors["x"].dtype]),
            reads_leftovers=False,
        )

    return observe


@functools.lru_cache(maxsize=1)
def _right_results(target, subject, size):
    unchanged, values = Mutant(subject, size, "unchanged", False, 0, 0, True), inputs(subject, size)
    tensors = {buffer.name: place(buffer, values[buffer.name]) for buffer in unchanged.plan().buffers}
    outputs = {name: each.to(values[name].dtype) for name, each in subject.reference(values).items()}
    return (
        tensors,
        Expected(outputs, (), 1e-5),
        ResultChecker(LiveBaseline(_observer(target, unchanged)), "the baseline", None),
    )


def verdict(target, mutant):
    """What the default gate checked, or its `WrongResult`."""
    tensors, expected, checker = _right_results(target, mutant.subject, mutant.size)
    try:
        if not mutant.by_value:
            return check(target, mutant.plan(), tensors, expected)
        # Only programs that share an element depend on their order, which the largest size takes long to try.
        for order in (0,) if mutant.size == LARGE else (1, 2):
            checker.check(_observer(target, mutant, order))
    except WrongResult as wrong:
        return wrong.with_traceback(None)


def main():
    target, tried, misjudged = open_target(Request(compiler="released")), Counter(), Counter()
    for mutant in mutants():
        found = verdict(target, mutant)
        tried[mutant.wrong] += 1
        if isinstance(found, WrongResult) != mutant.wrong:
            misjudged[mutant.wrong] += 1
            print(f"misjudged: {mutant}: {found}", flush=True)
    print(f"{misjudged[True]} of {tried[True]} wrong kernels passed.")
    print(f"{misjudged[False]} of {tried[False]} right kernels were refused.")
    return int(bool(misjudged))


if __name__ == "__main__":
    sys.exit(main())
