"""The manual lists the packages that are enough to measure on a machine with no network."""

import re
import subprocess
import sys
from importlib.metadata import requires

import pytest

from tests.study.run.driving import ROOT, start

MODULES = {"fonttools": "fontTools"}


def left_out():
    listed = re.findall(r"'([\w-]+)>=", (ROOT / "docs/ascend-card.md").read_text("utf-8"))
    declared = {re.match(r"[\w-]+", each)[0] for each in requires("kernel-ablation") if ";" not in each}
    return [MODULES.get(name, name) for name in sorted(declared - {*listed, "torch", "numpy"})]


@pytest.mark.slow
def test_they_are_enough_for_a_launcher_and_for_the_cards_targets(tmp_path):
    assert "uv" in left_out()
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({left_out()}))")
    (tmp_path / "bench.py").write_text(
        "import torch\ndef bench(device, twice=False):\n    x = torch.randn(64)\n"
        "    return lambda: x.clone().clone() if twice else x.clone()\n"
    )
    env = {"PYTHONPATH": str(tmp_path)}
    run = start("run", "bench.py:bench", "--target", "fake-card", "--blocks", 2, cwd=tmp_path, env=env)
    out, err = run.communicate()
    assert run.returncode == 0 and "twice" in out, err
    imports = "import study.targets.npu.card, study.targets.cuda.gpu, study.run.checkup"
    subprocess.run([sys.executable, "-c", imports], cwd=ROOT, env=env, check=True)
