"""The trace of an ideal copy, built without the compiler. It is the floor for a launch of as many bytes."""

from __future__ import annotations

import math

from study.targets.ascend_model.model.constants import Chip
from study.targets.ascend_model.model.events import BLOCK_BYTES, Graph, PipeFlag, Transfer
from study.targets.ascend_model.model.launch_time import PricedLaunch
from study.targets.ascend_model.model.prices import NO_LINE
from study.targets.ascend_model.model.trace import Trace
from study.targets.ascend_model.model.traffic import SiteTraffic, Traffic
from study.targets.protocol import Cache

_TILE_BYTES = 16 << 10
_ARGUMENT_BYTES = 56  # two pointers and a size, beside the runtime's own


def fastest_copy(moved_bytes: int, chip: Chip, cache: Cache) -> PricedLaunch:
    """Half the bytes are read and half written, on the number of cores that is quickest."""
    counts = (1, 2, 4, 8, 16, 24, 32, chip.cores)
    launches = (PricedLaunch(_copy(moved_bytes, programs, chip.cores), chip, cache) for programs in counts)
    return min(launches, key=lambda launch: launch.central_us)


def _copy(moved_bytes: int, programs: int, cores: int) -> Trace:
    share_bytes = max(moved_bytes, 1) / 2 / programs
    tiles = math.ceil(share_bytes / _TILE_BYTES)
    size = math.ceil(share_bytes / tiles / BLOCK_BYTES) * BLOCK_BYTES
    tile = (
        Transfer(NO_LINE, "load", 0, 1, size, size, 0, atomic=False),
        PipeFlag(NO_LINE, "set", "load", "store", 0),
        PipeFlag(NO_LINE, "wait", "load", "store", 0),
        Transfer(NO_LINE, "store", 1, 1, size, size, 0, atomic=False),
    )
    graph = Graph()
    program = graph.loop([graph.sequence([graph.add(event) for event in tile])] * tiles)
    sites = {site: SiteTraffic(NO_LINE, bool(site), sharers=0, turns=0, first_touch=1) for site in (0, 1)}
    traffic = Traffic(sites, moved_bytes)
    return Trace(graph, [program] * programs, {}, traffic, cores, _ARGUMENT_BYTES, {}, ())
