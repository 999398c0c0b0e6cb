"""Finding a launcher's tensors, and seeing each as the whole of its memory."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch

from variants.origin import is_users
from variants.plan import Buffer

_LONGEST_NAME = 60
_DEEPEST = 5


def type_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_plain(value: Any) -> bool:
    """Whether it is a tensor with one block of memory."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not value.is_meta and torch._C._has_storage(value)


def storage_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def storage_view(tensor: torch.Tensor) -> torch.Tensor:
    """A view of the tensor's whole storage: in the tensor's shape if it fills the storage, and else flat.

    Autograd does not notice a write to this view.
    """
    storage = tensor.untyped_storage()
    alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
    if tensor.numel() == len(alias) and tensor.detach().permute(order).is_contiguous():
        return alias.as_strided(tensor.shape, tensor.stride(), 0)
    return alias


def buffers_of(tensors: Mapping[str, torch.Tensor]) -> dict[int, tuple[Buffer, torch.Tensor]]:
    """One buffer for each storage, with its memory, by storage key.

    A buffer is the whole storage, since a kernel may reach beyond the view that it was given.
    """
    sharing: dict[int, list[str]] = {}
    for name, tensor in tensors.items():
        sharing.setdefault(storage_key(tensor), []).append(name)
    buffers = {}
    for key, (first, *others) in sharing.items():
        name, memory = "+".join([first, *others]), storage_view(tensors[first])
        if not (memory.dim() and memory.numel()):
            memory = memory.reshape(1) if memory.numel() else memory.new_zeros(1)
        name = name if len(name) <= _LONGEST_NAME else f"{first}+others"
        buffers[key] = Buffer(name, type_name(memory), tuple(memory.shape), memory.stride()), memory
    return buffers


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in a value, through any nesting of tuples, lists, mappings and dataclasses."""
    return [tensor for _, tensor in named_tensors(value, "", functions=False)]


def named_tensors(value: Any, name: str, functions: bool = True) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors that a value holds, or that a function refers to, as its author would name them."""
    for part, item in named_values(value, name, functions):
        if isinstance(item, torch.Tensor):
            yield part, item
        elif hasattr(type(item), "__dlpack__") and hasattr(type(item), "__cuda_array_interface__"):
            yield part, torch.from_dlpack(item)  # CuPy's, for one


def named_values(value: Any, name: str, functions: bool, depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """The value and all that it holds, each with a name such as `args[0]`.

    With `functions`, it also looks into objects, torch modules and the variables that functions refer to.
    """
    yield name, value
    if depth and not isinstance(value, torch.Tensor):
        for part, item in _parts(value, name, functions).items():
            yield from named_values(item, part, functions, depth - 1 if functions else depth)


def _parts(value: Any, name: str, functions: bool) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return {f"{name}[{key!r}]": item for key, item in value.items()}
    if isinstance(value, tuple | list):
        return {f"{name}[{place}]": item for place, item in enumerate(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f"{name}.{each.name}": getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if not functions:
        return {}
    if isinstance(value, torch.nn.Module):
        return {f"{name}.{key}": item for key, item in value.state_dict(keep_vars=True).items()}
    if isinstance(value, torch.optim.Optimizer):
        parameters = (each for group in value.param_groups for each in group["params"])
        return {f"{name}'s gradient {place}": each.grad for place, each in enumerate(parameters, start=1)}
    if isinstance(value, functools.partial):
        arguments = {f"argument {place}": item for place, item in enumerate(value.args, start=1)}
        return {**arguments, **value.keywords, name: value.func}
    if inspect.ismethod(value) or (inspect.isbuiltin(value) and isinstance(value.__self__, torch.Tensor)):
        return {name or "self": value.__self__}
    if _is_users_function(value):
        return _variables(value)
    if inspect.isfunction(value):  # such as torch.compile's or no_grad's, around the user's
        return {name: getattr(value, "__wrapped__", None)}
    if isinstance(value, SimpleNamespace) or _is_users_function(type(value).__init__):
        return {f"{name}.{key}": item for key, item in getattr(value, "__dict__", {}).items()}
    return {}


def _is_users_function(value: Any) -> bool:
    return inspect.isfunction(value) and is_users(value.__code__.co_filename)


def _variables(function: Any) -> dict[str, Any]:
    code, scope = function.__code__, function.__globals__
    found = dict(
        zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    )
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # the variable was never assigned
            continue
    return found | {name: scope[name] for name in code.co_names if name in scope}


def leaves_of(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors whose `grad` a backward pass from these would set."""
    leaves = {id(each): each for each in tensors if each.is_leaf and each.requires_grad}
    pending, seen = [each.grad_fn for each in tensors], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            if (leaf := getattr(node, "variable", None)) is not None:
                leaves[id(leaf)] = leaf
    return list(leaves.values())
