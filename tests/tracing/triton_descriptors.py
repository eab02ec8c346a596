"""Triton kernels with tensor descriptors. Running this rewrites their PTX, and needs Triton.

python -m tests.tracing.triton_descriptors
"""

# Triton writes constants in capitals.
# ruff: noqa: N803

import json
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tests.zoo.triton_kernels import portable

OUTPUT = Path(__file__).with_name("triton_ptx")
KEPT = ("name", "num_warps", "shared", "tensordesc_meta", "global_scratch_size")


@triton.jit
def first_block(source, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Plain stores show whether TMA put each element where the kernel expects it."""
    at = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + at, source.load([0, 0]))


@triton.jit
def made_on_device(x, out, rows, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, COLUMNS], [COLUMNS, 1], [ROWS, COLUMNS])
    at = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first = tl.program_id(0) * ROWS
    tl.store(out + first * COLUMNS + at, source.load([first, 0]))


@triton.jit
def copy_1d(source, target):
    target.store([0], source.load([0]))


@triton.jit
def copy_3d(pair):
    pair[1].store([0, 0, 0], pair[0].load([0, 0, 0]))


def build(kernel, types, block=(), arch=90, **options):
    constants = dict(zip(("ROWS", "COLUMNS"), block, strict=False))
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(block)], strict=True))
    source = ASTSource(kernel, signature, constants)
    return triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)


def build_first_block(kind, block, **options):
    types = f"tensordesc<{kind}[{block[0]},{block[1]}]>", f"*{kind}"
    return build(first_block, types, block, **options)


def main():
    OUTPUT.mkdir(exist_ok=True)
    for name, compiled in {
        "first_block": build_first_block("fp32", (8, 64)),
        "first_block_sm80": build_first_block("fp32", (8, 64), arch=80),
        "made_on_device": build(made_on_device, ("*fp32", "*fp32", "i32"), (8, 64)),
        "copy_1d": build(copy_1d, ["tensordesc<fp32[512]>"] * 2),
    }.items():
        (OUTPUT / f"{name}.ptx").write_text(portable(compiled.asm["ptx"]))
        metadata = {key: getattr(compiled.metadata, key) for key in KEPT}
        (OUTPUT / f"{name}.json").write_text(json.dumps(metadata) + "\n")


if __name__ == "__main__":
    main()
