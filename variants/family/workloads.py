"""Choosing a family's workloads by name or by fields, and making their tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from variants.errors import DefinitionError, InputError
from variants.family.definition import Family
from variants.origin import blamed_on
from variants.plan import ELEMENT_BYTES, MAX_WORKLOAD_BYTES, Buffer
from variants.sweeps import parse_value, sweep, written

if TYPE_CHECKING:
    import torch


def choose_workloads(family: Family, choices: Sequence[str]) -> dict[str, Any]:
    """Each choice is a name, a group's name, or fields that replace the default's: `batch=4,8,dim=512`."""
    default = next(iter(family.workloads))
    defaults = fields_of(family.workloads[default])
    chosen = {}
    for choice in map(str.strip, choices or [default]):
        if "=" in choice:
            for label, changes in sweep(choice, defaults, parse_value).items():
                with blamed_on(family.origin):
                    chosen[label] = dataclasses.replace(family.workloads[default], **changes)
        elif choice in family.workloads or choice in family.workload_groups:
            names = family.workload_groups.get(choice, [choice])
            chosen |= {name: family.workloads[name] for name in names}
        else:
            raise InputError(
                f"There is no workload {choice!r}. Choose from {_choices(family)}; or give fields, "
                f"such as {written(defaults)}."
            )
    return chosen


def fields_of(workload: Any) -> dict[str, Any]:
    return {field.name: getattr(workload, field.name) for field in dataclasses.fields(workload)}


def declared_buffers(family: Family, workload: Any) -> tuple[Buffer, ...]:
    with blamed_on(family.origin):
        buffers = tuple(family.buffers(workload))
    for buffer in buffers:
        if not isinstance(buffer, Buffer) or buffer.dtype not in ELEMENT_BYTES:
            raise DefinitionError(
                f"{family.origin}: `buffers` returned {buffer!r}. Each must be a Buffer whose type is one of "
                f"{', '.join(ELEMENT_BYTES)}."
            )
        if min(buffer.shape, default=1) < 1:
            raise InputError(
                f"The workload gives {buffer.name} the shape {buffer.shape}. Use positive sizes."
            )
    return buffers


def make_inputs(family: Family, workload: Any, seed: int) -> dict[str, torch.Tensor]:
    """Seeded CPU values for every buffer. Outputs start random too, so an element left unwritten shows."""
    import torch

    buffers = declared_buffers(family, workload)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        with blamed_on(family.origin):
            given = dict(family.inputs(workload)) if family.inputs else {}
        _check_tensors(family, "inputs", given, buffers)
        values = {b.name: given[b.name] if b.name in given else torch.randn(b.shape) for b in buffers}
    return {buffer.name: values[buffer.name].to(getattr(torch, buffer.dtype)) for buffer in buffers}


def expected_outputs(
    family: Family, workload: Any, inputs: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """What each written buffer should hold after one launch, in its own type. The inputs stay as they are."""
    with blamed_on(family.origin):
        outputs = family.reference(workload, {name: tensor.clone() for name, tensor in inputs.items()})
    if not isinstance(outputs, Mapping) or not outputs:
        raise DefinitionError(
            f"{family.origin}: `reference` must return a dictionary of the written buffers."
        )
    _check_tensors(family, "reference", outputs, declared_buffers(family, workload))
    return {name: tensor.to(inputs[name].dtype) for name, tensor in outputs.items()}


def _check_tensors(family: Family, maker: str, tensors: Mapping[str, Any], buffers: Sequence[Buffer]) -> None:
    shapes = {buffer.name: buffer.shape for buffer in buffers}
    for name, tensor in tensors.items():
        shape = tuple(getattr(tensor, "shape", ()))
        if shape != shapes.get(name):
            raise DefinitionError(
                f"{family.origin}: `{maker}` returned {name!r} with shape {shape}, "
                f"but the buffers are {shapes}."
            )


def _choices(family: Family) -> str:
    groups = family.workload_groups
    grouped = {name for names in groups.values() for name in names}
    single = [name for name in family.workloads if name not in grouped]
    return ", ".join(single + [f"{group} ({names[0]} to {names[-1]})" for group, names in groups.items()])


def check_bytes(family: Family, name: str, workload: Any) -> None:
    size = sum(buffer.span * buffer.element_bytes for buffer in declared_buffers(family, workload))
    if size > MAX_WORKLOAD_BYTES:
        raise InputError(
            f"The buffers of workload {name} take {size >> 20:,} MiB; the limit is "
            f"{MAX_WORKLOAD_BYTES >> 20:,} MiB. Choose a smaller one."
        )
