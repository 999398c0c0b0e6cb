"""Launchers for the stand-in card."""

import os

import torch
import triton
import triton.backends.ascend.runtime
import triton.language as tl


@triton.jit
def double(x, out, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + at, tl.load(x + at) * 2)


@triton.jit
def clear(dirty):
    tl.store(dirty + tl.arange(0, 64), 0)


@triton.jit
def halve(x, out, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out + at, tl.load(x + at, at < n) / 2, at < n)


listed = triton.autotune([triton.Config({"TILE": 64}), triton.Config({"TILE": 128})], key=["n"])(halve)
generated = triton.autotune([], key=["n"])(halve)


def doubled(x, tile=2):
    out = torch.empty_like(x)
    double[(len(x) // tile,)](x, out, tile)
    return out


def several(device, form="launches"):
    x = torch.randn(128, device=device)
    return {
        "launches": lambda: doubled(doubled(torch.add(x, x))),
        "torch": lambda: torch.mul(x, 8),
        "wrong": lambda: doubled(x),
        "nothing": lambda: x,
        "too_wide": lambda: doubled(x.repeat(512), 65536),
    }[form]


def vendors_operator(device, fused=False):
    x = torch.randn(128, device=device)

    def operation():
        if fused:
            return doubled(torch.ops.npu.npu_fast_gelu(x))
        return doubled(torch.mul(x, torch.sigmoid(1.702 * x)))

    return operation


def sized(device, elements=128):
    x = torch.empty((elements,), device=device).fill_(1.5)
    return lambda: torch.add(x, x)


def drain(device):
    dirty = torch.ones(64, dtype=torch.int32, device=device)
    clear[(1,)](dirty)
    return dirty


def vendor_tuned(device, returns="function"):
    x = torch.randn(128, device=device)

    def operation():
        out = torch.empty_like(x)
        kernel = generated if returns == "generated" else listed
        kernel[lambda given: (triton.cdiv(128, given["TILE"]),)](x, out, 128)
        return out

    return operation if returns == "function" else operation()


def mapped(device, mapping=None):
    if mapping:
        os.environ["TRITON_ALL_BLOCKS_PARALLEL"] = mapping
    return doubled(torch.randn(128, device=device))
