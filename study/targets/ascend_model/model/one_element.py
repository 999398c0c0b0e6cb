"""Which operation on a line goes one element at a time, judged by what the compiler emitted for it."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from study.targets.ascend_model.model.events import Event, ScalarWork
from study.targets.ascend_model.model.ir import Block, IrOperation, Kernel, Value
from study.targets.ascend_model.model.rewrites import Rewrite
from study.targets.ascend_model.model.steering import touches_global_memory
from study.targets.ascend_model.model.weaknesses import uncast

Calls = Mapping[IrOperation, Mapping[Event, int]]
_ACCESSES = ("memref.load", "memref.store", "func.call")
_FEWEST_ELEMENTS = 4  # fewer are single values, not a tile
_MINOR_SHARE = 0.2  # of the largest finding's accesses; a finding with fewer is left out
# In ranking a line's loops, a call or an access to global memory counts as this many accesses to UB.
_SLOW_ACCESS = 3
_SYMBOLS = {"remsi": "`%`", "remui": "`%`", "divsi": "`//`", "divui": "`//`"}
_CLAMPS = {"minsi", "minui", "maxsi", "maxui"}
_SHIFTS = {"shli", "shrsi", "shrui"}
_CONVERSIONS = {"extsi", "extui", "trunci", "index_cast", "index_castui"}
_SCANS = {"addf": "`tl.cumsum`", "addi": "`tl.cumsum`", "mulf": "`tl.cumprod`", "muli": "`tl.cumprod`"}
# By how the name of a library routine starts.
_ROUTINES = {
    "vsel": "a select",
    "vcmp": "a comparison",
    "vcast": "a cast",
    "vadd": "an addition",
    "vsub": "a subtraction",
    "vmul": "a multiplication",
    "vdiv": "a division",
    "reduce": "a reduction",
    "broadcast": "a broadcast",
    "transpose": "a transpose",
    "arange": "`tl.arange`",
    "copy": "a copy",
    "deinterleave": "a copy",
    "load": "a load",
    "store": "a store",
}


@dataclass(frozen=True)
class Finding:
    operation: str  # a noun phrase
    rewrite: Rewrite = Rewrite.UNKNOWN
    in_global_memory: bool = False


def one_element_operation(kernel: Kernel, line: int, calls: Calls | None = None) -> str:
    """The line's main one-element operation, such as "integer `%`", or "" if there is none.

    With a trace's `calls`, loops inside the vendor's library are found too.
    """
    return next((finding.operation for finding in findings(kernel, line, calls or {})), "")


def findings(kernel: Kernel, line: int, calls: Calls) -> list[Finding]:
    """The line's one-element operations, by falling number of accesses. Minor ones are left out."""
    origins = _origins(kernel)
    accesses: Counter[Finding] = Counter()
    for loop in _compiler_made_loops(kernel.body, line):
        if finding := _finding_for_loop(loop, origins):
            accesses[finding] += _accesses(loop, origins)
    for call, events in calls.items():
        if call.line == line and (made := _accesses_inside(call, events, origins)):
            accesses[_finding_for_routine(call, origins)] += made
    most = max(accesses.values(), default=0)
    return [finding for finding, made in accesses.most_common() if made >= most * _MINOR_SHARE]


@functools.lru_cache(4)
def _origins(kernel: Kernel) -> dict[Value, IrOperation]:
    return {result: maker for maker in kernel.body.walk() for result in maker.results}


def _compiler_made_loops(block: Block, line: int) -> Iterator[IrOperation]:
    """The loops whose accesses all come from this line. A user's loop has its body on other lines."""
    for operation in block.operations:
        lines = {part.line for part in operation.walk() if part.name in (*_ACCESSES, "scf.for")}
        if operation.name == "scf.for" and lines == {line}:
            yield operation
        else:
            for region in operation.regions:
                yield from _compiler_made_loops(region, line)


def _accesses(operation: IrOperation, origins: Mapping[Value, IrOperation]) -> int:
    if operation.name in _ACCESSES:
        return _SLOW_ACCESS if operation.name == "func.call" or touches_global_memory(operation) else 1
    inside = sum(_accesses(part, origins) for region in operation.regions for part in region.operations)
    if operation.name != "scf.for":
        return inside
    longest = max((size or 1 for value in operation.inputs() for size in value.shape), default=1)
    return inside * (_constant(operation.operands[1], origins) or longest)


def _constant(value: Value, origins: Mapping[Value, IrOperation]) -> int | None:
    maker = origins.get(value)
    return maker.attributes["value"] if maker and maker.name == "arith.constant" else None


def _dependents(loop: IrOperation, starts: Iterable[Value]) -> list[IrOperation]:
    """The operations of a loop that depend on these values."""
    reached, found = set(starts), []
    for part in loop.walk():
        if not reached.isdisjoint(part.operands):
            reached.update(part.results)
            found.append(part)
    return found


def _arithmetic(operations: Iterable[IrOperation]) -> list[str]:
    names = (each.name.partition(".")[2] for each in operations if each.name.startswith(("arith.", "math.")))
    return [name for name in dict.fromkeys(names) if name not in _CONVERSIONS]


def _tiles(call: IrOperation, origins: Mapping[Value, IrOperation]) -> list[Value]:
    return [uncast(value, origins) for value in call.operands if value.space]


def _finding_for_loop(loop: IrOperation, origins: Mapping[Value, IrOperation]) -> Finding | None:
    """What this loop does one element at a time. None if it works on whole rows."""
    parts = [part for part in loop.walk() if part.name in _ACCESSES]
    calls = [part for part in parts if part.name == "func.call"]
    by_rows = any(tile.elements != 1 for call in calls for tile in _tiles(call, origins)[:1])
    if access := next(filter(touches_global_memory, parts), None):
        return None if by_rows else _finding_for_address(loop, access, origins)
    loads = [part for part in parts if part.name == "memref.load"]
    if loads and any(part.name == "memref.store" and part.operands[1].elements != 1 for part in parts):
        return _finding_for_arithmetic(loop, loads)
    if calls:
        return None if by_rows else _finding_for_routine(calls[-1], origins)
    return _finding_for_arithmetic(loop, loads) if loads else None


def _finding_for_address(
    loop: IrOperation, access: IrOperation, origins: Mapping[Value, IrOperation]
) -> Finding:
    """Names a slow access by what makes its address change from one element to the next."""
    loops = [each for each in loop.walk() if each.name == "scf.for" and access in each.walk()]
    steps = _address_steps(access, loops[-1:])
    names = _arithmetic(steps)
    is_load = access.name == "memref.load" or access.attributes.get("callee", "").startswith("load")
    # The last operand of a store says how it combines with what is there.
    is_atomic = not is_load and access.name == "func.call" and _constant(access.operands[-1], origins)
    kind = "a load" if is_load else "an atomic update" if is_atomic else "a store"
    if any(step.name == "memref.load" for step in steps):
        rewrite = Rewrite.GATHER if is_load else Rewrite.UNKNOWN if is_atomic else Rewrite.SCATTER
        return Finding(f"{kind} through a tile of indices", rewrite, True)
    if symbols := sorted({_SYMBOLS[name] for name in names if name in _SYMBOLS}):
        return Finding(f"{kind} with {' and '.join(symbols)} in its address", Rewrite.DIVIDED_ADDRESS, True)
    if _CLAMPS.intersection(names):
        return Finding(f"{kind} with a clamped address", Rewrite.CLAMPED_ADDRESS, True)
    across = _address_steps(access, loops)
    if _is_evenly_spaced(across) and any(_subtracts_constant(step, origins) for step in across):
        return Finding(f"{kind} with a negative offset", Rewrite.NEGATIVE_OFFSET, True)
    return Finding(f"{kind} whose address is computed for each element", Rewrite.PLAIN_ADDRESS, True)


def _address_steps(access: IrOperation, loops: list[IrOperation]) -> list[IrOperation]:
    """The operations that compute the access's address from the counters of these nested loops."""
    needed, steps = {value for value in access.operands if value.space == "gm"}, []
    for part in reversed(_dependents(loops[0], (each.regions[0].arguments[0] for each in loops))):
        if not needed.isdisjoint(part.results):
            needed.update(part.operands)
            steps.append(part)
    return steps


def _is_evenly_spaced(steps: list[IrOperation]) -> bool:
    """Whether the address only grows by a fixed amount with each counter."""
    varying = {value for step in steps for value in step.results}
    falls = any(step.name == "arith.subi" and step.operands[1] in varying for step in steps)
    squares = any(step.name == "arith.muli" and varying.issuperset(step.operands) for step in steps)
    return {"addi", "subi", "muli"}.issuperset(_arithmetic(steps)) and not falls and not squares


def _subtracts_constant(step: IrOperation, origins: Mapping[Value, IrOperation]) -> bool:
    sign = {"arith.addi": 1, "arith.subi": -1}.get(step.name, 0)
    return sign * (_constant(step.operands[-1], origins) or 0) < 0


def _finding_for_arithmetic(loop: IrOperation, loads: list[IrOperation]) -> Finding:
    work = _dependents(loop, (load.results[0] for load in loads))
    names = _arithmetic(work)
    stores = [part for part in work if part.name == "memref.store"]
    integer_bits = max((load.results[0].bits for load in loads if not load.results[0].is_float), default=0)
    counters = {each.regions[0].arguments[0] for each in loop.walk() if each.name == "scf.for"}
    # A place is a memref and its indices.
    read, written = {load.operands for load in loads}, {store.operands[1:] for store in stores}
    data = {value for part in (*loads, *work) for value in part.results}
    # The places written whose indices do not depend on loaded data.
    stepping = [place for place in written if data.isdisjoint(place)]
    # A scan reads one element of the buffer that it writes, and writes another.
    if any(at[0] is place[0] and at != place for at in read for place in stepping):
        # A combining function of the user's has lines of its own.
        if len(names) != 1 or names[0] not in _SCANS or any(part.line != loop.line for part in work):
            return Finding("`tl.associative_scan`")
        if integer_bits == 64:
            return Finding(f"{_SCANS[names[0]]} of 64-bit integers", Rewrite.WIDE_SCAN)
        return Finding(_SCANS[names[0]], Rewrite.SCAN)
    # A reduction reads and writes the same place, which stays fixed over one of the loops.
    if totals := [place for place in stepping if place in read and not counters.issubset(place)]:
        if len(totals) == 2 and integer_bits and not any(load.results[0].is_float for load in loads):
            return Finding("`tl.argmax` or `tl.argmin` of integers", Rewrite.ARGMAX)
        if len(totals) == 1 and integer_bits == 64:
            return Finding("a reduction of 64-bit integers", Rewrite.WIDE)
    elif {"mulsi_extended", "mului_extended"}.intersection(names):
        return Finding("the high half of a product (`tl.umulhi`, which `tl.rand` uses)")
    elif names == ["cmpi"]:
        rewrite = Rewrite.WIDE if integer_bits == 64 else Rewrite.COMPARISON
        return Finding(f"a comparison of {integer_bits}-bit integers", rewrite)
    elif {"remsi", "remui"}.intersection(names):
        if integer_bits == 64:
            return Finding("64-bit integer `%`", Rewrite.WIDE_REMAINDER)
        return Finding("integer `%`", Rewrite.REMAINDER)
    elif integer_bits == 64:
        return Finding("64-bit integer arithmetic", Rewrite.WIDE)
    elif len(names) == 1 and names[0] in _SHIFTS:
        return Finding("a shift by a different amount in each lane", Rewrite.SHIFT)
    return Finding(f"the compiler's loop of `{'`, `'.join(names)}`" if names else "a copy within UB")


def _accesses_inside(
    call: IrOperation, events: Mapping[Event, int], origins: Mapping[Value, IrOperation]
) -> int:
    """The number of scalar accesses that a library call makes, if it has at least one for each element.

    Otherwise 0: a routine may take just a few elements singly, as a reduction does with its last ones.
    """
    scalars = [(event.kind, times) for event, times in events.items() if isinstance(event, ScalarWork)]
    made = sum(times for kind, times in scalars if kind.startswith(("ub", "gm")))
    tiles = [tile for tile in _tiles(call, origins)[:2] if tile.space == "ub"]
    elements = max((math.prod(size or 1 for size in tile.shape) for tile in tiles), default=0)
    return made if made >= max(elements, _FEWEST_ELEMENTS) else 0


def _finding_for_routine(call: IrOperation, origins: Mapping[Value, IrOperation]) -> Finding:
    routine, is_global = call.attributes["callee"], touches_global_memory(call)
    if routine.startswith("flip"):
        return Finding("`tl.flip`", Rewrite.FLIP)
    kind = next((words for start, words in _ROUTINES.items() if routine.startswith(start)), "")
    named = kind or f"the library's `{routine}`"
    tiles = [tile for tile in _tiles(call, origins) if tile.space == "ub"]
    if any(_is_strided(tile, origins) for tile in tiles):
        return Finding(f"{named} on a strided tile", Rewrite.STRIDED, is_global)
    if not is_global and any(tile.bits == 64 and not tile.is_float for tile in tiles):
        return Finding(f"{named} on 64-bit integers", Rewrite.WIDE)
    return Finding(f"{kind} (`{routine}`)" if kind else named, in_global_memory=is_global)


def _is_strided(tile: Value, origins: Mapping[Value, IrOperation]) -> bool:
    """Whether no two of its elements are neighbours in UB. A single element is judged by its whole tile."""
    while tile.elements == 1 and tile in origins and origins[tile].operands[0].space:
        tile = origins[tile].operands[0]
    strides = [stride for size, stride in zip(tile.shape, tile.strides, strict=True) if size != 1]
    return bool(strides) and all(stride and stride > 1 for stride in strides)
