"""Each family's candidates, cost model and test case."""

from layoutsmt.search.families import copy, gemm, reduce

FAMILIES = {"gemm": gemm.FAMILY, "reduce": reduce.FAMILY, "copy": copy.FAMILY}
