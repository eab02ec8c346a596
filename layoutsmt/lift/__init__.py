"""Lifts the shared-memory accesses of a traced kernel into the IR, for `trace --emit-spec`.

Start at `emit`. `recording` fits formulas to the run's addresses, `tiles` finds the arrays that
they belong to, and `unreached` lists the accesses that the run missed.
"""
