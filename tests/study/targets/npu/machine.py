"""A machine with the real triton-ascend and a stand-in card, for commands run in a process of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from study.targets.ascend_model.toolchain.install import find_toolchain

STAND_IN = Path(__file__).with_name("stand_in")
REPOSITORY = Path(__file__).parents[4]


def write_record(site, name, version, requires=()):
    """Makes a package count as installed."""
    record = site / f"{name}-{version}.dist-info"
    record.mkdir()
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    (record / "METADATA").write_text(
        "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requires), ""])
    )
    return record


class Machine:
    def __init__(self, folder, release="3.2.0", packages=("triton", "pybind11")):
        toolchain = find_toolchain()
        python = toolchain.packages.parent.name
        if python != f"python3.{sys.version_info.minor}":
            pytest.skip(f"the stand-in card imports the toolchain's triton-ascend, which is for {python}")
        self.folder = folder
        site = folder / "site-packages"
        site.mkdir()
        for name in packages:
            (site / name).symlink_to(toolchain.packages / name)
        # Figures take seconds, and are tested with the analysis.
        (site / "sitecustomize.py").write_text("import sys; sys.modules['seaborn'] = None")
        if release:
            write_record(site, "triton_ascend", release)
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("TRITON_", "ASCEND_", "TORCH_DEVICE"))
        }
        self.variables = inherited | {
            "PYTHONPATH": os.pathsep.join(map(str, (STAND_IN, site, REPOSITORY))),
            "PATH": f"{STAND_IN / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "STAND_IN_COMPILER": str(toolchain.packages / "ascendnpuir" / "bin" / "bishengir-compile"),
            "STAND_IN_RELEASE": release or "3.2.0",
            "STAND_IN_PATH": toolchain.search_path,
            "ASCEND_HOME_PATH": "/usr/local/Ascend/cann",
            "TRITON_CACHE_DIR": str(folder / "triton-cache"),
            "CC": "g++",
        }

    def python(self, *arguments, variables=None, **scene):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=self.variables | {"STAND_IN_SCENE": json.dumps(scene)} | (variables or {}),
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
            timeout=900,
        )

    def ablate(self, *arguments, **conditions):
        return self.python("-m", "study", *arguments, **conditions)
