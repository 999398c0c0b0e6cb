"""Launching a plan with the Triton that is installed in this process."""

import atexit
import functools
import hashlib
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from variants.errors import MissingRequirement
from variants.plan import Address, Plan


@functools.cache
def _source_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="ablate-kernels-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def load_kernel(source: str, kernel: str) -> Any:
    """Import generated source through a real file, because `triton.jit` reads its function from one."""
    if importlib.util.find_spec("triton") is None:
        raise MissingRequirement(
            "Triton is not installed. For NVIDIA GPUs and the CPU interpreter, install this package with its "
            "`cuda` extra. For Ascend, install triton-ascend as docs/ascend-card.md says."
        )
    name = f"ablate_kernel_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    path = _source_folder() / f"{name}.py"
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, kernel)


def arguments(plan: Plan, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a launch; `tensors` is keyed by buffer name."""
    pointers = {
        name: _pointer_to(address, tensors[address.buffer]) for name, address in plan.pointers.items()
    }
    return {**pointers, **plan.scalars, **plan.constants, **plan.options}


def compile_only(plan: Plan) -> Any:
    """Compiles the plan without tensors, as if each buffer had just been allocated, and so were aligned."""
    import torch

    pointers = {
        name: _Placeholder(getattr(torch, address.dtype), address.offset_bytes)
        for name, address in plan.pointers.items()
    }
    kernel = load_kernel(plan.source, plan.kernel)
    return kernel.run(
        grid=plan.launch_grid, warmup=True, **pointers, **plan.scalars, **plan.constants, **plan.options
    )


@dataclass(frozen=True)
class _Placeholder:
    """As much of a tensor as Triton looks at when it compiles."""

    dtype: Any
    address: int

    def data_ptr(self) -> int:
        return self.address


def _pointer_to(address: Address, tensor: Any) -> Any:
    """A view of the tensor's memory that starts at this address, and has its type."""
    if not address.offset_bytes and str(tensor.dtype) == f"torch.{address.dtype}":
        return tensor
    import torch

    start = tensor.storage_offset() * tensor.element_size() + address.offset_bytes
    pointer = tensor.new_empty(0, dtype=getattr(torch, address.dtype))
    return pointer.set_(tensor.untyped_storage(), start // pointer.element_size(), (1,))


def launch(plan: Plan, tensors: Mapping[str, Any]) -> Any:
    """Enqueue the kernel once and return what Triton compiled."""
    return bound_launch(plan, tensors)()


def bound_launch(plan: Plan, tensors: Mapping[str, Any]) -> Callable[[], Any]:
    return functools.partial(
        load_kernel(plan.source, plan.kernel)[plan.launch_grid], **arguments(plan, tensors)
    )
