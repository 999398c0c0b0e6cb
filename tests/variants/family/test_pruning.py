import textwrap

import pytest

from variants.family.pruning import prune


def kernel(body, above=""):
    return above + "def k(p):\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"


def test_unread_index_vectors_go_with_their_comments_and_with_what_only_they_read():
    before = kernel("a = tl.arange(0, 4)\n# about b\nb = a + 1\ntl.store(p, 0)")
    assert prune(before, "k") == kernel("tl.store(p, 0)")


def test_a_value_read_only_in_another_branch_goes():
    branches = "if p:\n    a = 1\n    f(a)\nelse:\n{}    f(0)"
    assert prune(kernel(branches.format("    a = 1\n")), "k") == kernel(branches.format(""))


@pytest.mark.parametrize(
    "body",
    [
        "old = tl.atomic_add(p, 1)\nf(p)",
        "last = 0\nfor i in range(4):\n    f(last)\n    last = i",
        "for i in range(4):\n    f(p)\n    p = p + 1",
        "i = 0\nwhile i < 4:\n    f(p)\n    i = i + 1",
        "total = 0\ntotal += f(p)",
        "if p:\n    unread = 1\nf(p)",
        "unread = 1; f(p)\nf(p)",
    ],
)
def test_what_could_matter_stays(body):
    assert prune(kernel(body), "k") == kernel(body)


def test_unused_helpers_and_imports_go():
    above = "from m import a, b\nfrom n import c\n@jit\ndef idle():\n    return c\n"
    assert prune(kernel("a(p)", above), "k") == kernel("a(p)", "from m import a\n")
