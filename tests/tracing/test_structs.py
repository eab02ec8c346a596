"""Structs, labels and pointers in the text of an argument."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.frontends.toml.arguments import read_argument, with_files_moved
from layoutsmt.tracing.arguments import ArgumentMaker
from tests.tracing.commands import ptx, run, written
from tests.tracing.test_arguments import made

# As in C: struct { bool flag; float* x; long at; }, and then x[at] = 1.
STORE = ptx(
    "ld.param.u64 %rd0, [p+8]; ld.param.u64 %rd1, [p+16]; mad.lo.u64 %rd0, %rd1, 4, %rd0;\n"
    "st.global.u32 [%rd0], 1;",
    ".param .align 8 .b8 p[24]",
)
# table[1][at] = 1.
INDIRECT = ptx(
    "ld.param.u64 %rd0, [table]; ld.global.u64 %rd0, [%rd0+8]; ld.param.u64 %rd1, [at];\n"
    "mad.lo.u64 %rd0, %rd1, 4, %rd0; st.global.u32 [%rd0], 1;",
    ".param .u64 table, .param .u64 at",
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", ()),
        ("{N, {1.5f, {}}, i64(N // 2),}", (3, (1.5, ()), np.int64(1))),
        ("{null, TRUE, max(1, N)}", (np.uint64(0), np.uint8(1), 3)),
        ("{{7} * N, {1, 2} * 2}", ((7, 7, 7), ((1, 2), (1, 2)))),
        ("{ // a, b\r\n 8 // 2, // c }\r\n 5 /* {d, */, # e, f\r\n 6 # g\r\n}", (4, 5, 6)),
        ("{N == 3}", (1,)),
    ],
)
def test_a_struct_is_the_tuple_that_it_spells(text, expected):
    assert repr(made(text)) == repr(expected)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.recursive(st.integers(-9, 9), lambda x: st.lists(x, max_size=3).map(tuple)))
def test_braces_nest_as_pythons_parentheses_do(value):
    assert made(repr(value).replace("(", "{").replace(")", "}")) == value


def test_each_field_has_its_own_random_stream():
    (first, second), third = made("{{f32[9]} * 2, f32[9]}")
    assert len({x.tobytes() for x in (first, second, third, made("f32[9]"))}) == 4
    assert np.array_equal(made("{7, f32[9]}")[1], third)


@pytest.mark.parametrize(
    ("struct", "code", "message"),
    [
        ("{true, f32[8], i64(7)}", 0, "passed"),
        ("{true, f32[8], i64(8)}", 1, "byte 32 of args[0].1"),
        ("{.flag = true, .x = f32[8]=0, .at = i64(8)}", 1, "byte 32 of args[0].x"),
        ("p: {flag: true, x: f32[8], at: i64(8)}", 1, "byte 32 of p.x"),
        ("{true, &(f32[8]=0)[2], i64(-2)}", 0, "passed"),
        ("{true, &(f32[8]=0)[2], i64(6)}", 1, "byte 32 of"),
        ("{true, f32[8], 7}", 2, "args[0] is a struct of 24 bytes"),
        ("{true, {x = f33[8]}}", 2, "field 1: field x: unknown dtype 'f33'"),
        ("{true, x = u8[8]=300}", 2, "args[0].x: u8 cannot hold 300"),
        ("{1,, 2}", 2, "field 1: expected an expression"),
        ("{1, {2}", 2, "a bracket is left open"),
        ("{1} {2}", 2, "closes nothing"),
        ("{1, 2", 2, "a struct ends with }"),
        ("{1 /* 2}", 2, "a struct ends with }"),
        ("{1} * 0", 2, "at least once"),
        ("{{1} * 999} * 999", 2, "too many fields"),
        ("{" * 99 + "}" * 99, 2, "nested too deeply"),
        ("{data = f32[8], &dada}", 2, "args[0].1: unknown label 'dada'; did you mean 'data'?"),
        ("{{x = f32[8]} * 2, &x}", 2, "labels several"),
        ("{x = f32[8], &x[9]}", 2, "no element 9"),
        ("{x = &x}", 2, "unknown label 'x'"),
        ("{tensormap(f32[8,8], box=[8,8], swizzle=16B)}", 2, "swizzle_bytes is 16;"),
        ("{x = 1, &x}", 2, "& takes an array"),
        ("{tensormap(f32[8,8], box=[8,8], stride=[8,1])}", 2, "did you mean 'strides'"),
        ("{tensormap(f32[8,8])}", 2, "needs its box"),
        ("{tensormap(f32[8,8], box=[8,8], strides=[16,1])}", 2, "args[0].0: the tensor spans"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_a_struct_reaches_the_kernel_or_names_its_fault(struct, code, message, tmp_path):
    done = run("trace", written(tmp_path / "k.ptx", STORE), f"--block 1 --arg '{struct}'")
    assert (done.exit_code, message in " ".join(done.output.split())) == (code, True), done.output


@pytest.mark.parametrize(("at", "code"), [(3, 0), (4, 1)])
@pytest.mark.parametrize("table", ["&{f32[9], f32[4]}", "&{f32[4]} * 2", "&{x = f32[9], &x[5]}"])
def test_a_table_of_pointers(table, at, code, tmp_path):
    flags = f"--block 1 --arg '{table}' --arg {at}"
    assert run("trace", written(tmp_path / "k.ptx", INDIRECT), flags).exit_code == code


def test_a_label_passes_one_array_again():
    maker = ArgumentMaker(Path(), 0)
    texts = "x = f16[4,64]", "&x[8]", "tensormap(&x[64], shape=[3,60], strides=[64,1], box=[1,8])"
    named, pointer, mapped = (maker.argument(read_argument(x, {}), 0) for x in texts)
    assert named.value is pointer.target is mapped.array.target
    assert (pointer.offset_bytes, mapped.array.offset_bytes) == (16, 128)
    assert (mapped.shape, mapped.strides) == ((3, 60), (64, 1))


def test_corners_make_an_im2col_map():
    mapped = made(
        "tensormap(f16[2,8,8,64], box=[64,64], lower_corner=[-1,-1], upper_corner=[0,-1])"
    )
    assert (mapped.lower_corner, mapped.upper_corner) == ((-1, -1), (0, -1))


@pytest.mark.parametrize("name", ["lr=0.1.npy", "run:1.npy", "a, b.npy", "{0}.npy", "x #1.npy"])
def test_a_file_keeps_its_odd_name(name):
    assert read_argument(name, {}) == Path(name)
    assert read_argument(f"tensormap({name}, box=[8])", {}).array == Path(name)


def test_every_file_of_a_struct_is_moved():
    text = "{./a.npy, x=da.npy, {tensormap(a.npy, box=[8])}, 7}"
    moved = "{up/./a.npy, x=up/da.npy, {tensormap(up/a.npy, box=[8])}, 7}"
    assert with_files_moved(text, "up/{}".format) == moved


def test_a_table_takes_a_struct_over_several_lines(tmp_path):
    written(tmp_path / "k.ptx", STORE)
    np.save(tmp_path / "x.npy", np.zeros(8, np.float32))
    text = '''
    params = { AT = [7, 8] }
    [kernel.k]
    file = "k.ptx"
    block = 1
    args = ["""{
        flag = false,
        x = x.npy,     # the output
        at = i64(AT),
    }"""]
    '''
    results = ls.verify(written(tmp_path / "k.toml", text)).results
    assert [x.params for x in results if x.verdict == "refuted"] == [{"AT": 8}]
