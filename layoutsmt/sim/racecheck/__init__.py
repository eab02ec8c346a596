"""The race detector: happens-before by vector clocks, shadow memory and barrier divergence.

It does the job of compute-sanitizer's racecheck and synccheck, and checks global memory too.
"""
