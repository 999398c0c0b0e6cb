"""A program that launches one empty kernel, to see whether counters can be read. It needs no torch."""

import ctypes
import sys

_PTX = b".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }\n"


def main(index: int) -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    device, context, module, function = ctypes.c_int(), *(ctypes.c_void_p() for _ in range(3))
    driver.cuInit(0)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    driver.cuCtxSetCurrent(context)
    driver.cuModuleLoadData(ctypes.byref(module), _PTX)
    driver.cuModuleGetFunction(ctypes.byref(function), module, b"empty")
    driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    driver.cuCtxSynchronize()


if __name__ == "__main__":
    main(int(sys.argv[1]))
