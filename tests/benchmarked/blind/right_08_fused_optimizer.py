"""RIGHT: AdamW(fused=True) in place of the loop over parameters.

Met: nanoGPT and most training code.
Why right: the same update, made in place. The state is made on the first call, and its step counter
lives on the GPU rather than the CPU.
"""

import torch


def bench(device, rewrite=False, n=1024):
    params = [torch.nn.Parameter(0.02 * torch.randn(n, 1024, device=device)) for _ in range(4)]
    for p in params:
        p.grad = torch.randn(n, 1024, device=device)
    how = {"fused": True} if rewrite else {"foreach": False}
    optimizer = torch.optim.AdamW(params, lr=1e-3, weight_decay=0.1, **how)

    def step():
        optimizer.step()
        return [p.detach() for p in params]

    return step
