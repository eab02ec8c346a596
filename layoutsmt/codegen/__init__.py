"""The building blocks of generated CUDA kernels, which every family in `families` shares.

A kernel reaches memory only through `DeviceFunction`s. Each prints its address from the same
expression that the prover is given, so the address that is proved is the address that runs.
"""
