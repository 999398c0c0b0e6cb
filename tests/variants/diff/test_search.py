import itertools

import pytest

from variants.diff.changes import in_words, named_changes, names_of
from variants.diff.files import Diff
from variants.diff.search import MAX_TRIALS, Search, cells_to_time
from variants.diff.ties import Ties
from variants.errors import InputError


def diff_of(targets):
    """One hunk for each target, in order."""
    old, new = (
        "def f():\n" + "".join(f"    {name} = {value}\n    g()\n" for name in targets) for value in (1, 2)
    )
    return Diff({"k.py": old}, {"k.py": new})


def searched(count, rule, targets=None, named=()):
    diff, trials = diff_of(targets or [f"v{number}" for number in range(count)]), []

    def works(on):
        trials.append(on)
        return rule(on)

    found = Search(diff.hunks, Ties(diff, set(diff.hunks), named), works).run()
    assert len(set(trials)) == len(trials)
    assert all(map(rule, itertools.accumulate(found.changes, frozenset.union)))
    assert sorted(itertools.chain(*found.changes)) == list(range(1, count + 1))
    return found, len(trials)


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
    assert found.joined and len(found.changes) == 12 and trials < 45
    assert all(max(change) - min(change) == len(change) - 1 <= 3 for change in found.changes)


def test_thirty_hunks_in_distant_threes_are_found_by_their_names():
    groups = [{n, n + 10, n + 20} for n in range(1, 11)]
    found, _ = searched(30, together(*groups), [f"v{n}[{part}]" for part in range(3) for n in range(10)])
    assert sorted(found.changes, key=min) == groups


def test_a_rewrite_is_one_change_and_costs_a_bounded_number_of_trials():
    found, trials = searched(30, together(set(range(1, 31))))
    assert len(found.changes) == 1 and not found.complete and trials <= MAX_TRIALS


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
    hunks = Diff({"k.py": old}, {"k.py": new}).hunks
    changes = [frozenset({number}) for number in hunks]
    assert names_of(changes, hunks, {}, {"block"}) == [
        "tile",
        "block_in_f",
        "num_warps",
        "cache_modifier",
        "hunk_5",
    ]
    assert names_of(changes, hunks, {"tile": changes[2]}, ())[:3] == ["tile_in_f", "block", "tile"]
    assert in_words({1, 3, 4, 5}, hunks) == "hunks 1, 3-5 in f"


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
        named_changes(flags, {1, 2, 3}, {"baseline"})


def test_a_change_flag_takes_ranges():
    assert named_changes(["a=1-3,5"], range(1, 6), ()) == {"a": {1, 2, 3, 5}}


def test_a_diff_of_too_many_parts_is_refused_before_any_trial():
    with pytest.raises(InputError, match="61 separate parts"):
        searched(61, lambda on: pytest.fail("tried"))


def test_past_twelve_parts_a_rewritten_passage_is_joined_without_trials():
    old = "def f():\n" + "".join(f"    v{n} = 1\n" for n in range(15)) + "    g()\n    w = 1\n"
    new = old.replace("= 1", "= 2")
    for n in range(0, 15, 2):
        new = new.replace(f"v{n} = 2\n", f"v{n} = 2\n    h({n})\n")
    diff = Diff({"k.py": old}, {"k.py": new})
    found = Search(diff.hunks, Ties(diff, set(diff.hunks)), lambda on: True).run()
    assert found.joined and list(map(len, found.changes)) == [23, 1]


def test_a_change_is_timed_with_just_what_it_requires():
    cells, possible = cells_to_time([frozenset()] * 5 + [frozenset({1})] + [frozenset()] * 2)
    assert (1, 5) in cells and len(cells) < possible == 192
