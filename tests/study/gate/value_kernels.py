"""Five kinds of kernel as operations. `form` picks a right rewrite or a fault of value."""

import torch
import triton
import triton.language as tl

LOG2E = tl.constexpr(1.4426950408889634)


def normal(device, dtype, *shape, scale=1.0):
    return (torch.randn(shape, device=device) * scale).to(getattr(torch, dtype))


def result(like, out, *shape):
    return torch.empty(shape, device=like.device, dtype=getattr(torch, out))


@triton.jit
def attend(Q, K, V, O, n, STEP: tl.constexpr, FORM: tl.constexpr):  # noqa: E741
    head, d = tl.program_id(1) * n * 64, tl.arange(0, 64)
    rows, steps = tl.program_id(0) * 64 + tl.arange(0, 64), (tl.program_id(0) + 1) * 64 // STEP
    q = tl.load(Q + head + rows[:, None] * 64 + d[None, :])
    top, total = tl.full([64], -1e30, tl.float32), tl.zeros([64], tl.float32)
    acc = tl.zeros([64, 64], tl.float32)
    if FORM == "tail":
        steps = tl.minimum(steps, n // STEP - 1)
    for step in range(steps):
        cols = (steps - 1 - step if FORM == "backwards" else step) * STEP + tl.arange(0, STEP)
        at = head + cols[:, None] * 64 + d[None, :]
        s = tl.dot(q, tl.trans(tl.load(K + at))) * (0.1179 if FORM == "scale" else 0.125)
        seen = rows[:, None] + (FORM == "mask off by one") >= cols[None, :]
        s = tl.where(seen, -s if FORM == "sign" else s, 0.0 if FORM == "mask value" else -2e30)
        new = tl.zeros_like(top) if FORM == "no maximum" else tl.maximum(top, tl.max(s, 1))
        if FORM == "exp2":
            p, shrink = tl.exp2((s - new[:, None]) * LOG2E), tl.exp2((top - new) * LOG2E)
        else:
            p, shrink = tl.exp(s - new[:, None]), tl.exp(top - new)
        total = total * shrink + tl.sum(p, 1)
        if FORM != "dropped term":
            acc *= shrink[:, None]
        acc += tl.dot(p.to(q.dtype), tl.load(V + at))
        top = new
    tl.store(O + head + rows[:, None] * 64 + d[None, :], acc / total[:, None])


def attention(device, dtype="float32", out="float32", size=1, form="plain"):
    heads, n = 2 * size, 256 * size
    q, k, v = (normal(device, dtype, heads, n, 64) for _ in range(3))

    def operation():
        if form == "torch":
            scores = q.float() @ k.float().mT / 8 + torch.full((n, n), -torch.inf, device=device).triu(1)
            return (scores.softmax(2) @ v.float()).to(getattr(torch, out))
        o = result(q, out, heads, n, 64)
        attend[(n // 64, heads)](q, k, v, o, n, 32 if form == "tile" else 64, form)
        return o

    return operation


@triton.jit
def multiply(A, B, BIAS, C, n, k, scale, STEP: tl.constexpr, FORM: tl.constexpr):
    rows, cols = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    part, acc = tl.program_id(2), tl.zeros([64, 64], tl.float32)
    steps = k // STEP if FORM == "tail" else tl.cdiv(k, STEP)
    for step in range(part, steps, tl.num_programs(2)):
        at = (steps - 1 - step if FORM == "backwards" else step) * STEP + tl.arange(0, STEP)
        inside = at < k - (FORM == "one term short")
        padding = 0.5 if FORM == "mask value" else 0.0
        a = tl.load(A + rows[:, None] * k + at[None, :], inside[None, :], padding)
        b = tl.load(B + cols[None, :] * k + at[:, None], inside[:, None], padding)
        acc = tl.dot(a, b, acc)
    bias = tl.load(BIAS + cols) * (part == 0) * (-1 if FORM == "sign" else FORM != "dropped term")
    acc, to = acc * scale + bias[None, :], C + rows[:, None] * n + cols[None, :]
    if FORM == "atomics":
        tl.atomic_add(to, acc.to(C.dtype.element_ty))
    else:
        tl.store(to + part * n * n, acc)


def product(device, dtype="float32", out="float32", size=1, form="plain"):
    n, k = 128 * size, 1024 * size + 32
    a, b = normal(device, dtype, n, k), normal(device, dtype, n, k)
    bias, scale = normal(device, "float32", n, scale=0.25), k**-0.5 * (1.02 if form == "scale" else 1)

    def operation():
        if form == "torch":
            return (a.float() @ b.float().T * scale + bias).to(getattr(torch, out))
        c, parts = result(a, out, n, n), 4 if form in ("split", "atomics") else 1
        if form == "split":
            c = result(a, "float32", parts, n, n)
        elif form == "atomics":
            c = torch.zeros_like(c, dtype=torch.float32 if c.element_size() == 1 else None)
        multiply[(n // 64, n // 64, parts)](a, b, bias, c, n, k, scale, 32 if form == "tile" else 64, form)
        return (c.sum(0) if form == "split" else c).to(getattr(torch, out))

    return operation


@triton.jit
def normalize(X, W, B, Y, n, TILE: tl.constexpr, FORM: tl.constexpr):
    first, at = tl.program_id(0) * n, tl.arange(0, 1024)
    x = tl.load(X + first + at, at < n, 0.0).to(tl.float32)
    count = 1024 if FORM == "scale" else n
    summed = tl.where(at < n // 64 * 64, x, 0) if FORM == "tail" else x
    mean = tl.sum(tl.sum(tl.reshape(summed, (1024 // TILE, TILE)), 0), 0) / count
    centred = x - mean if FORM == "mask value" else tl.where(at < n, x - mean, 0)
    if FORM == "raw moments":
        variance = tl.sum(x * x, 0) / count - mean * mean
    else:
        variance = tl.sum(tl.sum(tl.reshape(centred * centred, (1024 // TILE, TILE)), 0), 0) / count
    if FORM == "sign":
        centred = x + mean
    if FORM == "exp2":
        y = centred * tl.exp2(-0.5 * tl.log2(variance + 1e-5))
    else:
        y = centred / tl.sqrt(variance + 1e-5)
    y *= tl.load(W + at, at < n, 0.0).to(tl.float32)
    if FORM != "dropped term":
        y += tl.load(B + at, at < n, 0.0).to(tl.float32)
    tl.store(Y + first + at, y, at < n)


def norm(device, dtype="float32", out="float32", size=1, form="plain"):
    rows, n = 64 * size**2, 1000
    x = (normal(device, "float32", rows, n) + 1).to(getattr(torch, dtype))
    weight, bias = normal(device, dtype, n), normal(device, dtype, n, scale=0.1)

    def operation():
        if form == "torch":
            y = torch.nn.functional.layer_norm(x.float(), (n,), weight.float(), bias.float())
            return y.to(getattr(torch, out))
        y = result(x, out, rows, n)
        normalize[(rows,)](x, weight, bias, y, n, 64 if form == "tile" else 1024, form)
        return y

    return operation


@triton.jit
def entropy(X, LABELS, LOSS, GRADIENT, n, TILE: tl.constexpr, FORM: tl.constexpr):
    row, top, total = tl.program_id(0), 0.0, 0.0
    label, steps = tl.load(LABELS + row), tl.cdiv(n, TILE)
    for step in range(steps):
        at = (steps - 1 - step if FORM == "backwards" else step) * TILE + tl.arange(0, TILE)
        x = tl.load(X + row * n + at, at < n, 0.0).to(tl.float32)
        x = tl.where(at < (n - 16 if FORM == "tail" else n), x, 0.0 if FORM == "mask value" else -1e30)
        new = top if FORM == "no maximum" else tl.maximum(top, tl.max(x, 0))
        terms = tl.exp2((x - new) * LOG2E) if FORM == "exp2" else tl.exp(x - new)
        total, top = total * tl.exp(top - new) + tl.sum(terms, 0), new
    whole, chosen = top + tl.log(total), tl.load(X + row * n + label).to(tl.float32)
    tl.store(LOSS + row, whole + chosen if FORM == "sign" else whole - chosen)
    for step in range(steps):
        at = step * TILE + tl.arange(0, TILE)
        share = tl.exp(tl.load(X + row * n + at, at < n, 0.0).to(tl.float32) - whole)
        gradient = share if FORM == "dropped term" else tl.where(at == label, share - 1, share)
        tl.store(GRADIENT + row * n + at, gradient * (261 if FORM == "scale" else 256), at < n)


def loss(device, dtype="float32", out="float32", size=1, form="plain"):
    rows, n = 16 * size, 8000 * size + 16
    x, labels = normal(device, dtype, rows, n, scale=2), torch.randint(n, (rows,), device=device)

    def operation():
        if form == "torch":
            gradient = x.float().softmax(1) - torch.nn.functional.one_hot(labels, n)
            losses = torch.nn.functional.cross_entropy(x.float(), labels, reduction="none")
            return losses, (gradient * 256).to(getattr(torch, out))
        losses, gradient = result(x, "float32", rows), result(x, out, rows, n)
        entropy[(rows,)](x, labels, losses, gradient, n, 512 if form == "tile" else 2048, form)
        return losses, gradient

    return operation


@triton.jit
def adam(P, G, M, V, n, TILE: tl.constexpr, FORM: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside = at < (n // TILE * TILE if FORM == "tail" else n)
    p, g = tl.load(P + at, inside).to(tl.float32), tl.load(G + at, inside).to(tl.float32) / 64
    m, v = tl.load(M + at, inside), tl.load(V + at, inside)
    if FORM == "interpolated":
        m, v = m + (g - m) * 0.1, v + (g * g - v) * 0.01
    else:
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    if FORM == "exp2":
        update = m * tl.exp2(-0.5 * tl.log2(v / 0.8)) / 0.95
    else:
        update = (g if FORM == "dropped term" else m) / 0.95 / tl.sqrt(v if FORM == "scale" else v / 0.8)
    if FORM != "no decay":
        p *= 1 - 1e-4
    tl.store(P + at, p + 1e-3 * update if FORM == "sign" else p - 1e-3 * update, inside)
    tl.store(M + at, m, inside)
    tl.store(V + at, v, inside)


def optimizer(device, dtype="float32", out="float32", size=1, form="plain"):
    n = 50_000 * size**2 + 16
    weights = normal(device, out if "8" not in out else "bfloat16", n, scale=0.02)
    gradient, first = normal(device, dtype, n), normal(device, "float32", n, scale=0.01)
    second = torch.rand(n, device=device) * 2e-4 + 1e-5

    def operation():
        if form == "torch":
            g = gradient.float() / 64
            first.lerp_(g, 0.1)
            second.mul_(0.99).addcmul_(g, g, value=0.01)
            weights.copy_(weights.float() * (1 - 1e-4) - 1e-3 * first / 0.95 / (second / 0.8).sqrt())
        else:
            tile = 256 if form == "tile" else 1024
            adam[(triton.cdiv(n, tile),)](weights, gradient, first, second, n, tile, form)

    return operation


def reference_of(launcher):
    """The same inputs through torch. Results that are returned stay in float32."""

    def reference(device, dtype, out, size):
        return launcher(device, dtype, out if launcher is optimizer else "float32", size, "torch")

    return reference


attention_reference, product_reference, norm_reference, loss_reference, optimizer_reference = map(
    reference_of, (attention, product, norm, loss, optimizer)
)
