"""A kernel's parsed Triton IR, and the dependencies between its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from study.targets.ascend_model.mlir import BasicBlock, Statement, read

READS = ("tt.load", "tt.descriptor_load", "tt.index_select_simd")
ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas")
WRITES = ("tt.store", "tt.descriptor_store", *ATOMICS)


class Module:
    def __init__(self, text: str) -> None:
        root = read(text)
        self.steps = list(root.walk())
        blocks = [block for step in self.steps for region in step.regions for block in region]
        self.types = {name: kind for block in blocks for name, kind in block.arguments.items()}
        # For each step, the values that no later step needs.
        self.last_uses: dict[Statement, list[str]] = defaultdict(list)
        functions = root.regions[0][0].steps
        self.functions = {each.attributes["sym_name"]: each.regions[0] for each in functions}
        [self.entry] = (
            each.regions[0] for each in functions if each.attributes["sym_visibility"] == "public"
        )
        self.used = {name for step in self.steps for name in step.operands}
        self._sources: dict[str, list[str]] = defaultdict(list)
        for step in self.steps:
            self.types.update(zip(step.results, step.result_types, strict=True))
            for names, sources in self._flows(step):
                for name, source in zip(names, sources, strict=True):
                    self._sources[name].append(source)
            for region in step.regions:
                self._mark_last_uses(region)
            if step.name == "tt.annotation":  # a hint such as overflow_mode applies to the value's producer
                self._producer(step).attributes.update(step.attributes)

    def pointed_at(self, operations: Sequence[str]) -> set[str]:
        """The kernel's arguments through which operations of these kinds may reach memory."""
        pointers = [step.operands[0] for step in self.steps if step.name in operations]
        found = self._ancestors(pointers, addresses_only=True)
        return {name for name in self.entry[0].arguments if name in found and self.types[name].is_pointer}

    def steps_unused_by_addresses(self) -> frozenset[Statement] | None:
        """The steps that can be skipped when only the addresses of writes are wanted.

        None if those addresses, or the control flow, depend on a buffer that the kernel itself writes.
        """
        roots: list[str] = []
        for step in self.steps:
            if step.name in WRITES:
                values = (1, 2) if step.name == "tt.atomic_cas" else (1,)
                roots += (name for place, name in enumerate(step.operands) if place not in values)
            elif step.name in ("scf.for", "scf.if", "scf.condition", "cf.cond_br"):
                roots += step.operands[: 3 if step.name == "scf.for" else 1]
        needed = self._ancestors(roots)
        unused = {
            step
            for step in self.steps
            if step.results
            and needed.isdisjoint(step.results)
            and not any(inner.name in (*WRITES, "tt.call") for inner in step.walk())
        }
        loaded = [step.operands[0] for step in self.steps if step.name in READS and step not in unused]
        return None if self._ancestors(loaded, True) & self.pointed_at(WRITES) else frozenset(unused)

    def _ancestors(self, names: Iterable[str], addresses_only: bool = False) -> set[str]:
        """These values and all that they are computed from.

        With `addresses_only`, a value that has pointers among its sources is traced through those alone.
        """
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                sources = self._sources[name]
                pointers = [each for each in sources if addresses_only and self.types[each].is_pointer]
                waiting += pointers or sources
        return found

    def _flows(self, step: Statement) -> Iterator[tuple[Iterable[str], Iterable[str]]]:
        """Pairs of equally long lists: each value in the first comes from its partner in the second."""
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

    def _producer(self, annotation: Statement) -> Statement:
        earlier = reversed(self.steps[: self.steps.index(annotation)])
        return next((step for step in earlier if annotation.operands[0] in step.results), annotation)

    def _mark_last_uses(self, region: Sequence[BasicBlock]) -> None:
        """Freeing values early keeps the work in the processor's cache."""
        uses = {
            block: {name: step for step in block.steps for inner in step.walk() for name in inner.operands}
            for block in region
        }
        for block in region:
            shared = {name for other in region if other is not block for name in uses[other]}
            for name in {name for step in block.steps for name in step.results} - shared:
                if last := uses[block].get(name):
                    self.last_uses[last].append(name)
