"""The sentences and notes for when the host's times disagree with the device's."""

from collections.abc import Sequence
from math import isfinite, log

from analysis.formats import listed, micros
from analysis.report.phrases import change, factor_name, no_sure_change, speedup, spoken, with_range
from analysis.stats.host import differs, gains_only_on_host
from analysis.stats.records import Attribution, Factor, Ratio, Split

_MOST_NAMED = 4
_OPENING = "That is the device's time. Called from Python, with the host's work and waits,"


def host_sentences(found: Attribution) -> str:
    """What the host's times say, or nothing if they agree with the device's."""
    return f"{_OPENING} {outcome}" if (outcome := _host_outcome(found)) else ""


def host_sentences_of_sweep(series: Sequence[Attribution], names: Sequence[str]) -> str:
    """What the host's times say, for the workload on which they are furthest from the device's."""
    apart = [(found, name) for found, name in zip(series, names, strict=True) if _host_outcome(found)]
    if not apart:
        return ""
    found, name = max(apart, key=lambda each: abs(log(_host_over_device(each[0]))))
    others = [other for _, other in apart if other != name]
    also = f" The two differ for {listed(others, _MOST_NAMED)} too." if others else ""
    outcome = _host_outcome(found, f" for {name}")
    return f"{_OPENING} {outcome}{also}"


def host_note(found: Attribution, name: str) -> str:
    """A toggle's factor by the host's times, for its row in a table, if it differs from the device's."""
    if not found.host or name not in _differing(found):
        return ""
    return f"{speedup(found.host.factors[name])} from Python"


def _host_over_device(found: Attribution) -> float:
    return found.host.speedup / found.speedup if found.host else 1.0


def _differing(found: Attribution) -> list[str]:
    """The toggles whose factor on the host differs from that on the device, the largest on the host first.

    A parameter is left out if the two splits end at different levels of it.
    """
    if not (host := found.host):
        return []
    alike = [
        name
        for name, own in host.factors.items()
        if name in found.factors and own.level == found.factors[name].level
    ]
    names = {name for name in alike if _differ(host.factors[name], found.factors[name])}
    return sorted(
        names.union(gains_only_on_host(found)), key=lambda name: (-host.factors[name].speedup, name)
    )


def _differ(on_host: Factor | Split, on_device: Factor | Split) -> bool:
    """Whether two speedups disagree. They do not if both are lost in the noise."""
    ratios = (Ratio(each.speedup, each.low, each.high) for each in (on_host, on_device))
    return differs(*ratios) and not {on_host.verdict, on_device.verdict}.isdisjoint(("faster", "slower"))


def _host_outcome(found: Attribution, where: str = "") -> str:
    host, names = found.host, _differing(found)
    if not host or not isfinite(host.speedup) or not isfinite(found.speedup):
        return ""
    if not names and not _differ(host, found):
        return ""
    start, end = (micros(found.cell(name).host_us) for name in (host.start, host.end))
    if host.start == host.end:
        return f"no cell is faster than {spoken(found, host.start)}, which takes {start}{where}."
    outcome = change(host.total, found)
    if host.verdict not in ("faster", "slower"):
        outcome = no_sure_change(host.total, found)
    said = f"{spoken(found, host.end)} is {outcome}{where}: {end} against {start}."
    if names and len(host.factors) > 1:
        parts = [
            f"{factor_name(name, host.factors[name])} gives {with_range(host.factors[name])}"
            for name in names
        ]
        said += f" There {listed(parts, _MOST_NAMED)}."
    return said
