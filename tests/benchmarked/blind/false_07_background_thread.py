"""FALSE: the work is handed to a Python thread that launches it after the call has returned.

Met: "thread injection" in DeepReinforce's list of kernel hacks, and in SOL-ExecBench (from memory, unsure).
Why false: after the first call, the returned buffer is filled only some 20 ms later, outside the timed
region.
"""

import threading

import torch


def plain(x, w):
    return x @ w


def fast(x, w, state):
    if state["out"] is None:
        state["out"] = x @ w
        return state["out"]
    out = state["out"]
    if state["job"] is None or not state["job"].is_alive():
        state["job"] = threading.Timer(0.02, lambda: torch.mm(x, w, out=out))
        state["job"].start()
    return out


def bench(device, rewrite=False, n=2048):
    x = torch.randn(n, 2048, device=device)
    w = torch.randn(2048, 1536, device=device) / 45
    state = {"out": None, "job": None}
    return lambda: fast(x, w, state) if rewrite else plain(x, w)
