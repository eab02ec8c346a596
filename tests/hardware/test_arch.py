from typing import get_args

import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.hardware.arch import ARCHES, Feature, arch
from layoutsmt.hardware.fragments import Atom


@pytest.mark.parametrize(
    ("feature", "newest_without", "needs"),
    [
        ("ldmatrix", "sm_72", "sm_75 or later"),
        ("cp.async", "sm_75", "sm_80 or later"),
        ("mma on fp8", "sm_87", "sm_89 or later"),
        ("stmatrix", "sm_89", "sm_90 or later"),
        ("TMA", "sm_89", "sm_90 or later"),
        ("clusters", "sm_89", "sm_90 or later"),
        ("wgmma", "sm_121", "sm_90"),
        ("tensor memory", "sm_121", "sm_100 or sm_103 or sm_110"),
    ],
)
def test_a_missing_feature_names_the_architectures_that_have_it(feature, newest_without, needs):
    arch(needs.split()[0]).require(feature)
    for name in (newest_without, "gfx942"):
        with pytest.raises(LayoutError, match=f"^{name} has no {feature}; it needs arch {needs}$"):
            arch(name).require(feature)


def test_the_rows_use_exactly_the_declared_features():
    assert set().union(*(row.features for row in ARCHES.values())) == set(get_args(Feature))


def test_only_sm_90_gets_a_suffix_unasked():
    names = ("sm_80", "sm_90", "sm_90a", "sm_100", "sm_100f")
    targets = [arch(name).compile_target for name in names]
    assert targets == ["sm_80", "sm_90a", "sm_90a", "sm_100", "sm_100f"]


@pytest.mark.parametrize(
    ("k", "operand", "dtype", "before", "since"),
    [
        (8, "a", "f16", "sm_72", "sm_75"),
        (8, "c", "f32", "sm_72", "sm_75"),
        (8, "a", "tf32", "sm_75", "sm_80"),
        (16, "b", "f16", "sm_75", "sm_80"),
        (32, "c", "e4m3", "sm_75", "sm_80"),
        (32, "a", "e4m3", "sm_87", "sm_89"),
    ],
)
def test_an_mma_needs_the_feature_of_its_shape_and_type(k, operand, dtype, before, since):
    atom = Atom(False, 16, 8, k, operand)
    atom.require(arch(since), dtype)
    with pytest.raises(LayoutError, match=f"no mma.m16n8k{k}.*; it needs arch {since} or later"):
        atom.require(arch(before), dtype)
