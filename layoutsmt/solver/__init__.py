"""Decides whether a condition can hold. This is the only package that imports z3."""
