# mypy: ignore-errors
"""The kernels of published.toml, written from their sources' descriptions. Never imported."""

import triton
import triton.language as tl


@triton.jit
def add(x_ptr, y_ptr, out_ptr, size, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside = index < size
    tl.store(out_ptr + index, tl.load(x_ptr + index, inside) + tl.load(y_ptr + index, inside), inside)


@triton.jit
def minimum(x_ptr, out_ptr, size, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    x = tl.load(x_ptr + index, index < size, float("inf"))
    tl.atomic_min(out_ptr, tl.min(x, 0))


@triton.jit
def softmax(x_ptr, out_ptr, columns, TILE: tl.constexpr):
    start = tl.program_id(0) * columns
    column = tl.arange(0, TILE)
    inside = column < columns
    x = tl.load(x_ptr + start + column, inside, float("-inf"))
    powers = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + start + column, powers / tl.sum(powers, 0), inside)


@triton.jit
def layer_norm(x_ptr, weight_ptr, bias_ptr, out_ptr, columns, epsilon, TILE: tl.constexpr):
    start = tl.program_id(0) * columns
    column = tl.arange(0, TILE)
    inside = column < columns
    x = tl.load(x_ptr + start + column, inside, 0.0)
    centred = tl.where(inside, x - tl.sum(x, 0) / columns, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 0) / columns + epsilon)
    weight = tl.load(weight_ptr + column, inside)
    bias = tl.load(bias_ptr + column, inside)
    tl.store(out_ptr + start + column, centred * scale * weight + bias, inside)


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, columns, epsilon, TILE: tl.constexpr):
    start = tl.program_id(0) * columns
    column = tl.arange(0, TILE)
    inside = column < columns
    x = tl.load(x_ptr + start + column, inside, 0.0)
    scale = 1 / tl.sqrt(tl.sum(x * x, 0) / columns + epsilon)
    tl.store(out_ptr + start + column, x * scale * tl.load(weight_ptr + column, inside), inside)


@triton.jit
def row_maximum(x_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    largest = tl.full([ROWS, COLUMNS], float("-inf"), tl.float32)
    for start in range(0, columns, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        inside = (row < rows)[:, None] & (column < columns)[None, :]
        x = tl.load(x_ptr + row[:, None] * columns + column[None, :], inside, float("-inf"))
        largest = tl.maximum(largest, x)
    tl.store(out_ptr + row, tl.max(largest, 1), row < rows)


@triton.jit
def divide_rows(x_ptr, divisor_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    share = tl.cdiv(rows, tl.num_programs(0))
    first = tl.program_id(0) * share
    end = tl.minimum(first + share, rows)
    column = tl.arange(0, COLUMNS)
    divisor = tl.load(divisor_ptr + column, column < columns, 1.0)
    for start in range(first, end, ROWS):
        row = start + tl.arange(0, ROWS)
        inside = (row < end)[:, None] & (column < columns)[None, :]
        index = row[:, None] * columns + column[None, :]
        tl.store(out_ptr + index, tl.load(x_ptr + index, inside) / divisor[None, :], inside)
