"""Triton IR in MLIR's generic form, and what depends on what in it.

That form has one operation a line. Reading it by line takes 5 ms a kernel, where xDSL takes 150.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

_OPERATION = re.compile(r'(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_SIGNATURE = re.compile(r"(.*) : \(([^()]*)\) -> \(?([^()]*?)\)? loc\((.*)\)")
_ATTRIBUTE = re.compile(r'(\w+) = (?:array<\w+:?([^>]*)>|dense<([^>]*)>|"([^"]*)"|@?([^\s,}]+))')
_ARGUMENT = re.compile(r"(%\w+): (\S+) loc")
_SOURCE_LINE = re.compile(r'"kernel\.py":(\d+)')

READS = ("tt.load", "tt.descriptor_load", "tt.index_select_simd")
ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas")
WRITES = ("tt.store", "tt.descriptor_store", *ATOMICS)


@dataclass(frozen=True)
class Type:
    """A "window" is a block pointer or a tensor descriptor, and its shape is the block's."""

    kind: Literal["value", "pointer", "window"]
    element: str  # MLIR's name, such as "bf16"
    shape: tuple[int, ...]


@dataclass(eq=False)
class BasicBlock:
    label: str = ""
    arguments: Sequence[str] = ()
    steps: list[Statement] = field(default_factory=list)

    @property
    def yielded(self) -> Sequence[str]:
        return self.steps[-1].operands


@dataclass(eq=False)
class Statement:
    """One operation."""

    name: str
    operands: Sequence[str]
    results: Sequence[str]
    successors: Sequence[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[list[BasicBlock]] = field(default_factory=list)
    takes: Sequence[Type] = ()
    gives: Sequence[Type] = ()
    line: int = 0
    last_uses: Sequence[str] = ()  # values that nothing needs after it

    def walk(self) -> Iterator[Statement]:
        yield self
        for region in self.regions:
            for block in region:
                for step in block.steps:
                    yield from step.walk()

    def segments(self, values: Sequence[Any]) -> list[list[Any]]:
        """The operands' values in their groups, some of which may be empty."""
        rest = iter(values)
        return [[next(rest) for _ in range(size)] for size in self.attributes["operandSegmentSizes"]]


class Module:
    def __init__(self, text: str) -> None:
        self.types: dict[str, Type] = {}
        root = self._read(text)
        self.steps = list(root.walk())
        functions = root.regions[0][0].steps
        self.functions = {each.attributes["sym_name"]: each.regions[0] for each in functions}
        [self.entry] = (
            each.regions[0] for each in functions if each.attributes["sym_visibility"] == "public"
        )
        self.used = {name for step in self.steps for name in step.operands}
        self._sources: dict[str, list[str]] = defaultdict(list)
        for step in self.steps:
            for names, sources in self._flows(step):
                for name, source in zip(names, sources, strict=True):
                    self._sources[name].append(source)
            for region in step.regions:
                _mark_last_uses(region)

    def pointed_at(self, operations: Sequence[str]) -> set[str]:
        """The kernel's arguments through which operations of these kinds may reach memory."""
        pointers = [step.operands[0] for step in self.steps if step.name in operations]
        found = self._ancestors(pointers, addresses_only=True)
        return {
            name for name in self.entry[0].arguments if name in found and self.types[name].kind != "value"
        }

    def beside_addresses(self) -> frozenset[Statement] | None:
        """The steps that have no bearing on where the kernel writes. None if what it writes has one."""
        roots: list[str] = []
        for step in self.steps:
            if step.name in WRITES:
                values = (1, 2) if step.name == "tt.atomic_cas" else (1,)
                roots += (name for place, name in enumerate(step.operands) if place not in values)
            elif step.name in ("scf.for", "scf.if", "scf.condition", "cf.cond_br"):
                roots += step.operands[: 3 if step.name == "scf.for" else 1]
        needed = self._ancestors(roots)
        idle = {
            step
            for step in self.steps
            if step.results
            and needed.isdisjoint(step.results)
            and not any(inner.name in (*WRITES, "tt.call") for inner in step.walk())
        }
        read = [step.operands[0] for step in self.steps if step.name in READS and step not in idle]
        return None if self._ancestors(read, True) & self.pointed_at(WRITES) else frozenset(idle)

    def _ancestors(self, names: Iterable[str], addresses_only: bool = False) -> set[str]:
        """With `addresses_only`, a pointer comes from pointers alone, unless it is made of an integer."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                sources = self._sources[name]
                pointers = [each for each in sources if addresses_only and self.types[each].kind != "value"]
                waiting += pointers or sources
        return found

    def _flows(self, step: Statement) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
        """Lists of values, each with the list of those that they come from."""
        bodies = [region[0] for region in step.regions if region]
        if step.name == "scf.for":
            index, *carried = bodies[0].arguments
            yield [index], step.operands[:1]
            yield from ((carried, step.operands[3:]), (carried, bodies[0].yielded), (step.results, carried))
        elif step.name == "scf.while":
            test, body = bodies
            yield from ((test.arguments, step.operands), (test.arguments, body.yielded))
            yield from ((body.arguments, test.yielded[1:]), (step.results, test.yielded[1:]))
        elif step.name == "scf.if":
            yield from ((step.results, body.yielded) for body in bodies)
        elif step.name == "tt.call":
            blocks = self.functions[step.attributes["callee"]]
            yield blocks[0].arguments, step.operands
            yield from ((step.results, end.yielded) for end in blocks if not end.steps[-1].successors)
        elif step.name == "tt.func":
            labelled = {block.label: block for block in step.regions[0]}
            for jump in (block.steps[-1] for block in step.regions[0]):
                passed = jump.segments(jump.operands)[1:] if jump.name == "cf.cond_br" else [jump.operands]
                for label, names in zip(jump.successors, passed, strict=False):
                    yield labelled[label].arguments, names
        else:
            sources = [name for inner in step.walk() for name in inner.operands]
            yield from (([name] * len(sources), sources) for name in step.results)

    def _read(self, text: str) -> Statement:
        opened: list[Statement] = []
        for line in map(str.strip, text.split("\n")):
            if line.startswith("^"):
                arguments = {name: _type(spelled) for name, spelled in _ARGUMENT.findall(line)}
                self.types |= arguments
                opened[-1].regions[-1].append(BasicBlock(re.split("[(:]", line)[0], list(arguments)))
                continue
            if line == "}, {":
                opened[-1].regions.append([])
                continue
            if line.startswith("})"):
                step, rest = opened.pop(), line
            elif found := _OPERATION.match(line):
                name, count, operation, operands, successors, rest = found.groups()
                results = [f"{name}#{n}" for n in range(int(count))] if count else _listed(name)
                step = Statement(operation, _listed(operands), results, _listed(successors))
                if rest.endswith("({"):
                    step.attributes, step.regions = _attributes(rest), [[]]
                    opened.append(step)
                    continue
            else:
                continue
            self._finish(step, rest)
            if not opened:
                return step
            region = opened[-1].regions[-1]
            region += [] if region else [BasicBlock()]
            region[-1].steps.append(step)
        raise ValueError("the Triton IR holds no whole module")

    def _finish(self, step: Statement, rest: str) -> None:
        signature = _SIGNATURE.fullmatch(rest)
        assert signature, rest
        attributes, takes, gives, location = signature.groups()
        step.attributes |= _attributes(attributes)
        step.takes, step.gives = ([_type(each) for each in _listed(types)] for types in (takes, gives))
        step.line = int(found[1]) if (found := _SOURCE_LINE.search(location)) else 0
        self.types.update(zip(step.results, step.gives, strict=True))


def _listed(text: str | None) -> list[str]:
    return text.split(", ") if text else []


@functools.cache
def _type(spelled: str) -> Type:
    *sizes, element = re.findall(r"(\d+(?=x)|[a-z]\w*(?=>*$))x?", spelled.replace("x!", "x "))
    if "!" not in spelled:
        return Type("value", element, tuple(map(int, sizes)))
    return Type("window" if "<tensor<" in spelled else "pointer", element, tuple(map(int, sizes)))


def _attributes(text: str) -> dict[str, Any]:
    """Arrays become tuples of integers. All else stays text."""
    return {
        found[1]: tuple(map(int, _listed(found[2].strip())))
        if found[2] is not None
        else found[found.lastindex or 0]
        for found in _ATTRIBUTE.finditer(text)
    }


def _mark_last_uses(region: Sequence[BasicBlock]) -> None:
    """Freeing values early keeps the work in the processor's cache."""
    uses = {
        block: {name: step for step in block.steps for inner in step.walk() for name in inner.operands}
        for block in region
    }
    for block in region:
        shared = {name for other in region if other is not block for name in uses[other]}
        for name in {name for step in block.steps for name in step.results} - shared:
            if last := uses[block].get(name):
                last.last_uses = (*last.last_uses, name)
