"""Small kernels of each design, which between them take every branch of the templates."""

import functools

from layoutsmt.codegen.gemm import GemmConfig
from layoutsmt.codegen.gemm_mma import MmaConfig, MmaGemm
from layoutsmt.codegen.gemm_wgmma import WgmmaGemm
from layoutsmt.codegen.problems import Gemm, Reduce
from layoutsmt.codegen.reduce import ReduceConfig, RowReduce
from layoutsmt.cuda.nvrtc import compile_cuda
from layoutsmt.hardware.arch import arch


def _gemm_fields(tile, warps, stages, swizzle):
    names = "block_m", "block_n", "block_k", "warps_m", "warps_n", "stages", "swizzle_bytes"
    return dict(zip(names, (*tile, *warps, stages, swizzle), strict=True), band_tiles=2)


def _wgmma(dtype, *fields):
    config = GemmConfig(**_gemm_fields(*fields))
    return WgmmaGemm(Gemm.of(768, 768, 768, dtype), config, arch("sm_90"))


def _mma(dtype, *fields, padding=0, copy=16):
    config = MmaConfig(**_gemm_fields(*fields), padding_bytes=padding, copy_bytes=copy)
    return MmaGemm(Gemm.of(768, 768, 768, dtype), config, arch("sm_80"))


def _reduce(op, dtype, row_threads, vector, target="sm_90"):
    config = ReduceConfig(threads=128, row_threads=row_threads, vector_bytes=vector, unroll=2)
    return RowReduce(Reduce.of([100, 1000], dtype, op=op), config, arch(target))


WGMMA = _wgmma("bf16", (64, 64, 64), (4, 1), 3, 128)
MMA = _mma("bf16", (64, 64, 64), (2, 2), 3, 128)
REDUCE = _reduce("sum", "f32", 64, 16)
KERNELS = (
    WGMMA,
    _wgmma("f16", (128, 128, 32), (4, 2), 2, 32),
    MMA,
    _mma("f16", (64, 64, 64), (2, 2), 2, 0, padding=16, copy=8),
    REDUCE,
    _reduce("sum", "f16", 32, 8, "sm_80"),
    _reduce("sum", "bf16", 1, 2),
    _reduce("max", "f32", 8, 4, "sm_86"),
    _reduce("max", "f16", 128, 16),
    _reduce("max", "bf16", 32, 16),
    _reduce("min", "f32", 128, 8),
    _reduce("min", "f16", 4, 2, "sm_89"),
    _reduce("min", "bf16", 64, 16, "sm_80"),
)


@functools.cache
def build(kernel):
    return compile_cuda(kernel.source(), kernel.arch.name)
