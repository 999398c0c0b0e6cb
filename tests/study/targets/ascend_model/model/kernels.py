"""Small kernels that each lean on one mechanism of the model. They are read as text, never imported."""

import triton
import triton.language as tl


@triton.jit
def copy(x, out, size, shift, pitch, TILE: tl.constexpr):
    lane = tl.arange(0, TILE)
    index = tl.program_id(0) * TILE + lane
    values = tl.load(x + shift + tl.program_id(0) * pitch + lane, index < size)
    tl.store(out + index, values, index < size)


@triton.jit
def gather(slots, x, out, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + index, tl.load(x + tl.load(slots + index)))


@triton.jit
def ragged_sum(lengths, x, out, TILE: tl.constexpr):
    left = tl.load(lengths + tl.program_id(0))
    pointers = x + tl.program_id(0) * 65536 + tl.arange(0, TILE)
    total = tl.zeros([TILE], tl.float32)
    while left > 0:
        total += tl.load(pointers)
        pointers += TILE
        left -= TILE
    tl.store(out + tl.program_id(0), tl.sum(total, 0))


@triton.jit
def accumulate(x, out, pitch, TILE: tl.constexpr):
    lane = tl.arange(0, TILE)
    tl.atomic_add(out + tl.program_id(0) * pitch + lane, tl.load(x + tl.program_id(0) * TILE + lane))


@triton.jit
def online_softmax(x, out, size, TILE: tl.constexpr):
    largest = -float("inf")
    total = 0.0
    for start in range(0, size, TILE):
        values = tl.load(x + tl.program_id(0) * size + start + tl.arange(0, TILE))
        larger = tl.maximum(largest, tl.max(values, 0))
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(values - larger), 0)
        largest = larger
    tl.store(out + tl.program_id(0), largest + tl.log(total))


@triton.jit
def assorted(x, out, WHICH: tl.constexpr, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    values = tl.load(x + index)
    if WHICH == "cumsum":
        values = tl.cumsum(values, 0)
    elif WHICH == "sort":
        values = tl.sort(values)
    elif WHICH == "argmax":
        values += tl.argmax(values, 0)
    elif WHICH == "functions":
        values = tl.erf(values) * tl.sin(values) + tl.rsqrt(values) + tl.floor(tl.log2(values))
    elif WHICH == "integers":
        values = (values.to(tl.int32) // 7 % 5 ^ index >> 2).to(tl.float32)
    elif WHICH == "transpose":
        values = values.reshape(16, TILE // 16).trans().reshape(TILE)
    tl.store(out + index, values)


@triton.jit
def product(x, out, TILE: tl.constexpr):
    index = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    tl.store(out + index, tl.dot(tl.load(x + index), tl.load(x + index)))


@triton.jit
def stream(x, out, size, passes, STORE: tl.constexpr, TILE: tl.constexpr):
    total = tl.zeros([TILE], tl.float32)
    for _ in range(passes):
        for start in range(tl.program_id(0) * TILE, size, tl.num_programs(0) * TILE):
            values = tl.load(x + start + tl.arange(0, TILE))
            if STORE:
                tl.store(out + start + tl.arange(0, TILE), values)
            else:
                total += values
    if not STORE:
        tl.store(out + tl.program_id(0) * TILE + tl.arange(0, TILE), total)


@triton.jit
def ragged_stream(x, lengths, out, TILE: tl.constexpr):
    total = tl.zeros([TILE], tl.float32)
    for step in range(tl.load(lengths + tl.program_id(0))):
        total += tl.load(x + (tl.program_id(0) * 4096 + step).to(tl.int64) * TILE + tl.arange(0, TILE))
    tl.store(out + tl.program_id(0) * TILE + tl.arange(0, TILE), total)


@triton.jit
def slabs(x, out, pitch, size, MASKED: tl.constexpr, TILE: tl.constexpr):
    for start in range(0, 8 * TILE, TILE):
        index = tl.program_id(0) * pitch + start + tl.arange(0, TILE)
        inside = index < size if MASKED else None
        tl.store(out + index, tl.load(x + index, inside) + tl.load(x + start + tl.arange(0, TILE)), inside)


@triton.jit
def many_arguments(x, out, a, b, c, d, e, f):
    tl.store(out + tl.program_id(0) * 128 + tl.arange(0, 128), tl.load(x) + a + b + c + d + e + f)


@triton.jit
def running_maximum(x, out, steps, TILE: tl.constexpr):
    largest = tl.zeros([TILE], tl.float32)
    for step in range(steps):
        largest = tl.maximum(
            largest,
            (tl.load(x + step * TILE + tl.arange(0, TILE))),
        )
    tl.store(out + tl.arange(0, TILE), largest)


@triton.jit
def bump(x, out, steps, TILE: tl.constexpr):
    for step in range(steps):
        index = step * TILE + tl.arange(0, TILE)
        tl.store(out + index, tl.load(x + index) + 1.0)


@triton.jit
def masked_or_not(x, out, size, MASKED: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    if MASKED:
        tl.store(out + at, tl.load(x + at, at < size), at < size)
    else:
        tl.store(out + at, tl.load(x + at))


@triton.jit
def least_of_span(x, out, edges, TILE: tl.constexpr):
    at = tl.load(edges) + tl.arange(0, TILE)
    inside = at < tl.load(edges + 1)
    tl.store(out, tl.min(tl.where(inside, tl.load(x + at, inside, 0.0), 1e9), 0))


@triton.jit
def scatter(x, out, slots, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + tl.load(slots + at), tl.load(x + at))


@triton.jit
def loaded_rows(x, out, WIDTH: tl.constexpr):
    at = tl.arange(0, 512)[:, None] * 64 + tl.arange(0, WIDTH)[None, :]
    tl.store(out + tl.arange(0, WIDTH), tl.sum(tl.load(x + at), 0))


@triton.jit
def masked_rows(x, out, rows, pitch, WIDTH: tl.constexpr):
    row = tl.arange(0, 64)[:, None]
    at = row * pitch + tl.arange(0, WIDTH)[None, :]
    tl.store(out + at, tl.load(x + at, row < rows, 0.0) * 2, row < rows)
