"""Finds the headers of the libraries that host code includes, or says how to get them."""

import os
import re
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

_INSTALLS = {
    r"(torch|ATen|c10)/": "pip install torch",
    r"pybind11/": "pip install pybind11",
    r"Python\.h": "install Python's headers, such as Debian's python3-dev",
    r"cu(blas|sparse|solver|rand|fft)": r"pip install nvidia-cu\1",
    r"(cudnn|nccl)": r"pip install nvidia-\1-cu13",
    r"nvtx3/": "pip install nvidia-nvtx",
    r"cuda_profiler_api\.h": "pip install nvidia-cuda-profiler-api",
}
_MAX_LEVELS_UP, _MAX_FOLDERS = 5, 5000
_TORCH_CUDA = "pip install nvidia-cublas nvidia-cusparse nvidia-cusolver"


def installed_headers() -> list[str]:
    """Returns gcc's flags for the packages beside layoutsmt. None of them is imported."""
    torch = _folders("torch", "include") + _folders("torch", "include/torch/csrc/api/include")
    folders = [*torch, *_folders("pybind11", "include"), *_folders("nvidia", "*/include")]
    flags = [f"-idirafter{x}" for x in (*folders, sysconfig.get_path("include"))]
    # A CPU build of torch lacks one generated header, which only says how its library is linked.
    return flags + ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"] * bool(torch)


def header_remedy(header: str, includer: str, folder: Path | None = None) -> str:
    """`includer` is the file that wants the header, and `folder` that of the user's source."""
    remedy = f"For {header}, give its folder with -I, or your build with --compile-commands"
    if header.startswith(("cutlass/", "cute/")):
        return f"{remedy}. CUTLASS's folders are include and tools/util/include"
    for pattern, install in _INSTALLS.items():
        if found := re.match(pattern, header):
            install = _TORCH_CUDA if "/ATen/cuda/" in includer else found.expand(install)
            return f"{remedy}; or, in layoutsmt's environment, {install}"
    near = folder and next(
        (x for x in islice(_around(folder), _MAX_FOLDERS) if os.path.isfile(x / header)), None
    )
    return f"{remedy}. There is one in {near}" if near else remedy


def _around(folder: Path) -> Iterator[Path]:
    """Yields the folders below this one, and then below each parent, up to the repository's."""
    searched = ""
    for top in [folder, *folder.parents[:-1]][:_MAX_LEVELS_UP]:
        for below, names, _ in os.walk(top):
            names[:] = sorted(
                x for x in names if x[0] != "." and os.path.join(below, x) != searched
            )
            yield Path(below)
        if os.path.exists(top / ".git"):
            return
        searched = str(top)


def _folders(package: str, pattern: str) -> list[Path]:
    roots = spec.submodule_search_locations if (spec := find_spec(package)) else None
    return [folder for root in roots or () for folder in sorted(Path(root).glob(pattern))]
