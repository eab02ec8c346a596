"""Forwards to `layout.buffer`."""

from layoutsmt.layout.buffer import Element, any_element, beyond_elements, require_exact_span

__all__ = ["Element", "any_element", "beyond_elements", "require_exact_span"]
