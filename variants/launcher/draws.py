"""Controls a launcher's *draws*: its calls of random functions such as torch.randn.

A draw gives the same values whatever the dtype, so that cells of different dtypes can be compared. It gives
other values when the gate asks for them. Each tensor is traced to the draws that it was computed from.
"""

from __future__ import annotations

import contextlib
import math
import random
import sys
import traceback
import weakref
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch

from variants.launcher.tensors import storage_key

_REALS = {"randn", "rand", "randn_like", "rand_like"}
_INTEGERS = {"randint", "randperm"}
_IN_PLACE = {"normal_", "uniform_"}
LARGER = 128  # the factor of the oddity `large`. exp(128) overflows float32.
_CONSTANTS = {"ones", "ones_like", "new_ones", "full", "full_like", "new_full", "fill_"}
_CONSTANTS |= {"zeros", "zeros_like", "new_zeros", "zero_"}
_SCALABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_FEWEST_IN_AN_ARRAY = 64
_RANDOM_COMPUTATIONS = ("attention", "dropout", "rnn")  # these use random numbers, but make no input
# A larger tensor is drawn in its own type, since a wider copy might not fit.
_MOST_ELEMENTS_DRAWN_WIDE = 1 << 28
# torch.load's reader. That of the old file format is left out, as it fills a tensor only after making it.
_LOADING = torch.serialization._load.__code__
# For a loaded storage: its replacement, if the values were changed, and its draw.
_Load = tuple[torch.UntypedStorage | None, frozenset[int]]


class RandomDraws:
    """Makes the draws of one call of a launcher, and notes which tensors come from each.

    A draw's number is a checksum of its generator's state, which is the same in every cell.

    If `held` is a set, the draws in it keep their values. All others give new values, even where the launcher
    seeds the generator itself. With an `oddity`, they give their usual values in an unusual form instead:
    `large`, `negative` or, for integers, `repeated`. The oddity `constants` changes what ones, zeros and full
    put into tensors of the given `shapes`.

    An array of floats from NumPy or `torch.load` counts as a draw too. Its new values are the old ones,
    halved.
    """

    def __init__(
        self, held: Set[int] | None = None, oddity: str = "", shapes: Set[tuple[int, ...]] = frozenset()
    ) -> None:
        self._held, self._oddity, self._constant_shapes = held, oddity, shapes
        self.positive: set[int] = set()
        self.shapes: list[tuple[int, ...]] = []
        self.is_integer: dict[int, bool] = {}  # for each draw, whether it gave integers
        self.read_by_host: set[int] = set()
        self._sources: dict[int, frozenset[int]] = {}  # by storage
        self._arrays: Counter[int] = Counter()  # by their sizes
        self._loads: weakref.WeakKeyDictionary[torch.UntypedStorage, _Load] = weakref.WeakKeyDictionary()

    def inherit(self, earlier: RandomDraws) -> RandomDraws:
        self._sources |= earlier._sources
        self.is_integer |= earlier.is_integer
        return self

    def sources(self, tensors: Iterable[torch.Tensor]) -> frozenset[int]:
        """The draws that these tensors' values came from."""
        return frozenset().union(*(self._sources.get(storage_key(each), ()) for each in tensors))

    def trace(self, sources: frozenset[int], written: Iterable[torch.Tensor]) -> None:
        self._sources |= dict.fromkeys(map(storage_key, written), sources)

    def run(
        self, func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, frozenset[int]]:
        """Runs a torch operation. Returns its result, and a set with its number if it is a draw."""
        if name in _CONSTANTS:
            return self._constant(func(*args, **kwargs)), frozenset()
        if name == "load":
            return self._loaded(func(*args, **kwargs))
        if name == "lift_fresh":
            return self._array(func(*args, **kwargs))
        if torch.Tag.nondeterministic_seeded not in func.tags or any(
            word in name for word in _RANDOM_COMPUTATIONS
        ):
            return func(*args, **kwargs), frozenset()
        if name in _REALS | _INTEGERS | _IN_PLACE:
            self.shapes.append(shape_asked(args))
        if not (generator := _generator(args, kwargs)):
            return func(*args, **kwargs), frozenset()
        draw = self._number(generator.get_state().numpy().tobytes())
        result = _draw_for_any_dtype(func, name, args, kwargs)
        self.is_integer[draw] = isinstance(result, torch.Tensor) and not result.is_floating_point()
        if name in ("rand", "rand_like") or (name == "uniform_" and min(args[1:2], default=0) >= 0):
            self.positive.add(draw)
        if self._held is None or draw in self._held:
            return result, frozenset({draw})
        if not self._oddity:
            after = generator.get_state()
            generator.manual_seed(draw)
            result = _draw_for_any_dtype(func, name, args, kwargs)
            generator.set_state(after)
        elif isinstance(result, torch.Tensor) and result.numel() > 1:
            self._make_odd(result, draw)
        return result, frozenset({draw})

    def _number(self, identity: bytes) -> int:
        return zlib.crc32(identity)

    def _array(self, tensor: torch.Tensor) -> tuple[torch.Tensor, frozenset[int]]:
        """Treats an array from outside torch as a draw, if it looks like data.

        A short array is more likely a filter's taps, and one of whole numbers a mask.
        """
        if tensor.numel() < _FEWEST_IN_AN_ARRAY or tensor.dtype not in _SCALABLE or not tensor.frac().any():
            return tensor, frozenset()
        self._arrays[tensor.numel()] += 1
        draw = self._number(repr((tensor.numel(), self._arrays[tensor.numel()])).encode())
        self.is_integer[draw] = False
        factor = scale_for(self._oddity) if self._held is not None and draw not in self._held else 1
        return tensor if factor == 1 else tensor * factor, frozenset({draw})

    def _loaded(self, tensor: torch.Tensor) -> tuple[torch.Tensor, frozenset[int]]:
        """Treats a tensor from `torch.load` as an array.

        New values go into a new storage, since the old one may be a mapped file. Views of one saved storage
        share the new one too.
        """
        if tensor.dtype not in _SCALABLE or tensor.is_meta:  # torch moves it to a device as bytes
            return tensor, frozenset()
        if (storage := tensor.untyped_storage()) not in self._loads:
            saved = tensor.new_empty(0).set_(storage)
            values, own = self._array(saved)
            self._loads[storage] = None if values is saved else values.untyped_storage(), own
        changed, own = self._loads[storage]
        if changed is not None:
            tensor.set_(changed, tensor.storage_offset(), tensor.shape, tensor.stride())
        return tensor, own

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        if tuple(tensor.shape) in self._constant_shapes and tensor.dtype != torch.bool:
            halved = tensor / 2 if tensor.is_floating_point() else tensor - tensor // 2
            tensor.copy_(halved.where(tensor != 0, 0.25) if tensor.is_floating_point() else halved)
        return tensor

    def _make_odd(self, drawn: torch.Tensor, draw: int) -> None:
        if self._oddity == "repeated" and self.is_integer[draw] and drawn.dtype != torch.bool:
            drawn.copy_(drawn.amin() + (drawn - drawn.amin()) // 2)
        elif self._oddity == "large" and not self.is_integer[draw]:
            drawn.mul_(LARGER)
        elif self._oddity == "negative" and draw in self.positive:
            drawn.copy_(2 * drawn - drawn.amax())


class DrawsOnImport(RandomDraws):
    """The draws that the user's files make on import.

    A file is imported once, so its tensors cannot be drawn again. They are scaled in place instead.
    """

    def __init__(self) -> None:
        super().__init__()
        self._floats: dict[int, tuple[weakref.ref[torch.UntypedStorage], torch.dtype]] = {}

    def trace(self, sources: frozenset[int], written: Iterable[torch.Tensor]) -> None:
        super().trace(sources, tensors := list(written))
        for each in tensors:
            if any(not self.is_integer[draw] for draw in sources) and each.dtype in _SCALABLE:
                self._floats[storage_key(each)] = weakref.ref(each.untyped_storage()), each.dtype

    @contextlib.contextmanager
    def changed(self, held: Set[int] | None, oddity: str) -> Iterator[None]:
        """Inside the block, the float tensors drawn on import are scaled as `RandomDraws` scales an array."""
        tensors = [
            torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
            for key, (reference, dtype) in self._floats.items()
            if held is not None and self._sources[key] - held and (storage := reference()) is not None
        ]
        before = [(each, each.clone()) for each in tensors if scale_for(oddity) != 1 and each.frac().any()]
        try:
            for tensor, _ in before:
                tensor.mul_(scale_for(oddity))
            yield
        finally:
            for tensor, values in before:
                tensor.copy_(values)

    def _number(self, identity: bytes) -> int:
        return -1 - zlib.crc32(identity)  # negative, since the launcher's draws start from the same seed


def operation_name(func: Any) -> str:
    """The operation's name, or `load` for the `set_` with which `torch.load` makes a tensor."""
    name: str = func.overloadpacket.__name__
    if name != "set_":
        return name
    callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return "load" if _LOADING in callers else name


def scale_for(oddity: str) -> float:
    return {"": 0.5, "large": LARGER}.get(oddity, 1)


def shape_asked(args: Sequence[Any]) -> tuple[int, ...]:
    like = getattr(args[0], "shape", ()) if args else ()
    return tuple(next((each for each in args if isinstance(each, list | tuple)), like))


def _generator(args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.Generator | None:
    """The generator that the operation draws from, or None if its state cannot be read."""
    devices = (each.device for each in args if isinstance(each, torch.Tensor))
    device = torch.device(kwargs.get("device") or next(devices, "cpu"))
    if device.type == "meta" or (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        return None
    return kwargs.get("generator") or default_generator(device)


def default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    module = torch.get_device_module(device)
    return module.default_generators[module.current_device() if device.index is None else device.index]


def _draw_for_any_dtype(func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Draws in float32 or int64 and then casts, so that the values do not depend on the dtype."""
    first = args[0] if args else None
    dtype = kwargs.get("dtype") or getattr(first, "dtype", torch.get_default_dtype())
    if name not in _REALS | _INTEGERS | _IN_PLACE or dtype.is_complex or "out" in kwargs:
        return func(*args, **kwargs)
    if math.prod(shape_asked(args)) > _MOST_ELEMENTS_DRAWN_WIDE:
        return func(*args, **kwargs)
    if name in _IN_PLACE:
        wide = args[0].new_empty(args[0].shape, dtype=torch.float32)
        return args[0].copy_(func(wide, *args[1:], **kwargs))
    if name in _REALS:
        return func(*args, **{**kwargs, "dtype": torch.float32}).to(dtype)
    return func(*args, **{**kwargs, "dtype": torch.int64}).to(kwargs.get("dtype") or torch.int64)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class GeneratorStates:
    """A snapshot of the states of Python's, NumPy's and torch's random generators."""

    def __init__(self, device: torch.device) -> None:
        self._pythons, self._numpys = random.getstate(), np.random.get_state()
        self._on_host = torch.get_rng_state()
        self._generator = default_generator(device)
        self._on_device = self._generator.get_state()

    def rewind(self) -> None:
        random.setstate(self._pythons)
        np.random.set_state(self._numpys)
        torch.set_rng_state(self._on_host)
        self._generator.set_state(self._on_device)

    def host_has_drawn(self) -> bool:
        same = random.getstate() == self._pythons and torch.equal(torch.get_rng_state(), self._on_host)
        return not (same and all(map(np.array_equal, np.random.get_state(), self._numpys)))
