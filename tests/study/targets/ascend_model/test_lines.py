from study.estimate.excerpt import read_excerpt
from study.targets.ascend_model.lines import name_lines, with_users_lines

HELPERS = """\
import triton


@triton.jit
def double(x):
    return x * 2


@triton.jit
def treble(x):
    twice = double(x)
    return twice + x
"""
KERNEL = """\
import triton
import triton.language as tl
from far_helpers import treble


@triton.jit
def kernel(x):
    tl.store(x, treble(tl.load(x)))
"""


def test_a_line_copied_from_another_file_is_named_by_its_place_there(tmp_path):
    (tmp_path / "far_helpers.py").write_text(HELPERS)
    (tmp_path / "mine.py").write_text(KERNEL)
    source = read_excerpt(tmp_path / "mine.py", "kernel").source
    own, doubled, trebled = (
        source[: source.index(text)].count("\n") + 1 for text in ("tl.store", "x * 2", "twice + x")
    )
    assert name_lines(source, [own]) == "line 8"
    assert name_lines(source, [trebled]) == "far_helpers.py:12"
    assert name_lines(source, [own, doubled]) == "lines 8, far_helpers.py:6"
    text = f"Line {own} is slow (lines {own}, {doubled}); line {trebled}, 12 bytes."
    named = "Line 8 is slow (lines 8, far_helpers.py:6); far_helpers.py:12, 12 bytes."
    assert with_users_lines(source, text) == with_users_lines(source, named) == named
