"""Triton's GPU IR as a spec: its layouts, and the loads and stores between them."""

from layoutsmt.frontends.ttgir.read import MAX_TTGIR_CHARS, read_ttgir

__all__ = ["MAX_TTGIR_CHARS", "read_ttgir"]
