"""A launch's bytes become a spec that `verify` accepts, and that gives the kernel those bytes."""

import struct
import tomllib
from functools import cache

import numpy as np
import pytest

import layoutsmt as ls
from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.programs.module import LaunchCall, Module
from layoutsmt.programs.tables import MAX_SPECS_OF_A_BUILD, KernelTables
from layoutsmt.sim.launch import LaunchConfig
from layoutsmt.sim.machine.memory import GlobalMemory
from layoutsmt.sim.machine.tma import TmaDescriptor

SOURCE = r"""
__global__ void scale(float* out, const float* x, int n, float by, const int* unused) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] * by;
}
__global__ void scatter(float* out, const int* index) { out[index[threadIdx.x]] = threadIdx.x; }
__global__ void bins(int* out, const float* x) { atomicAdd(out + int(x[threadIdx.x] * 4), 1); }
struct Job { bool flag; const float* begin; const float* end; short tag; float by; long step; };
__global__ void job(Job j) {
    if (!j.flag || j.end - j.begin != 5 || j.tag != -3 || j.by != 1.5f) __trap();
    if (j.step != 1L << 33 || j.end[-1] > 9) __trap();
}
__global__ void rows(float** table) { table[blockIdx.x][threadIdx.x] = threadIdx.x; }
__constant__ int limit;
__device__ int untouched = 7;
__global__ void limited() { if (limit != 5 || untouched != 7) __trap(); }
struct alignas(64) Map { char bytes[128]; };
__global__ void mapped(const __grid_constant__ Map map) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {0, 0}];" :: "l"(&map));
    untouched = 1;
}
"""


@cache
def built(name):
    return build(KernelSource(SOURCE), name, "sm_90")


class Program:
    """Launches as a CUDA runtime does: each argument is bytes, and pointers are into one memory."""

    def __init__(self, folder):
        self.folder, self.memory, self.tables = folder, GlobalMemory(), KernelTables(folder)
        self.function = cache(self._function)

    def _function(self, name):
        ptx, entry = built(name)
        return Module(ptx, DEFAULT_ARCH, self.memory).function(entry.symbol)

    def array(self, values, dtype=np.float32):
        return self.memory.map("an array", np.array(values, dtype).reshape(-1).view(np.uint8))

    def launch(self, name, grid, block, *args):
        raw = [x if isinstance(x, bytes) else struct.pack("Q", x) for x in args]
        return self.tables.add(LaunchCall(self.function(name), LaunchConfig(grid, block), raw))

    def scale(self, n, by=2.0, size=None):
        arrays = self.array(np.zeros(size or n)), self.array(np.ones(size or n))
        numbers = struct.pack("i", n), struct.pack("f", by)
        return self.launch("scale", -(-n // 128), 128, *arrays, *numbers, 0)

    def table(self, name):
        return tomllib.loads((self.folder / f"{name}.toml").read_text())["kernel"][name]

    def verdicts(self, name):
        report = ls.verify(self.folder / f"{name}.toml")
        assert not report.errors
        return {x.claim: x.outcome for x in report.results}


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path / 'a "folder"' / "specs")


def test_one_edit_turns_a_launch_into_a_proof(program):
    assert program.scale(1000) is None
    table = program.table("scale")
    assert table["args"] == ["arg0 = f32[arg2]=0", "arg1 = f32[arg2]", "arg2", "f32(2.0)", "0"]
    assert program.verdicts("scale")["fault-free"] == "passed"
    spec = program.folder / "scale.toml"
    spec.write_text(spec.read_text().replace("arg2 = 1000", "arg2 = { min = 1, max = 100000 }"))
    assert program.verdicts("scale")["in-bounds"] == "proved"


def test_a_fault_of_the_launch_is_a_fault_of_its_spec(program):
    program.scale(1000, size=999)
    assert program.verdicts("scale")["fault-free"] == "refuted"


def test_launches_differ_by_sizes_and_not_by_addresses_or_data(program):
    for n in (300, 300, 500, 300):
        program.scale(n)
    files = sorted(x.name for x in program.folder.iterdir())
    assert files == ["scale.ptx", "scale.toml", "scale_2.toml"]


def test_a_build_has_only_so_many_specs(program):
    notes = [program.scale(n) for n in range(1, 20)]
    assert [x for x in notes if x] == [f"only {MAX_SPECS_OF_A_BUILD} launches of scale have a spec"]
    assert len(list(program.folder.glob("*.toml"))) == MAX_SPECS_OF_A_BUILD


def test_a_large_launch_is_traced_in_part(program):
    program.scale(1 << 20)
    assert program.table("scale")["blocks"] == 8
    assert program.verdicts("scale")["fault-free"] == "passed"


def test_data_that_gives_addresses_is_kept(program):
    """Random indices would race, and random floats would be out of bounds."""
    index = np.random.default_rng(0).permutation(64)
    program.launch("scatter", 1, 64, program.array(np.zeros(64)), program.array(index, np.int32))
    program.launch("bins", 1, 64, program.array([0] * 4, np.int32), program.array(index / 64))
    assert {program.verdicts(x)["fault-free"] for x in ("scatter", "bins")} == {"passed"}
    assert "For a proof, write i32[64]=0..63" in (program.folder / "scatter.toml").read_text()


def test_a_struct_keeps_each_field(program):
    x = program.array(np.ones(8))
    program.launch("job", 1, 1, struct.pack("?QQhfq", True, x + 12, x + 32, -3, 1.5, 1 << 33))
    assert "&(arg0_8 = f32[8])[3], &arg0_8[8]" in program.table("job")["args"][0]
    assert program.verdicts("job")["fault-free"] == "passed"


@pytest.mark.parametrize(("second", "verdict"), [(32, "passed"), (17, "refuted")])
def test_a_table_of_pointers_keeps_their_aliasing(program, second, verdict):
    x = program.array(np.zeros(64))
    program.launch("rows", 2, 32, program.array([x, x + 4 * second], np.uint64))
    assert program.verdicts("rows")["fault-free"] == verdict


def test_only_variables_that_were_set_are_given(program):
    program.function("limited").module.variable("limit").data[0] = 5
    program.launch("limited", 1, 1)
    assert list(program.table("limited")["variables"]) == ["limit"]
    assert program.verdicts("limited")["fault-free"] == "passed"


@pytest.mark.parametrize(("offset_bytes", "shape"), [(0, (16, 64)), (128, (15, 60))])
def test_a_tensor_map(program, offset_bytes, shape):
    address = program.array(np.ones((16, 64)), np.float16) + offset_bytes
    given = TmaDescriptor(address, "f16", shape, (128,), (8, 64), (1, 1), 128, True, None)
    program.launch("mapped", 1, 1, given.encode())
    text = "arg0 = f16[16, 64]" if not offset_bytes else "&(arg0 = f16[1024])[64]"
    (argument,) = program.table("mapped")["args"]
    assert argument.startswith(f"tensormap({text}, box=[8, 64], swizzle=128")
    assert program.verdicts("mapped")["fault-free"] == "passed"


def test_what_cannot_be_spelt_is_said_and_not_written(program):
    circle = program.array([0], np.uint64)
    program.memory.nearest(circle).data.view(np.uint64)[0] = circle
    assert "circular chain of pointers" in program.launch("rows", 1, 1, circle)
    outside = program.array(np.zeros(4)) - 4
    assert "arg0 points outside its allocation" in program.launch("scatter", 1, 1, outside, 0)
    assert not list(program.folder.iterdir())


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path):
    (file := tmp_path / "file").touch()
    with pytest.raises(ls.LayoutError, match="cannot write"):
        KernelTables(file)
