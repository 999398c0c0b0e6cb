"""A CUDA C kernel with -D flags, through CuPy: `ablate run cupy_flags.py:silu --target cuda`."""

import functools

import cupy
import torch

SOURCE = r"""
__device__ float silu(float x) {
#if FAST_MATH
    return __fdividef(x, 1.0f + __expf(-x));
#else
    return x / (1.0f + expf(-x));
#endif
}

extern "C" __global__ void silu_kernel(const float* x, float* out) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
#if VECTOR
    float4 v = reinterpret_cast<const float4*>(x)[at];
    reinterpret_cast<float4*>(out)[at] = make_float4(silu(v.x), silu(v.y), silu(v.z), silu(v.w));
#else
    out[at] = silu(x[at]);
#endif
}
"""


@functools.cache
def compiled(vector, fast_math):
    return cupy.RawKernel(SOURCE, "silu_kernel", (f"-DVECTOR={vector:d}", f"-DFAST_MATH={fast_math:d}"))


def silu(device, n=1 << 24, vector=False, fast_math=False):
    x = torch.randn(n, device=device)
    kernel, threads = compiled(vector, fast_math), n // 4 if vector else n

    def operation():
        out = torch.empty_like(x)
        kernel((threads // 256,), (256,), (x.data_ptr(), out.data_ptr()))
        return out

    return operation
