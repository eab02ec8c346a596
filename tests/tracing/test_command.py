"""`trace_command` prints what `layoutsmt trace` reads back as the same launch."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.cli.layout_flags import given_keys
from layoutsmt.cli.trace import trace
from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import variable
from layoutsmt.frontends.toml.kernels import read_kernel
from layoutsmt.frontends.toml.params import Params
from layoutsmt.frontends.toml.table import Table
from layoutsmt.hardware.arch import DEFAULT_ARCH, arch
from layoutsmt.ir.kernel import Generated, KernelRun, Labelled, Mapped, PointerTo, Struct, Typed
from layoutsmt.layout.dtype import dtype
from layoutsmt.tracing.command import trace_command


def tuples(elements, least=0):
    return st.lists(elements, min_size=least, max_size=3).map(tuple)


def optional(values):
    return st.none() | values


DTYPES = st.sampled_from(["f32", "bf16", "e4m3", "i32", "u64"]).map(dtype)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
NUMBERS = INTEGERS | st.floats(allow_nan=False)
COUNTS = st.integers(1, 999)
EXTENTS = tuples(COUNTS, 1)
LABELS = st.sampled_from(["x", "row_stride", "with"])
RANGES = st.builds(lambda lo, count: range(lo, lo + count), st.integers(-9, 9), COUNTS)
FILES = st.sampled_from(["a.npy", "my data/a.npy", "lr=0.1.npy", "-a.npy", "it's.npy"]).map(Path)
ENTRIES = st.dictionaries(st.integers(0, 7), INTEGERS).map(lambda x: tuple(x.items()))
FILLS = optional(st.just("arange") | NUMBERS | RANGES)
ARRAYS = (
    st.builds(Generated, DTYPES, tuples(st.integers(0, 99), 1), FILLS)
    | st.builds(Generated, DTYPES, st.just((2, 4)), FILLS, ENTRIES)
    | FILES
)
KEYWORDS = st.fixed_dictionaries(
    {}, optional={"shape": EXTENTS, "lower_corner": tuples(INTEGERS), "nan_fill": st.booleans()}
)


def labelled(values):
    return values | st.builds(Labelled, LABELS, values)


ARGUMENTS = labelled(
    st.recursive(
        ARRAYS
        | NUMBERS
        | st.builds(Typed, DTYPES, NUMBERS)
        | st.builds(PointerTo, LABELS | labelled(ARRAYS), st.integers(0, 9))
        | st.builds(Mapped, labelled(ARRAYS), EXTENTS, st.sampled_from([None, 0, 128]), KEYWORDS),
        lambda inner: (
            st.builds(Struct, tuples(labelled(inner)))
            | inner.map(lambda x: Struct((x,) * 4))
            | st.builds(PointerTo, st.builds(Struct, tuples(inner)))
        ),
        max_leaves=4,
    )
)
RUNS = st.builds(
    KernelRun,
    name=st.just("k"),
    file=st.sampled_from(["k.cu", "-k.ptx", "a b/k.cu"]).map(Path),
    kernel=st.sampled_from([None, "ns::gemm<32, 4>", "scale(float*)"]),
    include=tuples(st.sampled_from([".", "../inc", "/usr/a b"]).map(Path)),
    defines=tuples(st.sampled_from(["A", "B=-1", 'C="a $b"'])),
    nvcc_flags=tuples(st.sampled_from(["-std=c++20", "-Iinc", "-O3"])),
    compile_commands=optional(st.just(Path("build"))),
    grid=st.sampled_from([(64,), (8, 8), (4, 4, 4)]),
    block=optional(EXTENTS),
    cluster=optional(EXTENTS),
    only_blocks=optional(st.frozensets(st.integers(0, 63), min_size=1)),
    args=tuples(ARGUMENTS),
    variables=st.dictionaries(LABELS, ARGUMENTS, max_size=1),
    shared_bytes=optional(st.integers(0, 9)),
    seed=st.integers(0, 9),
    blocks=optional(COUNTS),
    max_steps=optional(COUNTS),
    max_ways=st.integers(1, 3),
    prove=st.just(False),
)


def read_back(command):
    program, name, *words = shlex.split(command)
    assert (program, name) == ("layoutsmt", "trace")
    keys = given_keys(trace.make_context(name, words).params)
    return read_kernel(Table(keys, ("kernel", "k"), None), Params({})), keys.get("arch")


@settings(max_examples=150)
@given(RUNS)
def test_the_command_reads_back_as_the_run(run):
    again, named = read_back(trace_command(run, arch("sm_100a"), Path()))
    assert (again, named) == (run, "sm_100a")
    # 1 equals 1.0, but a kernel tells them apart, and so does their text.
    assert trace_command(again, DEFAULT_ARCH, Path()) == trace_command(run, DEFAULT_ARCH, Path())


def test_paths_start_at_the_folder_and_a_default_arch_stays_unsaid(tmp_path):
    paths = {"include": (Path("inc"),), "compile_commands": Path("build")}
    args = (Struct((Path("a.npy"),)),)
    run = KernelRun(name="k", file=Path("k.cu"), nvcc_flags=("-Ilib",), args=args, **paths)
    assert read_back(trace_command(run, DEFAULT_ARCH, tmp_path)) == (
        replace(
            run,
            file=tmp_path / "k.cu",
            include=(tmp_path / "inc",),
            compile_commands=tmp_path / "build",
            nvcc_flags=(f"-I{tmp_path}/lib",),
            args=(Struct((tmp_path / "a.npy",)),),
        ),
        None,
    )


def test_a_run_with_symbols_has_no_command():
    run = KernelRun(name="k", file=Path("k.cu"), args=(variable("n", 1, 9),))
    with pytest.raises(LayoutError, match="give them values"):
        trace_command(run, DEFAULT_ARCH, Path())
