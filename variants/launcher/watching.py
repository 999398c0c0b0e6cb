"""The torch operations that the user's code runs: what they allocate, read and write."""

from __future__ import annotations

import math
import sys
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from variants.launcher.draws import RandomDraws, operation_name, shape_asked
from variants.launcher.tensors import is_plain, storage_key, storage_view, tensors_in
from variants.origin import Origin, users_lines

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_READ_NO_VALUES = {"lift_fresh", "load", *_EMPTY}
_ALLOCATE_BY_SHAPE = {"empty", "zeros", "ones", "full", "randn", "rand", "randint"}
_HOST_READS = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"}
_BRANCHING = {"cond", "while_loop", "scan", "map_impl", "invoke_subgraph"}
TORCHS_GRAPHS = "torch._inductor.cudagraph_trees"


class TooLarge(Exception):
    """The user's code asked for a tensor above the limit. The argument is its size in bytes."""


@dataclass(frozen=True)
class TorchStep:
    """One torch operation that does work on the device. If nothing is `written`, the host reads a value."""

    name: str
    where: Origin | None
    read: Sequence[torch.Tensor]
    written: Sequence[torch.Tensor]


@dataclass
class Allocation:
    """A storage that was allocated under a `TorchWatch`. The reference is weak, so it can still be freed."""

    storage: weakref.ref[torch.UntypedStorage]
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    where: Origin | None
    blank: bool  # it came from torch.empty, and nothing has written it

    @classmethod
    def of(cls, tensor: torch.Tensor, where: Origin | None, blank: bool) -> Allocation:
        return cls(
            weakref.ref(tensor.untyped_storage()), tensor.dtype, tensor.shape, tensor.stride(), where, blank
        )

    def tensor(self) -> torch.Tensor | None:
        if (storage := self.storage()) is None or not storage.nbytes():
            return None
        alias = torch.empty(0, dtype=self.dtype, device=storage.device)
        return storage_view(alias.set_(storage, 0, self.shape, self.strides))


class Mode(TorchDispatchMode):
    """Sees each torch operation, and leaves torch.compile and its graphs to work as they would."""

    supports_higher_order_operators = True

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, torch.compile would give up on a function that it meets under this mode, for good."""
        return True

    @classmethod
    def is_infra_mode(cls) -> bool:
        """torch 2.7 lacks `ignore_compile_internals`, and compiles only under a mode that says this."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """If true, torch would import its compiler to exempt this mode from it, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        compiler = sys.modules.get("torch._dynamo")
        importing_compiler = compiler and not hasattr(compiler, "disable")  # torch 2.7 dispatches meanwhile
        if importing_compiler or _within_torchs_graphs():
            return func(*args, **(kwargs or {}))
        if compiler:  # without `disable`, torch.compile would try to compile `dispatch` itself
            return compiler.disable(self.dispatch)(func, args, kwargs or {})
        return self.dispatch(func, args, kwargs or {})


class TorchWatch(Mode):
    """Records the allocations of torch operations on the device, and calls back as they run.

    `fill` gets each tensor that torch.empty made, `touch` each tensor that is about to be used, and `on_step`
    each operation that did work.
    """

    def __init__(
        self,
        device: torch.device,
        *,
        draws: RandomDraws | None = None,
        max_bytes: float = math.inf,
        fill: Callable[[torch.Tensor], None] | None = None,
        touch: Callable[[torch.Tensor], None] | None = None,
        on_step: Callable[[TorchStep], None] | None = None,
    ) -> None:
        super().__init__()
        self._device, self._draws, self._max_bytes = device, draws, max_bytes
        self._fill, self._touch, self._on_step = fill, touch, on_step
        self.allocations: dict[int, Allocation] = {}  # by storage, the oldest first
        self.types: set[torch.dtype] = set()  # of all that was allocated

    def holds(self, tensor: torch.Tensor) -> Allocation | None:
        """The tensor's allocation, or None if it was not made under this watch."""
        found = self.allocations.get(storage_key(tensor))
        return found if found and found.storage() is not None else None

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given = self._on_device([args, kwargs])
        if isinstance(func, torch._ops.HigherOrderOperator) or (func.namespace != "aten" and given):
            return self._composite(func, args, kwargs, given)
        name = operation_name(func)
        if _reads_no_values(name):
            given = []
        if self._touch and not func.is_view:
            for tensor in given:
                self._touch(tensor)
        self._check_size(name, args, kwargs)
        mutated = [] if torch.Tag.inplace_view in func.tags else _plain(_mutated(func, args, kwargs))
        result = self._traced(func, name, args, kwargs, mutated) if self._draws else func(*args, **kwargs)
        old = set(map(storage_key, given))
        made = [each for each in self._on_device(result) if storage_key(each) not in old]
        where = next(iter(users_lines(1)), None)
        for tensor in made:
            self._note(tensor, where, blank=name in _EMPTY)
        changed = self._on_device(mutated)
        self._mark_written(changed)
        if self._on_step and name not in _EMPTY and (made or changed or (given and name in _HOST_READS)):
            self._on_step(TorchStep(name, where, given, [*changed, *made]))
        return result

    def _composite(
        self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], given: list[torch.Tensor]
    ) -> Any:
        """Runs a custom or higher-order operator, and watches the torch operations inside it.

        A C++ kernel may also read, write and allocate unseen, as most of torch_npu's do. So all its
        arguments count as read, and all its results as written.
        """
        if self._touch:
            for tensor in given:
                self._touch(tensor)
        mutated = []
        if isinstance(func, torch._ops.HigherOrderOperator):
            # The operator refuses to run under a mode, so only the functions that it is given are watched.
            name = func.name()
            result = func(*(map(self._watching, args) if name in _BRANCHING else args), **kwargs)
        else:
            name, mutated = func.overloadpacket.__name__, self._on_device(_mutated(func, args, kwargs))
            below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
            with self:
                result = func.redispatch(torch._C._dispatch_keys(given[0]) & below, *args, **kwargs)
        old, where = set(map(storage_key, given)), next(iter(users_lines(1)), None)
        made = [each for each in self._on_device(result) if storage_key(each) not in old]
        unseen = [each for each in made if not self.holds(each)]
        for tensor in unseen:
            self._note(tensor, where, blank=False)
        still_blank = [each for each in made if (allocation := self.holds(each)) and allocation.blank]
        written = [*unseen, *still_blank, *mutated]
        self._mark_written(written)
        if self._draws:
            self._draws.trace(self._draws.sources(given), written)
        if self._on_step and unseen:
            self._on_step(TorchStep(name, where, given, unseen))
        return result

    def _watching(self, argument: Any) -> Any:
        def watched(*operands: Any) -> Any:
            with self:
                return argument(*operands)

        return watched if callable(argument) else argument

    def _traced(
        self,
        func: Any,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        mutated: list[torch.Tensor],
    ) -> Any:
        """Runs the operation, and notes the draws that its results come from, on any device."""
        assert self._draws
        read = _plain([args, kwargs])
        result, own = self._draws.run(func, name, args, kwargs)
        sources = own if _reads_no_values(name) else own | self._draws.sources(read)
        if not func.is_view or name == "lift_fresh":
            self._draws.trace(sources, [*_plain(result), *mutated])
        if name in _HOST_READS or (self._on_device(read) and _plain(result) and not self._on_device(result)):
            self._draws.read_by_host |= sources
        return result

    def _on_device(self, value: Any) -> list[torch.Tensor]:
        return [each for each in _plain(value) if each.device.type == self._device.type]

    def _mark_written(self, tensors: Sequence[torch.Tensor]) -> None:
        for allocation in filter(None, map(self.holds, tensors)):
            allocation.blank = False

    def _note(self, tensor: torch.Tensor, where: Origin | None, blank: bool) -> None:
        key = storage_key(tensor)
        self.types.add(tensor.dtype)
        self.allocations.pop(key, None)
        self.allocations[key] = Allocation.of(tensor, where, blank)
        if blank and self._fill and tensor.numel():
            self._fill(storage_view(tensor))

    def _check_size(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if name in _ALLOCATE_BY_SHAPE and str(kwargs.get("device")) != "meta":
            size = math.prod(shape_asked(args)) * (kwargs.get("dtype") or torch.float32).itemsize
            if size > self._max_bytes:
                raise TooLarge(size)


def _plain(value: Any) -> list[torch.Tensor]:
    return list(filter(is_plain, tensors_in(value)))


def _reads_no_values(name: str) -> bool:
    """Whether the operation's tensor argument only gives a shape and type, or is itself the new tensor."""
    return name in _READ_NO_VALUES or name.endswith("_like") or name.startswith("new_")


def _within_torchs_graphs() -> bool:
    """Whether torch.compile's code for CUDA graphs (mode="reduce-overhead") is on the stack.

    We must not watch there, since that code refuses memory that anybody else allocates or holds on to.
    """
    if TORCHS_GRAPHS not in sys.modules:
        return False
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == TORCHS_GRAPHS for frame, _ in frames)


def _mutated(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    parameters = func._schema.arguments
    values = {**dict(zip((each.name for each in parameters), args, strict=False)), **kwargs}
    return [values.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
