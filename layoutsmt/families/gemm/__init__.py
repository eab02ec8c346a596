"""Tensor-core GEMMs with fused epilogues.

A kernel is a `tile_scheduler`, a `mainloop_*` and an `epilogue`, with `split_k` if tiles are few.
Each `.cu.j2` holds CUDA, and any `.py` of its name the proved addresses. `kernel` and `gemm.cu.j2`
have what all mainloops share, and `tma_pipeline` what those of sm_90 and sm_100 do.
"""

from layoutsmt.families.base import Family, Option, SmokeTest, SpeedupTarget
from layoutsmt.families.gemm.cost import cycles
from layoutsmt.families.gemm.mainloop_sm80 import MmaConfig
from layoutsmt.families.gemm.mainloop_sm90 import WgmmaConfig
from layoutsmt.families.gemm.mainloop_sm100 import UmmaConfig
from layoutsmt.families.gemm.mainloop_sm100_scaled import ScaledUmmaConfig
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.gemm.reference import BASELINES, cases
from layoutsmt.families.gemm.space import candidates
from layoutsmt.hardware.devices import Device

_OPTIONS = (
    Option("m", "The rows of D. Several are tuned as buckets.", "buckets", "M[,M...]"),
    Option("n", "The columns of D.", "int"),
    Option("k", "The length of each sum.", "int"),
    Option("dtype", "Of A and B: f16 or bf16; or with scales e4m3, e5m2 or e2m1."),
    Option(
        "layout",
        "nn, nt, tn or tt. Arrays are row-major: n is A(M, K) or B(K, N), and t its transpose.",
    ),
    Option(
        "out_dtype",
        "Of D, C and vectors: f16, bf16 or f32.  [default: the dtype, or bf16 with scales]",
    ),
    Option("alpha", "The product's factor.", "float"),
    Option("beta", "The factor of C(M, N).", "float"),
    Option("bias", "Add a vector of N elements to each row.", "flag"),
    Option("epilogue", "Applied last, such as 'silu(x * scale + bias)'.", metavar="EXPR"),
    Option("scales", "Block scales of A and B: block128 on sm_90, or mx or nvfp4 on sm_100."),
    Option("scale_order", "row-major, or for mx and nvfp4 interleaved, as CUTLASS stores them."),
)

_SCALED_TESTS = {
    "gemm_block128_tiny": SmokeTest(Gemm.of(24, 144, 400, "e4m3", scales="block128"), is_tiny=True),
    "gemm_block128_fused": SmokeTest(
        Gemm.of(333, 521, 1040, "e5m2", scales="block128", epilogue="silu(x * scale + bias)")
    ),
    "gemm_mxfp8_tiny": SmokeTest(Gemm.of(24, 144, 160, "e4m3", scales="mx"), is_tiny=True),
    "gemm_mxfp4": SmokeTest(Gemm.of(333, 520, 1056, "e2m1", scales="mx", bias=True)),
    "gemm_nvfp4_interleaved": SmokeTest(
        Gemm.of(333, 520, 1056, "e2m1", scales="nvfp4", scale_order="interleaved")
    ),
}


def _smoke_tests(device: Device) -> dict[str, SmokeTest]:
    """Returns problems that between them use every option, on sizes that leave partial tiles."""
    tests = {
        "gemm_tiny": SmokeTest(Gemm.of(24, 40, 72, "f16"), is_tiny=True),
        "gemm_nt": SmokeTest(Gemm.of(1000, 1544, 1032, "bf16")),
        "gemm_nn_bias": SmokeTest(Gemm.of(333, 520, 264, "f16", "nn", bias=True)),
        "gemm_tn_beta": SmokeTest(Gemm.of(264, 392, 333, "bf16", "tn", alpha=0.5, beta=2)),
        "gemm_tt_f32": SmokeTest(Gemm.of(200, 136, 328, "f16", "tt", out_dtype="f32")),
        "gemm_odd_pitches": SmokeTest(Gemm.of(131, 77, 201, "bf16")),
        "gemm_skinny": SmokeTest(Gemm.of(5, 264, 8200, "f16")),
        "gemm_fused": SmokeTest(Gemm.of(150, 200, 136, "f16", epilogue="silu(x * scale + bias)")),
    }
    tests |= {name: x for name, x in _SCALED_TESTS.items() if x.problem.has_kernels(device.arch)}
    if device.arch.has("wgmma"):
        tests |= _wgmma_tests(device)
    return tests | _umma_tests(device) if device.arch.has("tensor memory") else tests


def _umma_tests(device: Device) -> dict[str, SmokeTest]:
    # Enough rows that each block comes back to its first accumulator.
    m, tile = 3 * 128 * device.multiprocessors, {"block_m": 128, "block_n": 128, "splits": 1}
    one, pair = (tile | {"cluster_blocks": blocks} for blocks in (1, 2))
    return {
        "umma_persistent_tiny": SmokeTest(Gemm.of(m, 72, 72, "bf16"), one, is_tiny=True),
        "umma_pair_tiny": SmokeTest(Gemm.of(m, 72, 72, "f16", "nn"), pair, is_tiny=True),
        "umma_64_rows_split_k": SmokeTest(
            Gemm.of(72, 72, 264, "f16", "tn"), {"block_m": 64, "splits": 2}
        ),
        "umma_nvfp4_pair": SmokeTest(Gemm.of(m, 72, 1280, "e2m1", scales="nvfp4"), pair),
        "umma_mxfp8_split_k": SmokeTest(
            Gemm.of(200, 200, 1152, "e4m3", scales="mx"), {"splits": 2}
        ),
    }


def _wgmma_tests(device: Device) -> dict[str, SmokeTest]:
    # So much shared memory that an SM holds one block, and enough rows to give it several tiles.
    persistent = {"block_m": 64, "block_n": 128, "block_k": 64, "stages": 6, "is_persistent": True}
    m = 72 * device.multiprocessors
    return {
        "wgmma_persistent_tiny": SmokeTest(
            Gemm.of(m, 136, 72, "bf16"), persistent | {"cluster_blocks": 1}, is_tiny=True
        ),
        "wgmma_persistent_clusters_tiny": SmokeTest(
            Gemm.of(m, 136, 72, "f16"), persistent | {"cluster_blocks": 2}, is_tiny=True
        ),
        "wgmma_split_k_tiny": SmokeTest(
            Gemm.of(72, 72, 136, "f16"), {"block_m": 64, "block_n": 64, "splits": 2}, is_tiny=True
        ),
    }


FAMILY = Family(
    name=Gemm.family,
    summary="D(M, N) = epilogue(alpha * A * B + beta * C + bias).",
    problem=Gemm.of,
    options=_OPTIONS,
    configs=(MmaConfig, WgmmaConfig, UmmaConfig, ScaledUmmaConfig),
    candidates=candidates,
    cycles=cycles,
    cases=cases,
    baselines=BASELINES,
    target=SpeedupTarget(0.95, best=1),
    smoke_tests=_smoke_tests,
)
