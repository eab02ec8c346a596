"""Checks what an architecture lets a kernel use, as ptxas would if a trace ran it."""

import re
from functools import cache, partial

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import ARCHES, Arch, Feature, arch, arches_with
from layoutsmt.ptx.errors import PtxError
from layoutsmt.ptx.opcode import Opcode
from layoutsmt.ptx.syntax import Kernel, Statement, names_in
from layoutsmt.sim.machine.hierarchy import SPECIAL_REGISTERS
from layoutsmt.text import quote

# The most static shared memory that ptxas 13.0 allows. With the suffix `a`, it allows a block's.
_MAX_STATIC_BYTES = 48 * 1024
_TARGET = re.compile(r"^[ \t]*\.target\s[^\n/]*?\b(sm_\d+)([af]?)\b", re.MULTILINE)
# A canonical opcode with a match needs that feature, newest first, or else that compute capability.
# Only what the simulator models is listed. tests/tracing/test_targets.py asks ptxas.
_FEATURES: dict[Feature, str] = {
    "wgmma": r"^wgmma\.",
    "tensor memory": r"^tcgen05\.",
    "clusters": r"cluster|^(mapa|getctarank)",
    "TMA": r"^(cp(\.reduce)?\.async\.bulk|fence\.proxy\.async)|tensormap",
    "stmatrix": r"^stmatrix\.",
    "cp.async": r"^cp\.async\.",
    "ldmatrix": r"^ldmatrix\.",
}
_SINCE = {
    72: (r"^cvt\.pack|^wmma.*\.[su](8|32)",),
    75: (
        r"^wmma.*m8n8k(32|128)",
        r"^(movmatrix|mma|tanh)\.|^ex2.*f16|^cvt\.pack\.sat\.[su][24]\.|L2::(64|128)B",
    ),
    80: (
        r"^(mbarrier|redux|createpolicy|applypriority|discard)\.|L2::(256B|cache_hint|evict)",
        r"\.(bf16|tf32|NaN|relu)|^(min|max).*f16|^cvt.*f16x2\.f32",
        r"^mma.*(m16n8k(16|32|64|128|256)|f64|and)|^wmma.*(m16n16k8|f64|and)",
    ),
    86: (r"\.xorsign",),
    89: (r"\.(e4m3|e5m2)",),
    90: (
        r"^(setmaxnreg|elect|griddepcontrol)\.",
        r"^mbarrier.*\.(try_wait|expect_tx|complete_tx|relaxed)|^(st|red)\.async",
        r"^(atom|red)\..*\.(v[248]\.|b128)",
        r"^(add|sub|mul|setp?|tanh|ex2|atom|red)\..*bf16|^(add|min|max)\..*([su]16x2|relu)",
        # sm_80 converts bf16 only to and from f32.
        r"^cvt(?!.*\.(bf16(x2)?\.f32|f32\.bf16)$).*bf16",
        r"^cvt\.r[nz]\..*tf32|^mma.*m16.*f64",
    ),
    100: (
        r"^cvt\.r[nz]\..*satfinite.*tf32",
        r"\.f32x2|^(add|sub|fma)\..*f32\.b?f16|^(st\.bulk|clusterlaunchcontrol)|gather4",
        r"^(ld|st)\.(?!.*const).*(v8|v4\.[bsuf]64)",
    ),
}
_SM_100, _SM_110, _SM_120 = (100, 103), (110,), (120, 121)
# An opcode with a match exists only on these architectures, with one of these suffixes.
_SPECIFIC = (
    (r"^cvt\.rs", _SM_100, "a"),
    (r"^mma\.sp.*kind::mxf4", _SM_120, "a"),
    (r"^mma.*kind::", _SM_120, "af"),
    (r"^tcgen05\.ld\.red", (103, 110), "af"),
    (r"^tcgen05.*kind::i8", (100, 110), "a"),
    (r"^tcgen05.*scale_vec", _SM_100 + _SM_110, "a"),
    (r"^redux.*f32", _SM_100, "af"),
    (r"^cp.*(cta_group|scatter4|(cluster|prefetch).*gather4)", _SM_100 + _SM_110, "af"),
    (
        r"^cvt.*(e2m[13]|e3m2|ue8m0|e[45]m[23]x2\.bf16|bf16x2\.e)|^(ld|st)matrix.*b8"
        r"|cluster::all|swizzle_atomicity",
        _SM_100 + _SM_110 + _SM_120,
        "af",
    ),
)
_NEED_SUFFIX = ("setmaxnreg", "tensormap.replace", "tcgen05")
# No modelled opcode is longer, and the patterns would be slow on a huge one.
_MAX_OPCODE_CHARS = 200
_CLUSTER_DIRECTIVES = (".reqnctapercluster", ".explicitcluster", ".maxclusterrank")
_CLUSTER_REGISTERS = {name for name in SPECIAL_REGISTERS if re.search("cluster|aggr", name)}
_ARRIVALS = ("mbarrier.arrive", "mbarrier.arrive_drop")


def stated_target(ptx: str) -> Arch | None:
    found = _TARGET.search(ptx)
    return arch(found[1] + found[2]) if found and found[1] in ARCHES else None


def target_of(ptx: str, given: Arch) -> Arch:
    """Picks the architecture to run on: `given`, unless the PTX's own is later or has a suffix."""
    own = stated_target(ptx)
    return own if own and (own.suffix or own.capability > given.capability) else given


def require_fit(kernel: Kernel, target: Arch, static_bytes: int, dynamic_bytes: int) -> None:
    """Checks the instructions and the shared memory of a kernel whose calls are inlined."""
    _require_instructions(kernel, target)
    if static_bytes > _MAX_STATIC_BYTES and target.suffix != "a":
        other = f", or compile for {target}a" if target.has("suffix a") else ""
        raise LayoutError(
            f"the kernel has {static_bytes} bytes of static shared memory, and {target.target} "
            f"allows {_MAX_STATIC_BYTES}; make it dynamic, with extern __shared__{other}"
        )
    if (total_bytes := static_bytes + dynamic_bytes) > target.shared_bytes:
        raise LayoutError(
            f"static and dynamic shared memory come to {total_bytes} bytes, and exceed the "
            f"{target.shared_bytes} that a block has on {target}"
        )


def _require_instructions(kernel: Kernel, target: Arch) -> None:
    if any(directive in kernel.directives for directive in _CLUSTER_DIRECTIVES):
        target.require("clusters")
    needs_of = cache(partial(_opcode_needs, target))
    for statement in kernel.statements:
        if needs := needs_of(statement.opcode):
            what = quote(statement.opcode)
        elif target.capability < 100 and _has_three_inputs(statement):
            what, needs = f"{quote(statement.opcode)} of three inputs", "sm_100 or later"
        elif not target.has("clusters") and (operand := _cluster_operand(statement)):
            what, needs = operand, arches_with("clusters")
        else:
            continue
        raise PtxError(f"{target.target} has no {what}; it needs arch {needs}", statement.line)


def _opcode_needs(target: Arch, opcode: Opcode) -> str | None:
    """Names the architecture to ask for, if `target` lacks the opcode."""
    spelling = opcode.canonical[:_MAX_OPCODE_CHARS]
    for pattern, capabilities, suffixes in _SPECIFIC:
        is_offered = target.capability in capabilities and target.suffix in tuple(suffixes)
        if not is_offered and re.search(pattern, spelling):
            return " or ".join(f"sm_{x}a" for x in capabilities)
    for feature, pattern in _FEATURES.items():
        if not target.has(feature) and re.search(pattern, spelling):
            return arches_with(feature)
    since = max((n for n, x in _SINCE.items() if re.search("|".join(x), spelling)), default=0)
    if target.capability < since:
        return f"sm_{since} or later"
    if opcode.is_a(*_NEED_SUFFIX) and target.compile_target == target.name:
        return f"{target}a"
    return None


def _has_three_inputs(statement: Statement) -> bool:
    return statement.opcode.mnemonic in ("min", "max") and len(statement.operands) == 4


def _cluster_operand(statement: Statement) -> str | None:
    """Names an operand that came with clusters, in an instruction that is older."""
    if statement.opcode.is_a(*_ARRIVALS) and len(statement.operands) > 2:
        return None if statement.opcode.has("noComplete") else "count in mbarrier.arrive"
    names = (x.text for x in names_in(statement.operands))
    return next((quote(name) for name in names if name in _CLUSTER_REGISTERS), None)
