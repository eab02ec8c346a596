"""The forms of `--arg`, and the other flags of a launch."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.frontends.toml.arguments import read_argument
from layoutsmt.tracing.arguments import ArgumentMaker
from tests.tracing.commands import as_json, ptx, run, strided, written

# Stores to the shared address that its argument holds for each thread.
SCATTER = ptx(
    "ld.param.u64 %rd0, [x]; mov.u32 %r0, %tid.x; mad.wide.u32 %rd0, %r0, 4, %rd0;\n"
    "ld.global.u32 %r1, [%rd0]; mov.u32 %r2, tile; mad.lo.u32 %r1, %r1, 4, %r2;\n"
    "st.shared.u32 [%r1], %r0;"
)


def made(text, folder=Path()):
    return ArgumentMaker(folder, 0).argument(read_argument(text, {"N": 3}), 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("256", 256),
        ("-0x10", -16),
        ("2 * N", 6),
        ("1.5f", 1.5),
        ("1e-3", 0.001),
        ("-inf", -np.inf),
        ("true", 1),
        ("nullptr", 0),
        ("f16(1.5)", np.float16(1.5)),
        ("f32[2,N]=0", np.zeros((2, 3), np.float32)),
        ("bf16[2]=0.5", np.full(2, 0.5, ml_dtypes.bfloat16)),
        ("int8[2, 2] = arange", np.int8([[0, 1], [2, 3]])),
    ],
)
def test_an_argument_has_the_value_and_type_that_it_spells(text, expected):
    assert repr(made(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "low", "high"), [("f32[999]", -1, 1), ("i32[999]", 0, 15), ("f16[999]=-2..N", -2, 3)]
)
def test_random_arrays_fill_their_range(text, low, high):
    assert (made(text).min(), made(text).max()) == pytest.approx((low, high), abs=0.02)


def test_a_tensor_map():
    mapped = made("tensormap(f16[128,64]=1, box=[32,64], swizzle=128)")
    assert (mapped.array.shape, mapped.box, mapped.swizzle_bytes) == ((128, 64), (32, 64), 128)


def test_a_file_is_copied_into_the_order_of_the_device(tmp_path):
    np.save(tmp_path / "a.npy", saved := np.arange(6, dtype=">i4").reshape(2, 3).T)
    array = made("a.npy", tmp_path)
    assert array.tobytes() == np.ascontiguousarray(saved, np.int32).tobytes()
    array[:] = 0
    assert np.array_equal(np.load(tmp_path / "a.npy"), saved)


@pytest.mark.parametrize("saved", [np.array([{}]), np.array(["a"]), None])
def test_a_file_must_hold_numbers(saved, tmp_path):
    np.save(path := tmp_path / "a.npy", np.zeros(64) if saved is None else saved)
    if saved is None:
        path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ls.LayoutError, match=re.escape(str(path)) + ".* numbers"):
        made("a.npy", tmp_path)


@pytest.mark.parametrize(("stride", "wavefronts"), [(1, 1), (32, 32)])
def test_a_file_reaches_the_kernel(stride, wavefronts, tmp_path):
    np.save(tmp_path / "at.npy", stride * np.arange(32, dtype=np.int32))
    source = written(tmp_path / "k.ptx", SCATTER)
    _, document = as_json("trace", source, f"--block 32 --arg {tmp_path / 'at.npy'}")
    assert document["trace"]["wavefronts"] == wavefronts


def test_only_the_seed_changes_random_data(tmp_path):
    source = written(tmp_path / "k.ptx", SCATTER)
    flags = "--block 32 --arg i32[32]=0..1023 --seed"
    first, again, other = (as_json("trace", source, f"{flags} {x}") for x in (1, 1, 2))
    assert first == again != other


def test_a_few_blocks_of_a_large_grid_include_the_last(tmp_path):
    body = "ld.param.u64 %rd0, [x]; mov.u32 %r0, %ctaid.x; mad.wide.u32 %rd0, %r0, 1, %rd0;"
    source = written(tmp_path / "k.ptx", ptx(f"{body} st.global.u8 [%rd0], %r0;"))
    flags = "--grid 1000000 --block 1 --blocks 3 --arg"
    code, document = as_json("trace", source, f"{flags} u8[1000000]")
    assert (code, document["trace"]["blocks_run"]) == (0, 3)
    assert "3 of 1000000 blocks" in document["results"][0]["assumptions"][-1]
    assert run("trace", source, f"{flags} u8[999999]").exit_code == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--arg f33[2]", "--arg: in 'f33[2]': unknown dtype 'f33'; did you mean 'f32'?"),
        ("--arg f32[2", "An argument is such as f16[256,256]"),
        ("--arg f32[-1]", "none of them negative"),
        ("--arg f32[9999999,999999]", "at most 16 TiB"),
        ("--arg i4(7)", "packed, as u8"),
        ("--arg i32[8]=9..1", "is not LOW..HIGH"),
        ("--arg u8[8]=300", "args[0]: u8 cannot hold 300"),
        ("--arg missing.npy", "args[0]: cannot read missing.npy"),
        ("--arg tensormap(3,box=[1,1])", "a tensor map is of an array"),
        ("--arg 0 --arg 0", "k(u64) takes 1 arguments, not 2"),
        ("--var w", "--var: expected a name and a value"),
        ("--var w=3", "w: give a variable an array, or typed numbers"),
        ("--var w={i8(1),f32[3]}", "w.1: give a variable"),
        ("--compile-commands ''", "--compile-commands: name the file"),
        ("--grid 0", "--grid: give one to three positive extents"),
        ("--block 64x32", "at most 1024 threads"),
        ("--blocks 0", "--blocks: "),
        ("--shared 48K", "--shared: cannot read '48K'"),
        ("--max-steps -1", "--max-steps: "),
        ("--arch sm_91", "--arch: unknown arch"),
        ("--arch gfx942", "only NVIDIA's kernels"),
        ("--kernel other", "unknown kernel 'other'"),
        ("--emit-spec k.ptx", "would write over"),
        ("--emit-spec missing/k.toml", "cannot write missing/k.toml"),
    ],
)
def test_a_bad_flag_is_named(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "k.ptx", strided(4))
    done = run("trace", "k.ptx", f"--block 32 {flags}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("error: k.ptx: ")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"", "there is no kernel"),
        (strided(4).encode("utf-16"), "is not UTF-8 text"),
        (ptx("mov.u32 %r0, %r9;").encode(), "PTX line 6"),
        (strided(4).encode()[:-20], "PTX line"),
    ],
)
def test_a_bad_file_is_bad_input_in_json_too(content, message, tmp_path):
    source = tmp_path / "k.ptx"
    if content is not None:
        source.write_bytes(content)
    code, document = as_json("trace", source, "--block 32")
    assert (code, document["results"], document["trace"]) == (2, [], None)
    assert message in document["errors"][0]["message"]
