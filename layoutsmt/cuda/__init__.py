"""Compiles, launches and times CUDA kernels. No other package imports cuda-python.

`compile` calls NVRTC. `source` gives a user's file and its `flags` to `nvrtc` or `nvcc`. `driver`
launches on numpy arrays, and `loaded_plan` runs a `plan` on another library's memory.
"""

INSTALL_REMEDY = "install the cuda extra: in layoutsmt's checkout, run pip install '.[cuda]'"
