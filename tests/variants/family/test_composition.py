"""Toggles of different authors in one cell."""

import ast
import re
from pathlib import Path

import pytest

from variants import Context, Toggle
from variants.conv1d import FAMILY
from variants.conv1d.workloads import Workload
from variants.errors import DefinitionError
from variants.family.authoring import describe_pieces, toggle_source
from variants.family.grid import make_cell, make_grid
from variants.family.loading import load_family, toggles_in, with_toggles
from variants.family.pieces import public_pieces
from variants.family.planning import Machine, candidate_plans
from variants.family.pruning import reads_and_sets
from variants.family.render import written_pieces

RMS_NORM = Path(__file__).parents[3] / "docs" / "examples" / "rms_norm.py"


def source(on, *added, dialect="ascend", family=FAMILY):
    family = with_toggles(family, added)
    cell = make_cell(family, [*on.split(), *(toggle.name for toggle in added)])
    workload = next(iter(family.workloads.values()))
    return next(candidate_plans(family, workload, cell, Machine(dialect, 48))).source


def toggle(name="mine", wins_over=(), **macros):
    heads = {"silu": "v", "load": "name", "load_shifted": "target, name, shift"}
    text = "".join(f"{{% macro {k}({heads.get(k, '')}) %}}\n{v}\n{{% endmacro %}}" for k, v in macros.items())
    return Toggle(name=name, claim="c", source=text, wins_over=wins_over)


def functions(text):
    nodes = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)][:-1]
    assert len({node.name for node in nodes}) == len(nodes)
    return {node.name: ast.unparse(node.body[-1]) for node in nodes}


def helper(name, result):
    return f"@triton.jit\ndef {name}(v):\n    return {result}\n"


@pytest.mark.parametrize("wins_over", [(), ["align"]])
@pytest.mark.parametrize("piece", ["helpers", "imports"])
@pytest.mark.parametrize("opening", ["", "{{ inherited() }}\n"])
def test_helpers_add_up(wins_over, piece, opening):
    mine = toggle("mine", wins_over, silu="f({{ v }})", **{piece: opening + helper("f", "v")})
    text = source("cat align", mine)
    assert set(functions(text)) == {"to_token_major", "to_channel_major", "f"}
    assert text.count("except ImportError") == 1


def test_toggles_that_choose_one_name_each_keep_their_own_helper_and_import():
    def author(name, module, hook):
        helpers = helper("f", "g(v)") + helper("g", f"h(v) + {module!r}") + helper("same", "v")
        code = {hook: "same(f(row))"}
        return toggle(name, imports=f"from {module} import h", helpers=helpers, **code)

    text = source("", author("one", "a", "before_reading"), author("no-2", "b", "before_overwrite"))
    assert functions(text) == {
        "f": "return g(v)",
        "g": "return h(v) + 'a'",
        "same": "return v",
        "f_no_2": "return g_no_2(v)",
        "g_no_2": "return h_no_2(v) + 'b'",
    }
    assert "from a import h\n" in text and "from b import h as h_no_2\n" in text
    assert re.findall(r"same\((\w+)\(row", text) == ["f", "f_no_2"]


def test_the_winners_helper_replaces_one_of_its_name():
    text = source("align", toggle("mine", ["align"], helpers=helper("to_token_major", "v")))
    assert functions(text)["to_token_major"] == "return v"
    assert "to_channel_major" in functions(text)


def test_two_toggles_that_replace_a_third_ones_helper_must_say_which_wins():
    rivals = [toggle(name, ["align"], helpers=helper("to_token_major", repr(name))) for name in "ab"]
    with pytest.raises(DefinitionError, match=r"b and a .* both replace the helper to_token_major"):
        source("align", *rivals)


def test_a_template_needs_no_place_for_helpers():
    mine = toggle(imports="from m import g", helpers=helper("f", "g(v)"), write="f(x)")
    text = source("", mine, family=load_family(RMS_NORM))
    assert functions(text) == {"f": "return g(v)"}
    assert "from m import g" in text


@pytest.mark.parametrize("on", ["align", "cat align"])
def test_a_load_of_ones_own_need_set_only_its_tile(on):
    load = "{{ name }} = tl.load({{ name }}_base + tl.arange(0, TILE * {{ length(name) }}))"
    assert "state = tl.load(state_base + tl.arange" in source(on, toggle("mine", ["align"], load=load))


def test_a_shifted_load_of_ones_own_need_leave_no_mask():
    assert "kept = tl.load(state_base)" in source(
        "", toggle(load_shifted="{{ target }} = tl.load({{ name }}_base)")
    )


@pytest.mark.parametrize("dialect", ["ascend", "cuda"])
@pytest.mark.parametrize("on", ["cat", "cat align"])
@pytest.mark.parametrize(
    "macros", [{"join": '{{ columns("state") }}'}, {"convolve": "{{ convolve_columns() }}"}]
)
def test_either_half_of_cat_can_be_replaced(on, dialect, macros):
    assert "out0 += x0" in source(on, toggle("mine", ["cat"], **macros), dialect=dialect)


@pytest.mark.parametrize("hook", ["", "{{ convolve() }}"], ids=["empty", "as-the-last-release-needed"])
def test_under_late_store_dropping_the_barrier_drops_nothing_else(hook):
    def statements(text):
        return [line for line in text.partition("\n):\n")[2].split("\n") if re.match(r" *[^# ]", line)]

    before = statements(source("late_store", dialect="cuda"))
    after = statements(
        source("late_store", toggle("mine", ["late_store"], before_overwrite=hook), dialect="cuda")
    )
    assert after == [line for line in before if "debug_barrier" not in line] != before


@pytest.mark.parametrize("dialect", ["ascend", "cuda"])
@pytest.mark.parametrize("workload", [Workload(), Workload(dim=100, seqlen=2, state_len=5, bias=True)])
def test_every_built_in_piece_reads_only_what_its_contract_lists(dialect, workload):
    given = {
        "KEPT": "kept",
        "ARRIVED": "arrived",
        "VALUES?": r"(out|state|x)\d|zero|empty",
        "given tile": "new_state",
    }
    given |= {"NAME_base": r"\w+_base", "state0": r"state\d", "x0": r"x\d", "joined": "joined"}
    given["index vectors"] = "channel|token|inside|group|lane|empty"
    contracts = {name: piece.comment for name, piece in public_pieces(FAMILY).items()}
    on = ["late_store"] if dialect == "cuda" else []
    for cell in make_grid(FAMILY, dialect, [*FAMILY.default_toggles, *on]).cells:
        plan = next(candidate_plans(FAMILY, workload, cell, Machine(dialect, 48)))
        context = Context(workload, dialect, 48, {b.name: b for b in plan.buffers}, plan.tile)
        variables = set(reads_and_sets(plan.source.rpartition("@triton.jit")[2].partition("\n")[2])[1])
        for piece, code in written_pieces([FAMILY, *map(FAMILY.toggle, cell)], context):
            contract = contracts.get(piece.name, "").partition(" Sets")[0]
            if "Reads" in contract and piece.name != "each_tile":
                allowed = [
                    *re.findall(r"\w+", contract),
                    *(v for k, v in given.items() if re.search(k, contract)),
                ]
                for name in variables.intersection(reads_and_sets(code)[0]):
                    assert re.fullmatch("|".join(allowed), name), (cell, piece.name, name)


def test_toggles_are_found_in_lists_and_dictionaries(tmp_path):
    path = tmp_path / "many.py"
    path.write_text(
        "from variants import Toggle\n"
        "from variants.conv1d import FAMILY\n"
        "THEIRS = FAMILY.toggles\n"
        "TOGGLES = [Toggle(name=name, claim='c') for name in 'ab']\n"
        "MORE = {1: (Toggle(name='c', claim='c'), TOGGLES[0])}\n"
    )
    assert [found.name for found in toggles_in(path)] == ["a", "b", "c"]


def test_a_template_without_comments_has_its_contracts_read_from_the_baseline():
    assert "write()  Reads col, x, scale, row. Sets weight." in describe_pieces(load_family(RMS_NORM), "")


@pytest.mark.parametrize("family_file", [None, RMS_NORM])
def test_the_scaffold_works_as_it_stands_and_lists_the_contracts(tmp_path, family_file):
    family, path = load_family(family_file), tmp_path / "mine.py"
    path.write_text(toggle_source(family, "mine", ""))
    assert "tl.store" in source(" ".join(family.default_toggles), *toggles_in(path), family=family)
    assert describe_pieces(family, "#   ") in path.read_text()
