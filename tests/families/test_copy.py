"""Copies against numpy, on the simulator."""

import json
from math import prod

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.autotune.build import simulate
from layoutsmt.errors import LayoutError
from layoutsmt.expr.evaluate import tabulate
from layoutsmt.families.copy import FAMILY
from layoutsmt.families.copy.kernel import CopyKernel
from layoutsmt.families.copy.mapping import mapping_of
from layoutsmt.families.copy.partition import CopyConfig, fitted
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.copy.space import SPACE
from layoutsmt.families.cost import estimate_us
from layoutsmt.hardware.arch import arch
from layoutsmt.hardware.devices import device
from tests.autotune.commands import run_on_cpu
from tests.families.streaming import TYPES, build, run, run_last_block, sparse, unproved

pytestmark = pytest.mark.slow


def kernel_for(problem, kib, threads, load, store, is_staged=True, favours_reads=False):
    mapping = mapping_of(problem)
    config = CopyConfig(
        tile=(), threads=threads, load_bytes=load, store_bytes=store, is_staged=is_staged
    )
    config = fitted(config, mapping, 8192 * kib // problem.dtype.bits, favours_reads)
    return CopyKernel(problem, config, arch("sm_90"), mapping)


def best(problem):
    gpu = device("sm_90")
    fit = (
        x for x in FAMILY.candidates(problem, gpu) if not (x.broken_limit() or x.size_mismatch())
    )
    return min(fit, key=lambda x: estimate_us(x, gpu, FAMILY.cycles))


def random_bits(problem):
    size_bytes = prod(problem.shape) * problem.dtype.bits // 8
    data = np.random.default_rng(2).integers(256, size=size_bytes, dtype=np.uint8)
    return data.view(TYPES[problem.dtype.name]).reshape(problem.shape)


def assert_copies(kernel, x, wanted):
    out = np.full(wanted.nbytes, 0xAB, np.uint8).view(x.dtype).reshape(wanted.shape)
    assert kernel.problem.out_shape == wanted.shape
    run(kernel, {"x": x, "out": out})
    assert out.tobytes() == wanted.tobytes()


TRANSPOSE = kernel_for(Copy.of([68, 36], "f32"), 8, 128, 16, 16)
PERMUTATIONS = [
    TRANSPOSE,
    kernel_for(Copy.of([136, 72], "bf16"), 32, 256, 16, 16, favours_reads=True),
    kernel_for(Copy.of([130, 66], "f64"), 64, 512, 16, 16),
    kernel_for(Copy.of([144, 136], "u8"), 16, 128, 8, 16),
    kernel_for(Copy.of([67, 35], "e4m3"), 2, 128, 1, 1),
    kernel_for(Copy.of([3, 37, 1, 18], "f16", [0, 3, 2, 1]), 1, 128, 4, 2),
    kernel_for(Copy.of([2, 10, 10, 3], "f32", [0, 3, 1, 2]), 4, 128, 4, 16),
    kernel_for(Copy.of([21, 19, 3], "u8", [1, 0, 2]), 1, 256, 1, 1),
    kernel_for(Copy.of([3, 2, 5, 2, 3, 4], "i64", [-1, 2, 0, 4, 1, 3]), 4, 128, 16, 16),
    kernel_for(Copy.of([5, 7, 40], "u16", [1, 0, 2]), 4, 128, 16, 16, is_staged=False),
    kernel_for(Copy.of([12, 21], "f16"), 1, 128, 2, 8, is_staged=False),
    kernel_for(Copy.of([3, 111], "i32", [0, 1]), 1, 128, 4, 4, is_staged=False),
]
# Python runs the same text for the oracle.
TRANSFORMS = {
    "blocked": ([10, 36], "f16", "lambda c, w: (c // 4, w, c % 4)", -1.5),
    "fused": ([24, 40], "f32", "lambda i, j: (24 * j + i,)", None),
    "framed": ([9, 24], "u8", "lambda i, j: (i + 2, j + 8)", 255),
    "flipped": ([7, 33], "i64", "lambda i, j: (32 - j, 2 * i)", -(2**40)),
    "swizzled": ([16, 32], "bf16", "lambda i, j: (i, j ^ i % 4 * 8)", None),
    "no inverse": ([5, 9], "f64", "lambda i, j: (i, j * j + i)", "nan"),
}


@pytest.mark.parametrize("kernel", PERMUTATIONS, ids=lambda x: x.name)
def test_a_permutation_agrees_with_numpy(kernel):
    x = random_bits(kernel.problem)
    assert_copies(kernel, x, np.ascontiguousarray(x.transpose(kernel.problem.order)))


def test_those_kernels_take_every_value_of_every_dimension():
    sizes_bytes = {x.partition.elements * x.partition.element_bytes for x in PERMUTATIONS}
    assert sizes_bytes == set(SPACE["tile_bytes"])
    assert {x.threads for x in PERMUTATIONS} == set(SPACE["threads"])
    for name in ("load_bytes", "store_bytes"):
        assert {getattr(x.config, name) for x in PERMUTATIONS} == {1, 2, 4, 8, 16}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_agrees_with_numpy(name, tmp_path):
    shape, dtype, text, pad = TRANSFORMS[name]
    problem = Copy.of(shape, dtype, transform=text, pad_value=pad)
    x, places = random_bits(problem), eval(text)(*np.indices(shape))
    wanted = np.full([x.max() + 1 for x in places], float(pad or 0)).astype(x.dtype)
    wanted[places] = x
    kernel = best(problem)
    assert kernel.mapping.scatters == (name == "no inverse")
    assert_copies(kernel, x, wanted)
    (path := tmp_path / "spec.toml").write_text(kernel.spec())
    assert ls.verify(path).exit_code == 0
    keys = json.loads(json.dumps(problem.as_json(), allow_nan=False))
    assert Copy.of(**{k: v for k, v in keys.items() if k != "family"}).as_json() == keys


@pytest.mark.parametrize(
    "problem",
    [
        Copy.of([512, 512], "u8"),
        Copy.of([8, 64, 1024], "f16", [0, 2, 1]),
        Copy.of([512, 512], "f32", transform="lambda i, j: 512 * j + i"),
        Copy.of([64, 4096], "f32", transform="lambda c, w: (c // 4, w, c % 4)"),
    ],
    ids=str,
)
def test_both_sides_are_coalesced(problem):
    """Each instruction of the first block moves only whole sectors."""
    kernel = best(problem)
    for access in (kernel.load.access, kernel.store.access):
        unknowns, width = access.domain.variables, access.bytes_per_lane
        first = access.byte_address.subs(**{x.name: 0 for x in unknowns if "tile" in x.name})
        (addresses,) = tabulate([first], [x for x in unknowns if "tile" not in x.name])
        sectors = {len(set(warp // 32)) for warp in addresses.reshape(-1, 32)}
        assert sectors == {width}


def test_the_users_names_stay_out_of_the_source():
    problem = Copy.of([8, 8], "f32", transform="lambda asm, zebra: (zebra, asm)")
    assert "zebra" not in best(problem).source()


@pytest.mark.parametrize("kernel", PERMUTATIONS[4::2], ids=lambda x: x.name)
def test_the_searchs_own_check_passes_on_the_same_ptx(kernel):
    assert simulate(kernel.reduced(), build(kernel.source(), kernel.arch.name).ptx) is None


@pytest.mark.parametrize("kernel", PERMUTATIONS[::4], ids=lambda x: x.name)
def test_its_spec_verifies(kernel, tmp_path):
    (path := tmp_path / "spec.toml").write_text(kernel.spec())
    assert ls.verify(path).exit_code == 0


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        ("__syncthreads();", "", "a fault: race"),
        ("k * SUBTILE_ROWS + j", "j * SUBTILE_ROWS + k", "a wrong result"),
        (" < n0", " <= n0", "a fault: out-of-bounds"),
        (" ^ ", " + 0 * ", "simulated wavefronts differ from the proved count"),
    ],
)
def test_a_planted_fault_is_caught(right, wrong, reason):
    source = TRANSPOSE.source().replace(right, wrong)
    assert source != TRANSPOSE.source()
    assert simulate(TRANSPOSE.reduced(), build(source, "sm_90").ptx) == reason


@pytest.mark.parametrize("keys", [{}, {"transform": "lambda i, j: (j, i)"}], ids=str)
def test_offsets_pass_32_bits(keys, tmp_path):
    problem = Copy.of([70001, 70003], "u8", **keys)
    kernel = kernel_for(problem, 1, 128, 1, 1)
    x, out = (sparse(tmp_path / t.name, t.shape, "u8") for t in (*problem.inputs, problem.output))
    x[-3:, -3:] = np.arange(9).reshape(3, 3)
    run_last_block(kernel, {"x": x, "out": out})
    assert np.array_equal(out[-3:, -3:], x[-3:, -3:].T)
    assert unproved(kernel) == []


@pytest.mark.parametrize("dtype", ["u8", "f64"])
@pytest.mark.parametrize("shape", [[1], [1, 1], [2**40], [2**39, 2], [2] * 32, [3] * 25], ids=len)
def test_every_problem_has_a_kernel(shape, dtype):
    assert best(Copy.of(shape, dtype))


def test_the_command_checks_a_large_transform_on_a_corner(tmp_path):
    options = "--shape 1001,4096 --dtype f16 --pad-value -inf --winners 1 --transform"
    text = "lambda c, w: (c // 8, 4095 - w, c % 8)"
    assert run_on_cpu("search", "copy", *options.split(), text, "-o", tmp_path).exit_code == 0
    (winner,) = json.loads((tmp_path / "result.json").read_text())["winners"]
    assert winner["config"]["is_staged"]
    assert 2**16 < prod(winner["checked_shape"]) < 2**18


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shape": []}, "from 1 to 32 extents"),
        ({"shape": [4, 0]}, "an integer from 1"),
        ({"shape": [2**30, 2**30]}, "the limit is 2"),
        ({"dtype": "u4"}, "no kernel for the dtype"),
        ({"axes": [0, 0]}, "each of 0 to 1 once"),
        ({"axes": [0, 2]}, "no dimension 2"),
        ({"axes": "1,0"}, "a list of integers"),
        ({"axes": [1, 0], "transform": "lambda i, j: (j, i)"}, "not both"),
        ({"pad_value": 0}, "has no padding"),
        ({"transform": 5}, "give text"),
        ({"transform": "lambda i: i"}, "takes 1 coordinates"),
        ({"transform": "lambda i, j: ()"}, "gives 0 coordinates"),
        ({"transform": "lambda i, j: i + j"}, "not injective"),
        ({"transform": "lambda i, j: (i - 1, j)"}, "outside"),
        ({"transform": "lambda i, j: (i << 45, j)"}, "the limit is 2"),
        ({"transform": "lambda i, j: ((i << 70) % 7, j)"}, "cannot hold"),
        ({"transform": "lambda i, j: (i, j, (j * j - j) % (i + 1))"}, "may be negative"),
        *(
            ({"transform": "lambda i, j: (j, i)", "dtype": dtype, "pad_value": pad}, message)
            for dtype, pad, message in [
                ("u8", 256, "cannot hold"),
                ("i32", 0.5, "cannot hold"),
                ("i32", "inf", "cannot hold"),
                ("f16", 1e6, "cannot hold"),
                ("f64", 10**400, "cannot hold"),
                ("e4m3", "inf", "cannot hold"),
                ("f32", "zero", "use a number"),
                ("f32", True, "use a number"),
            ]
        ),
    ],
)
def test_bad_input_is_refused(keys, message):
    with pytest.raises(LayoutError, match=message):
        Copy.of(**{"shape": [4, 8], "dtype": "f32", **keys})
