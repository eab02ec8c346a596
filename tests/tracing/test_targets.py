"""What is compiled for each architecture, and what each allows. ptxas is the oracle."""

import re
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.cuda import compile as nvrtc
from layoutsmt.cuda.compile import CompileError
from tests.tracing.commands import as_json, ptx, run, strided, verdicts, written

pytest.importorskip("cuda.bindings")

LAUNCH = "--block 32 --arg f32[32]"
GUARDED = """__global__ void k(float* x) {
#if %s
  __shared__ float s[32][32];
  for (int r = 0; r < 32; ++r) s[r][threadIdx.x] = x[r];
  __syncthreads();
  x[threadIdx.x] = s[threadIdx.x][0];
#endif
}"""
STATIC = """extern "C" __global__ void k(float* x) {
  __shared__ float s[%d];
  s[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = s[31 - threadIdx.x];
}"""
CORNER = r"""struct alignas(64) Map { char bytes[128]; };
extern "C" __global__ void k(const __grid_constant__ Map map, int row, int column) {
  extern __shared__ __align__(128) float tile[];
  unsigned at = __cvta_generic_to_shared(tile), barrier = at + 1024;
#if STORE
  for (int i = 0; i < 256; ++i) tile[i] = i;
  asm volatile("fence.proxy.async;" ::: "memory");
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
               :: "l"(&map), "r"(column), "r"(row), "r"(at) : "memory");
#else
  asm volatile("{ .reg .pred p; mbarrier.init.shared.b64 [%4], 1;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%4], 1024;"
               "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%3], [%0, {%1, %2}], [%4];"
               "wait: mbarrier.try_wait.parity.shared.b64 p, [%4], 0; @!p bra wait; }"
               :: "l"(&map), "r"(column), "r"(row), "r"(at), "r"(barrier) : "memory");
#endif
}"""


def assembles(source, arch):
    with suppress(CompileError), nvrtc._compiled(source, arch):
        return True
    return False


def is_refused(source, arch, cause):
    try:
        ls.trace(source, grid=1, block=32, args=[np.zeros(32, np.float32)], arch=arch)
    except ls.LayoutError as error:
        return cause in str(error)
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guard", "arch", "code"),
    [
        ("defined(__CUDA_ARCH_FEAT_SM100_ALL)", "sm_100a", 1),
        ("defined(__CUDA_ARCH_FEAT_SM100_ALL)", "sm_100f", 3),
        ("defined(__CUDA_ARCH_FEAT_SM100_ALL)", "sm_100", 3),
        ("defined(__CUDA_ARCH_FEAT_SM120_ALL)", "12.0A", 1),
        ("__CUDA_ARCH_FAMILY_SPECIFIC__ == 1000", "compute_100f", 1),
        ("defined(__CUDA_ARCH_FEAT_SM90_ALL)", "sm_90", 1),
        ("1", "sm_80a", 2),
        ("1", "sm_90f", 2),
    ],
)
def test_guarded_code_is_compiled_or_else_nothing_passes(tmp_path, guard, arch, code):
    source = written(tmp_path / "k.cu", GUARDED % guard)
    table = f'arch = "{arch}"\n[kernel.k]\nfile = "k.cu"\nblock = 32\nargs = ["f32[32]"]'
    assert run("trace", source, f"--arch {arch} {LAUNCH}").exit_code == code
    assert run("verify", written(tmp_path / "k.toml", table)).exit_code == code
    if code != 2:
        traced = ls.trace(source, grid=1, block=32, args=[np.zeros(32, np.float32)], arch=arch)
        assert traced.excess == (31 if code == 1 else 0)


def test_an_emitted_spec_keeps_the_suffix(tmp_path):
    source = written(tmp_path / "k.cu", GUARDED % "defined(__CUDA_ARCH_FEAT_SM100_ALL)")
    run("trace", source, f"--arch sm_100a {LAUNCH} --emit-spec {tmp_path / 'k.toml'}")
    assert 'arch = "sm_100a"' in (tmp_path / "k.toml").read_text()


def test_a_run_that_reaches_no_access_is_unknown(tmp_path):
    body = "mov.u32 %r0, %tid.x; setp.eq.u32 p, %r0, 40; @p st.shared.u32 [tile], %r0;"
    source = written(tmp_path / "k.ptx", ptx(f".reg .pred p; {body}"))
    code, document = as_json("trace", source, "--block 32")
    assert (code, verdicts(document)) == (3, [("fault-free", "unknown")])
    assert run("trace", source, "--block 64").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_90a", "sm_100f", "sm_120a"])
def test_static_shared_memory_is_held_to_what_assembles(arch):
    sources = [STATIC % (kib * 256 + more) for kib in (48, 99) for more in (0, 1)]
    expected = [not assembles(source, arch) for source in sources]
    assert [is_refused(source, arch, "shared memory") for source in sources] == expected


@pytest.mark.parametrize(
    ("target", "flags", "most_kib"),
    [
        ("sm_80", "--arch sm_86", 99),
        ("sm_80", "--arch sm_80", 163),
        ("sm_52", "", 227),
        ("sm_120", "", 99),
        ("sm_90a", "--arch sm_120", 227),
    ],
)
def test_all_shared_memory_is_held_to_the_architecture(tmp_path, target, flags, most_kib):
    source = written(tmp_path / "k.ptx", strided(4).replace("sm_90", target))
    sizes = [most_kib * 1024 - 4096 + more for more in (0, 1)]
    codes = [run("trace", source, f"--block 32 --shared {n} {flags}").exit_code for n in sizes]
    assert codes == [0, 2]


def mma(shape, types, *counts):
    c, a, b = ("{" + ", ".join("d" * n if "f64" in types else "r" * n) + "}" for n in counts)
    return f"mma.sync.aligned.{shape}.row.col.{types} {c}, {a}, {b}, {c}"


REGISTERS = ".reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 d;"
INSTRUCTIONS = [
    "cp.async.commit_group",
    "cp.async.bulk.commit_group",
    "wgmma.fence.sync.aligned",
    "setmaxnreg.dec.sync.aligned.u32 40",
    "barrier.cluster.arrive",
    "fence.proxy.async",
    "fence.mbarrier_init.release.cluster",
    "griddepcontrol.wait",
    "elect.sync _|p, -1",
    "redux.sync.add.s32 r, r, -1",
    "mapa.shared::cluster.u32 r, r, 0",
    "getctarank.shared::cluster.u32 r, r",
    "mbarrier.init.shared.b64 [r], 1",
    "mbarrier.try_wait.parity.shared.b64 p, [r], 1",
    "mbarrier.arrive.expect_tx.shared.b64 _, [r], 1",
    "stmatrix.sync.aligned.m8n8.x1.shared.b16 [r], {r}",
    "mov.u32 r, %cluster_ctarank",
    "mov.u32 r, %nclusterid.y",
    "mov.b64 d, {%clusterid.x, r}",
    "cvt.u64.u32 d, %cluster_nctarank",
    "mov.u32 r, %ctaid.x",
    "ld.shared::cluster.u32 r, [r]",
    "ld.shared::cta.u32 r, [r]",
    "st.release.cluster.global.u32 [d], r",
    "atom.cluster.global.add.u32 r, [d], r",
    "cvta.shared::cluster.u64 d, d",
    "isspacep.shared::cluster p, d",
    "fence.acq_rel.cluster",
    "fence.acq_rel.gpu",
    "mbarrier.arrive.shared.b64 d, [r]",
    "mbarrier.arrive.shared.b64 _, [r]",
    "mbarrier.arrive.shared.b64 d, [r], 2",
    "mbarrier.arrive.relaxed.cta.shared.b64 d, [r]",
    "mbarrier.test_wait.acquire.cta.shared.b64 p, [r], d",
    "prefetch.tensormap [d]",
    "prefetch.global.L2::evict_last [d]",
    "createpolicy.fractional.L2::evict_last.b64 d",
    "ld.global.L2::128B.u32 r, [d]",
    "ld.global.L2::256B.u32 r, [d]",
    "st.global.L2::cache_hint.u32 [d], r, d",
    "red.global.add.v2.f32 [d], {r, r}",
    "red.global.add.noftz.bf16 [d], h",
    "red.global.add.noftz.f16 [d], h",
    "fma.rn.bf16x2 r, r, r, r",
    "fma.rn.relu.f16 h, h, h, h",
    "add.bf16 h, h, h",
    "setp.lt.bf16 p, h, h",
    "tanh.approx.bf16 h, h",
    "tanh.approx.f16 h, h",
    "min.f16 h, h, h",
    "min.NaN.f32 r, r, r",
    "min.xorsign.abs.f32 r, r, r",
    "max.relu.s32 r, r, r",
    "add.u16x2 r, r, r",
    "cvt.rn.bf16.f32 h, r",
    "cvt.f32.bf16 r, h",
    "cvt.rn.bf16.s32 h, r",
    "cvt.rn.f16x2.f32 r, r, r",
    "cvt.rn.satfinite.e4m3x2.f32 h, r, r",
    "cvt.rna.tf32.f32 r, r",
    "cvt.rn.tf32.f32 r, r",
    "cvt.rn.satfinite.tf32.f32 r, r",
    "wmma.load.a.sync.aligned.row.m16n16k8.tf32 {r, r, r, r}, [d]",
    "wmma.load.a.sync.aligned.row.m8n8k4.f64 {d}, [d]",
    "wmma.load.a.sync.aligned.row.m16n16k16.s8 {r, r}, [d]",
    mma("m16n8k8", "f32.f16.f16.f32", 4, 2, 1),
    mma("m16n8k16", "f32.f16.f16.f32", 4, 4, 2),
    mma("m16n8k8", "f32.bf16.bf16.f32", 4, 2, 1),
    mma("m16n8k4", "f32.tf32.tf32.f32", 4, 2, 1),
    mma("m16n8k32", "f32.e4m3.e5m2.f32", 4, 4, 2),
    mma("m8n8k16", "s32.s8.s8.s32", 2, 1, 1),
    mma("m8n8k32", "s32.u4.u4.s32", 2, 1, 1),
    mma("m16n8k64", "s32.u4.u4.s32", 4, 4, 2),
    mma("m8n8k4", "f64.f64.f64.f64", 2, 1, 1),
    mma("m16n8k4", "f64.f64.f64.f64", 4, 2, 1),
    mma("m8n8k128", "s32.b1.b1.s32.xor.popc", 2, 1, 1),
    mma("m8n8k128", "s32.b1.b1.s32.and.popc", 2, 1, 1),
    mma("m16n8k256", "s32.b1.b1.s32.xor.popc", 4, 4, 2),
    mma("m16n8k16", "f32.tf32.tf32.f32.sp", 4, 4, 4) + ", r, 0",
    mma("m16n8k32", "f32.f16.f16.f32.sp::ordered_metadata", 4, 4, 4) + ", r, 0",
    mma("m16n8k64", "f32.e4m3.e5m2.f32.sp", 4, 4, 4) + ", r, 0",
    mma("m16n8k128", "s32.u4.u4.s32.sp", 4, 4, 4) + ", r, 0",
    "wmma.load.a.sync.aligned.row.m8n8k32.s4 {r}, [d]",
    "wmma.mma.and.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32 {r, r}, {r}, {r}, {r, r}",
    "cvt.tf32.f32.rn r, r",
    "cvt.bf16.f32.rn h, r",
    "discard.global.L2 [d], 128",
    "lop3.or.b32 r|p, r, r, r, 1, p",
    "vadd2.u32.u32.u32 r, r, r, r",
    "vmad.u32.u32.u32 r, r, r, r",
    ".reg .b128 q; ld.relaxed.gpu.b128 q, [d]",
    ".reg .b128 q; atom.exch.b128 q, [d], q",
    "fence.acquire.gpu",
    "fence.proxy.alias",
    "fence.proxy.tensormap::generic.release.gpu",
    "tensormap.replace.tile.global_address.global.b1024.b64 [d], d",
    "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [d], [r], 16",
    "st.async.mbarrier::complete_tx::bytes.u32 [d], r, [d]",
    "mbarrier.complete_tx.relaxed.cta.shared.b64 [r], 1",
    "mbarrier.arrive_drop.shared.b64 d, [r]",
    "mbarrier.arrive_drop.shared.b64 d, [r], 2",
    "mbarrier.arrive_drop.noComplete.shared.b64 d, [r], 2",
    "mbarrier.pending_count.b64 r, d",
]


BOX = "cp.async.bulk.tensor.2d.{}.global.mbarrier::complete_tx::bytes [r], [d, {{{}}}], [r]"
CANCEL = "clusterlaunchcontrol.try_cancel.async.mbarrier::complete_tx::bytes{}.b128 [d], [d]"
SCALES = ", r, {0, 0}, r, {0, 0}"
MXF4 = "kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0"
BLACKWELL = (
    "fma.rn.f32x2 d, d, d, d",
    "add.f32.bf16 r, h, r",
    "fma.rn.f32.f16 r, h, h, r",
    "max.f32 r, r, r, r",
    "min.abs.f32 r, r, r, r",
    "redux.sync.max.abs.NaN.f32 r, r, -1",
    "cvt.rn.satfinite.e2m3x2.f32 h, r, r",
    ".reg .b8 b; cvt.rn.f16x2.e2m1x2 r, b",
    "cvt.rp.satfinite.ue8m0x2.bf16x2 h, r",
    "cvt.rs.satfinite.bf16x2.f32 r, r, r, r",
    "ld.global.v4.b64 {d, d, d, d}, [d]",
    "st.v8.f32 [d], {r, r, r, r, r, r, r, r}",
    "st.bulk.weak.shared::cta [r], d, 0",
    "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {r, r}, [r]",
    "ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {r}, [r]",
    "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [r], {r}",
    BOX.format("cta_group::1.shared::cluster", "r, r"),
    BOX.format("tile::gather4.shared::cluster", "r, r, r, r, r"),
    BOX.format("tile::gather4.shared::cta", "r, r, r, r, r"),
    "cp.async.bulk.prefetch.tensor.2d.L2.global.tile::gather4 [d, {r, r, r, r, r}]",
    "cp.async.bulk.tensor.2d.tile::scatter4.global.shared::cta.bulk_group [d, {r,r,r,r,r}], [r]",
    "tensormap.replace.tile.swizzle_atomicity.global.b1024.b32 [d], 1",
    "tcgen05.wait::ld.sync.aligned",
    "tcgen05.ld.red.sync.aligned.32x32b.x2.max.f32 {r, r}, r, [r]",
    "tcgen05.mma.cta_group::1.kind::i8 [r], d, d, r, p",
    "tcgen05.mma.cta_group::1.kind::mxf4.block_scale.scale_vec::2X [r], d, d, r, [r], [r], p",
    "tcgen05.mma.cta_group::1.kind::mxf4.block_scale.block32 [r], d, d, r, [r], [r], p",
    CANCEL.format(""),
    CANCEL.format(".multicast::cluster::all"),
    ".reg .b128 q; clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, q",
    mma("m16n8k32", "kind::f8f6f4.f32.e4m3.e2m1.f32", 4, 4, 2),
    mma("m16n8k64", "kind::f8f6f4.f16.e3m2.e2m1.f16.sp::ordered_metadata", 2, 4, 4) + ", r, 0",
    mma("m16n8k64", MXF4, 4, 4, 2) + SCALES,
    mma("m16n8k128", f"{MXF4}.sp::ordered_metadata", 4, 4, 4) + ", {r}, 0" + SCALES,
)


@cache
def rejected_by_ptxas(arch, instructions=(*INSTRUCTIONS,)):
    """It reports every line that it rejects, so one run answers for all."""
    texts = (f"{{ {REGISTERS} {x}; }}" for x in instructions)
    body = "".join(f'asm volatile("{text}" ::: "memory");' for text in texts)
    source = f'extern "C" __global__ void k() {{ {body} }}'
    lines = nvrtc.compile_ptx(source, arch).splitlines()
    try:
        with nvrtc._compiled(source, arch):
            return set()
    except CompileError as error:
        found = (lines[int(n) - 1] for n in re.findall(r"line (\d+); error", error.log))
        return {line.partition(REGISTERS)[2].strip().removesuffix("; }") for line in found}


@pytest.mark.slow
@pytest.mark.parametrize("instruction", INSTRUCTIONS)
def test_an_instruction_is_refused_where_it_does_not_assemble(instruction):
    source = ptx(f"{{ {REGISTERS} ret; {instruction}; }}").replace("sm_90", "sm_52")
    arches = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_100f")
    expected = [instruction in rejected_by_ptxas(arch) for arch in arches]
    assert not all(expected)
    assert [is_refused(source, arch, "it needs arch") for arch in arches] == expected


@pytest.mark.slow
@pytest.mark.parametrize("instruction", BLACKWELL)
def test_each_blackwell_has_its_own_instructions(instruction):
    source = ptx(f"{{ {REGISTERS} ret; {instruction}; }}")
    arches = [
        "sm_90a",
        "sm_100",
        "sm_100f",
        "sm_100a",
        "sm_103a",
        "sm_110a",
        "sm_120",
        "sm_120f",
        "sm_121a",
    ]
    expected = {x: instruction in rejected_by_ptxas(x, BLACKWELL) for x in arches}
    offering = next(x for x in arches if not expected[x])
    assert ls.trace(source, grid=1, block=32, args=[0], arch=offering).faults == []
    assert {x: is_refused(source, x, "it needs arch") for x in arches} == expected


@pytest.mark.parametrize("directive", [".maxclusterrank 2", ".reqnctapercluster 1"])
def test_the_directives_of_clusters_need_sm_90(directive):
    source = ptx("").replace("sm_90", "sm_52").replace("x) {", f"x) {directive} {{")
    assert [is_refused(source, x, "no clusters") for x in ("sm_89", "sm_90")] == [True, False]


@pytest.mark.parametrize(
    ("is_store", "row", "column", "fault"),
    [
        (True, 8, 4, None),
        (True, 13, 60, None),
        (True, 0, 3, "misaligned"),
        (True, -1, 0, "out-of-bounds"),
        (True, 0, -4, "out-of-bounds"),
        (False, 3, 4, None),
        (False, -3, -4, None),
        (False, 0, 2, "misaligned"),
        (False, 0, -1, "misaligned"),
    ],
)
def test_the_corner_of_a_tma_box(tmp_path, is_store, row, column, fault):
    flags = f"--block 1 --shared 1032 -D STORE={is_store:d} --arg tensormap(f32[16,64],box=[8,32])"
    source = written(tmp_path / "k.cu", CORNER)
    code, document = as_json("trace", source, f"{flags} --arg {row} --arg {column}")
    assert (code, document["results"][0]["witness"].get("kind")) == (int(bool(fault)), fault)


@pytest.mark.parametrize(("offset", "size", "faults"), [(16, 32, 0), (4, 32, 1), (16, 24, 1)])
def test_a_bulk_prefetch_is_aligned(offset, size, faults):
    body = f"ld.param.u64 %rd0, [x]; cp.async.bulk.prefetch.L2.global [%rd0+{offset}], {size};"
    traced = ls.trace(ptx(body), grid=1, block=1, args=[np.zeros(64, np.float32)])
    assert [fault.kind for fault in traced.faults] == ["misaligned"] * faults


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (strided(4), "--var w=f32[1] --var w=f32[2]", "given twice"),
        (strided(4) + strided(128), "--kernel k", "defined twice"),
    ],
    ids=["variables", "kernels"],
)
def test_nothing_that_is_given_is_dropped(tmp_path, text, flags, cause):
    done = run("trace", written(tmp_path / "k.ptx", text), f"--block 32 {flags}")
    assert (done.exit_code, cause in done.stderr) == (2, True)


def test_defines_that_cannot_change_ptx_are_listed(tmp_path):
    done = run("trace", written(tmp_path / "k.ptx", strided(4)), "--block 32 --arg 0 -D PAD=1")
    assert (done.exit_code, "defines do not change" in " ".join(done.stdout.split())) == (0, True)
