"""The handlers of CUDA's calls, by subject. Importing them fills `calls.EXPORTS`.

Each stream's work is done before its call returns, in the order of the calls.
"""

from layoutsmt.programs.cuda.api import (  # noqa: F401
    blas,
    blas_lt,
    copies,
    devices,
    graphs,
    kernels,
    launches,
    memory,
    rand,
    streams,
    tensor_maps,
)
from layoutsmt.programs.cuda.api.errors import library_status
from layoutsmt.programs.cuda.api.memory import HOST_ACCESS

__all__ = ["HOST_ACCESS", "library_status"]
