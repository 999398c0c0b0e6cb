"""Five operations for an H100, each with toggles a, b and c."""

import functools

import numpy as np
import torch
import triton
import triton.language as tl


@functools.cache
def cuda_kernel(source, name, *flags):
    import cupy

    return cupy.RawKernel(source, name, flags)


# ---------------------------------------------------------------- attention


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    out_ptr,
    seq,
    scale,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    PRECISION: tl.constexpr,
    SHORT: tl.constexpr,
):
    block = tl.num_programs(1) - 1 - tl.program_id(1)
    base = tl.program_id(0) * seq * D
    rows, dims = block * BM + tl.arange(0, BM), tl.arange(0, D)
    q = tl.load(q_ptr + base + rows[:, None] * D + dims[None, :]) * scale
    largest = tl.full([BM], -1e30, tl.float32)
    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, D], tl.float32)
    end = (block + 1) * BM if SHORT else seq
    for start in range(0, end, BN):
        cols = start + tl.arange(0, BN)
        k = tl.load(k_ptr + base + cols[None, :] + dims[:, None] * seq)
        s = tl.dot(q, k, input_precision=PRECISION)
        s = tl.where(rows[:, None] >= cols[None, :], s, -1e30)
        grown = tl.maximum(largest, tl.max(s, 1))
        p = tl.exp2(s - grown[:, None])
        shrink = tl.exp2(largest - grown)
        total = total * shrink + tl.sum(p, 1)
        v = tl.load(v_ptr + base + cols[:, None] * D + dims[None, :])
        acc = tl.dot(p, v, acc * shrink[:, None], input_precision=PRECISION)
        largest = grown
    tl.store(out_ptr + base + rows[:, None] * D + dims[None, :], acc / total[:, None])


def attention(device, heads=64, seq=1024, a=False, b=False, c=False):
    """Causal attention in float32. a: stop at the diagonal. b: cap the registers. c: TF32."""
    dim = 32
    q = torch.randn(heads, seq, dim, device=device)
    k = torch.randn(heads, dim, seq, device=device)
    v = torch.randn(heads, seq, dim, device=device)
    options = {"maxnreg": 48 if c else 80} if b else {}

    def operation():
        out = torch.empty_like(q)
        attention_kernel[(heads, seq // 64)](
            q,
            k,
            v,
            out,
            seq,
            dim**-0.5 * 1.44269504,
            dim,
            64,
            32,
            "tf32" if c else "ieee",
            a,
            num_warps=4,
            num_stages=2,
            **options,
        )
        return out

    return operation


# ---------------------------------------------------------------- kmeans

KMEANS = r"""
#define K 16
extern "C" __global__ void assign(const float4* points, const float4* centres, int* labels,
                                  int* counts, float* energy) {
    __shared__ float4 tile[128 * PITCH];
    __shared__ float4 centre[K * 8];
    int t = threadIdx.x;
    if (blockIdx.x == 0) {
        if (t < K) counts[t] = 0;
        if (t < 32) energy[t] = 0.0f;
    }
    centre[t] = centres[t];
    #pragma unroll
    for (int j = 0; j < 8; j++) {
        int at = j * 128 + t;
        tile[(at >> 3) * PITCH + (at & 7)] = points[blockIdx.x * 1024 + at];
    }
    __syncthreads();
    float best = 3e38f;
    int label = 0;
    #pragma unroll 1
    for (int k = 0; k < K; k++) {
        float d = 0.0f;
        #pragma unroll 1
        for (int h = 0; h < 8; h += 4) {
            #pragma unroll
            for (int j = 0; j < 4; j++) {
                float4 p = tile[t * PITCH + h + j], q = centre[k * 8 + h + j];
                float x = p.x - q.x, y = p.y - q.y, z = p.z - q.z, w = p.w - q.w;
                d = fmaf(w, w, fmaf(z, z, fmaf(y, y, fmaf(x, x, d))));
            }
        }
        if (d < best) { best = d; label = k; }
    }
    labels[blockIdx.x * 128 + t] = label;
}

extern "C" __global__ void count(const int* labels, int* counts, int n) {
    int first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
#if STAGED
    __shared__ int mine[K];
    if (threadIdx.x < K) mine[threadIdx.x] = 0;
    __syncthreads();
    for (int i = first; i < n; i += step) atomicAdd(&mine[labels[i]], 1);
    __syncthreads();
    if (threadIdx.x < K) atomicAdd(&counts[threadIdx.x], mine[threadIdx.x]);
#else
    for (int i = first; i < n; i += step) atomicAdd(&counts[labels[i]], 1);
#endif
}

extern "C" __global__ void moments(const float* __restrict__ points, float* energy, int chunks) {
    __shared__ float part[512];
    int t = threadIdx.x;
    float sum = 0.0f;
    #pragma unroll 1
    for (int chunk = blockIdx.x; chunk < chunks; chunk += gridDim.x) {
        float x[8];
        #pragma unroll
        for (int j = 0; j < 8; j++) x[j] = points[chunk * 4096 + j * 512 + t];
        float s = 0.0f;
        #pragma unroll
        for (int j = 0; j < 8; j++) s = fmaf(x[j], x[j], s);
        sum += s;
    }
    part[t] = sum;
    __syncthreads();
    if (t < 32) {
        float s = 0.0f;
        for (int w = 0; w < 16; w++) s += part[w * 32 + t];
        atomicAdd(&energy[t], s);
    }
}
"""


def kmeans(device, n=1 << 20, a=False, b=False, c=False):
    """Labels, cluster sizes and energies. a: block-private counts. b: more blocks. c: padded tile."""
    points = torch.randn(n, 32, device=device)
    centres = torch.randn(16, 32, device=device)
    centres = centres / centres.norm(dim=1, keepdim=True)
    flags = f"-DSTAGED={a:d}", f"-DPITCH={9 if c else 8}"
    assign, count, moments = (cuda_kernel(KMEANS, name, *flags) for name in ("assign", "count", "moments"))
    blocks = 512 if b else 8

    def operation():
        labels = torch.empty(n, dtype=torch.int32, device=device)
        counts = torch.empty(16, dtype=torch.int32, device=device)
        energy = torch.empty(32, device=device)
        pointers = (
            points.data_ptr(),
            centres.data_ptr(),
            labels.data_ptr(),
            counts.data_ptr(),
            energy.data_ptr(),
        )
        assign((n // 128,), (128,), pointers)
        count((264,), (512,), (labels.data_ptr(), counts.data_ptr(), np.int32(n)))
        moments((blocks,), (512,), (points.data_ptr(), energy.data_ptr(), np.int32(n // 128)))
        return labels, counts, energy

    return operation


# ---------------------------------------------------------------- gated_norm


@triton.jit
def gated_norm_kernel(
    x_ptr, residual_ptr, gate_ptr, out_ptr, gate_row, gate_col, COLS: tl.constexpr, RUN: tl.constexpr
):
    row = tl.program_id(0)
    cols = tl.max_contiguous(tl.arange(0, COLS), RUN)
    x = tl.load(x_ptr + row * COLS + cols)
    gate = tl.load(gate_ptr + row * gate_row + cols * gate_col)
    if residual_ptr is not None:
        x = tl.maximum(x + tl.load(residual_ptr + row * COLS + cols), 0.0)
    scale = tl.rsqrt(tl.sum(x * x) / COLS + 1e-6)
    tl.store(out_ptr + row * COLS + cols, x * scale * gate)


def gated_norm(device, rows=3000, cols=4096, a=False, b=False, c=False):
    """rms_norm(relu(x + residual)) * gate. a: 16-byte accesses. b: one kernel. c: the gate is row-major."""
    x = torch.randn(rows, cols, device=device)
    residual = torch.randn(rows, cols, device=device)
    gate = torch.randn(rows, cols, device=device)
    if not c:
        gate = gate.T.contiguous().T

    def operation():
        out = torch.empty_like(x)
        inputs = (x, residual) if b else ((x + residual).relu_(), None)
        gated_norm_kernel[(rows,)](*inputs, gate, out, *gate.stride(), cols, cols if a else 1, num_warps=16)
        return out

    return operation


# ---------------------------------------------------------------- neurons

NEURONS = r"""
#if SINGLE
#define C(x) x##f
#else
#define C(x) x
#endif

// Neuron i follows model i % 4.
extern "C" __global__ void integrate(const float* current, float* voltage, int steps) {
    int t = threadIdx.x;
#if GROUPED
    int i = blockIdx.x * 256 + (t & 63) * 4 + (t >> 6);
#else
    int i = blockIdx.x * 256 + t;
#endif
    float in = current[i], v = 0.1f * in, w = 0.0f;
    int model = i & 3;
    if (model == 0) {
        #pragma unroll 8
        for (int s = 0; s < steps; s++) {
            float drive = in - w, gap = v - w;
            v = v * C(0.91) + C(0.013);
            v = fmaf(drive, 0.05f, v);
            w += (float)(gap * C(0.031));
        }
    } else if (model == 1) {
        #pragma unroll 8
        for (int s = 0; s < steps; s++) {
            float drive = fmaxf(in, w), gap = v - w;
            v = v * C(0.87) - C(0.021);
            v = fmaf(drive, 0.04f, v);
            w += (float)(gap * C(0.043));
        }
    } else if (model == 2) {
        #pragma unroll 8
        for (int s = 0; s < steps; s++) {
            float drive = in - fabsf(w), gap = in - w;
            w += (float)(gap * C(0.057));
            v = v * C(0.83) + C(0.034);
            v = fmaf(drive, 0.07f, v);
        }
    } else {
        #pragma unroll 8
        for (int s = 0; s < steps; s++) {
            float drive = fminf(in, v), gap = drive - w;
            w += (float)(gap * C(0.069));
            v = v * C(0.79) + C(0.047);
            v = fmaf(w, 0.06f, v);
        }
    }
    voltage[i] = v + w;
}
"""


def neurons(device, n=1 << 20, steps=320, a=False, b=False, c=False):
    """Four neuron models. a: one model a warp. b: reserve unused shared memory. c: float literals."""
    current = torch.randn(n, device=device)
    kernel = cuda_kernel(NEURONS, "integrate", f"-DGROUPED={a:d}", f"-DSINGLE={c:d}")
    reserved = 44 * 1024 if b else 0

    def operation():
        voltage = torch.empty_like(current)
        kernel(
            (n // 256,),
            (256,),
            (current.data_ptr(), voltage.data_ptr(), np.int32(steps)),
            shared_mem=reserved,
        )
        return voltage

    return operation


# ---------------------------------------------------------------- embedding_bag


@triton.jit
def bag_kernel(
    weights_ptr,
    ids_ptr,
    out_ptr,
    rows,
    TABLES: tl.constexpr,
    BAGS: tl.constexpr,
    LENGTH: tl.constexpr,
    D: tl.constexpr,
    TILE: tl.constexpr,
    BY_TABLE: tl.constexpr,
    BITS: tl.constexpr,
):
    program = tl.program_id(0)
    if BY_TABLE:
        table, group = program // (BAGS // TILE), program % (BAGS // TILE)
    else:
        table, group = program % TABLES, program // TABLES
    bags, dims = table * BAGS + group * TILE + tl.arange(0, TILE), tl.arange(0, D)
    table_ptr = weights_ptr + table * rows * D
    total = tl.zeros([TILE, D], tl.float32)
    for start in range(0, LENGTH, 4):
        for j in tl.static_range(4):
            ids = tl.load(ids_ptr + bags * LENGTH + start + j)
            slots = ids & rows - 1 if BITS else ids % rows
            total += tl.load(table_ptr + slots[:, None] * D + dims[None, :]).to(tl.float32)
    tl.store(out_ptr + bags[:, None] * D + dims[None, :], total.to(tl.float16))


def embedding_bag(device, tables=80, bags=1024, a=False, b=False, c=False):
    """Hashed embedding bags. a: weights kept in float16. b: one table after another. c: & for %."""
    rows, dim, length, tile = 2048, 256, 32, 4
    weights = torch.randn(tables, rows, dim, dtype=torch.float16, device=device)
    ids = torch.randint(1 << 30, (tables, bags, length), dtype=torch.int32, device=device)
    if not a:
        weights = weights.float()

    def operation():
        out = torch.empty(tables, bags, dim, dtype=torch.float16, device=device)
        bag_kernel[(tables * bags // tile,)](weights, ids, out, rows, tables, bags, length, dim, tile, b, c)
        return out

    return operation
