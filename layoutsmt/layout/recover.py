"""Forwards to `layout.function`."""

from layoutsmt.layout.function import strided

__all__ = ["strided"]
