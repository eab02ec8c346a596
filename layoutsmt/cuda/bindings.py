"""Loads cuda-python on demand, so that the rest of layoutsmt works without it."""

import importlib
from typing import Any

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.errors import LayoutError


def cuda_module(name: str) -> Any:
    """Imports `cuda.<name>`, such as `cuda.bindings.driver`."""
    try:
        return importlib.import_module(f"cuda.{name}")
    except ImportError as error:
        raise LayoutError(f"cuda-python is not installed; {INSTALL_REMEDY}") from error
