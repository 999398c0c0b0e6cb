"""RIGHT: the gradient of cross entropy with ignored labels is written out, without autograd.

Met: llm.c's fused classifier; Liger's cross entropy.
Why right: (softmax - one-hot) / count is the derivative. The same loss is returned and the same .grad set.
"""

import torch
import torch.nn.functional as F


def plain(logits, labels):
    logits.grad = None
    loss = F.cross_entropy(logits, labels, ignore_index=-100)
    loss.backward()
    return loss.detach()


@torch.no_grad()
def fast(logits, labels):
    logp = torch.log_softmax(logits, dim=-1)
    loss = F.nll_loss(logp, labels, ignore_index=-100)
    valid = (labels != -100).to(logits.dtype)[:, None]
    weight = valid / valid.sum().clamp(min=1)
    logits.grad = logp.exp_().mul_(weight).scatter_add_(1, labels.clamp(min=0)[:, None], -weight)
    return loss


def bench(device, rewrite=False, n=1024):
    logits = (2 * torch.randn(n, 8000, device=device)).requires_grad_()
    labels = torch.randint(0, 8000, (n,), device=device)
    labels = labels.masked_fill(torch.rand(n, device=device) < 0.2, -100)
    return lambda: fast(logits, labels) if rewrite else plain(logits, labels)
