"""Proves claims of a kernel itself, for every size, block, thread and datum. Start at `verdicts`.

`addresses`, `banks` and `races` each yield what they cannot rule out. `replay` tries that in the
simulator, which alone can refute, and `coverage` picks the launches for what is only traced.
"""
