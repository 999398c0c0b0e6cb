"""Which facts could account for the time between a slower and a faster cell, and for how much of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import log, prod

from analysis.formats import grouped
from analysis.results import KernelTime
from analysis.stats.kernel_rules import RULES, WORK_OF, Lead, both


def leads(slow: Sequence[KernelTime], fast: Sequence[KernelTime]) -> list[Lead]:
    """A lead for every fact that moved between two cells.

    Leads that saved no time are included, as they are evidence that their fact does not matter.
    """
    pairs = _pairs(slow, fast)
    found = [*_extra_launches(slow, fast), *(lead for pair in pairs for lead in _of_a_kernel(*pair))]
    if len(slow) > 1 or len(fast) > 1:
        found += _of_a_kernel(_together(slow), _together(fast))
    return found


def _pairs(slow: Sequence[KernelTime], fast: Sequence[KernelTime]) -> list[tuple[KernelTime, KernelTime]]:
    """Pair two cells' kernels by name. If just one goes and just one comes, it was renamed or rewritten."""
    before, after = ({each.name: each for each in own} for own in (slow, fast))
    pairs = [(each, after[name]) for name, each in before.items() if name in after]
    gone, new = (
        [own[name] for name in own if name not in other] for own, other in ((before, after), (after, before))
    )
    return pairs + ([(gone[0], new[0])] if len(gone) == len(new) == 1 else [])


def _extra_launches(slow: Sequence[KernelTime], fast: Sequence[KernelTime]) -> Iterator[Lead]:
    """The time saved by launching less. The launches that went are taken to be the shortest ones."""
    before, after = ({each.name: each.calls for each in own} for own in (slow, fast))
    if (extra := sum(before.values()) - sum(after.values())) <= 0:
        return
    changed = [each for each in slow if each.calls != after.get(each.name)]
    saved_us, left = 0.0, extra
    for each in sorted(changed, key=lambda each: each.us / max(1, each.calls)):
        saved_us += each.us * min(left, each.calls) / max(1, each.calls)
        left -= min(left, each.calls)
    replacing_us = sum(each.us for each in fast if each.calls != before.get(each.name))
    saved_us = min(saved_us, sum(each.us for each in changed) - replacing_us)
    kernel = changed[0].name if len(changed) == 1 and changed[0].name in after else ""
    counts = (before[kernel], after[kernel]) if kernel else (sum(before.values()), sum(after.values()))
    yield Lead("launches", *counts, saved_us=max(0.0, saved_us), kernel=kernel)


def _together(kernels: Sequence[KernelTime]) -> KernelTime:
    """All the kernels as one, with only those facts that can be summed."""
    time_us = sum(each.us for each in kernels)
    facts: dict[str, float] = defaultdict(float)
    for each in kernels:
        for name, value in each.facts.items():
            if name.startswith("busy."):
                facts[name] += value * each.us / (time_us or 1)
            elif name in WORK_OF.values():
                facts[name] += value
    return KernelTime("", 1, time_us, facts=dict(facts))


def _of_a_kernel(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    if not (slow.us > 0 and fast.us > 0):
        return
    gave = slow.us / fast.us
    for lead in (each for rule in RULES for each in rule(slow, fast)):
        share = min(1.0, log(lead.allows) / log(gave)) if lead.allows > 1 and gave > 1 else 0.0
        yield replace(lead, gave=gave, saved_us=share * (slow.us - fast.us), kernel=fast.name)
    yield from _costs(slow, fast)


def _costs(slow: KernelTime, fast: KernelTime) -> Iterator[Lead]:
    """A lead for each of the model's causes of time, with the source line on which it fell most.

    Lines are matched by their text, since their numbers differ between cells.
    """
    after, cores = grouped(fast.parts, lambda each: each.cause), both(slow, fast, "busy_cores")
    programs = prod(slow.launch_grid), prod(fast.launch_grid)
    shared_out = cores[0] / cores[1] if cores[1] > cores[0] else 1.0  # more cores make every cost fall
    for cause, own in grouped(slow.parts, lambda each: each.cause).items():
        stayed_us: dict[str, float] = defaultdict(float)
        for each in after.get(cause, ()):
            stayed_us[each.code] += each.us
        slow_us, fast_us = sum(each.us for each in own), sum(stayed_us.values())
        line = max(own, key=lambda each: each.us - stayed_us[each.code])
        saved_us = max(0.0, shared_out * slow_us - fast_us)
        moved = None if line.line or programs[0] == programs[1] else programs
        yield Lead(cause, slow_us, fast_us, saved_us=saved_us, kernel=slow.name, cost=line, programs=moved)
