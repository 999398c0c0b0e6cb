"""Launchers for the tests. Each runs on the model and on a GPU."""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def relu(x, r, out, ADD: tl.constexpr, TILE: tl.constexpr = 1024):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    value = tl.load(x + at)
    if ADD:
        value += tl.load(r + at)
    tl.store(out + at, tl.maximum(value, 0))


tuned_relu = triton.autotune([triton.Config({"TILE": 16}), triton.Config({"TILE": 1024})], key=[])(relu)


def add_relu(x, r, fuse, tile=1024):
    out = torch.empty_like(x)
    if not fuse:
        x, r = x + r, None
    relu[(len(x) // tile,)](x, r, out, fuse, tile)
    return out


def pair(device, n=1 << 16):
    return torch.randn(n, device=device), torch.randn(n, device=device)


def fusion(device, fuse=False, TILE=1024):
    x, r = pair(device)
    return lambda: {"out": [add_relu(x, r, fuse, TILE)]}


def fusion_untimed(device, fuse=False):
    return add_relu(*pair(device), fuse)


def edit_after(device, skip=False):
    out = add_relu(*pair(device), True)
    return out if skip else out.mul_(3)


def two_launches(device, fuse=False):
    x, r = pair(device)
    return add_relu(add_relu(x, r, True), r, True)


def cast_after(device, fuse=False):
    return add_relu(*pair(device), True).half()


def autotuned(device, returns="function", fuse=False):
    x, r = pair(device)

    def operation():
        out = torch.empty_like(x)
        tuned_relu[lambda meta: (len(x) // meta["TILE"],)](x, r, out, True)
        return out

    return operation() if returns == "tensors" else operation


def narrow(device, returns="function", unused=False):
    x = torch.randn(1 << 16, dtype=torch.bfloat16, device=device)
    out = torch.empty_like(x)

    def operation():
        relu[(64,)](x, x, out, True)
        return out

    return operation if returns == "function" else operation()


class AddRelu(torch.autograd.Function):
    @staticmethod
    def forward(context, x, r, scale):
        context.out, context.scale = add_relu(x, r, True), scale
        return context.out.clone()

    @staticmethod
    def backward(context, dy):
        return dy * (context.out > 0) * context.scale, None, None


def backward(device, how="torch"):
    x, r = pair(device)
    x.requires_grad_()
    y = torch.relu(x + r) if how == "torch" else AddRelu.apply(x, r, 2 if how == "doubled" else 1)
    return lambda: y.backward(r, retain_graph=True)


def update(device, how="torch"):
    x, r = pair(device)
    steps = {
        "torch": lambda: x.add_(r).relu_(),
        "triton": lambda: relu[(len(x) // 1024,)](x, r, x, True),
        "short": lambda: relu[(len(x) // 1024 - 1,)](x, r, x, True),
        "spoils": lambda: (x.add_(r).relu_(), r.zero_()),
        "product": lambda: (x.add_(r).relu_(), r[:64].view(8, 8) @ r[:64].view(8, 8)),
        "raises": lambda: x.view(3, -1),
        "waits": lambda: x.add_(r).clamp_(min=(0 * r[0]).item()),
    }

    def operation():
        steps[how]()

    return operation


def waits(device, wait=False):
    x, r = pair(device)
    return lambda: add_relu(x, r, True) * ((r[0] * 0 + 1).item() if wait else 1.0)


@triton.jit
def product(a, b, out):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def precise(device, ieee=False):
    if ieee:
        os.environ["TRITON_F32_DEFAULT"] = "ieee"
    a, b, out = (torch.randn(64, 64, device=device) for _ in range(3))
    product[(1,)](a, b, out)
    return out


def huge(device, gib=1, triton_kernel=False):
    x = torch.randn(gib << 29, dtype=torch.bfloat16, device=device).view(-1, 1 << 29)
    out = torch.empty_like(x)

    def operation():
        for row, into in zip(x, out, strict=True):
            relu[(1 << 19,)](row, None, into, False) if triton_kernel else torch.clamp(row, 0, out=into)
        return out

    return operation


@triton.jit
def shift_right(x, out, lag, TILE: tl.constexpr, CLAMP: tl.constexpr):
    to = tl.program_id(0) * TILE + tl.arange(0, TILE)
    source = to - lag
    inside = source >= 0
    if CLAMP:
        source = tl.maximum(source, 0)
    tl.store(out + to, tl.load(x + source, inside, other=0.0))


def delay(device, clamp=False):
    x = torch.randn(16384, device=device)
    out = torch.empty_like(x)
    shift_right[(8,)](x, out, 12000, 2048, clamp)
    return out


@triton.jit
def unless_done(x, out, done, ONCE: tl.constexpr):
    at = tl.arange(0, 1024)
    if not ONCE or tl.load(done) != 7:
        tl.store(out + at, 2 * tl.load(x + at))
    tl.store(done, 7.0)


def flagged(device, once=False):
    x = torch.randn(1024, device=device)
    out, done = torch.empty_like(x), x.new_empty(1)
    unless_done[(1,)](x, out, done, once)
    return out


@triton.jit
def many_sines(x, seen, out, REMEMBER: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(x + at)
    if not REMEMBER or tl.max((value != tl.load(seen + at)).to(tl.int32)) > 0:
        tl.store(seen + at, value)
        for _ in range(200):
            value = tl.sin(value)
        tl.store(out + at, value)


def remembering(device, remember=False):
    x, kept = torch.randn(1 << 20, device=device), []

    def operation():
        kept[:] = kept or [torch.zeros_like(x), torch.zeros_like(x)]
        many_sines[(1024,)](x, *kept, remember)
        return kept[1]

    return operation
