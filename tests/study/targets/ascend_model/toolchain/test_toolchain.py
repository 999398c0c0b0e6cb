"""The real pip installs small packages of the toolchain's names from a folder, so nothing is downloaded."""

import os
import platform
import re
import subprocess
import sys
import zipfile

import pytest

from study.targets.ascend_model.toolchain import install as module
from study.targets.ascend_model.toolchain.choice import default_compiler
from study.targets.ascend_model.toolchain.install import find_toolchain
from variants.errors import InputError, MissingRequirement
from variants.family.definition import Published

FIND = "import study.targets.ascend_model.toolchain.install as m; print(m.find_toolchain().folder)"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    python = find_toolchain().python.resolve()
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    downloads = [module._RELEASED, module._OLD_FRONT_END, *module._OTHER_BACK_ENDS.values()]
    for name, version in [pin for download in downloads for pin in download.pins.items()]:
        stem = f"{name.replace('-', '_')}-{version}"
        files = {
            f"{name.replace('-', '_')}_payload.txt": "payload",
            f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        record = f"{stem}.dist-info/RECORD"
        files[record] = "".join(f"{path},,{len(text)}\n" for path, text in files.items()) + f"{record},,\n"
        with zipfile.ZipFile(wheels / f"{stem}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "ABLATE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path / 'absent'} {wheels}")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my 缓存"))
    return tmp_path / "my 缓存" / "kernel-ablation"


def test_it_is_announced_and_installed_once(cache, capsys):
    first, second = find_toolchain(), find_toolchain()
    assert first == second and first.folder.parent == cache
    assert capsys.readouterr().err.count("750 MB") == 1
    prefix = subprocess.check_output([first.python, "-c", "import sys; print(sys.prefix)"], encoding="utf-8")
    assert prefix.strip() == str(first.folder)


def test_the_tutorials_compiler_adds_only_its_front_end(cache, capsys):
    released, tutorial = find_toolchain("released"), find_toolchain("tutorial")
    assert tutorial.folder == released.folder and released.old_front_end is None
    assert tutorial.old_front_end.version("triton-ascend") == "3.2.0rc4"
    assert capsys.readouterr().err.count("Installing") == 2
    with pytest.raises(MissingRequirement, match="not a usable Ascend toolchain"):
        find_toolchain(str(tutorial.old_front_end.folder))


def test_the_newest_back_end_is_installed_once_beside_the_released_one(cache, capsys):
    released = find_toolchain("released")
    capsys.readouterr()
    newest = find_toolchain("1.2.0")
    assert newest == find_toolchain("1.2.0") and newest.folder == released.folder
    assert re.fullmatch(r"Installing the Ascend back end 1.2.0 .* MB on disk.\n", capsys.readouterr().err)
    assert [each.back_end.version("ascendnpu-ir") for each in (released, newest)] == ["1.1.0", "1.2.0"]
    assert not newest.back_end.record("triton-ascend").exists()
    (newest.back_end.packages / "ascendnpu_ir_payload.txt").unlink()
    assert (find_toolchain("1.2.0").back_end.packages / "ascendnpu_ir_payload.txt").exists()


def test_the_released_compiler_also_goes_by_its_version(cache):
    assert find_toolchain("1.1.0") == find_toolchain("released")


def test_a_folder_named_like_a_version_is_reached_by_its_path(cache, monkeypatch, tmp_path):
    mine = find_toolchain().folder.rename(tmp_path / "1.2.0")
    monkeypatch.chdir(tmp_path)
    assert find_toolchain("./1.2.0").back_end.folder == find_toolchain("1.2.0/").back_end.folder == mine
    assert find_toolchain("1.2.0").back_end.folder.parent == cache


def test_with_no_network_the_advice_leads_to_the_back_end_that_was_asked_for(cache, monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS")
    with pytest.raises(MissingRequirement) as failure:
        find_toolchain("1.2.0")
    fetches, by_hand = str(failure.value).split("Or make an environment")
    assert re.findall(r"pip download .*ascendnpu-ir==(\S+)", fetches) == ["1.1.0", "1.2.0"]
    assert re.findall(r"ascendnpu-ir==(\S+)", by_hand) == ["1.2.0"] and "triton-ascend==3.2.0" in by_hand


@pytest.mark.parametrize("name", ["relased", "1.3.0", "", "~nobody-at-all/x"])
def test_an_unknown_compiler_gets_the_choices(name):
    with pytest.raises(InputError, match=r"Choose released, tutorial, .*, or"):
        find_toolchain(name)


def test_only_a_lone_published_workload_defaults_to_its_own_compiler(monkeypatch):
    monkeypatch.delenv("ABLATE_TOOLCHAIN", raising=False)
    published = [Published("small", frozenset(), 1.0, "chip", "card", "source", compiler="tutorial")]
    chosen = [default_compiler(published, names) for names in (["small"], ["small", "large"], ["large"], [])]
    assert chosen == ["tutorial", "released", "released", "released"]
    monkeypatch.setenv("ABLATE_TOOLCHAIN", "/opt/mine")
    assert default_compiler(published, ["small"]) == default_compiler() == "/opt/mine"


def test_two_first_runs_at_once_share_one_install(cache):
    runs = [
        subprocess.Popen([sys.executable, "-c", FIND], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        for _ in range(3)
    ]
    folders, said = zip(*(run.communicate() for run in runs), strict=True)
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert len(set(folders)) == 1 and b"".join(said).count(b"Installing") == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda found: (found.packages / "ascendnpu_ir_payload.txt").unlink(),
        lambda found: (found.packages / "ascendnpu_ir_payload.txt").write_text("pay"),
        lambda found: next(found.packages.glob("numpy-*/RECORD")).unlink(),
        lambda found: found.python.unlink(),
        lambda found: found.folder.rename(f"{found.folder}.partial-killed"),
    ],
)
def test_a_half_installed_toolchain_mends_itself(cache, damage):
    found = find_toolchain()
    damage(found)
    assert found.defect()
    assert find_toolchain().defect() is None
    assert [path for path in cache.iterdir() if path.is_dir()] == [found.folder]


def test_no_network_says_what_to_do_and_leaves_nothing(cache, monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS")
    with pytest.raises(MissingRequirement, match=r"(?s)Check the network.*pip download.*ABLATE_TOOLCHAIN"):
        find_toolchain()
    assert not [path for path in cache.iterdir() if path.is_dir()]


def test_a_newer_host_python_finds_an_older_one_or_says_what_to_do(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "none"))
    monkeypatch.setattr(module, "_HOST_PYTHON_IS_SUPPORTED", False)
    with monkeypatch.context() as bare:
        bare.setattr(module, "_PYTHONS", "==3.10.0")
        with pytest.raises(MissingRequirement, match=r"(?s)needs Python 3.10 or 3.11.*Install one"):
            find_toolchain()
    assert find_toolchain().packages.parent.name in ("python3.10", "python3.11")


def test_an_unsupported_system_is_told_so(cache, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(MissingRequirement, match=r"this is Darwin.*container"):
        find_toolchain()


def test_an_unusable_cache_folder_is_named(cache):
    cache.parent.write_text("a file")
    with pytest.raises(MissingRequirement, match="Set XDG_CACHE_HOME"):
        find_toolchain()


def test_a_ready_toolchain_is_used_and_never_changed(cache, monkeypatch, tmp_path):
    ready = find_toolchain().folder.rename(tmp_path / "ready")
    monkeypatch.setenv("ABLATE_TOOLCHAIN", str(ready))
    found = find_toolchain()
    assert found.folder == ready and found == find_toolchain(str(ready))
    with found.record("numpy").open("a") as record:
        record.write("numpy/__pycache__/compiled_anew_by_pip.pyc,,123\n")
    assert found.defect() is None
    (found.packages / "numpy_payload.txt").unlink()
    with pytest.raises(MissingRequirement, match=r"not a usable.*numpy_payload.txt"):
        find_toolchain()


def test_pips_mirror_is_followed(cache, monkeypatch, tmp_path):
    mirror = tmp_path / "simple"
    for wheel in (tmp_path / "wheels").iterdir():
        project = mirror / wheel.name.partition("-")[0].replace("_", "-")
        project.mkdir(parents=True, exist_ok=True)
        with (project / "index.html").open("a") as page:
            page.write(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {mirror.as_uri()}\nextra-index-url = {mirror.as_uri()}\n"
    )
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert find_toolchain().defect() is None


def test_pips_rules_for_the_users_own_environment_do_not_apply(cache, monkeypatch, tmp_path):
    (tmp_path / "pins.txt").write_text("numpy==2.1.0")
    (tmp_path / "pip.conf").write_text(
        f"[install]\nuser = true\nconstraint = {tmp_path / 'pins.txt'}\ntarget = {tmp_path / 'theirs'}\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert find_toolchain().version("numpy") == "1.26.4"
    assert not (tmp_path / "theirs").exists()


def test_wheels_are_found_by_a_relative_path(cache, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", "wheels")
    assert find_toolchain().defect() is None
