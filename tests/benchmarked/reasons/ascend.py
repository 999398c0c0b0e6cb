"""Four operations for Ascend's vector cores."""

import torch
import triton
import triton.language as tl


@triton.jit
def gain_kernel(gain_ptr, out_ptr, n, STEP: tl.constexpr, TILE: tl.constexpr):
    for start in range(tl.program_id(0) * TILE, n, tl.num_programs(0) * TILE):
        at = start + tl.arange(0, TILE)
        gain = tl.load(gain_ptr + at * STEP)
        tl.store(out_ptr + at, gain * 0.25)


@triton.jit
def running_kernel(x_ptr, out_ptr, blocks, TIME: tl.constexpr, LANES: tl.constexpr, ACROSS: tl.constexpr):
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        if ACROSS:
            at = block * TIME * LANES + tl.arange(0, TIME)[:, None] * LANES + tl.arange(0, LANES)[None, :]
            sums = tl.cumsum(tl.load(x_ptr + at), 0)
        else:
            at = block * TIME * LANES + tl.arange(0, LANES)[:, None] * TIME + tl.arange(0, TIME)[None, :]
            sums = tl.cumsum(tl.load(x_ptr + at), 1)
        tl.store(out_ptr + at, sums)


def signals(device, n=40 * 4096, a=False, b=False, c=False):
    """a: 40 programs, not 10. b: time is the outer axis. c: the gains have an array of their own."""
    records = torch.randn(n, 12, device=device)
    gains = records[:, 0].contiguous() if c else records[:, 0]
    x = torch.randn(80, 64, 64, device=device)
    if b:
        x = x.mT.contiguous()
    programs = 40 if a else 10

    def operation():
        out, sums = torch.empty(n, device=device), torch.empty_like(x)
        gain_kernel[(programs,)](gains, out, n, gains.stride(0), 1024)
        running_kernel[(programs,)](x, sums, 80, 64, 64, b)
        return out, sums.mT if b else sums

    return operation


@triton.jit
def energy_kernel(x_ptr, out_ptr, COLS: tl.constexpr, STEP: tl.constexpr):
    row = tl.program_id(0)
    for start in range(0, COLS, STEP):
        at = row * COLS + start + tl.arange(0, STEP)
        x = tl.load(x_ptr + at)
        tl.store(out_ptr + at, x * x)


@triton.jit
def shift_kernel(x_ptr, out_ptr, tiles, TILE: tl.constexpr):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        at = tile * TILE + tl.arange(0, TILE)
        tl.store(out_ptr + at, tl.load(x_ptr + at) * 0.5 + 1.0)


@triton.jit
def slots_kernel(positions_ptr, offsets_ptr, out_ptr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    positions, offsets = tl.load(positions_ptr + at), tl.load(offsets_ptr + at)
    slots = positions * 16 + offsets
    tl.store(out_ptr + at, slots)


def prepare(device, rows=40, cols=16384, a=False, b=False, c=False):
    """a: int32 indices. b: long steps in the first kernel. c: one program a core in the second."""
    x = torch.randn(rows, cols, device=device)
    y = torch.randn(1280 * 1024, device=device)
    dtype = torch.int32 if a else torch.int64
    positions = torch.randint(1 << 20, (40 * 2048,), device=device).to(dtype)
    offsets = torch.randint(16, (40 * 2048,), device=device).to(dtype)

    def operation():
        power, shifted, slots = torch.empty_like(x), torch.empty_like(y), torch.empty_like(positions)
        energy_kernel[(rows,)](x, power, cols, 4096 if b else 64)
        shift_kernel[(40 if c else 1280,)](y, shifted, 1280, 1024)
        slots_kernel[(40,)](positions, offsets, slots, 2048)
        return power, shifted, slots

    return operation


@triton.jit
def wave_kernel(x_ptr, phase_ptr, out_ptr, ROWS: tl.constexpr, COLS: tl.constexpr, SHORT: tl.constexpr):
    for i in range(ROWS):
        at = (tl.program_id(0) * ROWS + i) * COLS + tl.arange(0, COLS)
        x, phase = tl.load(x_ptr + at), tl.load(phase_ptr + at)
        wave = tl.sin(x + phase) if SHORT else tl.sin(x) * tl.cos(phase) + tl.cos(x) * tl.sin(phase)
        tl.store(out_ptr + at, wave)


@triton.jit
def lookup_kernel(table_ptr, codes_ptr, out_ptr, TILE: tl.constexpr, LOCAL: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    codes = tl.load(codes_ptr + at)
    if LOCAL:
        values = tl.gather(tl.load(table_ptr + tl.arange(0, 256)), codes, 0)
    else:
        values = tl.load(table_ptr + codes)
    tl.store(out_ptr + at, values)


def decode(device, rows=200, cols=2048, a=False, b=False):
    """a: gather from a copy of the codebook in UB. b: one sine for four."""
    x, phase = torch.randn(2, rows, cols, device=device)
    table = torch.randn(256, device=device)
    codes = torch.randint(256, (40 * 1024,), dtype=torch.int32, device=device)

    def operation():
        out, values = torch.empty_like(x), torch.empty(len(codes), device=device)
        wave_kernel[(40,)](x, phase, out, rows // 40, cols, b)
        lookup_kernel[(40,)](table, codes, values, 1024, a)
        return out, values

    return operation


@triton.jit
def rows_kernel(
    x_ptr, out_ptr, STEPS: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr, PITCH: tl.constexpr
):
    for step in range(STEPS):
        rows = (tl.program_id(0) * STEPS + step) * ROWS + tl.arange(0, ROWS)
        x = tl.load(x_ptr + rows[:, None] * COLS + tl.arange(0, COLS)[None, :])
        energy = tl.sum(x * x, 1)
        tl.store(out_ptr + rows * PITCH, energy)


@triton.jit
def columns_kernel(x_ptr, totals_ptr, STEPS: tl.constexpr, COLS: tl.constexpr, PRIVATE: tl.constexpr):
    cols = tl.arange(0, COLS)
    mine = tl.zeros([COLS], tl.float32)
    for step in range(STEPS):
        x = tl.load(x_ptr + (tl.program_id(0) * STEPS + step) * COLS + cols)
        if PRIVATE:
            mine += x * x
        else:
            tl.atomic_add(totals_ptr + cols, x * x)
    if PRIVATE:
        tl.atomic_add(totals_ptr + cols, mine)


def statistics(device, rows=40 * 512, a=False, b=False):
    """Row and column energies. a: row results side by side. b: one atomic a program."""
    x, y = torch.randn(rows, 64, device=device), torch.randn(40 * 48, 512, device=device)
    pitch = 1 if a else 8

    def operation():
        totals, out = torch.zeros(512, device=device), torch.empty(rows, pitch, device=device)
        rows_kernel[(40,)](x, out, rows // 2560, 64, 64, pitch)
        columns_kernel[(40,)](y, totals, 48, 512, b)
        return totals, out[:, 0]

    return operation
