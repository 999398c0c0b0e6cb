"""Turning a cell into launch plans."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from variants.cells import Cell
from variants.errors import DefinitionError, UnsupportedInput
from variants.family.definition import Family
from variants.family.grid import check_dialect
from variants.family.pieces import Layer, owner_of
from variants.family.render import render
from variants.family.toggle import Context, Toggle, Variation
from variants.family.workloads import declared_buffers
from variants.origin import blamed_on
from variants.plan import Buffer, Dialect, Plan, Scalar


@dataclass(frozen=True)
class Machine:
    dialect: Dialect
    cores: int


def candidate_plans(
    family: Family,
    workload: Any,
    cell: Cell,
    machine: Machine,
    *,
    tile: int | None = None,
    variation: Variation | None = None,
    buffers: Sequence[Buffer] | None = None,
) -> Iterator[Plan]:
    """One plan per tile, best first; take the first that fits. Raises `UnsupportedInput` if there is none.

    With `tile`, only that one is tried. `buffers` are a caller's own, whose layout no toggle may change.
    """
    check_dialect(family, cell, machine.dialect)
    toggles = [family.toggle(name) for name in cell]
    layers: list[Layer] = [family, *toggles, *([variation] if variation else [])]
    laid_out = _lay_out(buffers or declared_buffers(family, workload), layers, fixed=buffers is not None)
    context = Context(workload, machine.dialect, machine.cores, laid_out)
    refusal, served = "", False
    for size in [tile] if tile else _sizes("tiles", layers, context):
        tiled = dataclasses.replace(context, tile=size)
        if reason := _refusal(toggles, tiled):
            refusal = refusal or reason
            continue
        served = True
        yield _plan(family, cell, layers, tiled)
    if not served:
        raise UnsupportedInput(refusal)


def _plan(family: Family, cell: Cell, layers: Sequence[Layer], context: Context) -> Plan:
    values = {"TILE": context.tile, **_merged("arguments", layers, context)}
    kernel = render(family, cell, layers, context, values)
    return Plan(
        kernel=kernel.name,
        source=kernel.source,
        launch_grid=_sizes("launch_grid", layers, context),
        buffers=tuple(context.buffers.values()),
        scalars={name: values[name] for name in kernel.scalars},  # type: ignore[misc]
        constants={name: values[name] for name in kernel.constants},
        options=_merged("options", layers, context),
        tile=context.tile,
    )


def _evaluate(layer: Layer, part: str, context: Context) -> Any:
    value = getattr(layer, part, None)
    with blamed_on(layer.origin):
        return value(context) if callable(value) else value


def _sizes(part: str, layers: Sequence[Layer], context: Context) -> tuple[int, ...]:
    """The `tiles` or the `launch_grid` of the layer that owns that part."""
    offers = [(layer, _evaluate(layer, part, context)) for layer in layers]
    owner, sizes = owner_of(f"`{part}`", [offer for offer in offers if offer[1] is not None] or offers[:1])
    whole = isinstance(sizes, list | tuple) and all(type(size) is int and size > 0 for size in sizes)
    if not whole or not sizes or (part == "launch_grid" and len(sizes) > 3):
        raise DefinitionError(
            f"{owner.origin}: `{part}` gave {sizes!r}; it must list positive whole numbers."
        )
    return tuple(sizes)


def _merged(part: str, layers: Sequence[Layer], context: Context) -> dict[str, Scalar]:
    """The `arguments` or the `options` of all layers. Each name has its own owner."""
    offers: dict[str, list[tuple[Layer, Scalar]]] = {}
    for layer in layers:
        values = _evaluate(layer, part, context) or {}
        if not isinstance(values, Mapping) or not all(isinstance(v, Scalar) for v in values.values()):
            raise DefinitionError(f"{layer.origin}: `{part}` must give a dictionary of numbers or strings.")
        for name, value in values.items():
            offers.setdefault(name, []).append((layer, value))
    return {name: owner_of(f"`{name}`", offered)[1] for name, offered in offers.items()}


def _refusal(toggles: Sequence[Toggle], context: Context) -> str | None:
    for toggle in toggles:
        if reason := _evaluate(toggle, "refuses", context):
            return f"{toggle.name} cannot serve this input: {reason}"
    return None


def _lay_out(buffers: Sequence[Buffer], layers: Sequence[Layer], fixed: bool) -> dict[str, Buffer]:
    """The buffers in the toggles' `layouts`. Those that are `fixed` are only checked against them."""
    by_name = {buffer.name: buffer for buffer in buffers}
    offers: dict[str, list[tuple[Layer, Sequence[int]]]] = {}
    for layer in layers:
        for name, order in getattr(layer, "layouts", {}).items():
            axes = list(range(len(by_name[name].shape))) if name in by_name else None
            if not isinstance(order, list | tuple) or sorted(order) != axes:
                ranks = ", ".join(f"{buffer.name} has {len(buffer.shape)}" for buffer in buffers)
                raise DefinitionError(
                    f"{layer.origin}: `layouts` gives {name!r} the order {order!r}. "
                    f"Name a buffer and list each of its axes once: {ranks}."
                )
            offers.setdefault(name, []).append((layer, tuple(order)))
    for name, offered in offers.items():
        owner, order = owner_of(f"the layout of {name}", offered)
        buffer = by_name[name]
        if not fixed:
            by_name[name] = Buffer.dense(name, buffer.dtype, buffer.shape, order)
        elif buffer.shape[order[-1]] > 1 and buffer.strides[order[-1]] != 1:
            raise UnsupportedInput(
                f"{owner.name} cannot serve this input: {name} has strides {buffer.strides}, "
                f"and its axis {order[-1]} should have stride 1."
            )
    return by_name
