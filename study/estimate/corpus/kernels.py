# mypy: ignore-errors
# ruff: noqa: SIM108
"""The kernels of timings.csv: our own wording of each source's structure. Read as text, never imported."""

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


@triton.jit(do_not_specialize=["longest"])
def accept_one(dst, ends, guesses, guess_p, true_p, extra, fallback, dice, skip, longest, words):
    me = tl.program_id(0)
    if tl.load(skip + me):
        return
    begin = 0 if me == 0 else tl.load(ends + me - 1)
    count = tl.load(ends + me) - begin
    stopped = False
    for k in range(count):
        if not stopped:
            guess = tl.load(guesses + begin + k)
            p = tl.load(guess_p + (begin + k) * words + guess)
            q = tl.load(true_p + (begin + k) * words + guess)
            roll = tl.load(dice + begin + k)
            if p > 0 and q / p >= roll:
                chosen = guess
            else:
                stopped = True
                chosen = tl.load(fallback + begin + k)
            tl.store(dst + me * (longest + 1) + k, chosen)
    if not stopped:
        tl.store(dst + me * (longest + 1) + count, tl.load(extra + me))


@triton.jit
def clamped_glu(
    src, dst, rows, WIDE: tl.constexpr, HALF: tl.constexpr, CAP: tl.constexpr, PROGRAMS: tl.constexpr
):
    share = (rows - 1) // PROGRAMS + 1
    me = tl.program_id(0)
    begin = me * share
    if begin >= rows:
        return
    end = tl.minimum((me + 1) * share, rows)
    for r in range(begin, end):
        both = tl.load(src + r * WIDE + tl.arange(0, WIDE))
        left = tl.extract_slice(both, (0,), (HALF,), (1,)).to(tl.float32)
        right = tl.extract_slice(both, (HALF,), (HALF,), (1,)).to(tl.float32)
        left = tl.minimum(left * tl.sigmoid(left), CAP)
        right = tl.maximum(-CAP, tl.minimum(right, CAP))
        tl.store(dst + r * HALF + tl.arange(0, HALF), (left * right).to(src.dtype.element_ty))


@triton.jit
def times(left, right):
    return left * right


@triton.jit
def col_product(src, dst, row_step, col_step, dst_step, rows, cols, R: tl.constexpr, C: tl.constexpr):
    c = tl.program_id(0) * C + tl.arange(0, C)
    c_ok = c < cols
    running = tl.full((R, C), 1.0, tl.float32)
    for first in range(0, rows, R):
        r = first + tl.arange(0, R)
        ok = (r < rows)[:, None] & c_ok[None, :]
        running *= tl.load(src + r[:, None] * row_step + c[None, :] * col_step, ok, 1.0)
    tl.store(dst + c * dst_step, tl.reduce(running, 0, times), c_ok)


@triton.jit
def copy_then_chain(
    a, a_out, b, b_out, a_size, b_size, FENCE: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr
):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(a_out + i, tl.load(a + i, i < a_size, 0.0), i < a_size)
    if FENCE:
        tl.debug_barrier()
    value = tl.load(b + i, i < b_size, 0.0)
    for _ in range(DEPTH):
        value = value * 1.0001 + 0.0001
    tl.store(b_out + i, value, i < b_size)


@triton.jit(do_not_specialize=["steps", "heads", "rows", "sharpness", "cutoff", "trips"])
def decay_gate(
    decay,
    gate,
    log_rate,
    p,
    q,
    shift,
    steps,
    heads,
    rows,
    sharpness,
    cutoff,
    trips,
    C: tl.constexpr,
    R: tl.constexpr,
):
    me = tl.program_id(0)
    step = tl.program_id(1)
    across = tl.cdiv(heads, C)
    for i in range(0, trips):
        r = me * trips * R + i * R + tl.arange(0, R)
        for j in range(0, across):
            c = j * C + tl.arange(0, C)
            at = r[:, None] * steps * heads + step * heads + c[None, :]
            c_ok = c < heads
            ok = c_ok[None, :] & (r[:, None] < rows)
            rate = tl.load(log_rate + c, c_ok)
            p_tile = tl.load(p + at, ok)
            q_tile = tl.load(q + at, ok)
            added = tl.load(shift + c, c_ok)
            z = p_tile.to(tl.float32) + added.to(tl.float32)[None, :]
            soft = tl.where(sharpness * z <= cutoff, (1 / sharpness) * tl.log(1 + tl.exp(sharpness * z)), z)
            tl.store(decay + at, (-tl.exp(rate.to(tl.float32)) * soft).to(decay.dtype.element_ty), ok)
            tl.store(gate + at, tl.sigmoid(q_tile.to(tl.float32)).to(gate.dtype.element_ty), ok)


@triton.jit
def evens_woven(whole, evens, dst, HALF: tl.constexpr, FULL: tl.constexpr):
    me = tl.program_id(0)
    i = tl.arange(0, FULL)
    old = tl.load(whole + me * FULL + i)
    new = tl.load(evens + me * HALF + tl.arange(0, HALF))
    tl.store(dst + me * FULL + i, tl.interleave(new, tl.extract_slice(old, [1], [HALF], [2])))


@triton.jit
def narrow_divide(top, bottom, dst, rows, COLS: tl.constexpr, PROGRAMS: tl.constexpr, R: tl.constexpr):
    share = (rows + PROGRAMS - 1) // PROGRAMS
    begin = tl.program_id(0) * share
    end = tl.minimum(begin + share, rows)
    c = tl.arange(0, COLS)
    by = tl.load(bottom + c)
    for row in range(begin, end, R):
        r = row + tl.arange(0, R)
        ok = (r < end)[:, None]
        at = r[:, None] * COLS + c[None, :]
        tl.store(dst + at, tl.load(top + at, ok, 0.0) / by, ok)


@triton.jit(do_not_specialize=["used", "room"])
def page_lookup(
    used, room, bounds, places, pages, page_step, page, dst, TILE: tl.constexpr, WINDOW: tl.constexpr
):
    me = tl.program_id(0)
    if me == tl.num_programs(0) - 1:
        for first in range(used, room, TILE):
            i = first + tl.arange(0, TILE)
            tl.store(dst + i, -1, i < room)
        return
    begin = tl.load(bounds + me).to(tl.int64)
    end = tl.load(bounds + me + 1).to(tl.int64)
    for first in range(begin, end, TILE):
        i = first + tl.arange(0, TILE)
        ok = i < end
        place = tl.load(places + i, ok, 0).to(tl.int32)
        which = place // page
        within = place - which * page
        lowest = tl.min(tl.where(ok, which, 2147483647), 0)
        near = lowest + tl.arange(0, WINDOW)
        window = tl.load(pages + me * page_step + near, near < page_step, 0).to(tl.float32)
        number = tl.gather(window, tl.where(ok, which - lowest, 0), 0).to(tl.int32)
        tl.store(dst + i, number * page + within, ok)


@triton.jit
def plain_rms_fixed(src, row_step, dst, tiny, rows: tl.constexpr, COLS: tl.constexpr, R: tl.constexpr):
    share = tl.cdiv(rows, tl.num_programs(0))
    begin = tl.program_id(0) * share
    end = tl.minimum(begin + share, rows)
    c = tl.arange(0, COLS)
    for top in tl.range(begin, end, R):
        r = top + tl.arange(0, R)
        ok = (r < rows)[:, None]
        at = r[:, None] * row_step + c[None, :]
        tile = tl.load(src + at, ok)
        power = tl.sum(tile * tile, -1) / COLS
        tl.store(dst + at, tile * tl.rsqrt(power[:, None] + tiny), ok)


@triton.jit
def row_max(src, dst, row_step, col_step, dst_step, rows, cols, R: tl.constexpr, C: tl.constexpr):
    r = tl.program_id(0) * R + tl.arange(0, R)
    r_ok = r < rows
    best = tl.full((R, C), float("-inf"), tl.float32)
    for first in range(0, cols, C):
        c = first + tl.arange(0, C)
        ok = r_ok[:, None] & (c < cols)[None, :]
        tile = tl.load(src + r[:, None] * row_step + c[None, :] * col_step, ok, float("-inf"))
        best = tl.maximum(tile, best)
    tl.store(dst + r * dst_step, tl.max(best, 1), r_ok)


@triton.jit
def row_min(src, dst, row_step, col_step, dst_step, rows, cols, R: tl.constexpr, C: tl.constexpr):
    r = tl.program_id(0) * R + tl.arange(0, R)
    r_ok = r < rows
    best = tl.full((R, C), float("inf"), tl.float32)
    for first in range(0, cols, C):
        c = first + tl.arange(0, C)
        ok = r_ok[:, None] & (c < cols)[None, :]
        tile = tl.load(src + r[:, None] * row_step + c[None, :] * col_step, ok, float("inf"))
        best = tl.minimum(tile, best)
    tl.store(dst + r * dst_step, tl.min(best, 1), r_ok)


@triton.jit
def row_sum(src, dst, row_step, col_step, dst_step, rows, cols, R: tl.constexpr, C: tl.constexpr):
    r = tl.program_id(0) * R + tl.arange(0, R)
    r_ok = r < rows
    total = tl.zeros((R, C), tl.float32)
    for first in range(0, cols, C):
        c = first + tl.arange(0, C)
        ok = r_ok[:, None] & (c < cols)[None, :]
        total += tl.load(src + r[:, None] * row_step + c[None, :] * col_step, ok, 0.0)
    tl.store(dst + r * dst_step, tl.sum(total, 1), r_ok)


@triton.jit
def serial_copy(
    nexts,
    places,
    slots,
    ids_out,
    places_out,
    new_places,
    slots_out,
    new_slots,
    picks,
    pages,
    page_step,
    bounds,
    lengths,
    dropped,
    filler,
    page,
    fresh,
    drafts,
    items,
    DROP: tl.constexpr,
):
    for item in range(0, items):
        begin = tl.load(bounds + item)
        end = tl.load(bounds + item + 1)
        for j in range(0, end - begin):
            at = begin + j
            tl.store(places_out + at, tl.load(places + at))
            tl.store(slots_out + at, tl.load(slots + at))
        if DROP:
            less = tl.load(dropped + item)
        else:
            less = 0
        length = tl.load(lengths + item) - less
        last = tl.load(places + (end - less) - 1)
        for k in range(0, fresh):
            to = item * fresh + k
            tl.store(new_places + to, last + 1 + k)
            spot = length + k
            number = tl.load(pages + item * page_step + spot // page).to(tl.int64)
            tl.store(new_slots + to, number * page + spot % page)
            if k == 0:
                tl.store(ids_out + to, tl.load(nexts + item))
            else:
                tl.store(ids_out + to, filler)
            if DROP:
                tl.store(picks + item * drafts + k, to)
            else:
                if k > 0:
                    tl.store(picks + item * drafts + (k - 1), to)


@triton.jit
def slab_copy(src, dst, SHARE: tl.constexpr, TILE: tl.constexpr):
    begin = tl.program_id(0) * SHARE
    for first in range(0, SHARE, TILE):
        i = begin + first + tl.arange(0, TILE)
        tl.store(dst + i, tl.load(src + i))


@triton.jit
def spaced_fixed(
    src,
    dst,
    rows: tl.constexpr,
    cols: tl.constexpr,
    row_step: tl.constexpr,
    col_step: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
):
    i = tl.program_id(0)
    j = tl.program_id(1)
    window = tl.make_block_ptr(src, (rows, cols), (row_step, col_step), (i * R, j * C), (R, C), (1, 0))
    target = tl.make_block_ptr(dst, (rows, cols), (cols, 1), (i * R, j * C), (R, C), (1, 0))
    tl.store(target, tl.load(window) * 1.001 + 0.125)


@triton.jit
def spaced_free(src, dst, rows, cols, row_step, col_step, R: tl.constexpr, C: tl.constexpr):
    i = tl.program_id(0)
    j = tl.program_id(1)
    window = tl.make_block_ptr(src, (rows, cols), (row_step, col_step), (i * R, j * C), (R, C), (1, 0))
    target = tl.make_block_ptr(dst, (rows, cols), (cols, 1), (i * R, j * C), (R, C), (1, 0))
    tl.store(target, tl.load(window) * 1.001 + 0.125)


@triton.jit
def three_products(
    a,
    b,
    c,
    ab,
    bc,
    ac_sum,
    rows,
    cols,
    a_row,
    a_col,
    c_row,
    c_col,
    ab_row,
    ab_col,
    bc_row,
    bc_col,
    sum_step,
    SHARE: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
):
    me = tl.program_id(0)
    for top in range(0, SHARE, R):
        r = me * SHARE + top + tl.arange(0, R)
        r_ok = r < rows
        total = tl.zeros((R,), tl.float32)
        for first in range(0, cols, C):
            k = first + tl.arange(0, C)
            ok = r_ok[:, None] & (k < cols)[None, :]
            at = r[:, None] * a_row + k[None, :] * a_col
            p = tl.load(a + at, ok, 0.0)
            q = tl.load(b + at, ok, 0.0)
            s = tl.load(c + (r[:, None] * c_row + k[None, :] * c_col), ok, 0.0)
            pq = p * q
            qs = q * s
            tl.store(ab + (r[:, None] * ab_row + k[None, :] * ab_col), pq, ok)
            tl.store(bc + (r[:, None] * bc_row + k[None, :] * bc_col), qs, ok)
            total += tl.sum(p * s, 1)
        tl.store(ac_sum + r * sum_step, total, r_ok)


@triton.jit
def curve_bare(src, dst, step, rows, cols, TANH: tl.constexpr, C: tl.constexpr, R: tl.constexpr):
    c = tl.arange(0, C)
    for band in range(tl.program_id(0), (rows + R - 1) // R, tl.num_programs(0)):
        r = band * R + tl.arange(0, R)
        raw = tl.load(src + r[:, None] * step + c[None, :])
        v = raw.to(tl.float32)
        if TANH:
            bent = 0.5 * v * (1 + tl.tanh(0.7978845608028654 * (v + 0.044715 * (v * v * v))))
        else:
            bent = v * tl.sigmoid(v)
        tl.store(dst + r[:, None] * step + c[None, :], bent.to(raw.dtype))


@triton.jit
def curve_masked(src, dst, step, rows, cols, TANH: tl.constexpr, C: tl.constexpr, R: tl.constexpr):
    for band in range(tl.program_id(0), (rows + R - 1) // R, tl.num_programs(0)):
        r = band * R + tl.arange(0, R)
        r_ok = r < rows
        for left in range(0, cols, C):
            c = left + tl.arange(0, C)
            ok = r_ok[:, None] & (c < cols)[None, :]
            raw = tl.load(src + r[:, None] * step + c[None, :], ok, 0.0)
            v = raw.to(tl.float32)
            if TANH:
                bent = 0.5 * v * (1 + tl.tanh(0.7978845608028654 * (v + 0.044715 * (v * v * v))))
            else:
                bent = v * tl.sigmoid(v)
            tl.store(dst + r[:, None] * step + c[None, :], bent.to(raw.dtype), ok)


@triton.jit
def invert_order(order, inverse, size, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    ok = i < size
    tl.store(inverse + tl.load(order + i, ok), i, ok)


@triton.jit
def least_across(
    src, dst, ROWS: tl.constexpr, COLS: tl.constexpr, R: tl.constexpr, C: tl.constexpr, NARROW: tl.constexpr
):
    r = tl.program_id(0) * R + tl.arange(0, R)
    lane = tl.arange(0, C)
    if NARROW:
        best = tl.full((R, C), float("inf"), src.dtype.element_ty)
    else:
        best = tl.full((R, C), float("inf"), tl.float32)
    for trip in range(tl.cdiv(COLS, C)):
        c = trip * C + lane
        v = tl.load(
            src + r[:, None] * COLS + c[None, :], (r[:, None] < ROWS) & (c[None, :] < COLS), float("inf")
        )
        best = tl.minimum(best, v.to(best.dtype))
    tl.store(dst + r, tl.min(best, 1), r < ROWS)


@triton.jit(do_not_specialize=["floor", "heads"])
def running_gate(
    src, rates, shifts, bounds, pieces, dst, floor, heads, WIDTH: tl.constexpr, STEPS: tl.constexpr
):
    piece, head = tl.program_id(0), tl.program_id(1)
    which = tl.load(pieces + piece * 2).to(tl.int32)
    nth = tl.load(pieces + piece * 2 + 1).to(tl.int32)
    opens = tl.load(bounds + which).to(tl.int32)
    closes = tl.load(bounds + which + 1).to(tl.int32)
    first = opens + nth * STEPS
    last = tl.minimum(first + STEPS, closes)
    rate = tl.load(rates + head).to(tl.float32)
    c = tl.arange(0, WIDTH)
    shift = tl.load(shifts + head * WIDTH + c).to(tl.float32)
    t = tl.arange(0, STEPS)
    ok = first + t < last
    at = (first + t)[:, None] * (heads * WIDTH) + head * WIDTH + c[None, :]
    v = tl.load(src + at, ok[:, None], 0.0).to(tl.float32)
    gate = floor * tl.sigmoid((v + shift[None, :]) * tl.exp(rate))
    tl.store(dst + at, tl.cumsum(gate, 0) * 1.4426950408889634, ok[:, None])


@triton.jit
def slice_by_division(dst, src, size, src_size, extent, inner, first, taken, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    ok = i < size
    outer = i // (taken * inner)
    middle = (i // inner) % taken
    rest = i % inner
    origin = outer * extent * inner + (middle + first) * inner + rest
    tl.store(dst + i, tl.load(src + origin, ok), ok)


@triton.jit
def slice_by_loop(dst, src, skip, size, tiles, TILE: tl.constexpr):
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0)):
        i = tile * TILE + tl.arange(0, TILE)
        tl.store(dst + i, tl.load(src + skip + i))


@triton.jit
def slice_by_tile(dst, src, skip, span, pitch, pieces, TILE: tl.constexpr):
    me = tl.program_id(0)
    line = me // pieces
    i = (me - line * pieces) * TILE + tl.arange(0, TILE)
    tl.store(dst + line * span + i, tl.load(src + (skip + line * pitch) + i))


@triton.jit
def standardize_once(
    src,
    dst,
    gain,
    shift,
    centres,
    scales,
    src_step,
    dst_step,
    rows,
    cols,
    tiny,
    WHOLE: tl.constexpr,
    C: tl.constexpr,
    R: tl.constexpr,
):
    c = tl.arange(0, C)
    for band in range(tl.program_id(0), (rows + R - 1) // R, tl.num_programs(0)):
        r = band * R + tl.arange(0, R)
        here = src + r[:, None] * src_step
        there = dst + r[:, None] * dst_step
        if WHOLE:
            v = tl.load(here + c[None, :])
        else:
            ok = (r < rows)[:, None]
            v = tl.load(here + c[None, :], ok, 0.0)
        v = v.to(tl.float32)
        away = v - (tl.sum(v, 1) / cols)[:, None]
        scale = tl.rsqrt(tl.sum(away * away, 1) / cols + tiny)
        g = tl.load(gain + c).to(tl.float32)
        s = tl.load(shift + c).to(tl.float32)
        result = (away * scale[:, None] * g[None, :] + s[None, :]).to(dst.dtype.element_ty)
        if WHOLE:
            tl.store(there + c[None, :], result)
        else:
            tl.store(there + c[None, :], result, ok)


@triton.jit
def standardize_thrice(
    src,
    dst,
    gain,
    shift,
    centres,
    scales,
    src_step,
    dst_step,
    rows,
    cols,
    tiny,
    C: tl.constexpr,
    R: tl.constexpr,
):
    for band in range(tl.program_id(0), (rows + R - 1) // R, tl.num_programs(0)):
        r = band * R + tl.arange(0, R)
        r_ok = r < rows
        total = tl.zeros((R,), dtype=tl.float32)
        for left in range(0, cols, C):
            c = left + tl.arange(0, C)
            ok = r_ok[:, None] & (c < cols)[None, :]
            total += tl.sum(tl.load(src + r[:, None] * src_step + c[None, :], ok, 0.0).to(tl.float32), 1)
        centre = total / cols
        tl.store(centres + r, centre, r_ok)
        squares = tl.zeros((R,), dtype=tl.float32)
        for left in range(0, cols, C):
            c = left + tl.arange(0, C)
            ok = r_ok[:, None] & (c < cols)[None, :]
            away = tl.load(src + r[:, None] * src_step + c[None, :], ok, 0.0).to(tl.float32) - centre[:, None]
            squares += tl.sum(away * away, 1)
        scale = tl.rsqrt(squares / cols + tiny)
        tl.store(scales + r, scale, r_ok)
        for left in range(0, cols, C):
            c = left + tl.arange(0, C)
            c_ok = c < cols
            ok = r_ok[:, None] & c_ok[None, :]
            v = tl.load(src + r[:, None] * src_step + c[None, :], ok, 0.0).to(tl.float32)
            g = tl.load(gain + c, c_ok, 0.0).to(tl.float32)
            s = tl.load(shift + c, c_ok, 0.0).to(tl.float32)
            result = (v - centre[:, None]) * scale[:, None] * g[None, :] + s[None, :]
            tl.store(dst + r[:, None] * dst_step + c[None, :], result.to(dst.dtype.element_ty), ok)


@triton.jit
def standardize_twice(
    src,
    dst,
    gain,
    shift,
    centres,
    scales,
    src_step,
    dst_step,
    rows,
    cols,
    tiny,
    WHOLE: tl.constexpr,
    C: tl.constexpr,
    R: tl.constexpr,
):
    for band in range(tl.program_id(0), (rows + R - 1) // R, tl.num_programs(0)):
        r = band * R + tl.arange(0, R)
        r_ok = r < rows
        total = tl.zeros((R,), dtype=tl.float32)
        squares = tl.zeros((R,), dtype=tl.float32)
        here = src + r[:, None] * src_step
        there = dst + r[:, None] * dst_step
        for left in range(0, cols, C):
            c = left + tl.arange(0, C)
            if WHOLE:
                v = tl.load(here + c[None, :])
            else:
                v = tl.load(here + c[None, :], r_ok[:, None] & (c < cols)[None, :], 0.0)
            v = v.to(tl.float32)
            total += tl.sum(v, 1)
            squares += tl.sum(v * v, 1)
        centre = total / cols
        scale = tl.rsqrt(tl.maximum(squares / cols - centre * centre, 0.0) + tiny)
        for left in range(0, cols, C):
            c = left + tl.arange(0, C)
            if WHOLE:
                v = tl.load(here + c[None, :])
                g = tl.load(gain + c)
                s = tl.load(shift + c)
            else:
                c_ok = c < cols
                ok = r_ok[:, None] & c_ok[None, :]
                v = tl.load(here + c[None, :], ok, 0.0)
                g = tl.load(gain + c, c_ok, 0.0)
                s = tl.load(shift + c, c_ok, 0.0)
            result = (v.to(tl.float32) - centre[:, None]) * scale[:, None] * g.to(tl.float32)[None, :] + s.to(
                tl.float32
            )[None, :]
            if WHOLE:
                tl.store(there + c[None, :], result.to(dst.dtype.element_ty))
            else:
                tl.store(there + c[None, :], result.to(dst.dtype.element_ty), ok)


@triton.jit
def long_minimum(src, dst, size, SHARE: tl.constexpr, TILE: tl.constexpr):
    best = tl.full((TILE,), float("inf"), tl.float32)
    for first in range(0, SHARE, TILE):
        i = tl.program_id(0) * SHARE + first + tl.arange(0, TILE)
        best = tl.minimum(best, tl.load(src + i, i < size, float("inf")))
    tl.atomic_min(dst, tl.min(best))


@triton.jit
def col_mean(src, dst, row_step, col_step, dst_step, rows, cols, R: tl.constexpr, C: tl.constexpr):
    c = tl.program_id(0) * C + tl.arange(0, C)
    c_ok = c < cols
    total = tl.zeros((R, C), tl.float32)
    for top in range(0, rows, R):
        r = top + tl.arange(0, R)
        ok = (r < rows)[:, None] & c_ok[None, :]
        total += tl.load(src + r[:, None] * row_step + c[None, :] * col_step, ok, 0.0)
    tl.store(dst + c * dst_step, tl.sum(total, 0) / rows, c_ok)


@triton.jit
def row_mean(
    src, dst, row_step, col_step, dst_step, rows, cols, SHARE: tl.constexpr, R: tl.constexpr, C: tl.constexpr
):
    for top in range(0, SHARE, R):
        r = tl.program_id(0) * SHARE + top + tl.arange(0, R)
        r_ok = r < rows
        total = tl.zeros((R,), tl.float32)
        for first in range(0, cols, C):
            c = first + tl.arange(0, C)
            ok = r_ok[:, None] & (c < cols)[None, :]
            total += tl.sum(tl.load(src + r[:, None] * row_step + c[None, :] * col_step, ok, 0.0), 1)
        tl.store(dst + r * dst_step, total / cols, r_ok)


@triton.jit
def sigmoid_sum(
    src,
    shift,
    dst,
    rows,
    cols,
    row_step,
    col_step,
    dst_step,
    SHARE: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
):
    for top in range(0, SHARE, R):
        r = tl.program_id(0) * SHARE + top + tl.arange(0, R)
        r_ok = r < rows
        total = tl.zeros((R, C), tl.float32)
        for first in range(0, cols, C):
            c = first + tl.arange(0, C)
            c_ok = c < cols
            ok = r_ok[:, None] & c_ok[None, :]
            v = tl.load(src + (r[:, None] * row_step + c[None, :] * col_step), ok, 0.0)
            added = tl.load(shift + c, c_ok, 0.0)
            total += tl.where(ok, tl.sigmoid(v * 2.0 + added), 0.0)
        tl.store(dst + r * dst_step, tl.sum(total, 1), r_ok)


@triton.jit(do_not_specialize=["used", "room"])
def page_lookup_wide(
    used, room, bounds, places, pages, page_step, page, dst, TILE: tl.constexpr, SPAN: tl.constexpr
):
    """With one rank, as it was timed. The divisions by 1 are the source's, for the compiler to fold."""
    me = tl.program_id(0)
    if me == tl.num_programs(0) - 1:
        for first in range(used, room, TILE):
            i = first + tl.arange(0, TILE)
            tl.store(dst + i, -1, i < room)
        return
    begin = tl.load(bounds + me).to(tl.int64)
    end = tl.load(bounds + me + 1).to(tl.int64)
    for first in range(begin, end, TILE):
        i = first + tl.arange(0, TILE)
        ok = i < end
        place = tl.load(places + i, ok, 0)
        span = place // SPAN
        rest = place - span * SPAN
        mine = (rest // 1) % 1 == 0
        within = rest // 1 + rest % 1
        number = tl.load(pages + me * page_step + (span + within // page), ok & mine, 0).to(tl.int64)
        tl.store(dst + i, tl.where(mine, number * page + within % page, -1), ok)


@triton.jit
def standardize_row(
    src, dst, centres, scales, src_step, dst_step, rows, cols, tiny, C: tl.constexpr, AS_FLOAT: tl.constexpr
):
    r, part = tl.program_id(0), tl.program_id(1)
    c = tl.arange(0, C)
    v = tl.load(src + r * src_step + part * cols + c, c < cols, 0.0)
    centre = tl.sum(v, 0) / cols
    tl.store(centres + part * rows + r, centre)
    if AS_FLOAT:
        away = tl.where(c.to(tl.float32) < cols, v - centre, 0.0)
    else:
        away = tl.where(c < cols, v - centre, 0.0)
    scale = 1 / tl.sqrt(tl.sum(away * away, 0) / cols + tiny)
    tl.store(scales + part * rows + r, scale)
    tl.store(dst + r * dst_step + part * cols + c, (v - centre) * scale, c < cols)


@triton.jit
def turned_heads(src, dst, gain, cosine, sine, WIDE: tl.constexpr, HEADS: tl.constexpr):
    """Heads of 128 channels: each is normalized, rounded by its bits, and has its first 64 rotated."""
    c = tl.program_id(1) * (HEADS * 128) + tl.arange(0, HEADS * 128)
    v = tl.load(src + c, c < WIDE, 0.0).to(tl.float32).reshape(HEADS, 128)
    scaled = v * tl.rsqrt(tl.sum(v * v, 1) / 128.0 + 1e-6).reshape(HEADS, 1) * gain
    bits = scaled.to(tl.uint32, bitcast=True)
    bits = (bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000
    rounded = bits.to(tl.float32, bitcast=True).to(tl.bfloat16)
    front = tl.extract_slice(rounded, (0, 0), (HEADS, 64), (1, 1)).to(tl.float32)
    left = tl.extract_slice(front, (0, 0), (HEADS, 32), (1, 1))
    right = tl.extract_slice(front, (0, 32), (HEADS, 32), (1, 1))
    new_left = (left * cosine - right * sine).to(tl.bfloat16)
    new_right = (right * cosine + left * sine).to(tl.bfloat16)
    turned = tl.insert_slice(tl.zeros((HEADS, 64), tl.bfloat16), new_left, (0, 0), (HEADS, 32), (1, 1))
    turned = tl.insert_slice(turned, new_right, (0, 32), (HEADS, 32), (1, 1))
    whole = tl.insert_slice(rounded, turned, (0, 0), (HEADS, 64), (1, 1))
    tl.store(dst + c, whole.reshape(HEADS * 128), c < WIDE)


@triton.jit
def split_and_turn(src, places, angles, q, k, v, q_gain, k_gain, rows, HEADS: tl.constexpr):
    """A row holds 16 heads of q, and 4 each of k and v. A program takes HEADS of those 4."""
    for_q = tl.load(q_gain + tl.arange(0, 128)).to(tl.float32)
    for_k = tl.load(k_gain + tl.arange(0, 128)).to(tl.float32)
    for r in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        place = tl.minimum(tl.maximum(tl.load(places + r).to(tl.int32), 0), 2047)
        cosine = tl.load(angles + place * 64 + tl.arange(0, 32)).reshape(1, 32)
        sine = tl.load(angles + place * 64 + 32 + tl.arange(0, 32)).reshape(1, 32)
        turned_heads(src + r * 3072, q + r * 2048, for_q, cosine, sine, 2048, 4 * HEADS)
        turned_heads(src + r * 3072 + 2048, k + r * 512, for_k, cosine, sine, 512, HEADS)
        c = tl.program_id(1) * (HEADS * 128) + tl.arange(0, HEADS * 128)
        tl.store(v + r * 512 + c, tl.load(src + r * 3072 + 2560 + c, c < 512, 0.0), c < 512)
