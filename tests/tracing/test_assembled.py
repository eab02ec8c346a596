"""Counts, verdicts and specs follow the widths in the SASS. nvdisasm is the oracle for those."""

import random
import re
import tomllib
from collections import Counter

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.cuda import assemble
from layoutsmt.cuda.compile import compile_cuda
from layoutsmt.cuda.cubin import read_accesses
from tests.codegen.running import sass
from tests.tracing.commands import as_json, run, verdicts, written

pytest.importorskip("cuda.bindings.nvrtc")

FLAGS = "--block 32 --arg f32[256]"
_IN_SASS = re.compile(r"(?<!!PT )\b(LD|ST)S?\b((?:\.\w+)*) ")


def kernel(*lines, stride_bytes=16, target="sm_80"):
    """PTX in which `%a` is a lane's shared address. What it loads into `%v0` to `%v3` is used."""
    return "\n".join(
        [
            f".version 8.0\n.target {target}\n.address_size 64\n.entry k(.param .u64 out) {{",
            ".reg .b32 %a, %t, %i, %v<4>; .reg .b64 %g, %out; .reg .pred p;",
            ".shared .align 4 .b8 tile[4096];",
            "mov.u32 %t, %tid.x; mov.u32 %a, tile; mad.lo.u32 %i, %t, 4, %a;",
            *(f"st.volatile.shared.u32 [%i+{128 * row}], %t;" for row in range(32)),
            f"bar.sync 0; mad.lo.u32 %a, %t, {stride_bytes}, %a;",
            "mov.u32 %v0, 1; mov.u32 %v1, 1; mov.u32 %v2, 1; mov.u32 %v3, 1;",
            *lines,
            "mad.lo.u32 %v0, %v0, %v1, %v2; add.u32 %v0, %v0, %v3;",
            "ld.param.u64 %out, [out]; red.global.add.u32 [%out], %v0;\n}",
        ]
    )


def loads(*offsets, opcode="ld.shared.u32", base="%a"):
    return [f"{opcode} %v{n}, [{base}+{offset}];" for n, offset in enumerate(offsets)]


def traced(source, **options):
    args = [np.zeros(256, np.uint32)]
    return ls.trace(source, grid=1, block=32, args=args, **{"arch": "sm_80", **options})


def load_costs(trace):
    """The width, executions, wavefronts and ideal of each shared load."""
    found = ((x.site, x.metrics) for x in trace.instructions if x.site.kind == "ld")
    return [(x.width_bytes, y.executions, y.wavefronts, y.ideal) for x, y in found if y.executions]


def in_sass(text):
    """Counts nvdisasm's loads and stores, shared or generic, by kind and width."""
    found = ((kind, re.search(r"\.[US]?(\d+)\b", rest)) for kind, rest in _IN_SASS.findall(text))
    return Counter((kind.lower(), int(bits[1]) // 8 if bits else 4) for kind, bits in found)


ROW = loads(0, 4, 8, 12)
WIDE, NARROW = (16, 1, 4, 4), (4, 1, 4, 1)
LOOP = [
    "mov.u32 %i, 0;\nagain:\nld.shared.u32 %v1, [%a];\nmad.lo.u32 %v0, %v0, %v0, %v1;",
    "add.u32 %a, %a, 4; add.u32 %i, %i, 1; setp.lt.u32 p, %i, 4;\n@p bra again;",
]


@pytest.mark.parametrize(
    ("lines", "costs"),
    [
        (ROW, [WIDE]),
        (loads(8, 0, 12, 4), [WIDE]),
        ([" ".join(ROW)], [WIDE]),
        (loads(4, 8, 12), [WIDE]),
        (loads(0, 4), [(8, 1, 4, 2)]),
        (loads(4, 8), [NARROW] * 2),
        ([*ROW[:2], "bar.sync 0;", *ROW[2:]], [(8, 1, 4, 2)] * 2),
        (loads(0, 4, 8, 12, opcode="ld.volatile.shared.u32"), [NARROW] * 4),
        (LOOP, [WIDE]),
        ([LOOP[0].replace("again:", 'again:\n.pragma "nounroll";'), LOOP[1]], [(4, 4, 16, 4)]),
        ([".reg .b32 x, y, z;", "ld.shared.v4.u32 {x, %v0, y, z}, [%a];"], [NARROW]),
        ([".reg .b32 x, y;", "ld.shared.v4.u32 {%v0, x, y, %v1}, [%a];"], [(4, 2, 8, 2)]),
        (["ld.shared.u64 %g, [%a];", "cvt.u32.u64 %v0, %g;"], [NARROW]),
        (["ld.shared.u64 %g, [%a];", "mov.b64 {%v0, %v1}, %g;"], [(8, 1, 4, 2)]),
        ([".reg .b64 x;", "ld.shared.v2.u64 {%g, x}, [%a];", "cvt.u32.u64 %v0, %g;"], [NARROW]),
    ],
)
def test_loads_cost_what_the_sass_does(lines, costs):
    trace = traced(kernel(*lines))
    assert (load_costs(trace), trace.faults, trace.unassembled) == (costs, [], "")
    assert trace.excess == sum(wavefronts - ideal for *_, wavefronts, ideal in costs)
    assert all(merge.is_assembled for merge in trace.merges)


@pytest.mark.parametrize(("arch", "costs"), [("sm_80", [NARROW] * 4), ("sm_120", [WIDE])])
def test_generic_loads_are_merged_only_for_some_architectures(arch, costs):
    generic = loads(0, 4, 8, 12, opcode="ld.u32", base="%g")
    text = kernel("cvt.u64.u32 %g, %a; cvta.shared.u64 %g, %g;", *generic)
    assert load_costs(traced(text, arch=arch)) == costs


def test_a_narrowed_load_has_the_address_of_its_element():
    trace = traced(kernel(".reg .b32 x;", "ld.shared.v2.u32 {x, %v0}, [%a];"))
    (load,) = (x for x in trace.instructions if x.site.is_resized)
    assert load.metrics.worst.addresses == tuple(range(4, 512, 16))


def test_a_merge_keeps_both_costs_and_its_parts():
    (merge,) = traced(kernel(*loads(8, 0, 12, 4))).merges
    first = min(part.site.line for part in merge.parts)
    assert [part.site.line - first for part in merge.parts] == [1, 3, 0, 2]
    assert (merge.separate.wavefronts, merge.merged.wavefronts, merge.width_bytes) == (16, 4, 16)


@pytest.mark.parametrize(
    ("text", "flags", "code"),
    [
        (kernel(*ROW), "", 0),
        (kernel(*ROW).replace(".version 8.0", ".version 9.9").replace("\n", "\r\n"), "", 0),
        (kernel(*ROW, stride_bytes=32), "", 1),
        # These addresses are aligned, but ptxas cannot know that.
        (
            kernel("ld.param.u64 %g, [out]; ld.global.u32 %i, [%g+4]; add.u32 %a, %a, %i;", *ROW),
            "",
            1,
        ),
        (kernel(*ROW, target="sm_80, debug"), "", 1),
        (kernel(*ROW), "--nvcc-flag=-Xptxas=-O0", 1),
        (kernel(*ROW), "--nvcc-flag=-rdc=true", 1),
        (kernel(*ROW), "--nvcc-flag=-maxrregcount=32", 0),
    ],
    ids=["merged", "newer", "wide conflict", "unproved", "-G", "-O0", "-rdc", "-maxrregcount"],
)
def test_the_verdict_is_the_sasss(text, flags, code, tmp_path):
    found, document = as_json("trace", written(tmp_path / "k.ptx", text), f"{FLAGS}=0 {flags}")
    assert (found, verdicts(document)[0]) == (code, ("fault-free", "passed"))


def test_ptx_that_the_assembler_refuses_leaves_a_merge_in_doubt(tmp_path):
    text = kernel(*ROW) + "\n.func unused() { no.such.instruction; }"
    trace = traced(text)
    assert "refused the PTX" in trace.unassembled
    assert (load_costs(trace), [x.is_assembled for x in trace.merges]) == ([NARROW] * 4, [False])
    assert run("trace", written(tmp_path / "k.ptx", text), FLAGS).exit_code == 3


def test_nothing_is_assembled_unless_it_can_matter(monkeypatch):
    monkeypatch.setattr(assemble, "cached", lambda *_: pytest.fail("it was assembled"))
    assert load_costs(traced(kernel(*ROW, stride_bytes=20))) == [(4, 1, 1, 1)] * 4
    assert load_costs(traced(kernel(*loads(0, 16)))) == [NARROW] * 2


def random_kernel(name, rng):
    """Straight-line CUDA with runs of accesses of random strides, widths, gaps and orders."""
    lines = [f"__shared__ unsigned a[{rng.choice([1024, 1025, 1026])}], b[1024];"]
    for _ in range(3):
        kind, size = rng.choice([("char", 1), ("short", 2), *[("unsigned", 4)] * 4])
        stride = rng.choice([4, 8, 12, 16, 16, 32, 48]) // size
        indices = [x for x in range(rng.choice([2, 4, 8])) if rng.random() < 0.9]
        rng.shuffle(indices)
        form = rng.choice(["x = x * x + {};", "{} = x *= x + t;"])
        row = f"(({kind}*){rng.choice('ab')} + {stride} * t)"
        lines += [*(form.format(f"{row}[{x}]") for x in indices), "__syncthreads();"]
    return f"""extern "C" __global__ void {name}(unsigned* out) {{
      unsigned t = threadIdx.x, x = out[t];
      {" ".join(lines)}
      out[t] = atomicAdd(a + t, x) + atomicAdd(b + t, x);
    }}"""


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_random_kernels_against_nvdisasm(arch, tmp_path):
    rng = random.Random(arch)
    built = compile_cuda("\n".join(random_kernel(f"k{n}", rng) for n in range(4)), arch)
    text = sass(built.cubin, tmp_path)
    assert Counter(access[1:] for access in read_accesses(built.cubin)) == in_sass(text)
    merges = []
    for name, body in re.findall(r"^\.text\.(\w+):(.*?)^//-", text, re.DOTALL | re.MULTILINE):
        trace, counted = traced(built.ptx, kernel=name, arch=arch), Counter()
        for each in trace.instructions:
            if each.site.opcode.mnemonic in ("ld", "st"):
                counted[each.site.kind, each.site.width_bytes] += each.metrics.executions
        assert +counted == in_sass(body)
        merges += trace.merges
    assert any(merge.is_assembled for merge in merges)


SUMS = """extern "C" __global__ void k(float* x) {
  __shared__ float s[%(shape)s];
  for (int i = 0; i < 8; ++i) ((float*)s)[32 * i + threadIdx.x] = x[i];
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 8; ++i) sum += ((float*)s)[8 * threadIdx.x + i];
  x[threadIdx.x] = sum;
}"""


def emitted(text, tmp_path, suffix=".cu"):
    spec = tmp_path / "spec.toml"
    _, document = as_json(
        "trace", written(tmp_path / f"k{suffix}", text), f"{FLAGS} --emit-spec {spec}"
    )
    accesses = tomllib.loads(spec.read_text())["access"].values()
    widths = [(x["bytes"], x.get("merged", False)) for x in accesses if x["op"] == "ld"]
    return spec, widths, " ".join(document["notes"])


def test_fix_keeps_the_vectors_that_ptxas_makes(tmp_path):
    spec, widths, _ = emitted(SUMS % {"shape": 256}, tmp_path)
    assert widths == [(16, True)]
    (found,) = ls.fix(spec).buffers.values()
    assert found.verdict == "proved"
    assert found.notes[0].endswith("trace again: access.ld_s_line6 (16 bytes).")
    fixed = f"""__device__ int at(int i) {{ int r = i / 8, c = i % 8; return {found.c}; }}
    __global__ void k(float* x) {{
      __shared__ __align__(16) float s[256];
      for (int i = threadIdx.x; i < 256; i += 32) s[at(i)] = i;
      __syncthreads();
      float4 a = *(float4*)&s[at(8 * threadIdx.x)], b = *(float4*)&s[at(8 * threadIdx.x + 4)];
      ((float4*)x)[2 * threadIdx.x] = a, ((float4*)x)[2 * threadIdx.x + 1] = b;
    }}"""
    out = np.zeros(256, np.float32)
    trace = ls.trace(fixed, grid=1, block=32, args=[out])
    assert (load_costs(trace), trace.excess, out.tolist()) == ([WIDE] * 2, 0, list(range(256)))


def test_a_merge_in_doubt_is_emitted_at_both_widths(tmp_path):
    text = kernel(*ROW, stride_bytes=32) + "\n.func unused() { no.such.instruction; }"
    assert emitted(text, tmp_path, ".ptx")[1] == [(16, True), (4, False)]


def test_a_narrowed_load_is_emitted_as_its_pieces_and_is_kept_whole(tmp_path):
    text = kernel(".reg .b32 x, y;", "ld.shared.v4.u32 {%v0, x, y, %v1}, [%a];")
    spec, widths, _ = emitted(text, tmp_path, ".ptx")
    assert widths == [(16, False), (4, False)]
    assert tomllib.loads(spec.read_text())["access"].popitem()[1]["for"] == {"i": 2}
    assert [x.ways for x in ls.verify(spec).results if x.verdict != "proved"] == [4]
    # Only a layout that splits the vector has no conflict.
    assert [x.verdict for x in ls.fix(spec).buffers.values()] == ["refuted"]


def test_a_vector_across_two_rows_is_kept_in_longer_rows(tmp_path):
    spec, widths, _ = emitted(SUMS % {"shape": "128][2"}, tmp_path)
    assert widths == [(16, True)]
    assert tomllib.loads(spec.read_text())["buffer"]["s"]["shape"] == [32, 8]
