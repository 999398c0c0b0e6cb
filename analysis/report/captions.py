"""What a grid's numbers are, in the words that every caption and sentence uses."""

import re
from collections.abc import Sequence
from math import isfinite

from analysis.formats import between, distinct, listed, percent, plural, ratio, span, times
from analysis.stats.contrasts import CONFIDENCE, SENSITIVITY_PERCENTILES
from analysis.stats.records import Attribution, Factor, Gain, Ratio, Share

_LONGEST_SLUG = 60


def interval_name(found: Attribution) -> str:
    names = {"confidence": f"{CONFIDENCE:.0%} confidence interval", "sensitivity": "sensitivity range"}
    return names.get(found.interval, "no interval")


def interval_heading(found: Attribution) -> str:
    return {"confidence": f"{CONFIDENCE:.0%} CI", "sensitivity": "sensitivity range"}.get(
        found.interval, "interval"
    )


def interval_method(found: Attribution) -> str:
    repeats = plural(found.repeats, found.design.removesuffix("s"))
    if found.interval == "sensitivity":
        low, high = SENSITIVITY_PERCENTILES
        return f"sensitivity ranges: {low}th to {high}th percentile of {repeats}"
    return f"{interval_name(found)}s over {repeats}" if found.interval == "confidence" else "no intervals"


def origin(found: Attribution) -> str:
    """The kind of number and where it is from: 'Measured on NVIDIA H100 (cuda)'."""
    place = (
        f"{found.device} ({found.target})" if found.device and found.target else found.device or found.target
    )
    if not place:
        return f"{found.kind.capitalize()} times"
    joint = {"measured": "on", "estimated": "for"}.get(found.kind, "times from")
    return f"{found.kind.capitalize()} {joint} {place}"


def setting(found: Attribution, *, workload: bool = True) -> str:
    parts = [
        origin(found),
        f"workload {found.workload}" if workload and found.workload else "",
        f"{found.cache} cache" if found.cache else "",
        f"{listed(found.held_on)} held on" if found.held_on else "",
        "partial run" if found.partial else "",
    ]
    return ", ".join(filter(None, parts))


def settings(attributions: Sequence[Attribution]) -> list[str]:
    return list(dict.fromkeys(setting(found, workload=False) for found in attributions))


def caption(found: Attribution) -> str:
    return f"{setting(found)}; {interval_method(found)}."


def bounds(value: Ratio) -> str:
    low, high = ratio(value.low), ratio(value.high)
    return between(value.low, value.high) if low == high and value.low >= 1.1 else span(low, high)


def with_interval(value: Ratio, found: Attribution) -> str:
    ranged = f" ({interval_name(found)} {bounds(value)})" if isfinite(value.low) else ""
    return times(value.speedup) + ranged


def with_share(value: Share) -> str:
    return times(value.speedup) + (f" ({percent(value.share)})" if isfinite(value.share) else "")


def remark(credit: Factor | Gain) -> str:
    """The verdict, unless it is the plain gain that the number already shows."""
    return "" if credit.verdict == "faster" else credit.verdict


def file_suffixes(attributions: Sequence[Attribution]) -> list[str]:
    if len(attributions) == 1:
        return [""]
    slugs = [
        re.sub(r"[^A-Za-z0-9]+", "-", a.label)[:_LONGEST_SLUG].strip("-") or "grid" for a in attributions
    ]
    return distinct([f"-{slug}" for slug in slugs], "-{}")
