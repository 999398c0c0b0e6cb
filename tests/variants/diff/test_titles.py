import pytest

from variants.diff.files import Diff
from variants.diff.ties import Ties
from variants.diff.titles import title_of
from variants.diff.trimming import reason_to_keep, trimmed


def in_a_function(*versions):
    return ["def f(x):\n" + "".join(f"    {row}\n" for row in text.split("\n")) for text in versions]


def title(old, new, path="pkg/layer.py"):
    diff = Diff({path: old}, {path: new})
    return title_of(frozenset(diff.hunks), diff)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("w = tl.load(W + flat % N)", "w = tl.load(W + col)", "2 `flat % N` → `col`"),
        ("tile = 128", "tile = 2048", "2 `tile = 128` → `2048`"),
        ("a = x // 128 + b", "a = x >> 7 + b", "2 `x // 128` → `x >> 7`"),
        ("k[g](x,\n  num_warps=4)", "k[g](x,\n  num_warps=8)", "3 `num_warps=4` → `8`"),
        ("tl.store(p, v)", "tl.store(p, v, cache_modifier='.cg')", "2 adds `cache_modifier='.cg'`"),
        ("g(x)\nx = x.contiguous()", "g(x)", "3 drops `x = x.contiguous()`"),
        ("y = tl.exp(x)", "y = tl.exp2(x)", "2 `tl.exp` → `tl.exp2`"),
        ("y = g(x).float()", "y = g(x)", "2 `g(x).float()` → `g(x)`"),
        (
            "y = (q1 * cosine) - (q2 * sine)",
            "y = (q1 * cosine[None, :]) - (q2 * sine[None, :])",
            "2 `y = (q1 * cosine) - (q2 * sine)` → `y = (q1 * cosine[None, :]) - (q2 * …`",
        ),
        (
            "copy_and_expand_dflash_and_dspark_inputs_single(x)",
            "copy_and_expand_dflash_and_dspark_inputs_tiled(x)",
            "2 `…park_inputs_single` → `…park_inputs_tiled`",
        ),
        ("y = g('a')", "y = g('`|')", "2 `'a'` → `''|'`"),
        (
            "y = g(x)",
            "# Load it once, not in the loop. So it is hoisted.\ny = g(z)",
            "3 Load it once, not in the loop",
        ),
        ("y = g(x)", "y = g(z)  # 只加载一次权重", "2 只加载一次权重"),
        ("y = g(x)", "y = g(z)  # [B, T]", "2 `x` → `z`"),
        ("y = g(x)", "y = g(z)  # noqa: this is too long", "2 `x` → `z`"),
        ("# This was here before.\ny = g(x)", "# This was here before.\ny = g(z)", "3 `x` → `z`"),
        ("a = 1\ny = g(a)", "# What a is for.\n# Not the edit.\na = 1\ny = g(x)", "5 `a` → `x`"),
        (
            "g(x)",
            "# Launch grid. One program for each core. More.\ng(z)",
            "3 Launch grid: One program for each core",
        ),
        ("assert a == b\nh()\nn = 1", "assert max(a) == b\nh()\nn = 2", "4 `n = 1` → `2`"),
        ("g(a=1, b=2, c=3)", "g(b=2, c=3, a=1)", "2 moves `a=1`"),
        ("g(a=1, b=2, c=3)", "g(b=2, c=3, a=4)", "2 `a=1` → `4`"),
        ("a = 1\nh(x)\ng(x)", "h(x)\ng(x)\na = 1", "2 moves `a = 1`"),
        ("a = 1\ng(a)\nb = 1", "a = 2\ng(a)\nb = 3", "2 `a = 1` → `2`, and 1 more"),
        (
            "g(x)\ny = h(x / t)",
            "# Hoist the division out.\nr = 1 / t\n\ng(x)\ny = h(x * r)",
            "6 `x / t` → `x * r`, and 1 more",
        ),
        ("a()\nb()\nc()\nx = k(x)", "# One.\n# Two.\n# Three.\na()\nb()\nc()", "8 drops `x = k(x)`"),
        ("g(x)", "# Load it only once\ng(z)  # as in the paper", "3 Load it only once"),
        ("g(x)", "g(x)\na = h(x)\nk(a)", "3 adds `a = h(x)`, and 1 more"),
        ("g(x)", "g(x)\nfor a in x:\n    k(a)", "3 adds `for a in x`"),
        ("g(x)", "\n".join(f"h{n}(x)" for n in range(25)), "2 rewrites `f`"),
    ],
)
def test_a_change_is_shown_as_its_place_and_its_edit_or_its_authors_comment(old, new, said):
    assert title(*in_a_function(old, new)) == f"layer.py:{said}"


def test_a_renamed_function_is_one_place():
    kept = "".join(f"    h{n}(x)\n" for n in range(6))
    old = f"def scale(x):\n{kept}    y = load(x + a)\n"
    new = f"def scale_opt(x):\n{kept}    # All the heads at once.\n    b = arange(8)\n    y = load(x + b)\n"
    assert {hunk.place for hunk in Diff({"k.py": old}, {"k.py": new}).hunks.values()} == {"scale_opt"}
    assert title(old, new) == "layer.py:9 All the heads at once, and 2 more"


def test_a_function_that_is_only_renamed_says_so():
    old = "def scale_by_rows(x, out):\n    g(x)\n"
    assert title(old, old.replace("by_rows", "all")) == "layer.py:1 renames a function to `scale_all`"


def test_an_edit_that_several_functions_share_says_so():
    old = "def f(x):\n    at = g(x)\ndef h(x):\n    at = g(x)\n"
    assert title(old, old.replace("g(x)", "k(x)")) == "layer.py:2 `g` → `k` in 2 functions"


def test_a_short_new_helper_is_shown_by_its_use():
    helper = "def grid_for(n):\n    tasks = cdiv(n, 8)\n    return (min(tasks, 48),)\n"
    old = "def f(n):\n    grid = cores\n    k[grid](n)\n"
    assert title(old, helper + old.replace("cores", "grid_for(n)")) == "layer.py:5 `cores` → `grid_for(n)`"


def test_replaced_lines_are_shown_by_the_longest():
    old = "@libentry()\n@autotune(configs=CONFIGS, key=['n'])\ndef k(x):\n    pass\n"
    said = title(old, "@heuristics({'TILE': widest})\ndef k(x):\n    pass\n")
    assert said.endswith(
        "`autotune(configs=CONFIGS, key=['n'])` → `heuristics({'TILE': widest})`, and 1 more"
    )


def test_a_lone_brace_is_no_title():
    old = "void f() {\n  g(x);\n"
    assert title(old, old + "}\nint tile = 4;\n", "a.cu") == "a.cu:3 adds `int tile = 4`"


def test_cuda_has_rows_and_comments_too():
    old = "// Rows.\nvoid f() {\n  int block = 128;\n}\n"
    assert title(old, old.replace("128", "256"), "a.cu") == "a.cu:3 `block = 128` → `256`"
    assert (
        title(old, old.replace("128;", "32; // one warp for each row"), "a.cu")
        == "a.cu:3 one warp for each row"
    )


def kept_for(old, new, hunks, reached=None):
    diff = Diff({"k.py": old}, {"k.py": new})
    return reason_to_keep(frozenset(hunks), Ties(diff, reached or set(diff.hunks)))


@pytest.mark.parametrize(
    ("old", "new", "is_a_guard"),
    [
        ("tl.store(p, v)", "tl.store(p, v, mask=m)", True),
        ("tl.store(p, v, a)", "tl.store(p, v, b)", True),
        ("end = start + n", "end = min(start + n, total)", True),
        ("m = at < n", "m = at < rows", True),
        ("at = pid * n", "at = pid.to(tl.int64) * n", True),
        ("tl.store(p, v, at < n)", "tl.store(p, v, at < n, cache_modifier='.cg')", False),
        ("tl.store(p, v, mask=m)", "tl.store(p, v)", False),
    ],
)
def test_a_patch_never_takes_out_a_guard(old, new, is_a_guard):
    assert ("a mask, a bound" in kept_for(*in_a_function(old, new), {1})) == is_a_guard


def test_a_patch_keeps_what_the_rest_of_the_pull_request_needs():
    old = "def f(x):\n    return g(x)\n"
    new = "def f(x):\n    return g(x, 1)\ndef more(x):\n    return f(x)\n"
    assert "no workload runs its use in more" in kept_for(old, new, {1}, reached={1})
    renamed = "def fast(x):\n    return 1\n"
    assert "fast could no longer be imported" in kept_for(old, old + renamed, {1})
    assert "the edit of more needs it" in kept_for(
        old, f"{old}{renamed}A = 1\ndef more():\n    fast()\n", {1}
    )


def test_a_patch_takes_out_the_local_names_that_only_its_change_used():
    old, new = in_a_function("g(x)\nh(1)\ng(x)\nk(1)", "hint = 3\ng(x)\nh(hint)\ng(x)\nk(2)")
    diff = Diff({"k.py": old}, {"k.py": new})
    left = trimmed(frozenset({2}), Ties(diff, set(diff.hunks)))
    assert diff.sources(left) == {"k.py": old.replace("k(1)", "k(2)")}
