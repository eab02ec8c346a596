"""Forwards to `layout.function`."""

from layoutsmt.layout.function import Layout, Placement

__all__ = ["Layout", "Placement"]
