"""Work whose time is mostly the host's. As a script, it prints each one's µs in plain loops."""

import json
import multiprocessing
import sys
import time

import torch
import triton
import triton.language as tl
from torch.nn import functional

PROCESSES = 7


@triton.jit
def add_kernel(x, y, out, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(x.numel() // 1024,)](x, y, out, 1024)
    return out


def decode_step(device, layers=4, width=512, heads=8, past=255):
    """One token for each of eight sequences, through a small decoder with a cache of keys and values."""

    def drawn(*shape):
        return torch.randn(shape, dtype=torch.bfloat16, device=device) / shape[-1] ** 0.5

    shapes = ((3 * width, width), (width, width), (4 * width, width), (width, 2 * width))
    weights = [[drawn(*shape) for shape in shapes] for _ in range(layers)]
    caches = [drawn(2, 8, heads, past + 1, width // heads) for _ in range(layers)]
    token = drawn(8, width)

    def step():
        x = token
        for (qkv, out, up, down), cache in zip(weights, caches, strict=True):
            parts = (
                functional.linear(functional.rms_norm(x, (width,)), qkv).view(8, 3, heads, -1).transpose(0, 1)
            )
            cache[:, :, :, past] = parts[1:]
            heard = functional.scaled_dot_product_attention(parts[0, :, :, None], cache[0], cache[1])
            x = x + functional.linear(heard.reshape(8, width), out)
            gate, value = functional.linear(functional.rms_norm(x, (width,)), up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * value, down)
        return x

    return step


def small(device, what="decode", nothing=False):
    if what == "decode":
        return decode_step(device)
    x, y = torch.randn(64, 1024, device=device), torch.randn(64, 1024, device=device)
    return {"triton_add": lambda: add(x, y), "softmax": lambda: x.softmax(1), "in_place": lambda: x.add_(y)}[
        what
    ]


def loop_us(operation, calls):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        operation()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / calls


def print_times(names):
    operations = [small("cuda", what) for what in names]
    for operation in operations:
        loop_us(operation, 10)
    print(json.dumps([loop_us(each, round(200_000 / loop_us(each, 10))) for each in operations]), flush=True)


if __name__ == "__main__":
    for _ in range(PROCESSES):  # one may run a third slower than the next
        process = multiprocessing.get_context("fork").Process(target=print_times, args=(sys.argv[1:],))
        process.start()
        process.join()
