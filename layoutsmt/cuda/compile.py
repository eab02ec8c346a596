"""Compile CUDA source with NVRTC, which needs neither a toolkit nor a GPU.

Compile with the toolkit's nvcc, which unlike NVRTC reads host code and its headers.

The headers that NVRTC lacks: CUDA's own, from NVIDIA's wheels, and those of C and C++.
"""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.bindings import load_bindings
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.text import quote

SOURCE_NAME = "kernel.cu"
_ERRORS_SHOWN = 3
# With `a`, code may use all the features of its architecture, and with `f` those of its family.
_SUFFIXES_SINCE = {"": 0, "a": 90, "f": 100}
_OPTIONS = (
    # Lets a trace, or a profiler, name source lines.
    "--generate-line-info",
    # The cache is the driver's. Without it a build does not depend on what ran before, so the
    # assembler's figures are always in the log.
    "--no-cache",
)


class CompileError(LayoutError):
    """A compiler refused the source. `log` is all that it said."""

    def __init__(self, log: str) -> None:
        super().__init__(f"the CUDA source does not compile:\n{_first_errors(log)}")
        self.log = log

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.log,)


@dataclass(frozen=True)
class Build:
    """A compiled source. Where it holds several kernels, each figure is the largest of theirs."""

    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    log: str = field(repr=False)
    registers: int
    """Per thread."""
    spill_bytes: int
    """Spill stores and spill loads together."""
    stack_bytes: int
    warnings: tuple[str, ...]
    """The assembler's C75xx codes. Each says that it ignored, repaired or serialised something."""


def compile_cuda(source: str, arch: str) -> Build:
    """Compile and assemble header-free CUDA for an architecture such as "sm_80"."""
    with _compiled(source, f"sm_{_target(arch)}", "--ptxas-options=-v") as program:
        log = _text(program, "ProgramLog")
        spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log)
        return Build(
            ptx=_text(program, "PTX"),
            cubin=_output(program, "CUBIN"),
            log=log,
            registers=_largest(r"Used (\d+) registers", log),
            spill_bytes=max((int(stores) + int(loads) for stores, loads in spills), default=0),
            stack_bytes=_largest(r"(\d+) bytes stack frame", log),
            warnings=tuple(sorted(set(re.findall(r"\bC75\d\d\b", log)))),
        )


def compile_ptx(source: str, arch: str) -> str:
    """Compile to PTX alone. This skips the assembler, and with it the checks of inline PTX."""
    with _compiled(source, f"compute_{_target(arch)}") as program:
        return _text(program, "PTX")


def compile_unit(
    source: str, arch: str, name: str, options: Sequence[str], headers: Mapping[str, str]
) -> str:
    """As `compile_ptx`, for a file called `name`. `headers` gives the text of some includes."""
    target = f"compute_{_target(arch)}"
    with _compiled(source, target, *options, name=name, headers=headers) as program:
        return _text(program, "PTX")


def nvrtc_version() -> str:
    """The compiler's version, such as "13.0"."""
    major, minor = _call("nvrtcVersion")
    return f"{major}.{minor}"


def target_number(arch: str) -> str:
    """What follows `sm_` or `compute_` in a compiler's flag, such as "100a"."""
    # Plain sm_90 lacks wgmma and setmaxnreg, and every sm_90 device runs sm_90a.
    return "90a" if arch == "sm_90" else arch.removeprefix("sm_")


def _target(arch: str) -> str:
    (numbers,) = _call("nvrtcGetSupportedArchs")
    targets = [
        f"sm_{number}{suffix}"
        for number in numbers
        for suffix, since in _SUFFIXES_SINCE.items()
        if number >= since
    ]
    if arch not in targets:
        raise LayoutError(
            f"NVRTC {nvrtc_version()} cannot compile for {quote(arch)}; "
            f"use one of {', '.join(targets)}"
        )
    return target_number(arch)


@contextmanager
def _compiled(
    source: str,
    target: str,
    *options: str,
    name: str = SOURCE_NAME,
    headers: Mapping[str, str] | None = None,
) -> Iterator[Any]:
    if "\0" in source:
        raise LayoutError("the CUDA source holds a NUL character; pass text, not a binary file")
    texts = [text.encode() for text in (headers or {}).values()]
    names = [header.encode() for header in headers or {}]
    (program,) = _call(
        "nvrtcCreateProgram", source.encode(), name.encode(), len(names), texts, names
    )
    try:
        flags = [f"--gpu-architecture={target}", *_OPTIONS, *options]
        (status,) = load_bindings("nvrtc").nvrtcCompileProgram(
            program, len(flags), [flag.encode() for flag in flags]
        )
        if status != 0:
            raise CompileError(_text(program, "ProgramLog").strip() or status.name)
        yield program
    finally:
        _call("nvrtcDestroyProgram", program)


def _call(name: str, *args: object) -> list[Any]:
    function = getattr(load_bindings("nvrtc"), name)
    try:
        status, *values = function(*args)
    except RuntimeError as error:  # The bindings open the library at the first call.
        raise LayoutError(f"the NVRTC library is not installed; {INSTALL_REMEDY}") from error
    if status != 0:
        raise InternalError(f"{name} failed with {status.name}")
    return list(values)


def _output(program: Any, what: str) -> bytes:
    (size_bytes,) = _call(f"nvrtcGet{what}Size", program)
    # NVRTC writes in place, and CPython shares its one-byte `bytes` across the process.
    buffer = bytearray(size_bytes)
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


def _text(program: Any, what: str) -> str:
    return _output(program, what).rstrip(b"\0").decode(errors="replace")


def _largest(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


def _first_errors(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\b(error|fatal)\s*(#\S+)?:", line)]
    return "\n".join((errors or lines)[:_ERRORS_SHOWN])


_LIMIT_S = 600


def find_nvcc() -> str | None:
    return shutil.which("nvcc")


def compile_with_nvcc(nvcc: str, source: str, arch: str, name: str, options: Sequence[str]) -> str:
    """The PTX of the device code. The host code is parsed, and never built or run."""
    target = target_number(arch)
    flags = ["--ptx", "--generate-line-info", "--expt-relaxed-constexpr", f"-arch=compute_{target}"]
    # nvcc passes its arguments through a shell, in double quotes.
    if unsafe := [option for option in options if set(option) & set('$`"\\,\n')]:
        raise LayoutError(f"nvcc cannot take {quote(unsafe[0])}; rename the folder")
    with tempfile.TemporaryDirectory() as folder:
        unit, ptx = Path(folder, "unit.cu"), Path(folder, "unit.ptx")
        unit.write_text(f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{source}", "utf-8")
        command = [nvcc, *flags, *options, "-o", str(ptx), str(unit)]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LIMIT_S
            )
        except subprocess.TimeoutExpired:
            raise LayoutError(f"nvcc took more than {_LIMIT_S} s; trace its PTX instead") from None
        except OSError as error:
            raise LayoutError(f"cannot run {nvcc}: {error.strerror}") from None
        if done.returncode:
            raise CompileError((done.stdout + done.stderr).decode(errors="replace"))
        return ptx.read_text("utf-8", errors="replace")


_INTEGERS = """
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
using ::cuda::std::ptrdiff_t;
typedef unsigned int uint;
typedef unsigned short ushort;
namespace std { using namespace ::cuda::std; }
"""
# NVRTC declares the functions itself. libcu++'s <cmath> would take seconds to compile.
_FUNCTIONS = """
abs acos asin atan atan2 ceil copysign cos cosh erf exp exp2 expm1 fabs floor fma fmax fmin fmod
isfinite isinf isnan log log10 log1p log2 pow rint round sin sinh sqrt tan tanh trunc
"""
_MATH = f"""
#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
namespace std {{ {" ".join(f"using ::{name};" for name in _FUNCTIONS.split())} }}
"""
_FLOAT = """
#define FLT_MAX 3.40282346638528859812e+38F
#define FLT_MIN 1.17549435082228750797e-38F
#define FLT_EPSILON 1.1920928955078125e-7F
#define DBL_MAX 1.79769313486231570815e+308
#define DBL_MIN 2.22507385850720138309e-308
#define DBL_EPSILON 2.22044604925031308085e-16
"""
# All that device code uses of the driver's header, whose functions NVRTC refuses.
_DRIVER = """
#include <stdint.h>
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
"""
_C = {
    **dict.fromkeys(("stdint", "stddef", "inttypes", "stdlib"), _INTEGERS),
    **dict.fromkeys(("assert", "stdio", "stdbool", "string"), ""),
    "float": _FLOAT,
    "limits": "#include <cuda/std/climits>",
    "math": _MATH,
}
_CPP = ("array", "limits", "tuple", "type_traits", "utility")

STAND_INS = {
    name: f"#pragma once\n{text}\n"
    for name, text in {
        **{f"{name}.h": text for name, text in _C.items()},
        **{f"c{name}": f"#include <{name}.h>" for name in _C},
        **{name: f"#include <stdint.h>\n#include <cuda/std/{name}>" for name in _CPP},
        # nvcc's copy brings these in, and kernels rely on it. The rest is for the host.
        "cuda_runtime.h": "#include <math.h>\n#include <limits.h>\n#include <stdint.h>",
        "cuda_runtime_api.h": "#include <cuda_runtime.h>",
        "cuda.h": _DRIVER,
        "device_launch_parameters.h": "",
    }.items()
}


def include_folders() -> list[Path]:
    """None if the wheels are not installed."""
    package = find_spec("nvidia")
    roots = package.submodule_search_locations or () if package else ()
    folders = (Path(root, "cu13", "include", below) for root in roots for below in ("", "cccl"))
    return [folder for folder in folders if folder.is_dir()]
