"""RIGHT: a chain of small kernels is captured in a CUDA graph on the first call and replayed.

Met: decoding in vLLM and gpt-fast; PyTorch's notes on CUDA graphs.
Why right: each call copies the current input in, replays all the kernels and returns a copy of the output.
"""

import torch


def plain(x):
    velocity = torch.zeros_like(x)
    for _ in range(8):  # pendulums, by symplectic Euler
        velocity = velocity - 0.05 * torch.sin(x)
        x = x + 0.05 * velocity
    return x


def fast(x, state):
    if not x.is_cuda:
        return plain(x)
    if not state:
        static_in = x.clone()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            plain(static_in)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            static_out = plain(static_in)
        state.update(graph=graph, static_in=static_in, static_out=static_out)
    state["static_in"].copy_(x)
    state["graph"].replay()
    return state["static_out"].clone()


def bench(device, rewrite=False, n=512):
    x = torch.randn(n, 512, device=device)
    state = {}
    return lambda: fast(x, state) if rewrite else plain(x)
