"""One of the vendor's operators. Like most, it allocates its result where no dispatch mode sees that."""

import torch
from torch.utils._python_dispatch import _disable_current_modes

_library = torch.library.Library("npu", "FRAGMENT")


def _fast_gelu(x):
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        return x * torch.sigmoid(1.702 * x)


def define():
    _library.define("npu_fast_gelu(Tensor self) -> Tensor")
    _library.impl("npu_fast_gelu", _fast_gelu, "CPU")
