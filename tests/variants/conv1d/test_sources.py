"""What each toggle changes in the generated source, and that the source is fit to read."""

import shutil
import subprocess
import sys

import pytest

from tests.variants.conv1d.cells import NOTE_CELLS, further_cells
from variants.cells import cell_name
from variants.conv1d import FAMILY
from variants.conv1d.fastest import FASTEST_ON_ASCEND
from variants.conv1d.workloads import Workload
from variants.family.planning import Machine, candidate_plans

NOTE = FAMILY.workloads["note"]


def plans(cell, dialect="ascend", workload=NOTE, cores=48):
    return list(candidate_plans(FAMILY, workload, cell, Machine(dialect, cores)))


def body(cell, *args, **kwargs):
    return plans(cell, *args, **kwargs)[0].source.rpartition("\n):\n")[2]


@pytest.mark.parametrize("dialect", ["ascend", "cuda"])
def test_the_eight_kernels_differ(dialect):
    assert len({body(cell, dialect) for cell in NOTE_CELLS}) == 8


@pytest.mark.parametrize("cell", NOTE_CELLS, ids=cell_name)
def test_each_toggle_changes_only_what_it_is_about(cell):
    ascend, cuda = body(cell), body(cell, "cuda")
    assert ("tl.where" in ascend) == ("tl.where" in cuda) == ("cat" not in cell)
    assert ("to_token_major" in ascend) == ("load_columns" in cuda) == ("align" in cell)
    for source in (ascend, cuda):
        assert ("channel * WEIGHT_CHANNEL_STRIDE + 3" in source) == ("align" not in cell)
        assert ("new_state, (token < STATE_LEN) & inside)" in source) == ("align" not in cell)
        assert ("tl.program_id(1)" in source) == ("grid" not in cell)


def test_tail_masks_and_the_row_loop_appear_only_where_needed():
    rewrite = NOTE_CELLS[-1]
    assert "DIM - start" not in body(rewrite)
    assert "DIM - start" in body(rewrite, workload=Workload(dim=2064))
    assert "for row" not in body(rewrite)
    assert "for row" in body(rewrite, workload=Workload(batch=49))


def test_grid_tries_divisors_of_dim_first_and_caps_the_programs():
    candidates = plans(("grid",), workload=Workload(batch=100, dim=2560))
    assert [plan.tile for plan in candidates[:5]] == [512, 256, 128, 2048, 1024]
    assert {plan.launch_grid for plan in candidates} == {(48,)}


@pytest.mark.parametrize(("batch", "dim", "tile"), [(1, 2048, 128), (32, 2048, 256), (1024, 8192, 2048)])
def test_on_cuda_grid_takes_the_widest_tile_that_leaves_no_multiprocessor_idle(batch, dim, tile):
    [plan] = plans(("grid",), "cuda", Workload(batch=batch, dim=dim), cores=132)
    assert (plan.tile, plan.launch_grid) == (tile, (min(132, batch * dim // tile),))


def test_strips_loads_the_weights_once_and_before_the_rows():
    before, _, inside = body(FASTEST_ON_ASCEND, workload=Workload(bias=True)).partition("for row")
    assert "tl.load(weight_base" in before and "tl.load(bias_base" in before
    assert "weight_base" not in inside and "bias_base" not in inside


@pytest.mark.parametrize("dim", [7, 1024, 2560, 8192])
def test_strips_covers_the_channels_with_more_programs_as_the_batch_grows(dim):
    programs = []
    for batch in (1, 16, 4096):
        for plan in reversed(plans(FASTEST_ON_ASCEND, workload=Workload(batch=batch, dim=dim))):
            groups, strips = plan.launch_grid
            assert groups <= batch and (strips - 1) * plan.tile < dim <= strips * plan.tile
        programs.append(groups * strips)
    assert programs[0] < programs[1] < programs[2] == 48


@pytest.mark.skipif(not shutil.which("ruff", path=f"{sys.prefix}/bin"), reason="ruff is not installed")
def test_no_kernel_has_an_unused_import_argument_or_variable(tmp_path):
    awkward = Workload(batch=50, dim=100, seqlen=2, state_len=5, bias=True, state_dtype="float32")
    for dialect in ("ascend", "cuda"):
        for cell in [*NOTE_CELLS, *further_cells(dialect)]:
            for index, workload in enumerate([NOTE, awkward]):
                source = plans(cell, dialect, workload)[0].source
                (tmp_path / f"{dialect}-{index}-{cell_name(cell)}.py").write_text(source)
    command = [f"{sys.prefix}/bin/ruff", "check", "--isolated", "--no-cache", "--select", "F,ARG,W", tmp_path]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
