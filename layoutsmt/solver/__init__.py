"""Decides whether a condition can hold. This is the only part that imports z3."""
