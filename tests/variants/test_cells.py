import dataclasses

import pytest

from variants import Toggle
from variants.conv1d import FAMILY
from variants.errors import InputError
from variants.family.grid import kernel_name, make_grid, parse_cell


def family_of(**relations):
    toggles = [Toggle(name=name, claim="", **fields) for name, fields in relations.items()]
    return dataclasses.replace(FAMILY, toggles=toggles, default_toggles=None)


def names(grid):
    return ["".join(cell) for cell in grid.cells]


def test_the_default_grid_is_the_notes_eight_cells():
    grid = make_grid(FAMILY, "ascend")
    assert (grid.varied, len(set(grid.cells))) == (("cat", "align", "grid"), 8)
    assert (grid.cells[0], grid.cells[-1]) == ((), grid.varied)


def test_held_toggles_are_in_every_cell_or_in_none():
    grid = make_grid(family_of(a={}, b={}, c={}, d={}), None, held_on=["b"], held_off=["d"])
    assert names(grid) == ["b", "ab", "bc", "abc"]


def test_requires_and_excludes_remove_cells():
    assert names(make_grid(family_of(a={}, b={"requires": "a"}), None)) == ["", "a", "ab"]
    assert names(make_grid(family_of(a={}, b={"excludes": "a"}), None)) == ["", "a", "b"]


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"varied": ["b"]}, "b cannot be on in any cell: b requires a"),
        ({"varied": ["a"], "held_on": ["b"]}, "a cannot vary"),
        ({"varied": ["c"], "held_on": ["a"]}, "c cannot be on in any cell: c excludes a"),
        ({"varied": ["z"]}, "no toggle 'z'.* a, b, c"),
        ({"varied": ["a"], "held_on": ["a"]}, "No toggle is left"),
        ({"held_on": ["a"], "held_off": ["a"]}, "both on and off"),
    ],
)
def test_an_impossible_grid_is_refused(choice, words):
    with pytest.raises(InputError, match=words):
        make_grid(family_of(a={}, b={"requires": "a"}, c={"excludes": "a"}), None, **choice)


def test_too_many_toggles_are_refused_before_the_cells_are_listed():
    with pytest.raises(InputError, match="the limit is 12"):
        make_grid(family_of(**{f"t{n}": {} for n in range(60)}), None)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("baseline", ()),
        ("align + cat", ("cat", "align")),
        ("all", ("cat", "align", "grid")),
        ("all+weights_t", ("cat", "align", "grid", "weights_t")),
    ],
)
def test_cells_are_read_in_any_order(text, cell):
    assert parse_cell(FAMILY, text) == cell


def test_kernel_names_are_short_distinct_identifiers():
    family = family_of(**{"a" * 30: {}, "a" * 29 + "b": {}, "转置": {}, "two-words": {}, "two_words": {}})
    cells = make_grid(family, None).cells
    kernels = {kernel_name(family, cell) for cell in cells}
    assert len(kernels) == len(cells)
    assert all(name.isidentifier() and name.isascii() and len(name) <= 49 for name in kernels)
    assert kernel_name(FAMILY, ("cat", "align")) == "conv1d__cat__align"
