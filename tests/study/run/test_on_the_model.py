"""Users' mistakes that only the real Ascend toolchain shows."""

import pytest

from tests.study.run.driving import ablate, read_results, toggle_file

RUN = ("run", "--target", "ascend-model", "--toggles", "mine", "--draws", "200")


@pytest.mark.parametrize("held", ["cat", "cat,align"], ids=["short stores", "flat stores"])
def test_a_kernel_that_skips_its_last_row_is_wrong(tmp_path, held):
    capped = "launch_grid=lambda c: (min(c.workload.batch, 48), c.workload.dim // c.tile)"
    file, out = toggle_file(tmp_path, f"name='mine', {capped}"), tmp_path / "run"
    ended = ablate(*RUN, "--on", held, "--toggle-file", file, "--workload", "batch=49,dim=128", "--out", out)
    cells = read_results(out).timings.groupby("cell").first()
    assert (ended.code, dict(cells["status"])) == (1, {"baseline": "ok", "mine": "wrong"})
    assert "out: 128 of 6,272 elements differ" in cells["reason"]["mine"]


def test_a_misspelt_option_stops_the_run_at_the_users_line(tmp_path):
    file, out = toggle_file(tmp_path, "name='mine', options={'multibufer': False}"), tmp_path / "run"
    ended = ablate(
        *RUN, "--on", "cat,align", "--toggle-file", file, "--workload", "batch=2,dim=128", "--out", out
    )
    assert (ended.code, out.exists()) == (2, False)
    assert "mine.py:2: this compiler has no option 'multibufer'" in ended.err
