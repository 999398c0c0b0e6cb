from .. import _card


def get_cann_version(module="CANN"):
    return {"CANN": "8.5.0", "DRIVER": "25.2.0"}[module]


def set_device(device):
    _card.thread.device = device


def current_device():
    return _card.thread.device  # a thread that chose none would silently get device 0


def synchronize(device=None):
    _card.finish_tasks()
