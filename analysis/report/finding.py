"""Says in sentences what one grid's times show. The first sentence can be quoted alone.

No sentence claims more than is firm. Most numbers are left to the tables.
"""

from math import isfinite, log, prod

from analysis.formats import as_given, listed, times
from analysis.report.answer_tables import comparable_published
from analysis.report.captions import setting
from analysis.report.diff_sentences import (
    advice_to_split,
    ends_at_the_new_version,
    new_version_sentence,
    no_time_bought,
)
from analysis.report.host import host_sentences
from analysis.report.notes import lacking_cells, orders_matter, orders_used
from analysis.report.phrases import (
    cell_time,
    change,
    no_sure_change,
    shown_time,
    speedup,
    spoken,
    stated_range,
    with_range,
)
from analysis.report.ranking import (
    LEAD_WORTH_SAYING,
    changes_buying_no_time,
    firm_order,
    leaders,
    paying_together,
    ranked,
)
from analysis.report.reasons import cost_sentences, fact_words
from analysis.report.trust import trust
from analysis.stats.dependence import CLEAR_STEP, buys_nothing
from analysis.stats.host import gains_only_on_host
from analysis.stats.records import Attribution, Dependence, Factor, Gain

_SWING_WORTH_SAYING = 1.2
_SEVERAL_TIMES = 3
_MOST_OF, _ALL_OF = 0.6, 0.95  # shares of the total
_CLEAR_LEAD = 1.25  # of one share over the next
_GAIN_WORTH_SAYING = 1.02
_MOST_NAMED = 5
_MOST_DEPENDENCES = 2
_NO_GAIN = {
    "slower": ("slows it down", "slow it down"),
    "depends": (
        "pays in the fastest cell, but not on average",
        "pay in the fastest cell, but not on average",
    ),
    "unresolved": ("is unresolved", "are unresolved"),
    "either way": ("could go either way", "could go either way"),
    "no change": ("changes nothing", "change nothing"),
    "kept": ("stays as in the baseline", "stay as in the baseline"),
    "no effect": ("has no effect", "have no effect"),
    "not identifiable": ("is not identifiable", "are not identifiable"),
}


def finding(found: Attribution) -> list[str]:
    """A few sentences about one grid, then its cautions and its setting."""
    return [*sentences(found), *trust([found]), *found.cautions, f"{setting(found)}."]


def sentences(found: Attribution) -> list[str]:
    answer = found.answer
    coupled = [_dependence(each) for each in answer.dependences[:_MOST_DEPENDENCES]]
    if not found.best:
        said = ["No cell has a time."]
    elif found.is_ladder:
        said = [new_version_sentence(found), _total(found), host_sentences(found)]
        said += [_largest_step(found), orders_used(found), lacking_cells(found)]
    elif found.anchored:
        said = [new_version_sentence(found), _headline(answer), _no_gains(answer), no_time_bought(answer)]
        said += [firm_order(answer), *coupled, _best(answer), _missing_times(answer)]
    else:
        totals, on_host = [_headline(found), _no_gains(found)], host_sentences(found)
        said = [*totals, on_host, *coupled] if on_host else [*coupled, *totals]
        if found.diffs or not isfinite(found.speedup):
            said = [new_version_sentence(found), *totals, on_host, no_time_bought(found), *coupled]
        # A table that leaves out one toggle at a time has no baseline, so what it does show comes first.
        said.insert(0 if found.cell(found.start).status == "missing" else len(said), _single_steps(found))
        said += [_published(found), firm_order(found)]
        said += [_best(found) or _swing(found), _missing_times(found)]
    return list(
        filter(None, [advice_to_split([found]), _unexplained(found), *said, *cost_sentences([found])])
    )


def _unexplained(found: Attribution) -> str:
    """The measured speedup, if the model misses it by too much to be anchored to it."""
    given_us = {each.cell: each.us for each in found.anchors} if found.not_anchored else {}
    last = max(given_us, key=lambda name: len(found.cell(name).on), default=found.start)
    if found.start not in given_us or last == found.start:
        return ""
    measured = _by_the_anchors(found, last, given_us[found.start] / given_us[last])
    return f"{measured} The model cannot split that, so the rest is only its own estimate."


def _by_the_anchors(found: Attribution, cell: str, gain: float) -> str:
    outcome = (
        "no faster" if gain == 1 else f"{times(max(gain, 1 / gain))} {'slower' if gain < 1 else 'faster'}"
    )
    return f"By the {found.anchor_word} times, {spoken(found, cell)} is {outcome}."


def total_sentences(found: Attribution) -> list[str]:
    """The total speedup of a diff: on the device, and on the host if that differs."""
    return list(filter(None, (new_version_sentence(found) or _total(found), host_sentences(found))))


def brief_sentences(found: Attribution) -> list[str]:
    """For a grid that stands beside others, with its factors and times in a table."""
    if found.anchors or not found.best:
        return sentences(found)
    best = _best(found) if found.best_is_better else ""
    return list(filter(None, (_total(found), best, _missing_times(found), *cost_sentences([found]))))


def _headline(found: Attribution) -> str:
    """The first sentence: which toggles buy the speedup, if that is firm, or else only how large it is."""
    factors, top = dict(ranked(found)), leaders(found)
    if found.verdict != "faster" or len(factors) < 2 or found.levels or paying_together(found):
        return _total(found)
    whole = f"{speedup(found.total)} speedup{stated_range(found.total, found)}"
    whole = f"the estimated {whole}" if found.design == "draws" else f"the {whole}"
    if found.is_given(found.start, found.end):
        whole = f"the {found.anchor_word} {times(found.speedup)}"

    gains = _only_gains(found)
    if len(top) == 1 and gains != top:
        least = min(factors[top[0]].speedup, factors[top[0]].low)  # min ignores a NaN in second place
        if least > found.speedup**_MOST_OF:
            return f"{top[0]} buys most of {whole}."
    if gains:
        return f"{listed(gains, _MOST_NAMED)} {'buy' if gains[1:] else 'buys'} all of {whole}."
    rest = [name for name in factors if name not in top]
    if len(top) == 1 and factors[top[0]].speedup > factors[rest[0]].speedup ** _CLEAR_LEAD:
        return f"{top[0]} buys the largest part of {whole}."
    if len(top) < 2:
        return _total(found)
    what = f"more than {listed(rest, 3)}"
    if factors[top[-1]].low > _SEVERAL_TIMES * factors[rest[0]].speedup:
        what = f"several times what {listed(rest, 3)} {'do' if rest[1:] else 'does'}"
    return f"Of {whole}, {listed(top, _MOST_NAMED)} each buy {what}."


def _only_gains(found: Attribution) -> list[str]:
    """The toggles that buy the whole speedup, if the others surely buy nothing."""
    gains = {n: f for n, f in ranked(found) if not buys_nothing(f) or f.verdict == "depends"}
    sure = not found.unsure_cells and all(factor.verdict == "faster" for factor in gains.values())
    whole = prod(factor.speedup for factor in gains.values()) >= found.speedup**_ALL_OF
    return list(gains) if sure and whole and len(gains) < len(ranked(found)) else []


def _total(found: Attribution) -> str:
    start, end = found.cell(found.start), found.cell(found.end)
    if start.name == end.name and start.status == "ok":
        fastest = found.levels and found.best == start.name
        why = "no cell is faster" if fastest else "there is no speedup to share"
        return f"{start.name} takes {cell_time(start)}, and {why}."
    if not isfinite(found.speedup):
        untimed = start if start.status != "ok" else end
        return f"{untimed.name} has no time ({untimed.status}), so the total speedup is unknown."
    if found.is_given(start.name, end.name):
        return _by_the_anchors(found, end.name, round(found.speedup, 9))
    estimated = "an estimated " if found.design == "draws" else ""
    outcome = estimated + change(found.total, found)
    if found.verdict == "no change":
        outcome = f"no faster, at {estimated}{speedup(found.total)}{stated_range(found.total, found)}"
    elif found.verdict not in ("faster", "slower"):
        outcome = no_sure_change(found.total, found, estimated)
    return f"{_subject_and_verb(found)} {outcome}: {cell_time(end)} against {cell_time(start)}."


def _subject_and_verb(found: Attribution) -> str:
    if found.diffs and found.cells[-1].status == "ok" and ends_at_the_new_version(found):
        return "The new version is"
    if found.levels and found.best == found.end:
        return f"The fastest cell, {found.end}, is"
    added = {*found.cell(found.end).on} - {*found.cell(found.start).on}
    if len(added) == len(found.toggles) > 2:
        return f"All {len(added)} toggles together make it"
    return f"{found.end} is"


def dependence_claims(found: Attribution) -> list[str]:
    return [f"{_dependence_claim(each)}." for each in found.dependences]


def _dependence_claim(each: Dependence) -> str:
    first, *partners = each.toggles
    if each.kind == "together":
        return f"{listed(each.toggles)} pay only together"
    if each.kind == "helped":
        return f"{first} pays with {listed(partners)}, but not alone"
    return f"{first} pays alone, but not with {listed(partners)}"


def _dependence(each: Dependence) -> str:
    slower = each.alone.speedup < 1 / CLEAR_STEP and not each.alone.high >= 1
    if each.kind == "together":
        evidence = f"{'each alone is slower' if slower else 'none helps alone'}, but together they give "
        evidence += with_range(each.joint)
        if isfinite(each.on_top.speedup):
            evidence += f", and {with_range(each.on_top)} on top of the rest"
    else:
        alone = change(each.alone) if slower or each.kind == "hurt" else "no faster"
        evidence = f"it is {alone} alone and {change(each.with_partners)} on top of "
        evidence += "them" if each.toggles[2:] else each.toggles[1]
        if isfinite(each.on_top.speedup) or each.kind == "hurt":  # else their joint gain is the total
            evidence += f", and together they give {speedup(each.joint)}"
    said = f"{_dependence_claim(each)}: {evidence}."
    if fact := each.fact:
        words, _, shown = fact_words(fact.name)
        said += (
            f" The cause may be {words}: {shown(fact.slow_value)} in {fact.slow_cell}, "
            f"against {shown(fact.quick_value)} in {fact.quick_cell}."
        )
    return said


def _published(found: Attribution) -> str:
    marks = comparable_published(found)
    if (
        found.not_anchored
        or not {found.start, found.end} <= marks.keys()
        or not isfinite(found.published_speedup)
    ):
        return ""
    ends = listed([as_given(marks[name].us) for name in (found.start, found.end)])
    return f"The published times are {ends} µs, {times(found.published_speedup)}."


def _single_steps(found: Attribution) -> str:
    """What each toggle costs when left out, or gives alone, if no whole order has times."""
    if found.orders.count or len(found.factors) < 2:
        return ""
    for template, step in (("Removing {} costs {}", "left_out"), ("Alone, {} gives {}", "alone")):
        steps = {name: getattr(factor, step) for name, factor in found.factors.items()}
        known = [name for name, ratio in steps.items() if isfinite(ratio.speedup)]
        if known:
            first, *rest = sorted(known, key=lambda name: -steps[name].speedup)
            others = (f"{name} {with_range(steps[name])}" for name in rest)
            return f"{listed([template.format(first, with_range(steps[first])), *others], 4)}."
    return ""


def _no_gains(found: Attribution) -> str:
    """Sentences on the toggles that are no plain gain, and on those that are outside the total.

    It skips a toggle that another sentence already covers.
    """
    if len(found.credits) == 1 and (found.levels or ranked(found)):
        return ""  # the total says it all
    told = {name for name in changes_buying_no_time(found) if found.credits[name].verdict != "slower"}
    told.update(gains_only_on_host(found))
    for each in found.dependences[:_MOST_DEPENDENCES]:
        told.update(each.toggles if each.kind == "together" else each.toggles[:1])
    clauses, factors = [], found.factors
    for verdict, (one, several) in _NO_GAIN.items():
        names = [name for name in factors if factors[name].verdict == verdict and name not in told]
        if len(names) > _MOST_NAMED:  # those that are left unnamed should be the smallest
            names.sort(key=lambda name: -abs(log(factors[name].speedup)))
        if names:
            clauses.append(f"{listed(names, _MOST_NAMED)} {several if len(names) > 1 else one}")
    said = [f"{'; '.join(clauses)}."] if clauses else []
    if on_top := [f"{name} {_gain(gain)}" for name, gain in found.gains.items()]:
        beyond = (
            f"Beyond the {found.anchor_word} {shown_time(found, found.end)} µs"
            if found.is_given(found.end)
            else f"On top of {found.end}"
        )
        said.append(f"{beyond}, {listed(on_top, _MOST_NAMED)}.")
    return " ".join(said)


def _gain(gain: Gain) -> str:
    if gain.verdict in _NO_GAIN:
        return _NO_GAIN[gain.verdict][0]
    return f"gives {with_range(gain)}" if isfinite(gain.speedup) else "has no known gain"


def _largest_step(found: Attribution) -> str:
    gains = [step for step in found.steps if step.verdict == "faster"]
    if len(gains) < 2 or not all(isfinite(step.speedup) for step in found.steps):
        return ""
    step = max(gains, key=lambda step: step.speedup)
    return f"The largest step is {step.name}, at {with_range(step)}."


def _missing_times(found: Attribution) -> str:
    """Says which cells have no time, and which orders were used if that bears on the answer."""
    if not orders_matter(found):
        return "" if found.orders.leads else lacking_cells(found)
    elsewhere = any(cell.name not in found.orders.lacking for cell in found.lacking)
    return f"{orders_used(found)} {lacking_cells(found)}" if elsewhere else orders_used(found)


def _best(found: Attribution) -> str:
    """A sentence on the fastest cell, if it is not the end cell or if others may be as fast."""
    best = found.cell(found.best)
    if not isfinite(found.speedup) and (found.levels or found.best != found.end):
        gain = (
            f": {change(best.over_baseline, found)} than {found.start}"
            if best.over_baseline.speedup > 1
            else ""
        )
        return f"The fastest cell is {best.name}, at {cell_time(best)}{gain}."
    if len(found.cells) == 2 and found.verdict == "slower":
        return ""  # the total says it all
    if found.diffs and found.enough == found.start:
        return ""  # the old version is as fast, and that is said
    if found.gains and not found.best_is_better and set(best.on) >= set(found.cell(found.end).on):
        return ""  # what the toggles on top may give has been said
    if found.best_over_end.speedup > (_GAIN_WORTH_SAYING if found.best_is_better else LEAD_WORTH_SAYING):
        return (
            f"The fastest cell {'is' if found.best_is_better else 'may be'} {best.name}, at "
            f"{cell_time(best)}: {with_range(found.best_over_end)} as fast as {spoken(found, found.end)}."
        )
    close = [cell.name for cell in found.cells if cell.near_best and cell.name != found.best]
    return f"{listed(close, 3)} may be as fast as {found.best}." if close and found.levels else ""


def _swing(found: Attribution) -> str:
    """A sentence on the toggle whose gain alone differs most from the cost of leaving it out."""

    def swing(factor: Factor) -> float:
        gap = factor.left_out.speedup / factor.alone.speedup
        return max(gap, 1 / gap)

    wide = [(swing(f), name, f) for name, f in ranked(found) if swing(f) >= _SWING_WORTH_SAYING]
    if not wide or found.dependences or found.unsure_cells:
        return ""
    _, name, factor = max(wide, key=lambda item: item[0])
    return (
        f"{name} gives {speedup(factor.alone)} alone, but removing it from {spoken(found, found.end)} "
        f"costs {speedup(factor.left_out)}."
    )
