"""Small gemms which between them take every value of every search dimension, and every option."""

from layoutsmt.families.gemm.mainloop_sm80 import MmaConfig, MmaGemm
from layoutsmt.families.gemm.mainloop_sm90 import WgmmaConfig, WgmmaGemm
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.hardware.arch import arch


def _fields(tile, warps, stages, band, splits, store):
    names = "block_m", "block_n", "block_k", "warps_m", "warps_n", "stages"
    fields = dict(zip(names, (*tile, *warps, stages), strict=True))
    return fields | {"band_tiles": band, "splits": splits, "store_elements": store}


def wgmma(
    tile,
    warps,
    stages,
    *,
    band=2,
    splits=1,
    store=8,
    swizzle=128,
    producers=1,
    cluster=1,
    persistent=True,
    dtype="bf16",
    **problem,
):
    config = WgmmaConfig(
        **_fields(tile, warps, stages, band, splits, store),
        swizzle_bytes=swizzle,
        producer_warps=producers,
        cluster_blocks=cluster,
        is_persistent=persistent,
    )
    return WgmmaGemm(Gemm.of(4000, 14336, 4104, dtype, **problem), config, arch("sm_90"))


def mma(
    tile,
    warps,
    stages,
    *,
    band=2,
    splits=1,
    store=8,
    copies=(16, 16),
    padded=False,
    target="sm_80",
    dtype="bf16",
    **problem,
):
    config = MmaConfig(
        **_fields(tile, warps, stages, band, splits, store),
        copy_a_bytes=copies[0],
        copy_b_bytes=copies[1],
        is_padded=padded,
    )
    return MmaGemm(Gemm.of(4000, 14336, 4104, dtype, **problem), config, arch(target))


WGMMA = wgmma((64, 64, 64), (4, 1), 3)
CLUSTER = wgmma((128, 64, 64), (8, 1), 2, producers=4, cluster=2)
MMA = mma((64, 64, 64), (2, 2), 3)
SILU = "silu(x * scale + bias)"
GEMMS = (
    WGMMA,
    CLUSTER,
    wgmma((128, 256, 64), (8, 1), 4, producers=4, cluster=2, layout="nn", epilogue=SILU),
    wgmma((256, 192, 32), (8, 1), 5, producers=4, swizzle=64, layout="tn", cluster=2, band=1),
    wgmma((128, 128, 128), (4, 2), 2, producers=4, layout="tt", dtype="f16", alpha=0.5, beta=-2),
    wgmma((128, 128, 32), (8, 1), 8, swizzle=64, persistent=False, store=2, out_dtype="f32"),
    wgmma((64, 64, 64), (4, 1), 6, store=1, out_dtype="f16", bias=True, cluster=2, layout="nn"),
    wgmma((64, 128, 64), (4, 1), 2, splits=2, store=2, persistent=False, beta=1, bias=True),
    wgmma((64, 64, 32), (4, 1), 3, splits=8, store=1, swizzle=64, out_dtype="f32"),
    MMA,
    mma((16, 128, 128), (1, 4), 2, splits=4, store=2, target="sm_90", epilogue="x * gain[row]"),
    mma((16, 64, 32), (1, 2), 5, copies=(2, 2), store=1, layout="tn", dtype="f16", target="sm_86"),
    mma((32, 64, 64), (2, 2), 4, copies=(4, 2), store=2, layout="nt", padded=True, bias=True),
    mma((128, 64, 32), (4, 2), 2, copies=(8, 4), store=2, layout="nn", out_dtype="f32", beta=1),
    mma((64, 256, 32), (2, 4), 3, padded=True, layout="tn", epilogue=SILU, target="sm_89"),
    mma((256, 64, 32), (4, 2), 2, copies=(16, 8), layout="tt", band=1, dtype="f16", alpha=3),
)
