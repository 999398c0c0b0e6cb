"""Which toggles buy more than others, as far as that is firm."""

from math import isfinite

from analysis.formats import listed
from analysis.stats.dependence import buys_nothing
from analysis.stats.host import gains_on_host
from analysis.stats.records import Attribution, Dependence, Factor, Ordering, caveat

LEAD_WORTH_SAYING = 1.05  # where no interval says whether it is sure
_NEARLY_ALL = 0.95


def ranked(found: Attribution) -> list[tuple[str, Factor]]:
    """The toggles that have a factor, the largest first."""
    known = [(n, f) for n, f in found.factors.items() if isfinite(f.speedup) and not caveat(f)]
    return sorted(known, key=lambda item: -item[1].speedup)


def paying_together(found: Attribution) -> list[Dependence]:
    return [each for each in found.dependences if each.kind == "together"]


def has_shares(found: Attribution) -> bool:
    """Shares say nothing if there is a single toggle, or if toggles pay only together."""
    return not found.shares_withheld and len(ranked(found)) > 1 and not paying_together(found)


def tiers(found: Attribution) -> list[list[str]]:
    """The ranked toggles, split wherever all above surely buy more than all below."""
    names, speedups = [name for name, _ in ranked(found)], dict(ranked(found))
    firm = {(o.larger, o.smaller) for o in found.firmness.orderings if o.firm}

    def sure(above: str, below: str) -> bool:
        if found.interval != "none" or found.design == "draws" or found.unsure_cells:
            return (above, below) in firm
        return speedups[above].speedup > LEAD_WORTH_SAYING * speedups[below].speedup

    split = [names[:1]]
    for place in range(1, len(names)):
        if all(sure(above, below) for above in names[:place] for below in names[place:]):
            split.append([])
        split[-1].append(names[place])
    return split


def leaders(found: Attribution) -> list[str]:
    """The toggles that are gains and surely buy more than the rest."""
    first, *rest = tiers(found)
    gains = all(found.factors[name].verdict == "faster" for name in first)
    return first if gains and (rest or len(first) == 1) and not paying_together(found) else []


def leader(found: Attribution) -> str:
    return leaders(found)[0] if len(leaders(found)) == 1 else ""


def changes_buying_no_time(found: Attribution) -> list[str]:
    """The changes that the cell `found.enough` lacks, and those that buy nothing on average or added last."""
    if len(found.diffs) < 2 or found.cells[-1].status != "ok" or not isfinite(found.speedup):
        return []
    if found.is_ladder:  # a step cannot be left out
        return []
    idle = {name for name, f in found.factors.items() if buys_nothing(f) and buys_nothing(f.left_out)}
    needed = {*found.cell(found.enough).on} - (set() if found.unsure_cells else idle)
    return [name for name in found.diffs if name not in needed and name not in gains_on_host(found)]


def firm_order(found: Attribution) -> str:
    """Says that the ranking of three or more factors is firm, or why its first doubtful pair is not."""
    orderings = found.firmness.orderings
    if not orderings or paying_together(found) or found.verdict != "faster":
        return ""
    if all(ordering.firm for ordering in orderings):
        given = ", given the reconstruction" if found.reconstructed else ""
        order = " > ".join(name for name, _ in ranked(found))
        return f"The order {order} is firm{given}." if len(orderings) > 1 else ""
    gains = (o for o in orderings if found.factors[o.larger].verdict == "faster")
    doubtful = (o for o in gains if not (o.firm or o.smaller in changes_buying_no_time(found)))
    return next((_doubt(found, ordering) for ordering in doubtful), "")


def _doubt(found: Attribution, ordering: Ordering) -> str:
    why = "is within the model's error" if found.design == "draws" else "is within the noise"
    if ordering.unsure_cells:
        why = f"rests on {listed(ordering.unsure_cells, 3)}, whose time is in doubt"
    elif ordering.fails_in and ordering.fraction >= _NEARLY_ALL:
        why = f"depends on how {found.firmness.variations[ordering.fails_in[0]].toggle} is written"
    return f"Whether {ordering.larger} or {ordering.smaller} buys more {why}."
