"""Runs the user's code in a wider type than it asks for, to learn what its results would be unrounded."""

import os
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map

from variants.launcher.tensors import is_plain
from variants.launcher.watching import Mode

_16_BIT_FLOATS = frozenset({torch.float16, torch.bfloat16})
_DOT_PRECISION = "TRITON_F32_DEFAULT"


@contextmanager
def widening(input_types: Set[torch.dtype], wait_for_device: Callable[[], None]) -> Iterator[None]:
    """Inside the block, 16-bit floats become float32. If no input has 16 bits, all floats become float64.

    Float8 stays, since a cast to it is meant to lose bits.
    """
    narrow, wide = (
        (_16_BIT_FLOATS, torch.float32)
        if input_types & _16_BIT_FLOATS
        else (_16_BIT_FLOATS | {torch.float32}, torch.float64)
    )
    before = os.environ.get(_DOT_PRECISION)
    wait_for_device()  # torch_npu runs queued work on another thread, which may read the environment
    os.environ[_DOT_PRECISION] = "ieee"
    try:
        with _Widening(narrow, wide):
            yield
    finally:
        wait_for_device()
        if before is None:
            del os.environ[_DOT_PRECISION]
        else:
            os.environ[_DOT_PRECISION] = before


class _Widening(Mode):
    def __init__(self, narrow: Set[torch.dtype], wide: torch.dtype) -> None:
        super().__init__()
        self._narrow, self._wide = narrow, wide

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        schema = getattr(func, "_schema", None)
        if schema is None or (func.is_view and func.overloadpacket.__name__ != "to"):
            return func(*args, **kwargs)

        def widened(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value in self._narrow:
                return self._wide
            if is_plain(value) and value.dtype in self._narrow and not schema.is_mutable:
                return value.to(self._wide)
            return value

        result = func(*tree_map(widened, args), **tree_map(widened, kwargs))
        return result if schema.is_mutable else tree_map(widened, result)
