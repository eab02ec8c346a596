"""The kernels of a small library. A test finds a line by the comment that ends it."""

# ruff: noqa: N803  (Triton's constants are in capitals.)

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@triton.jit
def scale_kernel(x, n, factor, BLOCK: tl.constexpr, MASKED: tl.constexpr = True):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < n if MASKED else None
    values = tl.load(x + at, mask=mask)  # overrun
    tl.store(x + at, values * factor, mask=mask)


def double(x):
    """In place, so that a missing copy shows."""
    assert x.is_cuda
    assert x.device.type == "cuda"
    scale_kernel[(triton.cdiv(x.numel(), 128),)](x, x.numel(), 2.0, BLOCK=128)
    return x


@triton.jit
def sum_kernel(total, x, ATOMIC: tl.constexpr):
    value = tl.load(x + tl.program_id(0))
    if ATOMIC:
        tl.atomic_add(total, value)
    else:
        tl.store(total, tl.load(total) + value)  # race


@triton.jit
def gather_kernel(out, pointers, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    source = tl.load(pointers + row).to(tl.pointer_type(tl.float32))
    tl.store(out + row * BLOCK + at, tl.load(source + at))


def gather(addresses):
    out = torch.empty(len(addresses), 32, device="cuda")
    gather_kernel[(len(addresses),)](out, torch.tensor(addresses, device="cuda"), BLOCK=32)
    return out


@triton.jit
def host_descriptor_kernel(out, x):
    row = tl.program_id(0) * x.block_shape[0]
    out.store([row, 0], x.load([row, 0]) + 1)


@triton.jit
def device_descriptor_kernel(out, x, rows):
    source = tl.make_tensor_descriptor(x, [rows, 128], [128, 1], [16, 128])
    target = tl.make_tensor_descriptor(out, [rows, 128], [128, 1], [16, 128])
    row = tl.program_id(0) * 16
    target.store([row, 0], source.load([row, 0]) + 1)


@triton.jit
def transpose_kernel(out, x):
    rows, cols = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tl.store(out + cols * 32 + rows, tl.load(x + rows * 32 + cols))


@gluon.jit
def gluon_transpose_kernel(out, x, PHASES: gl.constexpr):
    by_rows: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    by_cols: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
    shared: gl.constexpr = gl.SwizzledSharedLayout(1, 1, PHASES, [1, 0])
    rows = gl.arange(0, 32, gl.SliceLayout(1, by_rows))[:, None]
    cols = gl.arange(0, 32, gl.SliceLayout(0, by_rows))[None, :]
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], shared, gl.load(x + rows * 32 + cols))
    values = tile.load(by_cols)  # conflict
    rows = gl.arange(0, 32, gl.SliceLayout(1, by_cols))[:, None]
    cols = gl.arange(0, 32, gl.SliceLayout(0, by_cols))[None, :]
    gl.store(out + cols * 32 + rows, values)


def tuned(*configs, **options):
    configs = [triton.Config(config) for config in configs]
    return triton.autotune(configs, key=["n"], restore_value=["x"], **options)(scale_kernel)
