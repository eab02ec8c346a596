"""Compile, launch and time CUDA kernels. The only part that imports cuda-python."""
