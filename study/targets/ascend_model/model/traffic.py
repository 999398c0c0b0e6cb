"""The transfers of all cores together: which memory they share, and how soon they reuse it.

Here a *line* is 512 bytes of global memory, unless it is said to be the source's. A *run* is a range of
consecutive lines, and a *site* is one load or store in the IR.
"""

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
_SAMPLED_EXECUTIONS = 20_000
_QUANTILES = (np.arange(32) + 0.5) / 32


@dataclass(frozen=True)
class Pattern:
    """The lines that a call touches. Each row of `runs` is [first, last + 1), from the call's first line."""

    runs: np.ndarray
    moved_bytes: int
    first_byte: int  # within its first line


@dataclass(frozen=True)
class TransferLog:
    """Every execution of one site.

    `executions` has four numbers for each: the program, a serial number over all sites, the first line, and
    an index into `patterns`.
    """

    line: int  # in the source
    is_store: bool
    patterns: list[Pattern] = field(default_factory=list)
    executions: array[int] = field(default_factory=lambda: array("q"))


@dataclass(frozen=True)
class SiteTraffic:
    line: int  # in the source
    is_store: bool
    sharers: float  # other cores on the same line at the same step, on average
    turns: float  # how often its busiest line is touched, or 0 if no cores share a line
    first_touch: float  # the share of its bytes that this launch has not moved before
    reuse_bytes: tuple[float, ...] = (0,)  # quantiles of the traffic since the other bytes were last moved


@dataclass(frozen=True)
class Traffic:
    sites: dict[int, SiteTraffic]
    footprint_bytes: float
    scattering_lines: frozenset[int] = frozenset()  # source lines that store to scattered addresses
    needed_bytes: float = 0  # the distinct bytes read, plus the distinct bytes written


def line_runs(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The runs of lines that these ranges of bytes touch."""
    return _union(np.stack([starts // LINE_BYTES, (ends - 1) // LINE_BYTES + 1], axis=1))


def summarize(logs: Sequence[TransferLog], cores: int, traced_share: float, sharers_scale: float) -> Traffic:
    """Cores are taken to run a wave in step, so their nth executions of a call happen together.

    `sharers_scale` scales the count of sharing cores up where not even one wave was traced whole.
    """
    sites, streams = {}, {}
    touched: dict[tuple[int, bool], list[np.ndarray]] = defaultdict(list)
    moved: dict[tuple[int, bool], int] = defaultdict(int)
    for site, log in enumerate(logs):
        if not log.executions:
            continue
        _, _, line, pattern = _columns(log)
        sharers = _sharers(log, cores) * sharers_scale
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


def _columns(log: TransferLog) -> np.ndarray:
    return np.frombuffer(log.executions, np.int64).reshape(-1, 4).T


def _scatters(log: TransferLog) -> bool:
    """Whether it stores at most 32 bytes at a time, and mostly not beside the program's previous store."""
    if not log.is_store or not log.executions or any(each.moved_bytes > BLOCK_BYTES for each in log.patterns):
        return False
    program, _, line, pattern = _columns(log)
    steps = np.diff(line * LINE_BYTES + np.array([each.first_byte for each in log.patterns])[pattern])
    return bool(2 * np.sum((np.diff(program) == 0) & (np.abs(steps) >= BLOCK_BYTES)) > len(line))


def _runs(log: TransferLog, line: np.ndarray, pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs of lines that some executions touch, and for each run the index of its execution."""
    lengths = np.array([len(known.runs) for known in log.patterns])
    execution = np.repeat(np.arange(len(line)), lengths[pattern])
    within = np.arange(len(execution)) - (np.cumsum(lengths[pattern]) - lengths[pattern])[execution]
    rows = (np.cumsum(lengths) - lengths)[pattern[execution]] + within
    return np.concatenate([known.runs for known in log.patterns])[rows] + line[execution, None], execution


def _sharers(log: TransferLog, cores: int) -> float:
    """How many other cores are on the same line at the same step. A very long log is sampled."""
    program, _, line, pattern = _columns(log)
    index = np.arange(len(program))
    step = index - np.maximum.accumulate(index * (np.diff(program, prepend=-1) != 0))
    moment = program // cores * (step.max() + 1) + step
    random_keys = np.random.default_rng(0).random(moment.max() + 1)[moment]
    taken = random_keys <= max(_SAMPLED_EXECUTIONS / len(program), random_keys.min())
    runs, execution = _runs(log, line[taken], pattern[taken])
    cores_on, lines = _coverage(runs, moment[taken][execution], np.ones_like(execution))
    return float(np.average(cores_on - 1, weights=cores_on * lines))


def _reuse_bytes(
    logs: Sequence[TransferLog], cores: int, moved_bytes: float, footprint_bytes: float
) -> dict[int, tuple[float, ...]]:
    """By site: quantiles of the bytes that all cores move between two executions with the same first line."""
    program, serial, line, _ = np.concatenate([_columns(log) for log in logs if log.executions], axis=1)
    site = np.repeat(np.arange(len(logs)), [len(log.executions) // 4 for log in logs])
    programs, which, executions = np.unique(program, return_inverse=True, return_counts=True)
    first = np.full(len(programs), serial.max())
    np.minimum.at(first, which, serial)
    waves = program // cores + (serial - first[which]) / executions[which]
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
