"""A column of errors: when it needs the user's word, and what that word does."""

import json
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import analysis
from study.cli import app
from tests.analysis.readers.samples import read, refusal, times_of

MAXDIFF = Path(__file__).with_name("tables") / "maxdiff.csv"


def pair(header, baseline, fused):
    return f"fuse;time_us;{header}\n0;8;{baseline}\n1;4;{fused}\n"


def test_the_refusal_names_the_row_both_errors_and_the_option(tmp_path):
    message = refusal(tmp_path, MAXDIFF.read_bytes())
    assert "row 4, column 'max_abs_err': 'unroll' has an error of 873.5 against the baseline's 0" in message
    assert "--max-error" in message


@pytest.mark.parametrize(
    ("header", "baseline", "fused"),
    [
        ("max diff", "-", "0.5"),
        ("maxAbsError", "1e-3", "2e-2"),
        ("rel_err", "0.01%", "40%"),
        ("RMSE", "< 1e-6", "3×10^-1"),
        ("最大误差", "0", "0,5"),
        ("error", "0", "-7.5"),
        ("max_abs_err", "n/a", "inf"),
    ],
)
def test_a_far_error_needs_the_users_word(tmp_path, header, baseline, fused):
    text = pair(header, baseline, fused)
    assert "--max-error" in refusal(tmp_path, text)
    assert times_of(read(tmp_path, text, max_error=0.01)) == {"baseline": 8}


@pytest.mark.parametrize(
    ("header", "baseline", "fused"),
    [
        ("max_abs_err", "0", "0.00098"),
        ("max_abs_err", "0.03", "0.06"),
        ("max_abs_err", "0", "2×10^-5"),
        ("error", "0.01", "0.5"),
        ("error (us)", "0", "0.5"),
        ("std error", "0", "0.5"),
    ],
)
def test_rounding_and_error_bars_raise_no_doubt(tmp_path, header, baseline, fused):
    assert times_of(read(tmp_path, pair(header, baseline, fused))) == {"baseline": 8, "fuse": 4}


def test_each_workload_is_held_to_its_own_baseline(tmp_path):
    text = "n,a,us,max_err\n2,0,8,5.5\n2,1,4,6.5\n3,0,9,0.01\n3,1,3,6.5\n"
    assert "row 5" in refusal(tmp_path, text)


@pytest.mark.parametrize(
    ("header", "timed"),
    [("max_diff", ["baseline"]), ("max_diff_vs_baseline", ["baseline"]), ("a_max_diff", ["baseline", "b"])],
)
def test_whose_error_it_is_where_cells_are_columns(tmp_path, header, timed):
    text = f"n,baseline_us,a_us,b_us,{header}\n2,8,4,2,7.5\n"
    assert "'a' has an error of 7.5" in refusal(tmp_path, text)
    assert list(times_of(read(tmp_path, text, max_error=1))) == timed


def test_one_wrong_repeat_costs_the_cell_its_time(tmp_path):
    text = "block,a,us,max_err\n1,0,8,0\n1,0,8,1e-6\n1,1,4,0\n1,1,4,7.5\n"
    assert times_of(read(tmp_path, text, max_error=1)) == {"baseline": 8}


def test_an_error_at_the_limit_is_allowed(tmp_path):
    results = read(tmp_path, MAXDIFF.read_bytes(), max_error=873.5)
    assert len(times_of(results)) == 4
    assert "Errors: 'max_abs_err', allowed up to 873.5. Times past that: 0." in results.reading


@pytest.mark.parametrize(
    ("limit", "advice"), [(-1, "0 or more"), (float("nan"), "0 or more"), (1, "none of the columns")]
)
def test_a_limit_that_cannot_apply_is_refused(tmp_path, limit, advice):
    assert advice in refusal(tmp_path, "fuse,us\n0,8\n1,4\n", max_error=limit)


def test_the_commands_take_the_limit(tmp_path):
    limit = ["--max-error", "0.01", "--json"]
    report = CliRunner().invoke(app, ["report", str(MAXDIFF), "--out", str(tmp_path), *limit])
    compare = CliRunner().invoke(app, ["compare", str(MAXDIFF), str(MAXDIFF), *limit])
    assert (report.exit_code, compare.exit_code) == (1, 1)
    assert "row 4 has max_abs_err 873.5, past the allowed 0.01" in report.stdout
    assert json.loads(compare.stdout)


def test_tidy_takes_the_limit():
    timings = analysis.tidy(pd.read_csv(MAXDIFF), max_error=0.01)
    assert list(timings["status"]) == ["ok", "ok", "wrong", "wrong"]
