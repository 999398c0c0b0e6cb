import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.errors import AnalysisError
from analysis.folder.exports import csv_bytes
from analysis.folder.files import DamagedRun, kernel_file
from analysis.folder.manifest import FORMAT
from analysis.folder.read import read_run
from analysis.saving import unguarded
from tests.analysis.folder.fixtures import FORMAT_1, FORMAT_2
from tests.study.run.driving import ROOT, ablate, contents, read_results


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "moved 运行")


def edit_manifest(run, **changes):
    path = run / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text(encoding="utf-8")), **changes}))


def zipped(path, *tops, extra=()):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for top in tops:
            for name, data in contents(FORMAT_1).items():
                archive.writestr(top + (name.replace("/", "\\") if "\\" in top else name), data)
        for name in extra:
            archive.writestr(name, "x")
    return path


@pytest.mark.parametrize("top", ["", "我的 run/", "./", "./run/", "run\\"])
def test_a_zip_file_reads_as_its_folder_and_is_not_unpacked(tmp_path, top):
    path = zipped(tmp_path / "run.zip", top, extra=["__MACOSX/._manifest.json", "../outside"])
    packed, plain = read_results(path), read_results(FORMAT_1)
    for table in ("timings", "facts", "draws"):
        pd.testing.assert_frame_equal(getattr(packed, table), getattr(plain, table))
    assert (packed.sources, packed.warnings, list(tmp_path.iterdir())) == (plain.sources, (), [path])


@pytest.mark.parametrize(
    ("tops", "change", "message"),
    [
        (["a/", "b/"], bytes, "holds 2 runs"),
        (["a/b/"], bytes, "holds no runs"),
        ([""], lambda data: data[: len(data) // 2], "cannot be read as a zip file"),
        (
            [""],
            lambda data: re.sub(rb"(?s)(draws.csv.{99}).", rb"\1?", data, count=1),
            "draws.csv cannot be read",
        ),
    ],
)
def test_a_zip_file_that_is_no_whole_run_is_refused(tmp_path, tops, change, message):
    path = zipped(tmp_path / "run.zip", *tops)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(AnalysisError, match=message):
        read_run(path)


def test_a_zip_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    path = zipped(tmp_path / "run.zip", "")
    monkeypatch.setattr("analysis.folder.files._LARGEST_ZIP_BYTES", 2 * path.stat().st_size)
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("a file was read"))
    with pytest.raises(AnalysisError, match="unpacks to more than the limit"):
        read_run(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ascend910_9392", "Ascend910B4", "has the device 'Ascend910B4', but .* has 'Ascend910_9392'"),
        ('"kind": "estimated"', '"kind": "measured"', "has the kind 'measured', but .* has 'estimated'"),
        ('"cores": 48', '"cores": 40', "manifest.json has been edited"),
    ],
)
def test_an_edited_manifest_is_noticed(tmp_path, old, new, message):
    shutil.unpack_archive(FORMAT_2, tmp_path)
    path = tmp_path / "manifest.json"
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    ended = ablate("report", tmp_path)
    assert re.search(message, " ".join((ended.out + ended.err).split()))


def test_opening_a_run_imports_no_torch_and_executes_nothing(run):
    for kernel in run.rglob("*.py"):
        kernel.write_text("raise SystemExit('it was run')")
    code = "import sys, analysis.folder.read as f;f.read_run(sys.argv[1]);assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, run], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("delimiter", "mark", "encoding"),
    [(",", ".", "utf-8-sig"), (";", ",", "cp1252"), ("\t", ".", "utf-16"), (",", ",", "gbk")],
)
def test_tables_saved_again_by_a_spreadsheet_read_the_same(run, delimiter, mark, encoding):
    for path in run.glob("*.csv"):
        header, *rows = csv.reader(io.StringIO(path.read_text(encoding="utf-8")))
        rows = [[field.replace(".", mark) if field[:1].isdigit() else field for field in row] for row in rows]
        text = io.StringIO()
        notes = ["notes"] if path.name != "draws.csv" else []
        csv.writer(text, delimiter=delimiter).writerows([header + notes, *rows, [""] * len(header)])
        path.write_bytes(text.getvalue().encode(encoding))
    saved, clean = read_results(run), read_results(FORMAT_1)
    for table in ("timings", "facts", "draws"):
        pd.testing.assert_frame_equal(getattr(saved, table), getattr(clean, table))
    assert not saved.partial
    assert [each.split()[0] for each in saved.warnings] == ["facts.csv", "timings.csv"]


def test_a_checkout_with_windows_line_ends_reads_the_same(run):
    for path in filter(os.path.isfile, run.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert (read_results(run).sources, read_results(run).warnings) == (read_results(FORMAT_1).sources, ())


@pytest.mark.parametrize("name", ["manifest.json", "benchmarks/batch=4,dim=256.block-001.json", "draws.csv"])
@pytest.mark.parametrize("damage", ["missing", "empty", "binary", "folder", "link out", "pipe"])
def test_a_damaged_file_is_named(run, name, damage):
    path = run / name
    path.unlink()
    {
        "missing": lambda: None,
        "empty": path.touch,
        "binary": lambda: path.write_bytes(bytes(range(256))),
        "folder": path.mkdir,
        "link out": lambda: path.symlink_to(FORMAT_1 / name),
        "pipe": lambda: os.mkfifo(path),
    }[damage]()
    ended = ablate("report", run)
    assert ended.code == 2
    assert str(path) in ended.err


def test_lost_draws_are_refused(run):
    path = run / "draws.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:31]))
    with pytest.raises(DamagedRun, match=r"draws\.csv has 30 draws, and the run made 200"):
        read_results(run)


def test_a_run_opens_whole_without_its_exports(run):
    for name in ("timings.csv", "facts.csv"):
        (run / name).unlink()
    bare, whole = read_results(run), read_results(FORMAT_1)
    for table in ("timings", "facts"):
        pd.testing.assert_frame_equal(getattr(bare, table), getattr(whole, table))
    assert (bare.partial, bare.warnings) == (False, ())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": FORMAT + 1, "toggles": None}, f"has format {FORMAT + 1}.*newer release"),
        ({"format": "1"}, "names no format"),
        ({"toggles": [{"name": 7}]}, r"toggles\[0\].name"),
        ({"toggles": [{"name": "kind"}]}, "toggles cannot be"),
        ({"toggles": [{"name": "cat"}]}, "lacks the toggle 'grid'"),
        ({"workloads": {"another": ""}}, "workloads are not those of its blocks"),
        ({"setup": {"target": "npu"}}, "missing required field `kind`"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_named(run, changes, message):
    edit_manifest(run, **changes)
    with pytest.raises(DamagedRun, match=f"manifest.json.*{message}"):
        read_results(run)


def test_keys_of_a_later_release_are_ignored(run):
    edit_manifest(run, something_new=[1])
    assert not read_results(run).partial


def test_a_changed_kernel_or_one_outside_the_folder_is_named_and_not_shown(run):
    changed, linked = (kernel_file("batch=4,dim=256", cell) for cell in ("cat", "grid"))
    (run / changed).write_text("# something else")
    (run / linked).unlink()
    (run / linked).symlink_to(FORMAT_1 / linked)
    results = read_results(run)
    assert {cell for _, cell in results.sources} == {"baseline", "cat+grid"}
    assert changed in results.warnings[0] and linked in results.warnings[0]


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_names_make_one_short_file_name_of_their_own(first, second):
    folder, name = kernel_file(first, second).split("/")
    assert folder == "kernels" and len(name.encode()) < 200 and not name.startswith(".")
    assert kernel_file(first, second) != kernel_file(first + "/", second) != kernel_file(first + "_", second)


@given(st.lists(st.text("=+-@'\",; a1µ融", min_size=1), min_size=1))
def test_text_is_never_a_formula_and_comes_back_as_it_was(names):
    data = csv_bytes([("name", "n"), *((name, 1) for name in names)])
    assert not any(row[0].startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(data.decode())))
    assert [unguarded(row[0]) for row in csv.reader(io.StringIO(data.decode()))] == ["name", *names]
