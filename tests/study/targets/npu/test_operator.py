"""`causal_conv1d_update` on tensors of the second card, while the first is the current one."""

import json

import pytest

from tests.study.targets.npu.machine import Machine

pytestmark = pytest.mark.slow

CALLS = """
import json, pathlib, torch, torch_npu
from variants import causal_conv1d_update
from variants.conv1d import api

api.has_tuples = lambda: True  # as from Triton 3.3, with which CUDA's calls are repeated
torch.npu.set_device(0)
torch.manual_seed(0)
x, state, weight = (torch.randn(size) for size in ((2, 2048, 4), (2, 2048, 3), (2048, 4)))
expected = torch.conv1d(torch.cat([state, x], 2), weight[:, None], groups=2048)
seen = {"compiles": [], "right": []}
for _ in range(2):
    out = causal_conv1d_update(*(each.to("npu:1") for each in (x, state, weight)), toggles=TOGGLES)
    seen["right"].append(torch.allclose(out.cpu(), expected, atol=1e-4))
    seen["compiles"].append(len(pathlib.Path("compiles.log").read_text().splitlines()))
seen |= {"cards": torch_npu._card.launches, "current": torch.npu.current_device(), "is_cuda": out.is_cuda}
print(json.dumps(seen | {"repeats": len(api._repeats)}))
""".replace("TOGGLES", "['cat', 'align', 'grid']")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    done = Machine(tmp_path_factory.mktemp("card"), "3.2.1").python("-c", CALLS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_it_launches_on_the_tensors_own_card(seen):
    assert (seen["cards"], seen["current"], seen["right"]) == ([1, 1], 0, [True, True])


def test_tensors_that_claim_to_be_cudas_do_not_take_its_launch_path(seen):
    assert seen["is_cuda"] and seen["repeats"] == 0


def test_a_tile_that_overflowed_is_not_compiled_again(seen):
    first, second = seen["compiles"]
    assert second == first > 1
