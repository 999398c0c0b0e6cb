"""Cross-entropy over a large vocabulary, on a GPU. Which of four changes made it fast?

ablate run cross_entropy.py:loss --target cuda --reference cross_entropy.py:reference
"""

import torch
import triton
import triton.language as tl


@triton.jit
def load_tile(row_ptr, start, vocab, TILE: tl.constexpr):
    at = start + tl.arange(0, TILE)
    return tl.load(row_ptr + at, mask=at < vocab, other=float("-inf")).to(tl.float32)


@triton.jit
def loss_kernel(
    logits_ptr, labels_ptr, loss_ptr, row_stride, vocab, TILE: tl.constexpr, ONE_PASS: tl.constexpr
):
    row = tl.program_id(0)
    row_ptr = logits_ptr + row * row_stride
    largest, total = float("-inf"), 0.0
    if ONE_PASS:  # rescale the sum whenever the maximum grows
        for start in range(0, vocab, TILE):
            tile = load_tile(row_ptr, start, vocab, TILE)
            grown = tl.maximum(largest, tl.max(tile))
            total = total * tl.exp(largest - grown) + tl.sum(tl.exp(tile - grown))
            largest = grown
    else:
        for start in range(0, vocab, TILE):
            largest = tl.maximum(largest, tl.max(load_tile(row_ptr, start, vocab, TILE)))
        for start in range(0, vocab, TILE):
            total += tl.sum(tl.exp(load_tile(row_ptr, start, vocab, TILE) - largest))
    chosen = tl.load(row_ptr + tl.load(labels_ptr + row)).to(tl.float32)
    tl.store(loss_ptr + row, largest + tl.log(total) - chosen)


def make_batch(device, tokens, vocab, padded):
    logits = torch.randn(tokens, vocab, dtype=torch.bfloat16, device=device)
    if padded:  # to a multiple of 64 with logits that add nothing, so that every row is aligned
        logits = torch.nn.functional.pad(logits, (0, -vocab % 64), value=float("-inf"))
    return logits, torch.randint(vocab, (tokens,), device=device)


def loss(device, tokens=1024, vocab=50257, one_pass=False, padded=False, wide_tile=False, more_warps=False):
    logits, labels = make_batch(device, tokens, vocab, padded)
    losses = torch.empty(tokens, device=device)
    sizes = logits.stride(0), logits.shape[1]
    tile, warps = 4096 if wide_tile else 512, 8 if more_warps else 4

    def operation():  # padding is not timed
        loss_kernel[(tokens,)](logits, labels, losses, *sizes, TILE=tile, ONE_PASS=one_pass, num_warps=warps)
        return losses

    return operation


def reference(device, tokens, vocab):
    logits, labels = make_batch(device, tokens, vocab, padded=False)
    return torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")
