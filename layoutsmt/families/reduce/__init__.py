"""Reduction kernels."""
