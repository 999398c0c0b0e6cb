"""The sizes that the operator is studied at, and their tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from variants.errors import InputError
from variants.plan import Buffer

if TYPE_CHECKING:
    import torch

FLOAT_TYPES = ("float32", "float16", "bfloat16")
INDEX_TYPES = ("int32", "int64")
WIDTHS = range(2, 9)
# Kernels are unrolled over tokens, so compile time grows with these.
MAX_SEQLEN = 16
MAX_STATE_LEN = 1024


@dataclass(frozen=True)
class Workload:
    """The defaults are the tutorial's script. `padded` is how many of the last rows have a negative index."""

    batch: int = 32
    dim: int = 2048
    seqlen: int = 1
    width: int = 4
    state_len: int = 0  # 0: width - 1
    slots: int = 0  # 0: batch + 1
    dtype: str = "bfloat16"
    state_dtype: str = "same"
    weight_dtype: str = "same"
    bias: bool = False
    activation: str = "silu"
    indices: str = "int32"
    padded: int = 0

    def __post_init__(self) -> None:
        for name in ("batch", "dim"):
            self._expect(name, 1 <= getattr(self, name) < 2**31, "from 1 to 2^31 - 1")
        self._expect("seqlen", 1 <= self.seqlen <= MAX_SEQLEN, f"from 1 to {MAX_SEQLEN}")
        self._expect("width", self.width in WIDTHS, f"from {WIDTHS[0]} to {WIDTHS[-1]}")
        fits = self.width - 1 <= self.history <= MAX_STATE_LEN
        self._expect("state_len", fits, f"from width - 1 = {self.width - 1} to {MAX_STATE_LEN}")
        self._expect_one_of("dtype", FLOAT_TYPES)
        self._expect_one_of("state_dtype", ("same", *FLOAT_TYPES))
        self._expect_one_of("weight_dtype", ("same", *FLOAT_TYPES))
        self._expect_one_of("activation", ("none", "silu", "swish"))
        self._expect_one_of("indices", ("none", *INDEX_TYPES))
        most = 0 if self.indices == "none" else self.batch
        self._expect("padded", 0 <= self.padded <= most, "from 0 to the batch, and 0 without indices")
        live = max(1, self.batch - self.padded)
        self._expect("slots", self.pool >= live, f"at least {live}, one for each row that is not padded")

    @property
    def history(self) -> int:
        return self.state_len or self.width - 1

    @property
    def pool(self) -> int:
        return self.slots or self.batch + 1

    def _expect(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise InputError(f"The workload's {name} is {getattr(self, name)}; it must be {expected}.")

    def _expect_one_of(self, name: str, choices: tuple[str, ...]) -> None:
        self._expect(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")


# Qwen3-Next-80B-A3B has 2 × 16 key heads and 32 value heads of 128 channels (the defaults in transformers),
# which vLLM divides among the tensor-parallel ranks.
_QWEN3_NEXT_DIM = 8192
_QWEN3_NEXT = {
    ranks: {
        f"qwen3-next-tp{ranks}-b{batch}": Workload(batch=batch, dim=_QWEN3_NEXT_DIM // ranks)
        for batch in (1, 2, 4, 8, 16, 32, 64, 128, 256)
    }
    for ranks in (1, 2, 4, 8)
}
WORKLOADS = {"note": Workload(), **{k: v for named in _QWEN3_NEXT.values() for k, v in named.items()}}
GROUPS = {
    "qwen3-next": [name for named in _QWEN3_NEXT.values() for name in named],
    **{f"qwen3-next-tp{ranks}": list(named) for ranks, named in _QWEN3_NEXT.items()},
}


def buffers(w: Workload) -> list[Buffer]:
    """Every tensor of values ends in the axes (channel, token), so the same pieces can load them all."""
    state_dtype, weight_dtype = (
        w.dtype if name == "same" else name for name in (w.state_dtype, w.weight_dtype)
    )
    return [
        Buffer.dense("x", w.dtype, (w.batch, w.dim, w.seqlen)),
        Buffer.dense("state", state_dtype, (w.pool, w.dim, w.history)),
        Buffer.dense("weight", weight_dtype, (w.dim, w.width)),
        *([Buffer.dense("bias", weight_dtype, (w.dim, 1))] if w.bias else []),
        *([Buffer.dense("indices", w.indices, (w.batch,))] if w.indices != "none" else []),
        Buffer.dense("out", w.dtype, (w.batch, w.dim, w.seqlen)),
    ]


def inputs(w: Workload) -> dict[str, torch.Tensor]:
    import torch

    x, state, *_ = buffers(w)
    # x is copied into the state, which must match bit for bit. So it gets values that need no rounding:
    # interpreters truncate where hardware rounds.
    values = {"x": torch.randn(x.shape).to(getattr(torch, state.dtype))}
    if w.indices != "none":
        live = torch.arange(w.batch - w.padded).roll(-1)
        values["indices"] = torch.cat([live, torch.full((w.padded,), -1)])
    return values
