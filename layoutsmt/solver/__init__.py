"""Decides whether a condition can hold. This is the only package that imports z3.

`decide.find` is the entry. `smtlib` writes its queries, and `z3_backend` runs them.
"""
