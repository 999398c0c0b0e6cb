"""How triton-ascend's releases differ, as read in their source. Only 3.2.0 itself is at hand."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Release:
    cann: str = "8.5.0"
    torch_npu: str = "2.7.1"
    block_header: str = "Block Dim"
    block_mapping: str = "off"  # unless the variable says otherwise; "forced" ignores it
    select_analysis: str = "off"  # likewise, with an option
    slice_home: str = "triton.language"
    own_compiler: bool = False  # in the package, and preferred to the one on PATH
    chained_errors: bool = False  # raised `from` the compiler's CalledProcessError
    shared_names: bool = False  # kernels with the same argument types all get the first one's name
    graph_optimize: bool = False
    path_in_options: bool = False  # bisheng_options names a file of the installed package
    own_autotuner: bool = False  # which takes the place of triton.autotune


RELEASES = {"3.2.0": Release()}
RELEASES["3.2.1"] = Release(
    cann="9.0.0",
    torch_npu="2.10.0",
    block_header="Block Num",
    select_analysis="on",
    slice_home="triton.language.extra.cann.extension",
    own_compiler=True,
    chained_errors=True,
    own_autotuner=True,
    path_in_options=True,
)
# The shared names were reported for builds of the months around this release.
RELEASES["3.2.2"] = replace(
    RELEASES["3.2.1"], cann="9.1.0", torch_npu="2.10.0.post4", block_mapping="on", shared_names=True
)
RELEASES["3.6.0.post2"] = replace(
    RELEASES["3.2.1"],
    cann="9.2.1",
    torch_npu="2.13.0",
    block_mapping="forced",
    select_analysis="forced",
    graph_optimize=True,
)
