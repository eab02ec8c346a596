"""The zoo's Triton kernels. Running this file rewrites their PTX, and needs Triton but no GPU.

python tests/zoo/triton_kernels.py
"""

# Triton writes constants in capitals.
# ruff: noqa: N803

import json
import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice

OUTPUT = Path(__file__).with_name("triton_ptx")


@triton.jit
def matmul(a, b, c, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr, SUMS: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), SUMS)
    for start in range(0, k, DEPTH):
        steps = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + steps[None, :], (rows < m) & (steps[None, :] < k), 0.0)
        right = tl.load(b + columns * k + steps[:, None], (columns < n) & (steps[:, None] < k), 0.0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def softmax(x, y, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, -float("inf"), eviction_policy="evict_first").to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights), columns < n, cache_modifier=".cs")


@triton.jit
def layer_norm(x, gain, bias, y, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at, inside = tl.program_id(0) * n + columns, columns < n
    row = tl.load(x + at, inside, 0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row) / n, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    scale = tl.load(gain + columns, inside, eviction_policy="evict_last")
    tl.store(y + at, normal.to(scale.dtype) * scale + tl.load(bias + columns, inside), inside)


@triton.jit
def cumsum(x, y, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * n + columns
    tl.store(y + at, tl.cumsum(tl.load(x + at, columns < n, 0)), columns < n)


@triton.jit
def attention(q, k, v, out, n, scale, TILE: tl.constexpr, HEAD: tl.constexpr):
    """Causal, with a running softmax."""
    rows, features = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, HEAD)
    queries = tl.load(q + rows[:, None] * HEAD + features[None, :])
    peak = tl.full((TILE,), -float("inf"), tl.float32)
    mass, total = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, HEAD), tl.float32)
    for start in range(0, tl.minimum(n, (tl.program_id(0) + 1) * TILE), TILE):
        others = start + tl.arange(0, TILE)
        at = others[:, None] * HEAD + features[None, :]
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * scale
        scores = tl.where(others[None, :] <= rows[:, None], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        peak, mass = higher, mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v + at), total * decay[:, None])
    tl.store(out + rows[:, None] * HEAD + features[None, :], total / mass[:, None])


@triton.jit
def column_sums(x, sums, n, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    tile = tl.load(x + rows[:, None] * WIDTH + columns[None, :], rows[:, None] < n, 0)
    tl.atomic_add(sums + columns, tl.sum(tile, 0))


@triton.jit
def histogram(x, counts, WIDTH: tl.constexpr, BINS: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH))
    tl.atomic_add(counts + tl.arange(0, BINS), tl.histogram(values, BINS))


@triton.jit
def sort(x, y, where, WIDTH: tl.constexpr):
    row = tl.load(x + tl.arange(0, WIDTH))
    tl.store(y + tl.arange(0, WIDTH), tl.sort(row))
    tl.store(where, tl.argmax(row, 0))


@triton.jit
def activations(x, y, WIDTH: tl.constexpr):
    a = tl.load(x + tl.arange(0, WIDTH))
    tl.device_assert(a == a, "an input is NaN")
    tl.store(y + tl.arange(0, WIDTH), tl.erf(a) + tl.sigmoid(a) + libdevice.tanh(a) + tl.sin(a))


@triton.jit
def scaled_matmul(a, a_scales, b, b_scales, c, n, k, KIND: tl.constexpr, BLOCK: tl.constexpr):
    """On whole tiles of 128 by 128 by 128. Each scale is for BLOCK values of K."""
    packing: tl.constexpr = 2 if KIND == "e2m1" else 1
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, k, 128):
        steps = start // packing + tl.arange(0, 128 // packing)
        blocks = start // BLOCK + tl.arange(0, 128 // BLOCK)[None, :]
        left = tl.load(a + rows * (k // packing) + steps[None, :])
        right = tl.load(b + columns[None, :] * (k // packing) + steps[:, None])
        left_scales = tl.load(a_scales + rows * (k // BLOCK) + blocks)
        right_scales = tl.load(b_scales + columns[:, None] * (k // BLOCK) + blocks)
        total = tl.dot_scaled(left, left_scales, KIND, right, right_scales, KIND, total)
    tl.store(c + rows * n + columns[None, :], total)


@triton.jit
def specialized_matmul(a, b, c, n, k):
    """One warp loads by TMA, and another multiplies."""
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 64
    total = tl.zeros((128, 64), tl.float32)
    for start in tl.range(0, k, 64, warp_specialize=True):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    at = (row + tl.arange(0, 128)[:, None]) * n + column + tl.arange(0, 64)[None, :]
    tl.store(c + at, total)


def _matmul(kind, result, arch, depth=32, sums=tl.float32):
    types = f"*{kind} *{kind} *{result} i32 i32 i32"
    return matmul, arch, types, {"TILE": 64, "DEPTH": depth, "SUMS": sums}


def _scaled(element, scale, kind, block):
    types = f"*{element} *{scale} *{element} *{scale} *fp32 i32 i32"
    return scaled_matmul, 100, types, {"KIND": kind, "BLOCK": block}


_DESCRIPTORS = "tensordesc<fp16[128,64]> tensordesc<fp16[64,64]> *fp32 i32 i32"
_ATTENTION = "*fp16 *fp16 *fp16 *fp16 i32 fp32", {"TILE": 64, "HEAD": 32}
# The kernel, the architecture, the parameters' types, and the constants.
BUILDS = {
    "matmul_f16_sm80": _matmul("fp16", "fp16", 80),
    "matmul_f16_sums_sm90": _matmul("fp16", "fp16", 90, sums=tl.float16),
    "matmul_bf16_sm90": _matmul("bf16", "bf16", 90),
    "matmul_tf32_sm80": _matmul("fp32", "fp32", 80),
    "matmul_tf32_sm90": _matmul("fp32", "fp32", 90),
    "matmul_i8_sm80": _matmul("i8", "i32", 80, depth=64, sums=tl.int32),
    "matmul_i8_sm90": _matmul("i8", "i32", 90, depth=64, sums=tl.int32),
    "matmul_e4m3_sm89": _matmul("fp8e4nv", "fp16", 89, depth=64),
    "matmul_e4m3_sm90": _matmul("fp8e4nv", "fp16", 90, depth=64),
    "matmul_f16_sm100": _matmul("fp16", "fp16", 100),
    "matmul_e4m3_sm100": _matmul("fp8e4nv", "fp16", 100, depth=64),
    "mxfp8_sm100": _scaled("fp8e4nv", "u8", "e4m3", 32),
    "mxfp4_sm100": _scaled("u8", "u8", "e2m1", 32),
    "nvfp4_sm100": _scaled("u8", "fp8e4nv", "e2m1", 16),
    "specialized_sm100": (specialized_matmul, 100, _DESCRIPTORS, {}),
    "softmax": (softmax, 90, "*fp16 *fp16 i32", {"WIDTH": 1024}),
    "layer_norm": (layer_norm, 90, "*bf16 *bf16 *bf16 *bf16 i32", {"WIDTH": 1024}),
    "cumsum": (cumsum, 90, "*fp32 *fp32 i32", {"WIDTH": 1024}),
    "attention_sm80": (attention, 80, *_ATTENTION),
    "attention_sm90": (attention, 90, *_ATTENTION),
    "attention_sm100": (attention, 100, *_ATTENTION),
    "column_sums": (column_sums, 90, "*fp32 *fp32 i32", {"ROWS": 16, "WIDTH": 64}),
    "histogram": (histogram, 90, "*i32 *i32", {"WIDTH": 256, "BINS": 32}),
    "sort": (sort, 90, "*fp32 *fp32 *i32", {"WIDTH": 256}),
    "activations": (activations, 90, "*fp32 *fp32", {"WIDTH": 128}),
}


def build(kernel, arch, types, constants):
    types = types.split()
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    # What Triton's launcher assumes when it sees pointers and sizes that are multiples of 16.
    hints = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind[0] in "*i"}
    source = ASTSource(kernel, signature, constants, hints)
    options = {"debug": kernel is activations, "sanitize_overflow": False}
    return triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)


def portable(ptx):
    """Without the debug sections, the comments and the folders, which name this machine's paths."""
    ptx = re.sub(r"\t\.section\t\.debug.*", "", ptx, flags=re.DOTALL)
    ptx = re.sub(r'(\.file\s+\d+\s+")[^"]*/', r"\1", re.sub(r"\s*//.*", "", ptx))
    # An assertion's file name is a list of bytes.
    folder = ", ".join(map(str, f"{Path(__file__).absolute().parent}/".encode()))
    return re.sub(r"\n\s*\n", "\n", ptx.replace(f"{{{folder}, ", "{")).strip() + "\n"


def main():
    launches = {}
    for name, arguments in BUILDS.items():
        compiled = build(*arguments)
        (OUTPUT / f"{name}.ptx").write_text(portable(compiled.asm["ptx"]))
        metadata = compiled.metadata
        launches[name] = {"block": 32 * metadata.num_warps, "shared_bytes": metadata.shared}
    record = {"triton": triton.__version__, "launches": launches}
    (OUTPUT / "launches.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
