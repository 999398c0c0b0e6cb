"""A bare kernel is taken from its file without the packages through which it imports Triton."""

import sys

import pytest

from study.estimate.excerpt import read_excerpt
from variants.errors import DefinitionError

KERNEL = "@triton.jit\ndef kernel(x):\n    {}\n"


def excerpt(folder, imports, body):
    (folder / "mine.py").write_text(f"{imports}\n{KERNEL.format(body)}")
    return read_excerpt(folder / "mine.py", "kernel")


def test_tritons_names_come_through_packages_that_are_missing(tmp_path):
    imports = (
        "from vllm.triton_utils import tl, tldevice, triton\n"
        "from vllm_ascend.ops.triton.triton_utils import insert_slice"
    )
    source = excerpt(tmp_path, imports, "insert_slice(tldevice.tan(tl.load(x)))").source
    assert "from triton.language import insert_slice" in source and "vllm" not in source
    assert not {"vllm", "vllm_ascend"} & sys.modules.keys()


def test_an_optional_import_keeps_its_fallback(tmp_path):
    imports = "try:\n    from absent import PAD\nexcept ImportError:\n    PAD = -7"
    assert "PAD = tl.constexpr(-7)" in excerpt(tmp_path, imports, "x + PAD").source


def test_a_value_from_a_missing_package_names_the_package(tmp_path):
    with pytest.raises(DefinitionError, match=r"mine.py:4: kernel uses `PAD`.*install absent, or"):
        excerpt(tmp_path, "from absent.slots import PAD", "x + PAD")
