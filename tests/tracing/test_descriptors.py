"""A Triton descriptor takes its block shape as the source wrote it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.tracing.triton import Descriptors
from tests.tracing.commands import as_json, run
from tests.tracing.test_triton import stand_in

PTX = Path(__file__).with_name("triton_ptx")
X = np.arange(16 * 96, dtype=np.float32).reshape(16, 96)
BLOCK = "--arg 'tensormap(f32[16,96], box=[8,64]{})'"


def stored(name, **signature):
    metadata = json.loads((PTX / f"{name}.json").read_text())
    return stand_in((PTX / f"{name}.ptx").read_text(), signature, **metadata)


def alone(name, folder):
    """The PTX with no JSON beside it, and the flag that the JSON would have saved."""
    shared_bytes = stored(name).metadata.shared
    return shutil.copy(PTX / f"{name}.ptx", folder), f"--shared {shared_bytes}"


@pytest.mark.parametrize("name", ["first_block", "first_block_sm80"])
@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("box", [((8, 64),), ((8, 32), 128)])
def test_the_block_shape_and_the_box_load_the_same_tile(name, as_file, box):
    kernel = stored(name, source="tensordesc<fp32[8,64]>", out="*fp32")
    out, args = np.ones((8, 64), np.float32), [ls.TensorMap(X[2:, :60], *box)]
    trace = ls.trace(PTX / f"{name}.ptx" if as_file else kernel, grid=1, args=[*args, out])
    assert trace.faults == []
    assert np.array_equal(out, np.pad(X[2:10, :60], [(0, 0), (0, 4)]))


@pytest.mark.parametrize("extents", ["", "--arg 16 --arg 96 --arg 96 --arg 1"])
def test_the_json_beside_the_ptx_leaves_nothing_to_guess(extents):
    flags = f"{BLOCK.format('')} {extents} --arg f32[512]"
    code, document = as_json("trace", PTX / "first_block.ptx", flags)
    assert (code, "guess" in json.dumps(document["results"])) == (0, False)


@pytest.mark.parametrize(
    ("mapped", "is_guessed"),
    [("[8,64]", True), ("[8,64], swizzle=128", True), ("[8,32], swizzle=128", False)],
)
def test_a_derived_box_is_stated(mapped, is_guessed, tmp_path):
    source, shared = alone("first_block", tmp_path)
    done = run(
        "trace", source, f"{shared} --arg 'tensormap(f32[16,96], box={mapped})' --arg f32[512]"
    )
    assert done.exit_code == 0
    assert ("box=[8, 32], swizzle=128 for the block" in " ".join(done.stdout.split())) == is_guessed


def test_python_warns_of_a_map_that_bare_ptx_was_probably_not_built_for():
    launch = {"grid": 1, "shared_bytes": stored("first_block").metadata.shared}
    code, out = (PTX / "first_block.ptx").read_text(), np.zeros((8, 64), np.float32)
    with pytest.warns(UserWarning, match=r"usual box and swizzle are \(\(8, 32\), 128\)"):
        ls.trace(code, args=[ls.TensorMap(X, (8, 32)), out], **launch)
    ls.trace(code, args=[ls.TensorMap(X, (8, 32), 128), out], **launch)
    assert np.array_equal(out, X[:8, :64])


def test_a_wrong_block_with_no_json_does_not_pass(tmp_path):
    source, shared = alone("first_block", tmp_path)
    flags = f"{shared} --arg 'tensormap(f32[16,96], box=[8,16])' --arg f32[512]"
    code, document = as_json("trace", source, flags)
    assert (code, "a guess" in document["results"][0]["assumptions"][-1]) == (1, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (BLOCK.format(", swizzle=64"), "compiled for box=[8, 32], swizzle=128, not for swizzle=64"),
        (BLOCK.format("").replace("[8,", "[4,"), "does not tile the block [4, 64]"),
        (BLOCK.format("").replace("f32", "f16"), "args[0]: the kernel was compiled for elements"),
        (BLOCK.format("") + " --arg 0.5", "args[1] is a float"),
        (BLOCK.format(""), "takes 2 arguments if a descriptor counts once, not 1"),
    ],
)
def test_a_descriptor_that_the_kernel_was_not_built_for_is_refused(flags, message):
    done = run("trace", PTX / "first_block.ptx", flags)
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("extents", ["", "--arg 600 --arg 1"])
def test_a_block_may_be_longer_than_any_box(extents, tmp_path):
    source, shared = alone("copy_1d", tmp_path)
    flags = f"--arg 'tensormap(f32[600], box=[512])' {extents} " * 2
    assert run("trace", source, f"{shared} {flags}").exit_code == 0


def test_maps_that_are_made_on_the_device_get_their_scratch(tmp_path):
    x, out = X[:, :64].copy(), np.zeros((16, 64), np.float32)
    kernel = stored("made_on_device", x="*fp32", out="*fp32", rows="i32")
    assert ls.trace(kernel, grid=2, args=[x, out, 16]).faults == []
    assert np.array_equal(out, x)
    source, shared = alone("made_on_device", tmp_path)
    flags = f"{shared} --grid 2 --arg f32[16,64] --arg"
    assert run("trace", source, f"{flags} f32[16,64] --arg 16").exit_code == 0
    assert run("trace", source, f"{flags} f32[15,64] --arg 16").exit_code == 1
    assert run("trace", source, f"{flags} f32[16,64]").exit_code == 2


@pytest.fixture
def kernels(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    from tests.tracing import triton_descriptors

    return triton_descriptors


@pytest.mark.upstream
@pytest.mark.parametrize(
    ("kind", "block"),
    [("i16", (32, 128)), ("i16", (4, 128)), ("i32", (512, 8)), ("i8", (16, 16)), ("i8", (8, 64))],
)
def test_the_derived_box_is_tritons_own(kind, block, kernels):
    compiled = kernels.build_first_block(kind, block)
    given = block, None, int(kind[1:]) // 8
    built = Descriptors(compiled.metadata._asdict()).fit(*given)
    assert Descriptors({}, compiled.asm["ptx"]).fit(*given) == built


@pytest.mark.upstream
def test_a_block_that_two_ctas_share_is_not_guessed(kernels):
    compiled = kernels.build_first_block("fp16", (32, 128), num_ctas=2)
    with pytest.raises(ls.LayoutError, match="num_ctas splits"):
        Descriptors({}, compiled.asm["ptx"]).fit((32, 128), None, 2)
    x = np.arange(32 * 128, dtype=np.int16).reshape(32, 128)
    out = np.zeros_like(x)
    trace = ls.trace(compiled, grid=5, only_blocks=["last"], args=[ls.TensorMap(x, x.shape), out])
    assert (trace.faults, trace.blocks_run, out.tolist()) == ([], 2, x.tolist())


@pytest.mark.upstream
def test_descriptors_in_a_tuple(kernels):
    compiled = kernels.build(kernels.copy_3d, [("tensordesc<bf16[2,4,128]>",) * 2])
    x = np.arange(5 * 3 * 128, dtype=np.int16).reshape(5, 3, 128)[1:].transpose(1, 0, 2)
    out = np.zeros((2, 4, 128), np.int16)
    pair = tuple(ls.TensorMap(each, (2, 4, 128)) for each in (x, out))
    assert ls.trace(compiled, grid=1, args=[pair]).faults == []
    assert np.array_equal(out, x[:2])
    with pytest.raises(ls.LayoutError, match=r"args\[0\]\[1\] is a descriptor; give a TensorMap"):
        ls.trace(compiled, grid=1, args=[(pair[0], out)])


def test_a_padded_descriptor_counts_two_fp4_in_each_byte_of_its_block():
    built = {"block_size": [8, 128], "swizzle": 3, "elem_size": 1, "fp4_padded": True}
    fitted = Descriptors({"tensordesc_meta": [built]}).fit((8, 64), None, 1)
    mapped = ls.TensorMap(np.zeros((16, 128), np.uint8), **fitted)
    assert (mapped.shape, mapped.at(0).shape, mapped.at(0).box_bytes) == (
        (16, 128),
        (16, 256),
        1024,
    )
