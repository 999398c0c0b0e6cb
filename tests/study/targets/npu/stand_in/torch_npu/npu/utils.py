from .. import _card


def get_cann_version(module="CANN"):
    return {"CANN": _card.RELEASE.cann, "DRIVER": "25.2.0"}[module]


def set_device(device):
    _card.thread.device = device


class device:
    def __init__(self, device):
        self._index = device

    def __enter__(self):
        self._before = current_device()
        set_device(self._index)

    def __exit__(self, *args):
        set_device(self._before)


def current_device():
    return _card.thread.device  # a thread that chose none would silently get device 0


def synchronize(device=None):
    _card.finish_tasks()
