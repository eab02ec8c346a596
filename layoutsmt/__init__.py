"""Prove GPU tile layouts and swizzles, and search them for fast kernels."""
