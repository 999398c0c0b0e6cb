"""Toggle files: what they can change, and how their mistakes are reported."""

import re
import textwrap

import pytest

from variants.errors import DefinitionError, InputError, UnsupportedInput
from variants.family.grid import parse_cell
from variants.family.loading import load_family
from variants.family.planning import Machine, candidate_plans


@pytest.fixture
def write(tmp_path):
    def write_toggle(body, name="mine.py", encoding="utf-8"):
        path = tmp_path / name
        path.write_text(
            "from variants import Toggle\n" + textwrap.dedent(body).lstrip("\n"), encoding=encoding
        )
        return path

    return write_toggle


def plan_of(cell, *files, dialect="cuda"):
    family = load_family(None, files)
    return next(
        candidate_plans(family, family.workloads["note"], parse_cell(family, cell), Machine(dialect, 48))
    )


def with_source(source, fields=""):
    return f'T = Toggle(name="mine", claim="c", {fields} source="""\n{source}\n""")'


def silu(body):
    return with_source(f"{{% macro silu(value) %}}\n{body}\n{{% endmacro %}}")


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (
            with_source("{% macro convolv() %}{% endmacro %}"),
            3,
            "no piece 'convolv'. Did you mean convolve?",
        ),
        (silu("{% if %}"), 4, "template error"),
        (silu("{{ value | shout }}"), 4, "No filter named 'shout'"),
        (silu("{{ value }} *\n{{ valeu }}"), 5, "'valeu' is undefined"),
        (silu("{{ value }} * {{ length(1, 2, 3) }}"), 4, "takes not more than 1 argument"),
        (silu("{{ value }} * * 2"), 4, "not valid Python"),
        (silu("{{ value }} * SCALE"), 4, "uses 'SCALE', which nothing defines"),
        (silu("{{ silu(value) }}"), 4, "undefined|recursion"),
        (with_source("\n{{ stray }}"), 4, "outside a macro"),
        (
            with_source("{% macro join() %}{% endmacro %}\n{% macro join() %}{% endmacro %}"),
            4,
            "already defined on line 3",
        ),
        ('\nx = 1\nT = Toggle(name="Cat", claim="c")', 3, "taken by .*cat.py"),
        ('T = Toggle(name="time_us", claim="c")', 2, "name of a column"),
        ('T = Toggle(name="a+b", claim="c")', 2, "cannot be a name"),
        ('T = Toggle(name="a__b", claim="c")', 2, "cannot be a name"),
        ('T = Toggle(name="=cmd()", claim="c")', 2, "cannot be a name"),
        ('T = Toggle(name="mine", claim="c", requires=["nope"])', 2, "`requires` names 'nope'"),
        ('T = Toggle(name="mine", claim="c", dialects=["rocm"])', 2, "ascend and cuda"),
        ('T = Toggle(name="mine", claim="c", tile=[3])', 2, "unexpected keyword argument 'tile'"),
        ('T = Toggle(name="mine", claim="c", tiles=256)', 2, "a list or a function"),
        ('T = Toggle(name="mine", claim="c", tiles=[0])', 2, "positive whole numbers"),
        (
            'T = Toggle(name="mine", claim="c", launch_grid=lambda c: (c.cores / 2,))',
            2,
            "positive whole numbers",
        ),
        ('T = Toggle(name="mine", claim="c", options={"a": [1]})', 2, "numbers or strings"),
        ('T = Toggle(name="mine", claim="c", layouts={"state": (0, 1)})', 2, "state has 3"),
        ('T = Toggle(name="mine", claim="c", layouts={"stat": (0, 2, 1)})', 2, "Name a buffer"),
        ('def f(c):\n    return [c.nope]\nT = Toggle(name="mine", claim="c", tiles=f)', 3, "AttributeError"),
        ("x = 1\nif x\n", 3, "SyntaxError"),
        ("import no_such_module", 2, "ModuleNotFoundError"),
        ("raise SystemExit(3)", 2, "SystemExit"),
    ],
)
def test_a_mistake_is_reported_at_its_line(write, body, line, words):
    path = write(body)
    with pytest.raises(DefinitionError, match=rf"(?s)^{re.escape(str(path))}:{line}: .*({words})"):
        plan_of("mine", path)


def test_lines_are_right_after_a_backslash_and_in_a_named_string(write):
    path = write(
        'S = """\\\n{% macro join() %}\n{{ nope }}\n{% endmacro %}\n"""\n'
        'T = Toggle(name="mine", claim="c", source=S)'
    )
    with pytest.raises(DefinitionError, match=r"mine\.py:4: "):
        plan_of("mine", path)


@pytest.mark.parametrize(
    ("fields", "part"),
    [
        ('source="{% macro schedule() %}pass{% endmacro %}"', "the piece schedule"),
        ("tiles=[64]", "`tiles`"),
        ("launch_grid=lambda c: (7,)", "`launch_grid`"),
    ],
)
def test_two_toggles_that_replace_one_thing_must_say_which_wins(write, fields, part):
    path = write(f'T = Toggle(name="mine", claim="c", {fields})')
    with pytest.raises(
        DefinitionError, match=rf'mine\.py:2: mine and grid .* both replace {part}.*wins_over=\["grid"\]'
    ):
        plan_of("grid+mine", path)
    winner = write(f'T = Toggle(name="mine", claim="c", wins_over="grid", {fields})')
    assert plan_of("grid+mine", winner) != plan_of("grid", winner)


def test_a_toggle_changes_source_launch_options_and_layout(write):
    fields = """tiles=[512], options={"num_warps": 8}, arguments={"GAIN": 1.0, "shift": 0, "UNUSED": 1},
        launch_grid=lambda c: (c.cores, c.tile), layouts={"weight": (1, 0)},"""
    source = "{% macro _gain() %}GAIN{% endmacro %}"
    source += "{% macro silu(v) %}{{ _gain() }} * {{ inherited(v) }} + shift{% endmacro %}"
    plan = plan_of("mine", write(with_source(source, fields)))
    assert "out0 = GAIN * out0 / (1 + tl.exp(-out0)) + shift" in plan.source
    assert (plan.tile, plan.launch_grid, plan.options) == (512, (48, 512), {"num_warps": 8})
    assert (plan.constants["GAIN"], plan.scalars["shift"]) == (1.0, 0)
    assert "UNUSED" not in plan.constants
    assert {b.name: b.strides for b in plan.buffers}["weight"] == (1, 2048)


def test_pieces_are_per_dialect(write):
    path = write('T = Toggle(name="mine", claim="c", ascend="{% macro silu(v) %}{{ v }} * 7{% endmacro %}")')
    assert "* 7" in plan_of("mine", path, dialect="ascend").source
    assert "* 7" not in plan_of("mine", path, dialect="cuda").source


def test_a_toggle_may_be_for_one_dialect_and_may_refuse_an_input(write):
    path = write('T = Toggle(name="mine", claim="c", dialects="ascend", refuses=lambda c: "too wide.")')
    with pytest.raises(InputError, match="only to the ascend dialect"):
        plan_of("mine", path, dialect="cuda")
    with pytest.raises(UnsupportedInput, match="mine cannot serve this input: too wide"):
        plan_of("mine", path, dialect="ascend")


def test_a_claim_stays_a_comment(write):
    claim = '"""\nraise SystemExit \\\r\x00 {{ 1 }} ABLATE_PARAMETERS'
    source = plan_of("转置", write(f'T = Toggle(name="转置", claim={claim!r})')).source
    assert '# 转置: """ raise SystemExit \\  {{ 1 }} ABLATE_PARAMETERS\n' in source
    assert compile(source, "kernel.py", "exec")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_saved_on_windows_gives_the_same_kernel(write, encoding):
    clean = write(silu("{{ value }} * 2"), "clean.py")
    saved = write(silu("{{ value }} * 2"), "saved 文件.py", encoding)
    saved.write_bytes(saved.read_bytes().replace(b"\n", b"\r\n"))
    assert plan_of("mine", saved) == plan_of("mine", clean)


def test_files_that_hold_no_toggle(write, tmp_path):
    for path, words in [
        (tmp_path / "absent.py", "Cannot read"),
        (tmp_path, "Cannot read"),
        (write("x = 1"), "defines no Toggle"),
        (write("x = 1", "wide.py", "utf-16"), "Save it as UTF-8"),
    ]:
        with pytest.raises((InputError, DefinitionError), match=words):
            load_family(None, [path])
