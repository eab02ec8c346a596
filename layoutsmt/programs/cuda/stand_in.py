"""Builds the library that stands in for NVIDIA's, from stand_in.cpp and the table of calls.

One library has all the functions, and is preloaded. Each of NVIDIA's that the program asks for is
an empty one with the right soname and symbol version, so that the real one is never loaded.
"""

import base64
import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from layoutsmt.cuda.cache import cached
from layoutsmt.errors import LayoutError
from layoutsmt.programs.child import SOCKET_VARIABLE
from layoutsmt.programs.cuda.api import HOST_ACCESS
from layoutsmt.programs.cuda.calls import EXPORTS, Export, refusal
from layoutsmt.programs.cuda.heap import HEAP_BYTES, HEAP_START
from layoutsmt.programs.cuda.tools import host_compiler, run_tool

# The libraries that need a GPU, as `-l` names them, and their functions.
LIBRARIES = r"cuda|cudart|cublas(?:Lt)?|cu(?:rand|fft|sparse|solver|dnn)\w*|nccl|npp\w+"
_FUNCTION = re.compile(
    r"(?:__cuda|cu(?:da|blas|rand|fft|sparse|solver|dnn)?|nccl|npp[is]?)[A-Z]\w*", re.ASCII
)
# Programs open the driver by name. A static runtime would ask it for these, and must be seen to.
_ALWAYS_LIBRARIES = ("libcudart.so.13", "libcuda.so.1")
_ALWAYS_FUNCTIONS = ("cuGetProcAddress", "cuGetProcAddress_v2", "cuGetExportTable")
# nvcc's --default-stream per-thread adds these to a function's name.
_PER_THREAD = re.compile(r"_pt(sz|ds)$")
_C_TYPES = {"Q": "uint64_t", "i": "int32_t", "I": "uint32_t", "f": "float", "d": "double"}


class Needs(NamedTuple):
    """A program's undefined symbols, and the sonames of those of NVIDIA's libraries it links."""

    symbols: Iterable[str]
    sonames: Iterable[str] = ()


class StandIn(NamedTuple):
    """`exports` are in the order of the calls' numbers. `environment` has a program load it."""

    path: Path
    exports: Sequence[Export]
    environment: Mapping[str, str]


def build(needs: Needs, folder: Path) -> StandIn:
    """Each function that the program needs and that is not modelled gets one that says so."""
    source = files(__package__).joinpath("stand_in.cpp").read_text()
    wanted = {*filter(_FUNCTION.fullmatch, needs.symbols), *_ALWAYS_FUNCTIONS}
    # The code that nvcc's device link generates defines the second kind.
    others = (x for x in wanted if f" {x}(" not in source and "RegisterLinkedBinary" not in x)
    table = {name: EXPORTS.get(_PER_THREAD.sub("", name)) or refusal(name) for name in others}
    table = dict(sorted((EXPORTS | table).items()))
    macros = {
        "SOCKET_VARIABLE": f'"{SOCKET_VARIABLE}"',
        "HEAP_START": f"{HEAP_START}ull",
        "HEAP_BYTES": f"{HEAP_BYTES}ull",
        "HOST_ACCESS_CALL": list(table).index(HOST_ACCESS),
    }
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    lines += [source, *(_forwarder(number, *row) for number, row in enumerate(table.items()))]
    path = _shared_library(folder, "libstand_in.so", "\n".join(lines), "-pthread", "-ldl")
    preloaded = [path]
    for soname in sorted({*_ALWAYS_LIBRARIES, *needs.sonames}):
        (folder / "version").write_text(f"{soname} {{}};")
        # With the stand-in as its dependency, `dlsym` on it finds the functions.
        options = f"-Wl,--version-script={folder}/version,--no-as-needed", str(path)
        preloaded.append(_shared_library(folder, soname, "", *options))
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    environment = {
        "LD_PRELOAD": _before("LD_PRELOAD", preloaded),
        "LD_LIBRARY_PATH": _before("LD_LIBRARY_PATH", [folder]),
        # It refuses to start unless its own library is the first.
        "ASAN_OPTIONS": _before("ASAN_OPTIONS", ["verify_asan_link_order=0"]),
    }
    return StandIn(path, list(table.values()), environment)


def _before(variable: str, items: Sequence[object]) -> str:
    return ":".join(filter(None, [*map(str, items), os.environ.get(variable)]))


def _forwarder(number: int, name: str, export: Export) -> str:
    types = [_C_TYPES.get(x) or f"Fields<{_C_TYPES[x[-1]]}, {x[:-1]}>" for x in export.formats]
    parameters = ", ".join(f"{each} a{index}" for index, each in enumerate(types))
    arguments = "".join(f", a{index}" for index in range(len(types)))
    return f"EXPORT uint64_t {name}({parameters}) {{ return forward({number}{arguments}); }}"


def _shared_library(folder: Path, soname: str, source: str, *options: str) -> Path:
    compiler, path = host_compiler(), folder / soname
    flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", f"-Wl,-soname,{soname}"]

    def compiled() -> str:
        (unit := folder / "stand_in.cpp").write_text(source)
        code, log = run_tool([compiler, *flags, unit, *options, "-o", path], TMPDIR=str(folder))
        if code:
            raise LayoutError(f"{compiler} cannot build the stand-in for CUDA:\n{log[:1000]}")
        return base64.b64encode(path.read_bytes()).decode()

    # Machines may share a cache.
    machine = platform.machine(), *platform.libc_ver(), compiler, str(os.stat(compiler).st_mtime_ns)
    path.write_bytes(base64.b64decode(cached(["stand-in", *machine, *flags, source], compiled)))
    return path
