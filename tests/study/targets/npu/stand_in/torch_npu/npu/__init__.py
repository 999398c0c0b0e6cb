from types import SimpleNamespace

from tests.study.targets.npu.profiles import CHIP

from .. import _card
from . import utils
from .memory import max_memory_allocated, memory_allocated, reset_peak_memory_stats
from .utils import current_device, device, set_device, synchronize

__all__ = [
    "current_device",
    "device",
    "max_memory_allocated",
    "memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "synchronize",
    "utils",
]


def is_available():
    return device_count() > 0


def device_count():
    return _card.SCENE.get("cards", 2)


def get_device_name(device_name=None):
    return get_device_properties(device_name).name


def get_device_properties(device_name=None):
    assert 0 <= getattr(device_name, "index", device_name) < device_count()
    return SimpleNamespace(name=CHIP, vector_core_num=_card.CORES, L2_cache_size=_card.L2_BYTES)


# For torch.manual_seed. Tensors on the card are drawn by the CPU's generator.
_is_in_bad_fork, manual_seed_all = bool, int


def utilization(device=None):
    assert 0 <= device < device_count()
    return _card.SCENE.get("utilization", 0)
