"""The building blocks of generated CUDA, which every family in `families` shares.

A family subclasses `problem.Problem` and `kernel.GeneratedKernel`. A kernel reaches memory only
through `DeviceFunction`s. Each prints its address from the same expression that the prover is
given, so the address that is proved is the address that runs. `fusion` has the fused expressions,
and `permute` prints a permute's schedule.
"""
