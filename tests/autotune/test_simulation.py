"""The CPU check catches faults in every family's scheduler and global addresses."""

import pytest

from layoutsmt.autotune.build import check_on_cpu
from layoutsmt.cuda.compile import compile_ptx
from layoutsmt.families.copy.problem import Copy
from tests.families.gemms import CLUSTER, MMA, WGMMA, mma, wgmma
from tests.families.test_copy import TRANSPOSE, best, kernel_for
from tests.families.test_reduce import COLUMNS, PEELED, ROWS
from tests.families.test_reduce import kernel_for as reduction

pytestmark = pytest.mark.slow

pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")

BANDED = mma((16, 64, 32), (1, 2), 2, band=8, store=2, epilogue="x * gain[row] + bias")
SPLIT = wgmma((64, 64, 64), (4, 1), 2, band=128, splits=2, store=2, persistent=False)
EVERYTHING = reduction([10**6], "f32", "all", "sum", 128, 128, 16, 4, splits=9)
AXES = kernel_for(Copy.of([9, 70, 50, 36], "f32", [2, 0, 3, 1]), 4, 128, 16, 8)
TRANSFORM = best(Copy.of([1024, 512], "f32", transform="lambda i, j: 1024 * j + i"))
KERNELS = [WGMMA, CLUSTER, MMA, BANDED, SPLIT, ROWS, PEELED, COLUMNS, EVERYTHING, AXES, TRANSFORM]

TOP = "tile / (group_m * tiles_n) * group_m"
OFFSET = "(i64(row) * pitch + column)"
NARROW = "i64(offset)", "u16(offset)"
# Each replaces the first occurrence after the anchor.
FAULTS = {
    "second-group-at-the-top": (WGMMA, "struct TileScheduler", TOP, "0"),
    "second-group-a-tile-down": (BANDED, "struct TileScheduler", TOP, "tile / (group_m * tiles_n)"),
    "second-group-not-restarted": (CLUSTER, "struct TileScheduler", " % (group_m * tiles_n)", ""),
    "short-group-taken-as-whole": (
        BANDED,
        "struct TileScheduler",
        "clusters_m - first_m",
        "group_m",
    ),
    "last-group-lost": (MMA, "u32 work_tiles()", "clusters_m", "min(clusters_m, u32(GROUP_M))"),
    "rank-ignored": (CLUSTER, "struct TileScheduler", "* CLUSTER + rank", "* CLUSTER"),
    "splits-overlap": (SPLIT, "struct TileScheduler", "int(k_begin) * BLOCK_K", "0"),
    "persistent-stride": (
        WGMMA,
        "void consumer_mainloop",
        "index += gridDim.x",
        "index += 2 * gridDim.x",
    ),
    "16-bit-tile-offset": (MMA, "struct Tile {", OFFSET, f"u16{OFFSET}"),
    "16-bit-tma-row": (WGMMA, "void copy_a", '"r"(row)', '"r"(row & 0xffff)'),
    "16-bit-tma-column": (CLUSTER, "void store_d", '"r"(column)', '"r"(column & 0xffff)'),
    "16-bit-split-offset": (
        SPLIT,
        "void run_epilogue",
        "i64(work.split) * m * n",
        "u16(work.split * m * n)",
    ),
    "16-bit-finish": (SPLIT, "finish(const", "d[element]", "d[u16(element)]"),
    "16-bit-bias": (BANDED, "float epilogue", "[col]", "[u16(col)]"),
    "16-bit-gain": (BANDED, "float epilogue", "[row]", "[u16(row)]"),
    "rows-tile-and-split": (ROWS, " reduce(const", "/ u32(splits)", "/ (gridDim.x / u32(splits))"),
    "rows-few-tiles": (PEELED, " reduce(const", "= blockIdx.x", "= blockIdx.x & 255"),
    "columns-tile-and-split": (COLUMNS, " reduce(const", "% tiles", "% u32(splits)"),
    "16-bit-row-load": (ROWS, "bool load_x", *NARROW),
    "16-bit-edge-load": (PEELED, "bool load_x_edge", *NARROW),
    "16-bit-row-store": (PEELED, "bool store_out", *NARROW),
    "16-bit-column-load": (COLUMNS, "bool load_x", *NARROW),
    "16-bit-workspace-store": (COLUMNS, "bool store_workspace", *NARROW),
    "16-bit-workspace-load": (ROWS, "bool load_workspace", *NARROW),
    "16-bit-long-row": (EVERYTHING, "bool load_x", *NARROW),
    "copy-two-tiles-assumed": (TRANSPOSE, " copy(const", "rest /= tiles1", "rest /= 2"),
    "copy-outer-tile-lost": (AXES, " copy(const", "tile0 = rest", "tile0 = 0"),
    "copy-inner-tile-lost": (AXES, " copy(const", "rest % tiles1", "0"),
    "16-bit-copy-load": (TRANSPOSE, "bool load_x", *NARROW),
    "16-bit-copy-store": (AXES, "bool store_out", *NARROW),
    "16-bit-transform-load": (TRANSFORM, "bool load_x", *NARROW),
    "16-bit-transform-store": (TRANSFORM, "bool store_out", *NARROW),
}


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_right_kernel_passes(kernel):
    assert check_on_cpu(kernel) is None


@pytest.mark.parametrize(("kernel", "anchor", "old", "new"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(kernel, anchor, old, new):
    def spoiled(source, arch):
        head, found, tail = source.partition(anchor)
        assert old in tail
        return compile_ptx(head + found + tail.replace(old, new, 1), arch)

    assert check_on_cpu(kernel, spoiled).reason.startswith(("a wrong result", "a fault"))
