"""The candidates and test case of a gemm."""

from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.search.family import Family

FAMILY = Family(Gemm.of, NotImplemented, NotImplemented, NotImplemented)
