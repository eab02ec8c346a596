"""Triton's GPU IR as a spec: its layouts, and the loads and stores between them."""

from layoutsmt.spec.ttgir.read import read_ttgir

__all__ = ["read_ttgir"]
