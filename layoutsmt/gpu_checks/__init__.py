"""What only a GPU can tell: `calibrate` measures the bank rules, and `benchmark` the kernels."""

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.errors import LayoutError


def no_gpu_error(command: str) -> LayoutError:
    return LayoutError(
        f"no NVIDIA GPU was found, and `{command}` only measures; `verify`, `trace` and `search` "
        f"work without one. If there is one, use a driver from 580, and {INSTALL_REMEDY}"
    )
