"""Reads a program that the user has built, to see what it needs of CUDA and whether it can run."""

import os
import re
from collections.abc import Iterator, Sequence
from mmap import ACCESS_READ, mmap
from pathlib import Path

from layoutsmt.cuda.compile import target_number
from layoutsmt.errors import LayoutError, require
from layoutsmt.hardware.arch import Arch
from layoutsmt.programs.cuda import fatbin
from layoutsmt.programs.cuda.stand_in import LIBRARIES, Needs
from layoutsmt.programs.cuda.tools import run_tool
from layoutsmt.programs.run import Program

REBUILD = 'rebuild it with NVCC_APPEND_FLAGS="$(layoutsmt run --print-flags)" in the environment'
_SONAME = re.compile(rf"lib(?:{LIBRARIES})\.so[.\d]*", re.ASCII)
_DEPENDENCY = re.compile(r"^\s*(\S+) => (?:(/.*) \(0x\w+\)|not found)$", re.MULTILINE)


def build_flags(arch: Arch) -> str:
    """Returns the flags of nvcc's that make a program fit to run: PTX, lines, a shared runtime."""
    return f"-cudart shared {' '.join(code_flags(arch))}"


def code_flags(arch: Arch) -> list[str]:
    require(not arch.is_amd, f"CUDA programs do not run on {arch}")
    # `-arch=compute_90a` would compile for plain compute_90 too, where wgmma is an error.
    virtual = f"compute_{target_number(arch.compile_target)}"
    return [
        f"-gencode=arch={virtual},code={virtual}",
        "-lineinfo",
        "--no-compress",
        # The line of a call of CUDA's is found from the host's stack.
        "-Xcompiler=-g1,-fno-optimize-sibling-calls",
    ]


def checked(program: Program) -> Path:
    (path,) = program.files
    require(not os.path.isdir(path), "it is a folder; give sources, a binary or a script")
    require(os.path.isfile(path), "there is no such file")
    require(
        os.access(path, os.X_OK),
        "it is neither an executable nor a source file (.cu, .cpp, .py)",
    )
    require(
        not (program.include or program.defines or program.nvcc_flags),
        "it is built already, so -I, -D and --nvcc-flag would do nothing",
    )
    return path.absolute()


def arch_of(executable: Path, given: Arch) -> Arch:
    """Unless the user has named a GPU, finds one that can run the program's own PTX."""
    if not (given.is_default and os.access(executable, os.R_OK) and executable.stat().st_size):
        return given
    with executable.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as image:
        return fatbin.fitting_arch(list(fatbin.ptx_targets(image)), given)


def needs(executable: Path) -> Needs:
    """Looks at the libraries that it links too. A script needs nothing that can be seen."""
    found = _DEPENDENCY.findall(run_tool(["ldd", executable])[1])
    sonames = [name for name, _ in found if _SONAME.fullmatch(name)]
    for name in sonames:
        if name.startswith("libcudart.") and name != "libcudart.so.13":
            raise LayoutError(f"{executable.name} links {name}; build it with CUDA 13")
    others = {name: path for name, path in found if name not in sonames}
    if missing := [name for name, path in others.items() if not path]:
        raise LayoutError(f"{executable.name} needs {missing[0]}; add it to LD_LIBRARY_PATH")
    paths = [executable, *map(Path, others.values())]
    return Needs([symbol for path in paths for symbol in _imports(path)], sonames)


def _imports(path: Path) -> list[str]:
    symbols = list(undefined_symbols([path], "--dynamic"))
    if not any(symbol.startswith("__cuda") for symbol in symbols) and _has_own_runtime(path):
        raise LayoutError(
            f"{path.name} has CUDA's runtime linked statically, so that cannot be replaced; "
            f"{REBUILD}. CMake needs that when it first configures, and with find_package(CUDA) "
            "also -DCUDA_USE_STATIC_CUDA_RUNTIME=OFF"
        )
    return symbols


def _has_own_runtime(path: Path) -> bool:
    """Symbols may have been stripped, but the runtime's table of errors stays."""
    is_from_nvcc = " .nv_fatbin " in run_tool(["readelf", "--sections", "--wide", path])[1]
    return is_from_nvcc and b"cudaErrorInsufficientDriver" in path.read_bytes()


def undefined_symbols(paths: Sequence[Path], *options: str) -> Iterator[str]:
    listing = run_tool(["nm", "--undefined-only", *options, *paths])[1]
    return (found[1] for found in re.finditer(r"^\s+[Uw] (\w+)", listing, re.MULTILINE))
