"""The transfers of all cores together: lines shared at the same time, and when data was last met."""

from __future__ import annotations

import functools
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from study.targets.ascend_model.model.contents import BUFFER_BITS
from study.targets.ascend_model.model.events import BLOCK_BYTES, LINE_BYTES

_FITS_ANY_L2_BYTES = 32 << 20
_SAMPLED_VISITS = 20_000
_QUANTILES = (np.arange(32) + 0.5) / 32


@dataclass(frozen=True)
class Pattern:
    """The 512-byte lines that one call touches, as rows of [first, last + 1) from its own first line."""

    runs: np.ndarray
    moved_bytes: int
    first_byte: int  # within its first line


@dataclass(frozen=True)
class Log:
    """Every execution of one load or store in the IR: program, serial number, first line and pattern."""

    line: int  # in the source
    is_store: bool
    patterns: list[Pattern] = field(default_factory=list)
    visits: array[int] = field(default_factory=lambda: array("q"))


@dataclass(frozen=True)
class SiteTraffic:
    line: int
    is_store: bool
    sharers: float  # other cores on the same line at the same step, on average
    turns: float  # how often its busiest line is touched, if by several cores at once
    first_touch: float  # the share of its bytes that this launch has not moved before
    reuse_bytes: tuple[float, ...] = (0,)  # quantiles of the traffic since the other bytes were last moved


@dataclass(frozen=True)
class Traffic:
    sites: dict[int, SiteTraffic]
    footprint_bytes: float
    scattering_lines: frozenset[int] = frozenset()
    needed_bytes: float = 0  # read and written, each once


def line_runs(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The lines under some ranges of bytes."""
    return _union(np.stack([starts // LINE_BYTES, (ends - 1) // LINE_BYTES + 1], axis=1))


def summarize(logs: Sequence[Log], cores: int, traced_share: float, untraced_sharers: float) -> Traffic:
    """Cores are taken to run a wave in step, so their nth executions of a call happen together.

    `untraced_sharers` scales the count of sharing cores up where not even one wave was traced whole.
    """
    sites, streams = {}, {}
    touched: dict[tuple[int, bool], list[np.ndarray]] = defaultdict(list)
    moved: dict[tuple[int, bool], int] = defaultdict(int)
    for site, log in enumerate(logs):
        if not log.visits:
            continue
        _, _, line, pattern = _columns(log)
        sharers = _sharers(log, cores) * untraced_sharers
        places, times = np.unique(line * len(log.patterns) + pattern, return_counts=True)
        runs, place = _runs(log, *np.divmod(places, len(log.patterns)))
        turns = _coverage(runs, np.zeros_like(place), times[place])[0].max() / traced_share if sharers else 0
        sites[site] = functools.partial(SiteTraffic, log.line, log.is_store, sharers, float(turns))
        stream = streams[site] = (int(line[0]) * LINE_BYTES >> BUFFER_BITS, log.is_store)
        touched[stream].append(_union(runs))
        sizes = np.array([known.moved_bytes for known in log.patterns])[pattern]
        moved[stream] += int(sizes.sum())
    distinct = {stream: _covered_bytes(runs) for stream, runs in touched.items()}
    first_touch = {stream: min(1.0, distinct[stream] / moved[stream]) for stream in touched}
    everything = [runs for stream in touched.values() for runs in stream]
    footprint_bytes = _covered_bytes(everything) / traced_share if everything else 0.0
    fits = footprint_bytes < _FITS_ANY_L2_BYTES
    reuse = {} if fits else _reuse_bytes(logs, cores, sum(moved.values()), footprint_bytes)
    made = {site: make(first_touch[streams[site]], reuse.get(site, (0,))) for site, make in sites.items()}
    needed_bytes = sum(min(distinct[stream], moved[stream]) for stream in touched) / traced_share
    return Traffic(made, footprint_bytes, frozenset(log.line for log in logs if _scatters(log)), needed_bytes)


def _columns(log: Log) -> np.ndarray:
    return np.frombuffer(log.visits, np.int64).reshape(-1, 4).T


def _scatters(log: Log) -> bool:
    """Whether it stores a block at a time, and mostly not beside the program's last store."""
    if not log.is_store or not log.visits or any(each.moved_bytes > BLOCK_BYTES for each in log.patterns):
        return False
    program, _, line, pattern = _columns(log)
    steps = np.diff(line * LINE_BYTES + np.array([each.first_byte for each in log.patterns])[pattern])
    return bool(2 * np.sum((np.diff(program) == 0) & (np.abs(steps) >= BLOCK_BYTES)) > len(line))


def _runs(log: Log, line: np.ndarray, pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs of lines that some visits touch, and the visit of each run."""
    lengths = np.array([len(known.runs) for known in log.patterns])
    visit = np.repeat(np.arange(len(line)), lengths[pattern])
    within = np.arange(len(visit)) - (np.cumsum(lengths[pattern]) - lengths[pattern])[visit]
    rows = (np.cumsum(lengths) - lengths)[pattern[visit]] + within
    return np.concatenate([known.runs for known in log.patterns])[rows] + line[visit, None], visit


def _sharers(log: Log, cores: int) -> float:
    """How many other cores are on the same line at the same step. A very long log is sampled."""
    program, _, line, pattern = _columns(log)
    index = np.arange(len(program))
    step = index - np.maximum.accumulate(index * (np.diff(program, prepend=-1) != 0))
    moment = program // cores * (step.max() + 1) + step
    lots = np.random.default_rng(0).random(moment.max() + 1)[moment]
    taken = lots <= max(_SAMPLED_VISITS / len(program), lots.min())
    runs, visit = _runs(log, line[taken], pattern[taken])
    cores_on, lines = _coverage(runs, moment[taken][visit], np.ones_like(visit))
    return float(np.average(cores_on - 1, weights=cores_on * lines))


def _reuse_bytes(
    logs: Sequence[Log], cores: int, moved_bytes: float, footprint_bytes: float
) -> dict[int, tuple[float, ...]]:
    """By site: how much all cores move between a visit and the last one that began on the same line."""
    program, serial, line, _ = np.concatenate([_columns(log) for log in logs if log.visits], axis=1)
    site = np.repeat(np.arange(len(logs)), [len(log.visits) // 4 for log in logs])
    programs, which, visits = np.unique(program, return_inverse=True, return_counts=True)
    first = np.full(len(programs), serial.max())
    np.minimum.at(first, which, serial)
    waves = program // cores + (serial - first[which]) / visits[which]
    wave_bytes = moved_bytes / len(programs) * min(cores, programs[-1] + 1)
    order = np.lexsort((waves, line))
    again = np.diff(line[order]) == 0
    distance = np.minimum(np.diff(waves[order])[again] * wave_bytes, footprint_bytes)
    by_site = {number: distance[site[order][1:][again] == number] for number in range(len(logs))}
    return {
        number: tuple(np.quantile(found, _QUANTILES).tolist()) if len(found) else (0,)
        for number, found in by_site.items()
    }


def _union(runs: np.ndarray) -> np.ndarray:
    first, end = runs[np.argsort(runs[:, 0])].T
    end = np.maximum.accumulate(end)
    opens = np.concatenate([[True], first[1:] > end[:-1]])
    return np.stack([first[opens], end[np.roll(opens, -1)]], axis=1)


def _covered_bytes(runs: Sequence[np.ndarray]) -> int:
    return int(np.diff(_union(np.concatenate(runs))).sum()) * LINE_BYTES


def _coverage(runs: np.ndarray, moment: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each stretch of lines at each moment: how many runs cover it, and its length."""
    edges, change = runs.T.ravel(), np.concatenate([times, -times])
    order = np.lexsort((edges, np.tile(moment, 2)))
    depth, lines = np.cumsum(change[order])[:-1], np.diff(edges[order])
    covered = (depth > 0) & (lines > 0)
    return depth[covered], lines[covered]
