"""Compiles, launches and times CUDA kernels. No other package imports cuda-python.

`compile` runs NVRTC and `nvcc` the toolkit's compiler. `source` gives them a user's file and its
`flags`. `driver` launches on numpy arrays, and `loaded_plan` runs a `plan` on another library's
memory.
"""

INSTALL_REMEDY = "install the cuda extra: in layoutsmt's checkout, run pip install '.[cuda]'"
