"""Structs by value, pointers, aliased arrays and lazy arrays."""

import ctypes

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layoutsmt.errors import LayoutError
from layoutsmt.sim import LazyArray, Named, Pointer, TensorMap, run_ptx
from tests.sim.kernels import LANES, fault_kinds, results, run_body

WORDS = np.arange(64, dtype=np.uint32)
MAP = TensorMap(WORDS, (4,))


def struct(size_bytes, align_bytes):
    return f", .param .align {align_bytes} .b8 s[{size_bytes}]"


_SCALARS = st.one_of(
    st.integers(-(2**31), 2**31 - 1).map(lambda x: (x, ctypes.c_int32(x))),
    st.integers(-99, 99).map(lambda x: (x / 4, ctypes.c_float(x / 4))),
    st.integers(-99, 99).map(lambda x: (np.float64(x), ctypes.c_double(x))),
    st.integers(0, 2**64 - 1).map(lambda x: (np.uint64(x), ctypes.c_uint64(x))),
    st.integers(-99, 99).map(lambda x: (np.int16(x), ctypes.c_int16(x))),
    st.booleans().map(lambda x: (x, ctypes.c_bool(x))),
    st.sampled_from([(None, ctypes.c_void_p()), ((), ctypes.c_char())]),
)


def _both_structs(members):
    fields = [(f"m{at}", type(x)) for at, (_, x) in enumerate(members)]
    made = type("Struct", (ctypes.Structure,), {"_fields_": fields})
    return tuple(x for x, _ in members), made(*(x for _, x in members))


def _structs(members):
    return st.lists(members, min_size=1, max_size=4).map(_both_structs)


def _field_bytes(kind, start=0):
    if not issubclass(kind, ctypes.Structure):
        return list(range(start, start + ctypes.sizeof(kind)))
    return [
        x
        for name, of in kind._fields_
        for x in _field_bytes(of, start + getattr(kind, name).offset)
    ]


@pytest.mark.slow
@settings(max_examples=30)
@given(_structs(_SCALARS | _structs(_SCALARS | _structs(_SCALARS))))
def test_a_tuple_has_the_layout_of_ctypes(pair):
    value, oracle = pair
    size_bytes, params = (
        ctypes.sizeof(oracle),
        struct(ctypes.sizeof(oracle), ctypes.alignment(oracle)),
    )
    body = "mov.u64 %rd0, s; mad.wide.u32 %rd0, tid, 1, %rd0; ld.param.u8 result, [%rd0];"
    found = results(body, block=size_bytes, params=params, args=[value])
    places = _field_bytes(type(oracle))
    assert [found[at] for at in places] == [bytes(oracle)[at] for at in places]


@pytest.mark.parametrize(
    ("params", "value", "offset"),
    [
        (struct(1, 1), (), None),
        (struct(256, 128), (MAP, 7), 128),
        (struct(384, 128), (1, MAP, 7), 256),
        (struct(256, 64), (1, MAP, 7), 192),
        (struct(256, 128), (1, MAP, 7), 192),
        (struct(12, 4), (None, 7), 8),
        (struct(16, 4), (1, None, 7), 12),
        (struct(4, 4), 7, 0),
        (", .param .u32 s", ((7,),), 0),
        (struct(256, 128), MAP, None),
        (struct(64, 8), (None, 7), 8),
        (struct(16, 8), np.array((1, 7), np.dtype("u8,u4", align=True))[()], 8),
    ],
    ids=[
        *("empty", "alignas", "CUDA 13", "CUDA 12", "CUDA 12 in alignas", "pack", "pack inside"),
        *(
            "bare member",
            "declared as its member",
            "CuTe's atom",
            "unread tail",
            "structured scalar",
        ),
    ],
)
def test_struct_fits(params, value, offset):
    body = "mov.u32 %r0, 7;" if offset is None else f"ld.param.u32 %r0, [s+{offset}];"
    assert results(f"{body} add.u32 result, %r0, 1;", params=params, args=[value]) == [8] * 32


_INT = "ld.param.u32 %r0, [s+{}]; add.u32 result, %r0, 1;".format
_LONG = "mov.b64 %rd1, s; ld.param.u64 %rd0, [%rd1+0]; mul.lo.s64 %rd0, %rd0, 4;"
_FLOAT = "ld.param.b32 %r0, [s+8]; mul.f32 result, %r0, %r0;"
_SPILLED = """.local .align 8 .b8 copy[32]; mov.u64 %rd0, copy; add.u64 %rd1, %rd0, 16;
    ld.param.b32 %r0, [s+8]; st.local.b32 [%rd1+8], %r0;
    ld.local.b32 %r1, [copy+24]; mul.f32 result, %r1, %r1;"""
_INDEXED = "mov.u64 %rd0, s; mad.wide.u32 %rd0, tid, 1, %rd0; ld.param.u8 result, [%rd0];"


@pytest.mark.parametrize(
    ("body", "size_bytes", "value", "message"),
    [
        ("", 16, (1, WORDS, 2), r"24 bytes, but .*b8\[16\].* 0: i32 .0, 8: pointer .1, 16: i32 .2"),
        (_INT(16), 24, (WORDS, 1), "bytes 16 to 19, past the last field"),
        (_INDEXED, 32, (WORDS, 1), "reads past the last field"),
        (_INT(12), 16, (WORDS, 1), "12 to 15 for add.u32, and 4 of them are padding"),
        (_LONG, 16, (1, WORDS), "0 to 7 for mul.lo.s64, and 4 of them are padding"),
        (_LONG, 16, (1, 2, WORDS), r"args\[1\].0 is a bare i32"),
        (_FLOAT, 16, (WORDS, Named("alpha", 1)), "mul.f32, where alpha is a bare i32"),
        (_SPILLED, 16, (WORDS, 1), "8 to 11 for mul.f32"),
        (_INT(8), 16, (WORDS, 1.0), "is a bare f32; give it its type"),
        ("ld.param.u8 %h0, [s+9]; setp.eq.s16 %p0, %h0, 0;", 16, (WORDS, 1, 1), "9 to 9, inside"),
        ("", 16, (WORDS, 2**32), r"args\[1\].1 does not fit an i32"),
        ("", 16, (WORDS, ("text",)), r"args\[1\].1.0 is a str"),
        ("", 16, [WORDS, 1], "a struct is a tuple"),
        ("", 16, (WORDS[::2], 1), r"args\[1\].0 is not C-contiguous"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_a_slip_is_refused(body, size_bytes, value, message):
    with pytest.raises(LayoutError, match=message):
        run_body(body, params=struct(size_bytes, 8), args=[value])


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (_FLOAT, (WORDS, 0)),
        (_FLOAT, (WORDS, np.int32(1))),
        ("ld.param.v2.u32 {result, %r0}, [s+8];", (WORDS, 1)),
        (
            "ld.param.u64 %rd0, [s+8]; cvt.u32.u64 result, %rd0; st.shared.u64 [base], %rd0;",
            (0, 0, 1),
        ),
        ("ld.param.u32 %r0, [s+12]; bfe.u32 %r0, %r0, 8, 8; st.shared.u8 [base], %r0;", (WORDS, 1)),
        ("ld.param.u8 %h0, [s+13]; and.b16 %h0, %h0, 255; st.shared.u8 [base], %h0;", (WORDS, 1)),
    ],
    ids=["zero", "typed", "unused element", "copied with its padding", "cut up", "repacked"],
)
def test_what_compilers_do_with_padding_is_no_slip(body, value):
    assert not fault_kinds(body, params=struct(16, 8), args=[value])


_FIRST = "ld.param.u64 %rd0, [s];"


def test_pointers_in_structs_and_to_structs():
    body = f"{_FIRST} ld.global.u64 %rd0, [%rd0+8]; ld.global.u32 result, [%rd0+-4];"
    table = Pointer((1, Named("x", Pointer(WORDS, 24))))
    assert results(body, params=struct(8, 8), args=[(table,)]) == [5] * 32
    run, _ = run_body(body.replace("-4", "-28"), params=struct(8, 8), args=[table])
    assert "at byte -4 of x, which has 256 bytes" in run.faults[0].message


_TWO = ", .param .u64 s, .param .u64 t"
_DISTANCE = f"{_FIRST} ld.param.u64 %rd1, [t]; sub.u64 %rd2, %rd1, %rd0;"


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 4), (1, 4), (8, 4)])
def test_overlapping_views_are_one_allocation(first, second):
    array = np.zeros(64, np.uint32)
    body = f"{_DISTANCE} cvt.u32.u64 result, %rd2; st.global.v4.u32 [%rd1], {{1, 2, 3, 4}};"
    found = results(body, block=1, params=_TWO, args=[array[first:32], array[second:]])
    assert found == [4 * (second - first) % 2**32]
    assert array[second : second + 5].tolist() == [1, 2, 3, 4, 0]


def test_adjacent_views_keep_their_bounds():
    body = f"{_FIRST} ld.global.u32 result, [%rd0+128];"
    assert fault_kinds(body, params=_TWO, args=[WORDS[:32], WORDS[32:]]) == {"out-of-bounds"}


def indices(start, count):
    return np.arange(start, start + count)


@pytest.mark.parametrize("size", [2**30, 2**37, 2**41])
def test_a_lazy_array_makes_only_the_pages_that_are_touched(size):
    asked = []
    array = LazyArray(np.int64, size, lambda *span: asked.append(span) or indices(*span))
    step = size // 32
    body = f"""{_FIRST} cvt.u64.u32 %rd1, tid; mad.lo.u64 %rd0, %rd1, {8 * step}, %rd0;
        ld.global.u64 %rd1, [%rd0+{8 * step - 8}]; div.u64 %rd2, %rd1, {step};
        cvt.u32.u64 result, %rd2; st.global.u64 [%rd0+{8 * step - 8}], -5;
        ld.global.u32 %r0, [%rd0+{8 * step - 8}]; add.u32 result, result, %r0;"""
    options = {"params": _TWO, "args": [array, WORDS]}
    assert results(body, **options) == ((LANES - 5) % 2**32).tolist()
    assert len(asked) == 32
    run, _ = run_body(f"{_FIRST} ld.global.u32 result, [%rd0+{8 * size}];", **options)
    assert f"byte {8 * size} of args[1]" in run.faults[0].message


def test_a_lazy_element_may_straddle_pages():
    array = LazyArray("u4,u4,u4", 5000, lambda *span: [(x, 1, 2) for x in indices(*span)])
    body = f"{_FIRST} mad.wide.u32 %rd0, tid, 4, %rd0; ld.global.u32 result, [%rd0+{12 * 1364}];"
    found = results(body, block=9, params=_TWO, args=[array, WORDS])
    assert found == [1364, 1, 2, 1365, 1, 2, 1366, 1, 2]


def test_a_struct_for_a_pointer_is_refused():
    with pytest.raises(LayoutError, match="to point at a struct"):
        run_ptx(".entry k(.param .u64 p) {}", grid=1, block=1, args=[(1, 2)])
