"""Every key of a spec. The reader's allowed keys, the JSON Schema and the flags come from here.

The keys that are listed need code in the reader and the writer. Each table also has the `options`
that its class declares, which need none.
"""

from functools import partial
from typing import get_args

from layoutsmt.hardware.arch import ARCHES
from layoutsmt.hardware.descriptors import SWIZZLE_MODES_BYTES, Major
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.hardware.tcgen05 import COPY_SHAPES, SCALE_FORMATS
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.options import Key, options
from layoutsmt.ir.subjects import (
    Access,
    IterationDomain,
    MatrixDescriptor,
    Permute,
    Scales,
    Storage,
    Tma,
    TmemCopy,
)
from layoutsmt.layout.axis import SCOPES
from layoutsmt.layout.buffer import Scope
from layoutsmt.layout.dtype import DTYPE_BITS
from layoutsmt.notation.parse import SWIZZLE_UNITS

_required = partial(Key, is_required=True)

_SWIZZLE_MODE = _required(
    "swizzle", "expression", "The hardware's swizzle mode, in bytes.", choices=SWIZZLE_MODES_BYTES
)
ARCH_KEY = Key(
    "arch", "text", "The GPU, such as sm_80. The default is sm_90.", "ARCH", choices=tuple(ARCHES)
)
TMA_KEYS = (
    Key("box", "expressions", "The box, in the shape's order. It is derived if left out."),
    _SWIZZLE_MODE,
    *options(Tma).values(),
)
DESCRIPTOR_KEYS = (
    _required("major", "text", "The contiguous dimension.", choices=get_args(Major)),
    _SWIZZLE_MODE,
    *options(MatrixDescriptor).values(),
)
SCALES_KEYS = (
    _required("format", "text", "The block-scaled format.", choices=tuple(SCALE_FORMATS)),
    *options(Scales).values(),
    Key("column", "expression", "The kernel's own column from the base, from stage and step."),
    Key("id", "expression", "The kernel's own scale id, from stage and step."),
)
COPY_KEYS = (
    Key(
        "op",
        "text",
        "Makes this a tcgen05.cp, from shared to tensor memory.",
        choices=tuple(f"tcgen05.cp.{shape}" for shape in COPY_SHAPES),
    ),
    Key("swizzle", "expression", "The swizzle mode of a tcgen05.cp.", choices=SWIZZLE_MODES_BYTES),
    *options(TmemCopy).values(),
)
_BUFFER = (
    Key("layout", "text", "The layout, in TIRx, CuTe, Triton or lambda notation.", "TEXT"),
    Key("dtype", "text", "The element type, such as f16.", "TYPE", choices=tuple(DTYPE_BITS)),
    Key(
        "shape",
        "expressions",
        "The extents, such as 64,64. A lambda or a Triton attribute needs them.",
        "EXTENTS",
    ),
    Key(
        "scope",
        "text",
        "shared, global, register or tmem. The default is shared, unless the axes say otherwise.",
        "SCOPE",
        choices=get_args(Scope),
    ),
    Key("base", "expression", "The first byte's address. The default is 0.", "BYTES"),
    Key(
        "align",
        "expression",
        "With no base, claims must hold for every base that is a multiple of this.",
        "BYTES",
    ),
    Key("elem_offset", "expression", "Elements from the base to offset 0."),
    Key(
        "swizzle_units",
        "text",
        "What the swizzle acts on: elements or bytes.",
        "UNITS",
        choices=SWIZZLE_UNITS,
    ),
    Key("capacity", "expression", "The size of the allocation.", "ELEMENTS"),
    Key("tma", TMA_KEYS, "Adds the claim tma."),
    Key("wgmma", DESCRIPTOR_KEYS, "Adds the claim descriptor, for Hopper's wgmma."),
    Key("umma", DESCRIPTOR_KEYS, "Adds the claim descriptor, for Blackwell's tcgen05.mma."),
    Key("scales", SCALES_KEYS, "Adds the claim scales."),
    Key("view", "text", "A view of another buffer, in place of layout and dtype."),
    Key("pool", "text", "Buffers that name one pool share an allocation, and must be disjoint."),
    Key("after", "text", "The buffer whose pool this one joins, at its end."),
    Key("aliases", "names", "Buffers of the pool that this one may meet."),
)
_THREADS = (
    Key(
        "at",
        "expressions",
        "The coordinates of a thread's first element, in terms of tid, lane, warp and the loops, "
        "such as 'lane % 16, 8*(lane // 16)'.",
        "COORDINATES...",
    ),
    *options(IterationDomain).values(),
    Key(
        "for",
        "named expressions",
        "Loops and their extents, such as i=4,j=2. The last is the fastest.",
        "NAME=EXTENT...",
    ),
    Key(
        "when",
        "expression",
        "A predicate, such as 'lane < 16': only threads for which it holds take part.",
        "CONDITION",
    ),
)
_ACCESS = (
    _required("buffer", "text", "A buffer in shared, global or tensor memory."),
    _required(
        "op",
        "text",
        "The instruction: ld, st, cp.async, ldmatrix.x4, stmatrix.x2.trans, "
        "tcgen05.ld.32x32b.x32, ...",
        "OP",
        choices=(*INSTRUCTIONS, "tcgen05.ld.32x32b.x32", "tcgen05.st.16x256b.x4"),
    ),
    Key("bytes", "expression", "Bytes for each thread. The default is one element.", "BYTES"),
    *_THREADS,
    Key("address", "expression", "The kernel's own element offset from the base.", "OFFSET"),
    Key(
        "fragment",
        "text",
        "Adds the claim delivers: the registers that it fills or drains, such as mma.m16n8k16.a.",
        "LAYOUT",
        choices=("mma.m16n8k16.a", "mma.m16n8k16.b", "mma.m16n8k16.c", "wgmma.m64n128k16.d"),
    ),
    Key("sync", "names", "The outermost loops, each of whose steps ends with a barrier."),
    Key("along", "expression", "The dimension that a vector runs along.", "DIM"),
    Key("source", "text", "Its place in the kernel, such as k.cu:12, for fix to list."),
)
_PERMUTE = (
    _required("src", "text", "The buffer that is read."),
    _required("dst", "text", "The buffer that is written."),
    *_THREADS,
    Key("store_at", "expressions", "Where a thread stores what it loaded. The default is at."),
    Key("load_bytes", "expression", "Joins a thread's consecutive loads into vectors."),
    Key("store_bytes", "expression", "Joins a thread's consecutive stores into vectors."),
    *COPY_KEYS,
)
_EQUAL = (_required("a", "text", "One buffer."), _required("b", "text", "The other buffer."))
_KERNEL = (
    _required("file", "text", "A .cu or .ptx file, relative to the spec."),
    Key(
        "kernel",
        "text",
        "The kernel, if the file has several: gemm, ns::gemm or 'transpose<32>'.",
        "NAME",
    ),
    Key("include", "names", "Folders of headers.", "FOLDER...", own_flags=("-I", "--include")),
    Key(
        "defines",
        "definitions",
        "Macros. In a spec, a value may name a param.",
        "NAME[=VALUE]...",
        own_flags=("-D", "--define"),
    ),
    Key(
        "nvcc_flags",
        "names",
        "Flags of your own build, as in --nvcc-flag=-std=c++20.",
        "FLAG...",
        own_flags=("--nvcc-flag",),
    ),
    Key("compile_commands", "text", "A compile_commands.json, or its folder.", "FILE"),
    Key("grid", "expressions", "Blocks, in up to three dimensions. The default is 1.", "X[,Y[,Z]]"),
    Key(
        "block",
        "expressions",
        "Threads, in up to three dimensions. The default is the PTX's .reqntid.",
        "X[,Y[,Z]]",
    ),
    Key(
        "cluster",
        "expressions",
        "Blocks of a cluster, in up to three dimensions, if the host gives them at launch.",
        "X[,Y[,Z]]",
    ),
    Key(
        "only_blocks",
        "arguments",
        "Runs only these blocks, each by its number or its coordinates: 7, 0..3, last or 2,last.",
        "X[,Y[,Z]]...",
        own_flags=("--only-block",),
    ),
    Key(
        "args",
        "arguments",
        "One for each parameter: 'f16[256,256]', 'f32[64]=0', 'i32[64]=0..9', a.npy, 256, 1.5, "
        "'f16(1.5)', 'tensormap(f16[256,256], box=[64,64], swizzle=128)' or a struct such as "
        "'{f32[32], i64(8), {1, 2}}'. After 'x = f32[64]', '&x[8]' points into that array.",
        "VALUE...",
        own_flags=("--arg",),
    ),
    Key(
        "variables",
        "definitions",
        "A __constant__ or __device__ variable: 'w=f32[9]', 'n=i32(5)' or 'p={f32(1), i64(2)}'.",
        "NAME=VALUE...",
        own_flags=("--var",),
    ),
)
_LISTED = {Storage: _BUFFER, Access: _ACCESS, Permute: _PERMUTE, KernelRun: _KERNEL}
_AXIS = (
    Key("limit", "expression", "How many places the axis has."),
    Key("subscope", "text", "The unit that a thread axis counts.", choices=SCOPES),
    Key("scope", "text", "What a thread axis counts within.", choices=SCOPES),
)
_OMITTED = (
    Key("buffer", "text", "The buffer that it touches. The default is any."),
    _required("reason", "text", "Where it is, and why it is left out."),
)
SYMBOL_KEYS = (
    _required("min", "expression", "The least value."),
    Key("max", "expression", "The greatest value. With none, there is no bound."),
)
_DATA = (
    _required("min", "expression", "The least value of an entry."),
    _required("max", "expression", "The greatest value of an entry."),
    Key("unique", "boolean", "Says that no two entries are equal."),
)


def declared_keys(cls: type) -> tuple[Key, ...]:
    """Returns all keys of the table that states a subject or a kernel of this class."""
    return (*_LISTED[cls], *options(cls).values())


def key_names(keys: tuple[Key, ...]) -> list[str]:
    return [key.name for key in keys]


# Each nested table here has a name, as in `[buffer.NAME]`.
SPEC_KEYS = (
    Key("version", "version", "The version of the spec format."),
    ARCH_KEY,
    Key("assume", "names", "Conditions on the params that every claim may take for granted."),
    Key("params", "params", "Constants, sweeps (a list) and symbols (min and max)."),
    Key("let", "named expressions", "Named expressions."),
    Key("data", _DATA, "Tables of indices for accesses to read. Claims hold for all contents."),
    Key("axis", _AXIS, "Axes for TIRx layouts."),
    Key("buffer", declared_keys(Storage), "Tiles in memory or in registers."),
    Key("access", declared_keys(Access), "Loads and stores, over their loops."),
    Key(
        "permute",
        declared_keys(Permute),
        "Copies between layouts. With no at, a schedule is found.",
    ),
    Key("equal", _EQUAL, "Pairs of buffers that put every element in the same place."),
    Key(
        "omitted",
        _OMITTED,
        "Accesses of the kernel's that the spec does not describe. verify lists each as not "
        "checked, and fix proves no layout that it may touch.",
    ),
    Key(
        "kernel",
        declared_keys(KernelRun),
        "Kernels to trace on the CPU or, with a symbol, to prove.",
    ),
)
