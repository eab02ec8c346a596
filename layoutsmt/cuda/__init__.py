"""Compiles, launches and times CUDA kernels. No other package imports cuda-python."""

INSTALL_REMEDY = "install the cuda extra: in layoutsmt's checkout, run pip install '.[cuda]'"
