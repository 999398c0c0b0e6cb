import itertools
import math

import pytest

from variants.diff.changes import check_numbers, in_words, name_from, named_changes, names_of
from variants.diff.files import Diff
from variants.diff.ideas import find_ideas
from variants.diff.orders import cells_to_time
from variants.diff.search import MAX_TRIALS
from variants.diff.trials import Stage, most_that_hold
from variants.errors import InputError


def diff_of(targets):
    """One hunk for each target, in order."""
    old, new = (
        "def f():\n" + "".join(f"    {name} = {value}\n    g()\n" for name in targets) for value in (1, 2)
    )
    return Diff({"k.py": old}, {"k.py": new})


class Ruled:
    """Trials by rules on a version's hunks. Unless they say otherwise, each alters the work and gains."""

    def __init__(self, works=lambda on: True, work=lambda on: on, time=None, stages=tuple(Stage)):
        self.rule, self.work, self.stages = works, work, stages
        self.time = time or (lambda on: 0.5 ** len(work(on)))
        self.tried = set()

    def works(self, on):
        self.tried.add(on)
        return self.rule(on)

    def same_work(self, on, other):
        return self.work(on) == self.work(other)

    def same_time(self, on, other):
        return self.works(on) and self.works(other) and self.time(on) == self.time(other)

    def gains(self, before, after):
        return not (self.works(before) and self.works(after)) or self.time(after) < self.time(before)

    def has_time_for(self, stage):
        return stage in self.stages

    def try_ahead(self, versions):
        pass

    look_ahead = try_ahead


def ideas(count, trials, targets=None, named=(), reached=None):
    diff = diff_of(targets or [f"v{number}" for number in range(count)])
    found = find_ideas(diff, set(diff.hunks) if reached is None else reached, named, trials)
    assert all(map(trials.rule, itertools.accumulate(found.changes, frozenset.union)))
    assert found.idle.union(*found.changes) == set(range(1, count + 1))
    return found


def searched(count, rule, targets=None, named=()):
    trials = Ruled(rule)
    found = ideas(count, trials, targets, named)
    assert not found.idle and sum(map(len, found.changes)) == count
    return found, len(trials.tried)


def together(*groups):
    return lambda on: all(group <= on or not group & on for group in groups)


def test_hunks_that_only_the_gate_ties_are_one_change():
    found, trials = searched(4, together({2, 4}))
    assert found.changes == ({1}, {3}, {2, 4}) and not any(found.requires)
    assert trials <= 8


def test_a_change_that_needs_a_later_one_requires_just_that():
    found, _ = searched(4, lambda on: 1 not in on or 3 in on)
    needs = {
        min(change): {min(found.changes[i]) for i in each}
        for change, each in zip(found.changes, found.requires, strict=True)
    }
    assert needs == {1: {3}, 2: set(), 3: set(), 4: set()}


def test_interleaved_pairs_are_told_apart():
    found, _ = searched(4, together({1, 3}, {2, 4}))
    assert sorted(found.changes, key=min) == [{1, 3}, {2, 4}]


def test_thirty_hunks_are_joined_to_twelve_neighbours():
    found, trials = searched(30, lambda on: True)
    assert found.joined and len(found.changes) == 12 and trials < 65
    assert all(max(change) - min(change) == len(change) - 1 <= 3 for change in found.changes)


def test_thirty_hunks_in_distant_threes_are_found_by_their_names():
    groups = [{n, n + 10, n + 20} for n in range(1, 11)]
    found, _ = searched(30, together(*groups), [f"v{n}[{part}]" for part in range(3) for n in range(10)])
    assert sorted(found.changes, key=min) == groups


def test_a_rewrite_is_one_change_and_costs_a_bounded_number_of_trials():
    found, trials = searched(30, together(set(range(1, 31))))
    assert len(found.changes) == 1 and found.cut_short and trials <= MAX_TRIALS


def test_naming_what_was_found_finds_it_again():
    rule = lambda on: together({2, 5})(on) and (1 not in on or 4 in on)  # noqa: E731
    found, _ = searched(6, rule)
    again, _ = searched(6, rule, named=found.changes)
    assert (again.changes, again.requires) == (found.changes, found.requires)


def test_six_changes_get_a_full_grid_less_the_cells_that_cannot_work():
    cells, possible = cells_to_time([frozenset()] * 5 + [frozenset({0})])
    assert len(cells) == possible == 48


def test_twelve_changes_get_each_alone_each_left_out_and_every_cell_its_opposite():
    cells, possible = cells_to_time([frozenset()] * 12)
    assert (len(cells), possible) == (134, 4096)
    assert all((index,) in cells for index in range(12))
    assert all(tuple(index for index in range(12) if index not in cell) in cells for cell in cells)


def test_names_come_from_the_code_and_are_free():
    old = "def f(x):\n    tile = 1\n    g()\n    block = 1\n"
    old += "    k[1](x, num_warps=4)\n    tl.load(x)\n    é = 1\n"
    new = old.replace("1\n", "2\n").replace("=4", "=8").replace("load(x)", "load(x, cache_modifier='.cg')")
    diff = Diff({"k.py": old}, {"k.py": new})
    changes = [frozenset({number}) for number in diff.hunks]
    assert names_of(changes, diff, {}, {"block"}) == [
        "tile",
        "block_in_f",
        "num_warps",
        "cache_modifier",
        "line_7",
    ]
    assert names_of(changes, diff, {"tile": changes[2]}, ())[:3] == ["tile_in_f", "block", "tile"]
    assert in_words({1, 3, 4, 5}) == "hunks 1, 3-5"
    assert name_from("[Perf][NPU] Hoist the weights out of the loop (#12)") == "hoist_weights_out"


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("n = 4", "# Launch grid. One program for each core.\n    n = 1", "launch_grid"),
        ("n = 4", "# Hoist the weights out of the loop.\n    n = 1", "hoist_weights_out"),
        ("n = 4", "# Note: stream past the cache.\n    n = 1", "note_stream_past"),
        ("tile = 4", "tile = 1  # 只加载一次 x", "tile"),
        ("w = g(flat % N)", "w = g(col)", "col"),
        ("for at in range(PAD):\n        g(at)", "for at in range(cols):\n        g(at)", "cols"),
        ("g(x)", "if y > 1:\n        g(x)", "if_y"),
        ("g(x)", "for at in x:\n        g(x)", "loop"),
        ("g(x)", "g(copy_and_expand_dflash_and_dspark_inputs_kernel)", "copy_and_expand_inputs"),
    ],
)
def test_a_name_comes_from_what_the_title_shows(old, new, name):
    diff = Diff(*({"k.py": f"def f(x):\n    {text}\n"} for text in (old, new)))
    assert names_of([frozenset(diff.hunks)], diff, {}, ()) == [name]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["a"], "write a short name"),
        (["a+b=1"], "write a short name"),
        (["a=1,9"], "no hunk 9"),
        (["a=1-999999999"], "write a short name"),
        (["a=1", "a=2"], "is taken"),
        (["baseline=1"], "is taken"),
        (["a=1,2", "b=2"], "hunk 2 is in an earlier"),
    ],
)
def test_a_bad_change_flag_is_refused(flags, said):
    with pytest.raises(InputError, match=said):
        check_numbers(named_changes(flags, {"baseline"}), {1, 2, 3})


def test_a_change_flag_takes_ranges():
    assert named_changes(["a=1-3,5"], ()) == {"a": {1, 2, 3, 5}}


def test_past_sixty_parts_each_function_is_one():
    old = "".join(f"def f{f}():\n" + "".join(f"    v{n} = 1\n    g()\n" for n in range(31)) for f in range(2))
    diff = Diff({"k.py": old}, {"k.py": old.replace("= 1", "= 2")})
    found = find_ideas(diff, set(diff.hunks), (), Ruled())
    assert found.joined and list(map(len, found.changes)) == [31, 31]


def test_past_twelve_parts_a_rewritten_passage_is_joined_without_trials():
    old = "def f():\n" + "".join(f"    v{n} = 1\n" for n in range(15)) + "    g()\n    w = 1\n"
    new = old.replace("= 1", "= 2")
    for n in range(0, 15, 2):
        new = new.replace(f"v{n} = 2\n", f"v{n} = 2\n    h({n})\n")
    diff = Diff({"k.py": old}, {"k.py": new})
    found = find_ideas(diff, set(diff.hunks), (), Ruled())
    assert found.joined and list(map(len, found.changes)) == [23, 1]


def test_a_change_is_timed_with_just_what_it_requires():
    cells, possible = cells_to_time([frozenset()] * 5 + [frozenset({1})] + [frozenset()] * 2)
    assert (1, 5) in cells and len(cells) < possible == 192


def test_fewer_cells_are_timed_where_all_do_not_fit_and_one_whole_order_at_least():
    free = [frozenset()] * 4
    assert len(cells_to_time(free, lambda cells: len(cells) <= 9)[0]) == 8
    assert cells_to_time(free, lambda _: False)[0] == [(), (0,), (0, 1), (0, 1, 2), (0, 1, 2, 3)]


def test_forty_idle_hunks_share_a_row_and_crowd_out_none_of_twelve_changes():
    real = set(range(2, 50, 4))
    trials = Ruled(work=lambda on: on & real)
    found = ideas(52, trials)
    assert found.changes == tuple({each} for each in sorted(real)) and len(found.idle) == 40
    assert not found.joined and len(trials.tried) < 30


def test_a_hunk_with_the_same_work_and_another_time_is_a_change():
    trials = Ruled(work=lambda on: on & {1}, time=lambda on: 1 / (1 + len(on & {1, 4})))
    assert ideas(6, trials).changes == ({1}, {4})


def test_a_hunk_that_seems_unreached_and_acts_is_a_change():
    old = "".join(f"def f{n}():\n    v = 1\n" for n in range(9))
    diff = Diff({"k.py": old}, {"k.py": old.replace("= 1", "= 2")})
    found = find_ideas(diff, {1}, (), Ruled(work=lambda on: on & {1, 7}))
    assert found.changes == ({1}, {7}) and len(found.idle) == 7


def test_of_two_hunks_that_each_suffice_one_stays():
    found = ideas(3, Ruled(work=lambda on: {"either"} if on & {1, 2} else set()))
    assert found.changes == ({2},) and found.idle == {1, 3}


def test_hunks_that_are_idle_only_together_get_no_row():
    swapped = together({2, 3})
    found = ideas(3, Ruled(swapped, work=lambda on: on & {1} if swapped(on) else on))
    assert found.changes == ({1},) and found.idle == {2, 3}


def test_a_named_change_keeps_its_row_though_it_is_idle():
    found = ideas(3, Ruled(work=lambda on: on & {1}), named=[frozenset({3})])
    assert found.changes == ({3}, {1}) and found.idle == {2}


def needing(rules):
    return lambda on: all(needed <= on for hunk, needed in rules.items() if hunk in on)


def gaining(factors):
    return lambda on: 1 / math.prod(factors.get(hunk, 1) for hunk in on)


@pytest.mark.parametrize("rules", [{2: {1}, 3: {1, 2}}, {3: {1, 2}}], ids=["a chain", "side by side"])
def test_a_loop_its_index_and_the_smaller_launch_grid_are_one_idea(rules):
    found = ideas(4, Ruled(needing(rules), time=gaining({1: 0.9, 3: 3, 4: 2})))
    assert sorted(found.changes, key=min) == [{1, 2, 3}, {4}] and not any(found.requires)


@pytest.mark.parametrize(
    ("rules", "time"),
    [
        ({2: {1}}, gaining({1: 1.5, 2: 2, 3: 2})),
        ({2: {1}, 3: {1}}, gaining({2: 2, 3: 2})),
        ({2: {1}}, lambda on: gaining({2: 2, 3: 2})(on) / (2 if {1, 3} <= on else 1)),
    ],
    ids=["it gains", "it serves two", "it gains beside another"],
)
def test_a_change_that_does_more_than_make_way_for_one_keeps_its_row(rules, time):
    assert ideas(3, Ruled(needing(rules), time=time)).changes == ({1}, {2}, {3})


def test_a_hunk_that_alters_nothing_comes_with_each_change_that_needs_it():
    works = needing({2: {1}, 3: {1}})
    found = ideas(3, Ruled(works, work=lambda on: on - {1} if works(on) else {"broken"}))
    assert found.changes == ({1, 2}, {1, 3}) and not any(found.requires)


def test_a_switch_and_the_code_behind_it_are_one_idea():
    found = ideas(3, Ruled(work=lambda on: on if {1, 3} <= on else on & {2}))
    assert sorted(found.changes, key=min) == [{1, 3}, {2}]


def test_a_preparation_is_folded_even_when_the_time_for_other_trials_is_up():
    trials = Ruled(work=lambda on: on if len(on) == 2 else set(), stages=set(Stage) - {Stage.RELATING})
    assert ideas(2, trials).changes == ({1, 2},)


def test_with_no_time_left_the_diff_stays_whole_and_says_so():
    trials = Ruled(stages=())
    found = ideas(5, trials)
    assert found.changes == ({1, 2, 3, 4, 5},) and found.cut_short and not trials.tried


def test_one_edit_in_several_places_of_a_function_is_one_idea():
    old = "def f():\n    a = load(x)\n    b = 1\n    store(y, a)\ndef h():\n    a = load(x)\n"
    new = old.replace("x)", "x, mask=m)").replace("a)", "a, mask=m)").replace("= 1", "= 2")
    diff = Diff({"k.py": old}, {"k.py": new})
    assert find_ideas(diff, set(diff.hunks), (), Ruled()).changes == ({1, 3}, {2}, {4})


def test_halving_keeps_all_but_the_parts_that_do_not_hold():
    assert most_that_hold(range(20), lambda parts: not {3, 11} & {*parts}) == sorted({*range(20)} - {3, 11})
