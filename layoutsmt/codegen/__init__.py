"""Generates CUDA kernels, each with the spec that is about the addresses it runs."""
