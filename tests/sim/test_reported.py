"""The kinds of bug that people report: each is found, and its fix is clean."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from layoutsmt.cuda.source import KernelSource, build
from layoutsmt.sim import LazyArray, run_ptx

SOURCE = Path(__file__).with_name("reported.cu").read_text()
TWINS = {
    name: (kind, words, {key: int(x) for key, x in re.findall(r"(\w+)=(\d+)", launch)})
    for kind, words, launch, name in re.findall(r"// ([\w-]+): (.*); (.*)\nTWIN\((\w+)", SOURCE)
}


@cache
def kernels():
    """The PTX of each kernel alone, which is quicker to parse than the module."""
    ptx = build(KernelSource(SOURCE), "scatter_add_fixed", "sm_90")[0]
    head, *entries = re.split(r"(?=\.visible \.entry )", ptx.split("\t.file")[0])
    return {re.match(r".*entry (\w+)", x)[1]: head + x for x in entries}


def faults(name, *, grid, block, n=0):
    arrays = [LazyArray(np.int32, 2**34, lambda start, count: 0) for _ in range(3)]
    options = {"grid": grid, "block": block, "blocks": 4, "args": [*arrays, n]}
    return run_ptx(kernels()[name], **options).faults


def test_every_twin_has_its_comment():
    assert list(TWINS) == re.findall(r"^TWIN\((\w+)", SOURCE, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("name", TWINS)
def test_twins(name):
    kind, words, launch = TWINS[name]
    assert faults(f"{name}_fixed", **launch) == []
    assert any(x.kind == kind and words in x.message for x in faults(f"{name}_broken", **launch))
