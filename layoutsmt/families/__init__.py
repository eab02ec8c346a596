"""The kinds of kernel that `search` generates. Each has a folder, and a place in `FAMILIES`.

    >>> [str(x) for x in FAMILIES["gemm"].problems({"m": [64, 1], "n": 8, "k": 8, "dtype": "f16"})]
    ['gemm 1x8x8 f16', 'gemm 64x8x8 f16']

The commands, a workload's tables and the benchmark are all built from this list.
"""

from layoutsmt.families import copy, gemm, reduce

FAMILIES = {x.name: x for x in (gemm.FAMILY, reduce.FAMILY, copy.FAMILY)}
