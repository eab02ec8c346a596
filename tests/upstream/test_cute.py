"""CuTe's text and objects mean what CuTe C++, pycute, tensor-layouts and TVM say they do."""

import random
import shutil
import subprocess
import sysconfig
from itertools import product
from pathlib import Path

import pytest

import layoutsmt as ls
from layoutsmt import cute
from layoutsmt.notation.parse import read_layout

pytestmark = pytest.mark.upstream

PACKAGES = Path(sysconfig.get_path("purelib"))
INCLUDES = [
    PACKAGES / path
    for path in (
        "cutlass_library/source/include",
        "nvidia/cu13/include",
        "nvidia/cu13/include/cccl",
    )
]
needs_headers = pytest.mark.skipif(
    not (shutil.which("g++") and all(path.is_dir() for path in INCLUDES)),
    reason="needs g++, nvidia-cutlass, nvidia-cuda-runtime, nvidia-cuda-cccl and nvidia-cuda-crt",
)

PROGRAM = r"""
#include <cute/tensor.hpp>
#include <cute/atom/mma_atom.hpp>
#include <cute/atom/copy_atom.hpp>
#include <cxxabi.h>
using namespace cute;
alignas(1024) char memory[1 << 20];

template <class T, class L> void layout(L l) {
  auto start = reinterpret_cast<T*>(memory + 128);
  auto tensor = make_tensor(make_smem_ptr(start), l);
  print(l); printf("|%s|", abi::__cxa_demangle(typeid(l).name(), 0, 0, 0)); print(tensor);
  printf("|");
  for (int i = 0; i < size(l); ++i) printf("%ld ", (char*)&tensor(i) - memory);
  printf("$");
}

template <class Copy, class Shape> void copy(Copy c, Shape shape) {
  auto start = reinterpret_cast<half_t*>(memory);
  print(c); printf("|");
  for (int t = 0; t < size(c); ++t) {
    auto part = c.get_slice(t).PARTITION(make_tensor(start, make_layout(shape, LayoutRight{})));
    for (int v = 0; v < size(part); ++v) printf("%ld,%d,%d ", &part(v) - start, t, v);
  }
  printf("$");
}
"""

ATOM = "composition(Swizzle<2,3,3>{}, Layout<Shape<_8,_32>,Stride<_32,_1>>{})"
NESTED = "Layout<Shape<Shape<_2,_3>,_4>,Stride<Stride<_12,_1>,_3>>{}"
EXPRESSIONS = [
    "make_layout(make_shape(_8{}, _64{}), make_stride(Int<72>{}, _1{}))",
    "make_layout(Shape<Shape<_2,_3>,Shape<_4,_5>>{}, GenRowMajor{})",
    "make_ordered_layout(Shape<Shape<_2,_3>,_4,_5>{}, Step<_1,_0,_2>{})",
    "make_layout(Layout<_2,_3>{}, Layout<Shape<_3,_2>,Stride<_1,_m6>>{})",
    "composition(Swizzle<2,1,-3>{}, _4{}, Layout<Shape<_8,_16>>{})",
    f"composition({ATOM}, Shape<_4,_16>{{}})",
    f"composition({ATOM}, Layout<Shape<_32,_8>,Stride<_8,_1>>{{}})",
    f"composition({NESTED}, make_tile(_, Layout<_2,_2>{{}}))",
    f"tile_to_shape({ATOM}, Shape<_16,_96,_2>{{}})",
    f"tile_to_shape({ATOM}, Shape<_16,_96,_2>{{}}, Step<_2,_3,_1>{{}})",
    f"tile_to_shape({ATOM}, Shape<Shape<_4,_4>,_64>{{}}, LayoutRight{{}})",
    "tile_to_shape(Layout<Shape<_8,_8>,Stride<_9,_1>>{}, Shape<_16,_16>{})",
    "tile_to_shape(Layout<Shape<_4,_2>,Stride<_2,_16>>{}, Shape<_8,_8>{})",
    "tile_to_shape(GMMA::Layout_MN_SW64_Atom<half_t>{}, Shape<_64,_16,_2>{}, Step<_2,_1,_3>{})",
    f"coalesce({NESTED})",
    f"coalesce({NESTED}, Step<_1,_1>{{}})",
    "complement(Layout<Shape<_2,_2>,Stride<_1,_6>>{}, _24{})",
    "complement(Layout<Shape<_2,_2>,Stride<_1,_6>>{})",
    f"right_inverse({NESTED})",
    f"left_inverse({NESTED})",
    "left_inverse(Layout<Shape<_2,_4>,Stride<_16,_2>>{})",
    f"logical_divide({ATOM}, Shape<_4,_8>{{}})",
    "logical_divide(Layout<Shape<_4,_2,_3>,Stride<_2,_1,_8>>{}, Layout<_4,_2>{})",
    "logical_product(Layout<Shape<_2,_2>,Stride<_4,_1>>{}, Layout<_6,_1>{})",
    "logical_product(Layout<Shape<_2,_5>,Stride<_5,_1>>{}, Tile<Layout<_3,_5>,Layout<_4,_6>>{})",
]
TYPES = {"int8_t": "i8", "half_t": "f16", "float": "f32"}
LAYOUTS = [("half_t", text) for text in EXPRESSIONS] + [
    (name, f"GMMA::Layout_{major}_{mode}_Atom<{name}>{{}}")
    for major, mode, name in product(("K", "MN"), ("INTER", "SW32", "SW64", "SW128"), TYPES)
]


def cpp_output(folder, statements, partition="partition_D"):
    source = PROGRAM + f"int main() {{ {';'.join(statements)}; }}"
    flags = [*(f"-I{path}" for path in INCLUDES), f"-DPARTITION={partition}", "-w", "-std=c++17"]
    subprocess.run(
        ["g++", *flags, "-xc++", "-", "-o", folder / "a"], input=source.encode(), check=True
    )
    records = subprocess.check_output([folder / "a"], text=True).split("$")[:-1]
    return [record.split("|") for record in records]


def addresses(text, dtype, base):
    """With the first coordinate fastest. A printed tensor has its own base."""
    reading = read_layout(text)
    buffer = ls.Buffer(
        reading.shape,
        dtype,
        reading.layout,
        base=base if reading.base is None else reading.base,
        swizzles_address=reading.swizzles_address,
    )
    elements = product(*map(range, reading.shape[::-1]))
    return reading.shape, [buffer.byte_address(at[::-1]) for at in elements]


@needs_headers
def test_source_types_and_printed_forms_have_the_addresses_of_cpp(tmp_path):
    records = cpp_output(tmp_path, [f"layout<{name}>({text})" for name, text in LAYOUTS])
    for (name, source), (*forms, numbers) in zip(LAYOUTS, records, strict=True):
        wanted = addresses(forms[0], TYPES[name], 128)[0], list(map(int, numbers.split()))
        for text in (source, *forms):
            assert addresses(text, TYPES[name], 128) == wanted, text


@needs_headers
def test_printed_copies_are_partitioned_as_in_cpp(tmp_path):
    mma = "make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}, "
    mma += "Layout<Shape<_2,_2>>{}, Tile<_32,_32,_16>{})"
    vector, pair = (f"Copy_Atom<UniversalCopy<uint{n}_t>,half_t>{{}}" for n in (128, 32))
    matrix = "Copy_Atom<SM75_U32x4_LDSM_N,half_t>{}"
    threads = "Layout<Shape<_16,_8>,Stride<_8,_1>>{}"
    copies = [
        (f"make_tiled_copy({vector}, {threads}, Layout<Shape<_1,_8>>{{}})", (48, 128, 2)),
        (f"make_tiled_copy_A({matrix}, {mma})", (64, 32)),
        (f"make_tiled_copy_B({matrix}, {mma})", (64, 48)),
        (f"make_tiled_copy_C_atom({pair}, {mma})", (64, 32)),
    ]
    shapes = [f"Shape<{','.join(f'Int<{x}>' for x in shape)}>{{}}" for _, shape in copies]
    calls = [f"copy({copy}, {shape})" for (copy, _), shape in zip(copies, shapes, strict=True)]
    for (_, shape), (text, triples) in zip(copies, cpp_output(tmp_path, calls), strict=True):
        layout = ls.parse(text, shape=shape)
        held = {
            (x, *map(layout.point(layout.digits([x]), copy).get, (ls.tx, ls.m)))
            for x in range(layout.size())
            for copy in product(*(range(it.extent) for it in layout.replica))
        }
        assert held == {tuple(map(int, triple.split(","))) for triple in triples.split()}, text


@pytest.mark.parametrize("package", ["pycute", "tensor_layouts"])
def test_python_objects_and_their_text(package):
    library, rng = pytest.importorskip(package), random.Random(0)
    for _ in range(100):
        a, b, c, d, e, f = (rng.randint(1, 6) for _ in range(6))
        layout = library.Layout(*rng.choice([(((a, b), c), ((d, 8 * e), f)), (a, d), ((a,), (d,))]))
        swizzle = library.Swizzle(rng.randint(1, 2), rng.randint(0, 2), rng.choice([2, 3, -2]))
        outer, offset = rng.choice([swizzle, swizzle, library.Layout(64, 3)]), rng.choice([0, 4])
        if package == "pycute":
            composed = library.ComposedLayout(outer, offset, layout)
        else:
            composed = library.ComposedLayout(outer, layout, offset=offset)
        for obj in (layout, composed):
            indices = range(library.size(layout))
            for form in (obj, str(obj), repr(obj)):
                assert list(map(cute.parse(form), indices)) == list(map(obj, indices)), form


def test_tvm_objects_and_their_text():
    tvm = pytest.importorskip("tvm.tirx.layout")
    from tvm.tirx import Var, const

    def layouts(library, n, four):
        rows = library.TileLayout(library.S[(n, four) : (8, 1)] + 3)
        shard = library.S[(8, 4, 2) : (4 @ library.laneid, 1 @ library.laneid, -1)]
        threads = library.TileLayout(
            shard + library.R[2 : 1 @ library.warpid] + 1 @ library.laneid + 3
        )
        return rows, threads, library.ComposeLayout(3, 2, 4, rows, False)

    n = ls.symbol("n")
    theirs = layouts(tvm, Var("n", "int32"), const(4, "int64"))
    for obj, ours in zip(theirs, layouts(ls, n, 4), strict=True):
        assert ls.parse(obj, params={"n": n}) == ls.parse(repr(obj), params={"n": n}) == ours
