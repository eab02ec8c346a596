"""Each family's candidates, cost model and test case."""

from layoutsmt.families.copy.space import FAMILY as COPY
from layoutsmt.families.gemm.space import FAMILY as GEMM
from layoutsmt.families.reduce.space import FAMILY as REDUCE

FAMILIES = {"gemm": GEMM, "reduce": REDUCE, "copy": COPY}
