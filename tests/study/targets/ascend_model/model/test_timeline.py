import pytest
from hypothesis import given
from hypothesis import strategies as st

from study.targets.ascend_model.model.constants import central, find_chip
from study.targets.ascend_model.model.events import Barrier, Graph, PipeFlag, ScalarWork, Transfer, Vector
from study.targets.ascend_model.model.prices import Prices
from study.targets.ascend_model.model.timeline import Timeline
from study.targets.ascend_model.model.trace import Trace
from study.targets.ascend_model.model.traffic import SiteTraffic, Traffic

CHIP = find_chip("910B3")
CYCLE_NS = 1 / 1.8
BURST = 8.3**0.5  # cycles, which are part of a load's start-up
ADD = Vector(1, "binary", repeats=100, used_bytes=25600)
LOAD = Transfer(1, "load", 0, bursts=1, burst_bytes=1408, moved_bytes=1408, misaligned_bytes=0, atomic=False)
HAND_OVER = [PipeFlag(1, action, "load", "vector", 0) for action in ("set", "wait")]


def duration_ns(graph, node):
    traffic = Traffic({0: SiteTraffic(1, False, 0, 0, 1)}, 0)
    trace = Trace(graph, [node], {}, traffic, CHIP.cores, 64, {}, ())
    return Timeline(graph, Prices(central(), CHIP, "warm", trace, lambda *_: 1.0)).duration_ns(node).item()


def one_by_one_ns(events):
    graph = Graph()
    return duration_ns(graph, graph.add(tuple(map(graph.add, events))))


# At the medians: issuing 4 cycles, a repeat of an add 2, its drain 23; a load starts in 115 ns, at 140 GB/s.
@pytest.mark.parametrize(
    ("events", "cycles", "ns"),
    [
        ([ScalarWork(1, "ub_access", 10)], 90, 0),
        ([ADD], 4 + 200 + 23, 0),
        ([ADD, ADD], 4 + 400 + 23, 0),
        ([ADD, Barrier(1, "vector"), ADD], 4 + 2 * (200 + 23), 0),
        ([ADD, ScalarWork(1, "ub_access", 10)], 4 + 200 + 23, 0),
        ([ADD, Barrier(1, "all"), ScalarWork(1, "ub_access", 10)], 4 + 200 + 23 + 90, 0),
        ([LOAD, Barrier(1, "all")], 4 + 21 - BURST, 115),
        ([LOAD, *HAND_OVER, ADD], 4 + 200 + 23 - BURST, 115 + 21 * CYCLE_NS),
    ],
)
def test_pipes_overlap_unless_a_barrier_or_a_flag_says_otherwise(events, cycles, ns):
    assert one_by_one_ns(events) == pytest.approx(cycles * CYCLE_NS + ns)


@pytest.mark.parametrize(("pipe", "each_ns"), [("store", (48, 54)), ("load", (11, 16))])
def test_short_bursts_cost_what_was_measured(pipe, each_ns):
    bursts = Transfer(1, pipe, 0, 4000, burst_bytes=4, moved_bytes=128_000, misaligned_bytes=0, atomic=False)
    assert each_ns[0] < one_by_one_ns([bursts]) / 4000 < each_ns[1]


STEPS = [
    [ADD],
    [LOAD],
    HAND_OVER,
    [Barrier(1, "vector")],
    [Barrier(1, "all")],
    [ScalarWork(1, "operation", 7)],
]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=8), st.integers(1, 20))
def test_a_loop_priced_by_its_matrix_takes_as_long_as_its_events_one_by_one(steps, trips):
    body, graph = [event for step in steps for event in step], Graph()
    loop = graph.loop([graph.add(tuple(map(graph.add, body)))] * trips)
    assert duration_ns(graph, loop) == pytest.approx(one_by_one_ns(body * trips))
