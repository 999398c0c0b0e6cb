import subprocess

import pytest

from variants.diff.versions import old_version
from variants.errors import InputError


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return [root / path for path in files]


@pytest.fixture
def repository(tmp_path):
    write(tmp_path, {"pkg/é k.py": "old\n", "pkg/empty.py": "", "notes.txt": "no Python"})
    for words in ("init -q -b trunk", "add .", "-c user.name=a -c user.email=a@b commit -qm first"):
        subprocess.run(["git", *words.split()], cwd=tmp_path, check=True)
    return tmp_path


def test_a_revision_is_read_and_nothing_is_touched(repository):
    imported = write(repository, {"bench/new.py": "", "pkg/é k.py": "edited\n"})
    state = lambda: {path: path.stat().st_mtime_ns for path in repository.rglob("*")}  # noqa: E731
    before, old = state(), old_version("trunk", imported)
    assert (old.root, len(old.files), old.edited()) == (repository, 2, {repository / "pkg/é k.py": "old\n"})
    assert old_version(old.name, imported) == old and old.name != "trunk"
    assert state() == before


@pytest.mark.parametrize("since", ["nowhere", "--output=x", "trunk~5", "trunk:notes.txt", "@{9}", ""])
def test_what_is_no_revision_is_refused(repository, since):
    with pytest.raises(InputError, match=r"not a folder, nor a revision|git cannot read"):
        old_version(since, [repository / "pkg/empty.py"])


def test_a_name_for_both_a_folder_and_a_branch_is_refused(repository, monkeypatch):
    write(repository, {"trunk/empty.py": "folder\n"})
    monkeypatch.chdir(repository)
    with pytest.raises(InputError, match=r"Write \./trunk or trunk\^0"):
        old_version("trunk", [repository / "pkg/empty.py"])
    assert old_version("./trunk", [repository / "pkg/empty.py"]).name == "./trunk"


def test_a_folder_is_taken_for_a_copy_of_the_one_that_it_resembles(tmp_path):
    imported = write(tmp_path, {"bench.py": "", "new/pkg/__init__.py": "", "new/pkg/k.py": ""})
    write(tmp_path, {"old/pkg/__init__.py": "", "old/pkg/k.py": "", "other/x.py": ""})
    assert old_version(str(tmp_path / "old"), imported).root == tmp_path / "new"
    assert old_version(str(tmp_path / "old/pkg"), imported).root == tmp_path / "new/pkg"
    with pytest.raises(InputError, match="holds no old copy"):
        old_version(str(tmp_path / "other"), imported)
    with pytest.raises(InputError, match="holds no old copy"):
        old_version(str(tmp_path / "new"), imported)
