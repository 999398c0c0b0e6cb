import ast
import itertools
import subprocess
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from variants.diff.files import Diff
from variants.diff.patches import patch
from variants.diff.reach import reached, reached_hunks
from variants.diff.saved import EXECUTABLE, LINK, Saved
from variants.diff.ties import Ties, with_function

KERNEL = """\
import triton
import triton.language as tl


@triton.jit
def kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    half = value / 2
    tl.store(out + at, half)


def op(x, out):
    kernel[(8,)](x, out, 64, BLOCK=8, num_warps=4)
"""


def diff_of(old, new):
    return Diff({"k.py": textwrap.dedent(old)}, {"k.py": textwrap.dedent(new)})


def edited(*replacements):
    new = KERNEL
    for before, after in replacements:
        assert before in new
        new = new.replace(before, after)
    return diff_of(KERNEL, new)


def texts_by_unit(diff, path="k.py"):
    ties = Ties(diff, set(diff.hunks))
    return [diff.sources(ties.applied(unit)).get(path) for unit in ties.units]


def test_comments_docstrings_formatting_and_annotations_are_no_changes():
    diff = edited(
        ("def op(x, out):", 'def op(\n    x: "Tensor", out,  # both dense\n) -> None:\n    """Halves."""'),
        ("value / 2", "(value\n        /  2)  # exact"),
        ("    half =", '    """\n    Why.\n    """\n    half ='),
        ("import triton\n", '"""A kernel."""\n# Licence.\nimport triton\n'),
    )
    assert not diff.hunks


def test_the_order_of_functions_and_imports_is_no_change():
    first, second = "def f():\n    return 1\n", "def g():\n    return 2\n"
    assert not diff_of(first + second, second + first).hunks
    assert not diff_of("from c import e, d\nimport a\n", "import a\nfrom c import d, e\n").hunks


def test_a_loop_around_a_body_leaves_the_edit_inside_apart():
    body = KERNEL[KERNEL.index("    value =") : KERNEL.index("\n\ndef op")]
    looped = "    for _ in range(2):\n" + textwrap.indent(body, "    ")
    diff = edited((body, looped), ("value / 2", "value * 0.5"))
    assert texts_by_unit(diff) == [KERNEL.replace(body, looped), KERNEL.replace("value / 2", "value * 0.5")]


def test_an_else_is_not_taken_for_that_of_another_if():
    old = """\
        def f(x, n):
            if n > LIMIT:
                WIDTH = 2048
            else:
                WIDTH = n
            grid = (48,)
            k[grid](x, WIDTH)
        """
    new = """\
        def f(x, n):
            tile = widest(n)
            grid = (n,)
            if fits_without_masks(x):
                fast[grid](x)
            else:
                k[grid](x, tile)
        """
    only_the_tile = "def f(x, n):\n    tile = widest(n)\n    grid = (48,)\n    k[grid](x, tile)\n"
    assert only_the_tile in texts_by_unit(diff_of(old, new))


@pytest.mark.parametrize(
    ("old", "new", "hunks"),
    [
        ("g(x)", "g(x)\nif a:\n  h(x)\nelse:\n  k(x)\nif b:\n  m(x)", 2),
        ("g(x)\nif a:\n  h(x)\nif b:\n  m(x)", "g(x)", 2),
        ("g(x)", "g(x)\n" + "\n".join(f"if x > {n}:\n  return {n}" for n in range(6)), 1),
        ("g(x)\nx += 1\nh(x)", "g(x)\nif a:\n  h(x)", 2),
        ("g(x)\nat = pid\nh(at)", "g(x)\nfor at in mine:\n  h(at)", 1),
        ("n = min(cores, tasks)", "n = max(1, min(cores, tasks))", 1),
    ],
)
def test_neighbouring_lines_are_cut_only_where_another_idea_begins(old, new, hunks):
    diff = diff_of(*(f"def f(x):\n{textwrap.indent(text, '  ')}\n" for text in (old, new)))
    assert len(diff.hunks) == hunks


def test_a_new_function_is_one_hunk_whatever_its_blocks():
    assert len(diff_of("", "def f(x):\n  if x:\n    g(x)\n  if not x:\n    h(x)\n").hunks) == 1


def test_two_rewritten_kernels_that_share_an_edit_are_two_changes():
    def kernels(first, each):
        body = "".join(f"    {row}\n" for row in (first, *(each.format(n=n) for n in range(7))))
        return f"def f(x):\n{body}def g(x):\n{body}"

    diff = diff_of(kernels("at = x", "a{n} = 1"), kernels("at = x + wide", "a{n} = 2\n    x += {n}"))
    units = Ties(diff, set(diff.hunks)).units
    assert [{diff.hunks[number].place for number in unit} for unit in units] == [{"f"}, {"g"}]


def test_a_line_that_is_hoisted_out_of_a_loop_is_one_change():
    old = "def f(x):\n    y = 0\n    for i in x:\n        y += 1\n        w = g(x)\n        h(w, i)\n"
    new = "def f(x):\n    w = g(x)\n    y = 0\n    for i in x:\n        y += 1\n        h(w, i)\n"
    assert texts_by_unit(diff_of(old, new)) == [new]


def test_a_line_that_only_leaves_its_block_is_a_change():
    old = "def f(x):\n    for i in x:\n        g(i)\n        h(x)\n    return 1\n"
    moved = old.replace("        h(x)", "    h(x)")
    assert texts_by_unit(diff_of(old, moved.replace("1", "2"))) == [moved, old.replace("1", "2")]


def test_changes_that_meet_in_the_signature_and_the_launch_stay_apart():
    scale = [
        ("n, BLOCK:", "n, scale, BLOCK:"),
        ("64, BLOCK", "64, 0.5, BLOCK"),
        ("value / 2", "value * scale"),
    ]
    others = [[("BLOCK=8", "BLOCK=16")], [("num_warps=4", "num_warps=8")]]
    alone = [edited(*each).new["k.py"] for each in (scale, *others)]
    assert texts_by_unit(edited(*scale, *others[0], *others[1])) == alone


def test_a_mixed_signature_keeps_its_layout_and_comments():
    old = "def f(\n    a,  # first\n    b,\n):\n    g(a)\n    k()\n    h(b)\n"
    one = old.replace("    b,\n", "    c,  # new\n    b,\n").replace("g(a)", "g(a + c)")
    both = one.replace("    b,\n", "    b,\n    d,\n").replace("h(b)", "h(b + d)")
    assert texts_by_unit(diff_of(old, both))[0] == one


def test_a_new_helper_comes_with_each_change_that_uses_it():
    helper = ("@triton.jit\ndef kernel", "@triton.jit\ndef f(v):\n    return v\n\n\n@triton.jit\ndef kernel")
    uses = [("tl.load(x + at)", "f(tl.load(x + at))"), ("out + at, half", "out + at, f(+half)")]
    assert texts_by_unit(edited(helper, *uses)) == [edited(helper, use).new["k.py"] for use in uses]


def test_an_old_helper_goes_with_its_last_use():
    old = "def f(v):\n    return v\ndef g(a):\n    x = f(a)\n    k()\n    y = f(a)\n"
    diff = diff_of(old, "def g(a):\n    x = a\n    k()\n    y = +a\n")
    ties = Ties(diff, set(diff.hunks))
    assert ["def f" in text for text in texts_by_unit(diff)] == [True, True]
    assert ties.applied(frozenset().union(*ties.units)) == set(diff.hunks)


def test_an_edited_launch_stays_put_where_a_short_test_is_repeated_above_it():
    launch = "    kernel[grid](p, p.stride(0), q, q.stride(0), out, BLOCK=block, num_warps=warps)\n"
    test = "    if mean:\n        {}\n"
    old, new = (
        launch + test.format("out /= n"),
        test.format("scale = n") + launch.replace("out", "out, scale"),
    )
    diff = diff_of(f"def f():\n{old}", f"def f():\n{new}")
    assert ["scale"] in [[line.text for line in hunk.lines] for hunk in diff.hunks.values()]


def test_a_renamed_function_keeps_its_edits_apart():
    rename, edit = ("kernel", "better"), ("value / 2", "value * 0.5")
    assert texts_by_unit(edited(rename, edit)) == [KERNEL.replace(*rename), KERNEL.replace(*edit)]


def test_a_launcher_that_is_new_to_its_file_is_added_to_the_old_version():
    launcher = "\n\ndef bench(device):\n    return lambda: op(torch.ones(8), torch.ones(8))\n"
    new = "import torch\n" + KERNEL.replace("value / 2", "value * 0.5") + launcher
    assert with_function(KERNEL, new, "bench") == "import torch\n" + KERNEL + launcher
    assert with_function(KERNEL, new, "op") == KERNEL


def test_added_and_deleted_files_follow_the_lines_that_use_them():
    old = {"k.py": "import slow\ndef f(x):\n    y = slow.g(x)\n    return 1\n", "slow.py": "g = abs\n"}
    new = {"k.py": "import fast\ndef f(x):\n    y = fast.h(x)\n    return 2\n", "fast.py": "def h(x): ...\n"}
    diff = Diff(old, new)
    ties = Ties(diff, set(diff.hunks))
    assert [set(diff.sources(ties.applied(unit))) for unit in ties.units] == [set(new), set(old)]


def test_what_ran_reaches_the_kernels_and_constants_that_it_names():
    text = textwrap.dedent("""\
        from other import helper
        USED = 1
        UNUSED = 2
        def kernel():
            helper(USED)
        def spare():
            return UNUSED
        def op(x):
            if x:
                spare()
            kernel[1]()
        """)
    files = {"k.py": text, "other.py": "def helper(v):\n    pass\ndef third():\n    pass\n"}
    lines = reached(Diff(files, files).new_lines, {"k.py": {9, 11}}, set())
    words = {word for line in lines for word in line.words}
    assert {"USED", "helper", "pass", "kernel"} <= words
    assert not {"UNUSED", "spare", "third"} & words


@pytest.mark.parametrize(
    ("imported", "other", "matters"),
    [
        ("T", "T = {}\nT[0] = 1\n", True),
        ("T", "T = []\nfor size in range(1):\n    T.append(size)\n", True),
        ("T", "class C:\n    def __init__(self):\n        self.size = 1\nT = C()\n", True),
        ("*", "T = 1\n", True),
        ("U", "if X:\n    os.environ['A'] = '1'\n", True),
        ("U", "@registered\ndef launched(x):\n    x += 1\n", True),
        ("U", "U = {}\nU[0] = 1\n", False),
        ("T", "T = 0\nif __name__ == '__main__':\n    print(1)\n", False),
    ],
)
def test_what_acts_on_import_or_is_launched_unnamed_seems_reached(imported, other, matters):
    old = {"k.py": f"from other import {imported}\ndef op():\n    return T\n", "other.py": other}
    diff, ran = Diff(old, {**old, "other.py": other.replace("1", "2")}), {"k.py": {3}}
    assert len(diff.hunks) == 1 and bool(reached_hunks(diff, ran, ran, {"launched"})) == matters


def test_the_patch_applies_with_git(tmp_path):
    before = {"k.py": KERNEL.rstrip(), "gone.py": "x = 1\n", "empty.py": ""}
    after = {
        "k.py": KERNEL.replace("/ 2", "* 0.5  # ½\x0c"),
        "a b/added.py": "y = 2\n",
        "a b/__init__.py": "",
    }
    for path, text in before.items():
        (tmp_path / path).write_text(text)
    old, new = ({path: Saved(text.encode()) for path, text in each.items()} for each in (before, after))
    patches = [patch(path, old.get(path), new.get(path)) for path in sorted({*before, *after})]
    subprocess.run(["git", "apply"], input=b"".join(patches), cwd=tmp_path, check=True)
    assert {
        path.relative_to(tmp_path).as_posix(): path.read_text() for path in tmp_path.rglob("*.py")
    } == after


@pytest.mark.parametrize(
    ("top", "ending", "encoding"),
    [("", "\r\n", "utf-8"), ("", "\n", "utf-8-sig"), ("# coding: gbk\n", "\r\n", "gbk")],
)
def test_a_patch_keeps_a_files_encoding_and_line_endings(tmp_path, top, ending, encoding):
    old, new = (f"{top}# 核\nx = {value}\n" for value in (1, 2))
    saved, wanted = (text.replace("\n", ending).encode(encoding) for text in (old, new))
    (tmp_path / "核.py").write_bytes(saved)
    edited, same = (
        patch("核.py", Saved(saved), Saved(saved).with_text("核.py", text)) for text in (new, old)
    )
    subprocess.run(["git", "apply"], input=edited, cwd=tmp_path, check=True)
    assert (tmp_path / "核.py").read_bytes() == wanted and not same


def test_a_patch_holds_binary_files_links_and_modes(tmp_path):
    ends = {
        "table.bin": (Saved(b"\0old"), Saved(bytes(range(256)) * 3)),
        "added.bin": (None, Saved(b"\0")),
        "gone.bin": (Saved(b"\0\1"), None),
        "link": (Saved(b"a", LINK), Saved(b"b", LINK)),
        "run.sh": (Saved(b"ls\n"), Saved(b"ls\n", EXECUTABLE)),
    }
    for path, (old, _) in ends.items():
        if old:
            old.write(tmp_path / path)
    patches = b"".join(patch(path, *both) for path, both in ends.items())
    subprocess.run(["git", "apply"], input=patches, cwd=tmp_path, check=True)
    assert {path: Saved.read(tmp_path / path) for path in ends} == {
        path: both[1] for path, both in ends.items()
    }


CUDA = "// Sums a row.\nint step = 1;\n\n/* Then\n   reduce. */\nsum += row[i];\nout[0] = sum;\n"


def test_other_text_is_split_by_lines_and_in_c_a_comment_or_an_indent_is_no_hunk():
    first, second = ("step = 1", "step = 4"), ("out[0]", "sync();\nout[0]")
    reworded = CUDA.replace("Sums a row", "Adds").replace("Then", "Now") + "// The end.\n"
    diff = Diff({"k.cu": CUDA}, {"k.cu": reworded.replace(*first).replace(*second)})
    with_old_comment = reworded.replace("Adds", "Sums a row")  # it goes with the row below it
    assert texts_by_unit(diff, "k.cu") == [reworded.replace(*first), with_old_comment.replace(*second)]
    assert not Diff({"k.cu": CUDA}, {"k.cu": CUDA.replace("\nsum", "\n    sum")}).hunks
    table = Diff({"t.json": '{\n"a": 1,\n"b": 1\n}'}, {"t.json": '{\n"a": 2,\n"b": 2\n}'})
    assert texts_by_unit(table, "t.json") == ['{\n"a": 2,\n"b": 1\n}', '{\n"a": 1,\n"b": 2\n}']


@given(
    *[st.lists(st.sampled_from(["a = 1;\n", "a = 2;\n", "f(a);\n", "\n", "}", "// why\n"]), max_size=8)] * 2
)
def test_no_hunk_of_a_text_gives_the_old_one_and_all_give_the_new(old, new):
    old, new = "".join(old), "".join(new)
    for file in Diff({"k.txt": old}, {"k.txt": new}).files:
        assert (file.text(set()), file.text(file.hunks)) == (old, new)
    for file in Diff({"k.cu": old}, {"k.cu": new}).files:
        assert file.text(file.hunks) == new


def test_a_binary_file_and_one_that_stays_whole_are_one_hunk_each():
    old = {"w.bin": Saved(b"\0a").text("w.bin"), "bad.py": "print 1\nprint 2\n"}
    new = {"w.bin": Saved(b"\0b").text("w.bin"), "bad.py": "print 3\nprint 4\n"}
    diff = Diff(old, new, whole={"bad.py"})
    assert [diff.sources({n}) for n in diff.hunks] == [
        old | {path: new[path]} for path in ("bad.py", "w.bin")
    ]


def test_a_renamed_file_keeps_its_edits_apart_and_moves_with_its_import():
    edit = "BLOCK=8", "BLOCK=16"
    old = {"ops.py": KERNEL, "main.py": "from ops import op\n"}
    new = {"half.py": KERNEL.replace(*edit), "main.py": "from half import op\n"}
    diff = Diff(old, new)
    ties = Ties(diff, set(diff.hunks))
    assert [diff.sources(ties.applied(unit)) for unit in ties.units] == [
        new | {"half.py": KERNEL},
        old | {"ops.py": KERNEL.replace(*edit)},
    ]


def test_hunks_that_seem_unreached_are_in_no_unit():
    old = "def f():\n    a = 1\ndef g():\n    b = 1\ndef h():\n    c = 1\n"
    ties = Ties(diff_of(old, old.replace("1", "2")), {2})
    assert ties.units == [{2}] and ties.unreached == {1, 3} and ties.applied({2}) == {2}


def _indented(lines):
    return [f"    {line}" for line in lines]


_simple = st.sampled_from(
    ["a = 1", "a = 2", "b = f(a, k=1)", "b = f(a, 2, k=3)", "g(b)", "a = 1; g(a)", "if a: g()"]
)
_blocks = st.recursive(
    st.lists(_simple, min_size=1, max_size=3),
    lambda inner: st.one_of(
        st.tuples(inner, inner).map(lambda two: two[0] + two[1]),
        st.tuples(st.sampled_from(["for i in a:", "if a:", "with b:"]), inner).map(
            lambda two: [two[0], *_indented(two[1])]
        ),
        st.tuples(
            st.sampled_from([("if b:", "else:"), ("if a:", "elif(b):"), ("try:", "finally:")]), inner, inner
        ).map(lambda three: [three[0][0], *_indented(three[1]), "# why", three[0][1], *_indented(three[2])]),
    ),
    max_leaves=5,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(_blocks, _blocks)
def test_no_hunk_writes_the_old_program_and_all_write_the_new_text(old, new):
    old, new = ("\n".join(["def op(a):", *_indented(lines), ""]) for lines in (old, new))
    diff = diff_of(old, new)
    for file in diff.files:
        assert ast.dump(ast.parse(file.text(set()))) == ast.dump(ast.parse(old))
        assert file.text(set(diff.hunks)) == new
        ties = Ties(diff, set(diff.hunks))
        assert ties.applied(itertools.chain(*ties.units)) == set(diff.hunks)


@pytest.mark.parametrize("text", ["", "# only a comment", '"""Only a docstring."""\n', "def f():\n\t'doc'\n"])
def test_a_file_with_next_to_nothing_is_written_back(text):
    [file] = diff_of("x = 1\n", text).files
    assert file.text({1, 2}).rstrip() == text.rstrip()


def test_padding_keeps_a_kernel_on_its_row_whatever_changes_above_it():
    old = "def f():\n    a = 1\n    g()\n    h()\ndef kernel():\n    b = 1\n"
    diff = diff_of(old, old.replace("    g()\n", "    g()\n    k()\n").replace("= 1", "= 2"))
    rows = {ast.parse(diff.sources({n}, padded=True)["k.py"]).body[1].lineno for n in diff.hunks}
    assert len(diff.hunks) == 3 and len(rows) == 1


def test_a_new_positional_argument_goes_before_an_old_keyword():
    diff = diff_of("def f():\n    k[1](x, num_warps=1)\n", "def f():\n    k[1](x, n)\n")
    assert texts_by_unit(diff) == ["def f():\n    k[1](x)\n", "def f():\n    k[1](x, n, num_warps=1)\n"]


@pytest.mark.parametrize("text", ["def f(x, {}):\n    g()\n", "def f():\n    k[1](x, {})\n"])
def test_a_named_argument_that_moves_is_one_hunk(text):
    old, new = text.format("a=1, b=2, c=3"), text.format("b=2, c=4, a=1")
    diff = diff_of(old, new)
    assert len(diff.hunks) == 2
    for number in diff.hunks:
        compile(diff.sources({number})["k.py"], "k.py", "exec")
    assert diff.sources(set(diff.hunks))["k.py"] == new
