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
