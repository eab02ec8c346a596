"""Triton's layout attributes, and the tensor and memdesc types that carry them."""

from layoutsmt.notation.triton.read import read_triton
from layoutsmt.notation.triton.write import write_triton

__all__ = ["read_triton", "write_triton"]
