"""Each correct kernel is proved, and its broken twin is refuted at the least sizes."""

import shlex

import pytest
from click.testing import CliRunner

from layoutsmt.cli.main import main
from layoutsmt.proofs.verdicts import prove
from tests.proofs.corpus import TABLES, table

pytestmark = pytest.mark.slow

# The claim that each twin breaks, and the least sizes that do so, from reading its source.
BROKEN = {
    "argmax": ("race-free", [257]),
    "bag": ("in-bounds", [1, 1, 1]),
    "banded_matmul": ("in-bounds", [16, 32, 16]),
    "bias_int32": ("no-overflow", [32769, 65535]),
    "bitonic": ("race-free", [1]),
    "block_scan": ("fault-free", [2]),
    "blur": ("in-bounds", [1, 1]),
    "bulk_producer": ("fault-free", [1, 2]),
    "causal": ("race-free", [2, 1]),
    "column_sums": ("in-bounds", [1, 1, 2]),
    "cpasync_ring": ("in-bounds", [64, 64]),
    "csr_spmv": ("in-bounds", [1, 1, 1]),
    "embedding_scatter": ("race-free", [2, 1, 1]),
    "find": ("in-bounds", [1, 2]),
    "gate": ("no-overflow", [61682]),
    "gather": ("race-free", [2, 2, 1]),
    "gemv": ("aligned", [2, 5]),
    "histogram_shared": ("in-bounds", [1]),
    "im2col_stride2": ("in-bounds", [1, 1, 1]),
    "layer_norm": ("race-free", [1, 1]),
    "logit_max": ("in-bounds", [1, 50257]),
    "lower_bound": ("in-bounds", [1, 1]),
    "paged_sum": ("in-bounds", [1, 1, 1]),
    "persistent_reverse": ("race-free", [3, 2]),
    "reduce_tree": ("fault-free", [1]),
    "ring": ("race-free", [1, 1]),
    "rope": ("race-free", [1, 1, 1, 1]),
    "row_heads": ("no-overflow", [65537, 65536]),
    "runtime_pitch": ("conflict-free", [32, 1]),
    "sample": ("in-bounds", [1, 1, 1]),
    "saxpy_tail": ("in-bounds", [1]),
    "scale": ("race-free", [129, 2]),
    "sgemm_tiled": ("in-bounds", [1, 1, 1]),
    "softmax_cached": ("in-bounds", [1, 1025]),
    "split_heads": ("in-bounds", [1, 1, 2, 1]),
    "state_scan": ("fault-free", [1]),
    "stencil1d_halo": ("in-bounds", [129]),
    "tally": ("in-bounds", [1]),
    "transpose": ("conflict-free", [2, 1]),
    "transpose_ragged": ("in-bounds", [1, 1]),
    "tree_sum": ("race-free", [1, 1]),
    "triton_add": ("in-bounds", [513]),
    "triton_matmul": ("in-bounds", [1, 16, 48]),
    "vec4_accumulate": ("race-free", [513]),
    "warp_matmul": ("in-bounds", [16, 16, 32]),
    "window": ("in-bounds", [1]),
}
# mbarriers or bulk copies order these.
TRACED_FOR_RACES = ("bulk_producer", "state_scan")


@pytest.mark.parametrize("name", TABLES)
def test_a_correct_kernel_is_proved(name):
    results = prove(name, *table(name)).results
    traced = {"fault-free", *["race-free"] * (name in TRACED_FOR_RACES)}
    assert {x.claim: x.verdict for x in results if not x.is_proved} == dict.fromkeys(
        traced, "passed"
    )
    assert len(results) == 6


@pytest.mark.parametrize("name", TABLES)
def test_a_broken_kernel_is_refuted_by_a_command_that_repeats_it(name):
    claim, sizes = BROKEN[name]
    found = next(x for x in prove(name, *table(name, broken=True)).results if x.claim == claim)
    assert (found.verdict, [*found.witness["params"].values()]) == ("refuted", sizes)
    repeated = CliRunner().invoke(main, shlex.split(found.witness["command"])[1:])
    assert repeated.exit_code == 1
    assert found.stack[0] in repeated.output
