"""Finds the headers of the libraries that host code includes, or says how to get them."""

import re
import sysconfig
from importlib.util import find_spec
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
_TORCH_CUDA = "pip install nvidia-cublas nvidia-cusparse nvidia-cusolver"


def installed_headers() -> list[str]:
    """Returns gcc's flags for the packages beside layoutsmt. None of them is imported."""
    torch = in_package("torch", "include") + in_package("torch", "include/torch/csrc/api/include")
    folders = [*torch, *in_package("pybind11", "include"), *in_package("nvidia", "*/include")]
    flags = [f"-idirafter{x}" for x in (*folders, sysconfig.get_path("include"))]
    # A CPU build of torch lacks one generated header, which only says how its library is linked.
    return flags + ["-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"] * bool(torch)


def header_remedy(header: str, includer: str, *, has_database: bool = True) -> str:
    """`includer` is the file that wants the header. Only some commands take a build's database."""
    remedy = f"For {header}, give its folder with -I"
    remedy += ", or your build with --compile-commands" * has_database
    if header.startswith(("cutlass/", "cute/")):
        return f"{remedy}. CUTLASS's folders are include and tools/util/include"
    for pattern, install in _INSTALLS.items():
        if found := re.match(pattern, header):
            install = _TORCH_CUDA if "/ATen/cuda/" in includer else found.expand(install)
            return f"{remedy}; or, in layoutsmt's environment, {install}"
    return remedy


def in_package(package: str, pattern: str) -> list[Path]:
    roots = spec.submodule_search_locations if (spec := find_spec(package)) else None
    return [folder for root in roots or () for folder in sorted(Path(root).glob(pattern))]
