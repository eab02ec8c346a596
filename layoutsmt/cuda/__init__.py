"""Compile, launch and time CUDA kernels. The only part that imports cuda-python."""

INSTALL_REMEDY = "install the cuda extra: in layoutsmt's checkout, run pip install '.[cuda]'"
