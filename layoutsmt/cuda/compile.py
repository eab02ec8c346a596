"""Runs NVRTC, which needs neither a toolkit nor a GPU, and reads the CUDA compilers' logs."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.bindings import cuda_module
from layoutsmt.errors import InternalError, LayoutError
from layoutsmt.hardware.arch import ARCHES
from layoutsmt.text import quote

SOURCE_NAME = "kernel.cu"
_NO_HEADERS: Mapping[str, str] = {}
# With `a`, code may use all the features of its architecture, and with `f` those of its family.
_SUFFIXES_SINCE = {"": 0, "a": 90, "f": 100}
_OPTIONS = (
    # Lets a trace, or a profiler, name source lines.
    "--generate-line-info",
    # The cache is the driver's. Without it a build does not depend on what ran before, so the
    # assembler's resource usage is always in the log.
    "--no-cache",
)

_ERRORS_SHOWN = 3
_ERROR = re.compile(r"\b(error|fatal)\s*(#\S+)?:")
# NVIDIA's front end writes `k.cu(2): `, and the preprocessor that nvcc runs writes `k.cu:2:10: `.
_PLACE = re.compile(r"(.+?)(?:\((\d+)\)|:(\d+)(?::\d+)?): ")
_MISSING_HEADER = re.compile(r'not open source file "(.*?)"|fatal error: (.*?): No such file')
_HOST_CODE = re.compile(r"host function|host variable")


class CompileError(LayoutError):
    """A compiler refused the source. `log` is all that it said.

    `file` and `line` locate the first error, unless that is the assembler's, and `places` all the
    `errors`. `missing_header` is an include that was not found. `context` goes before the message,
    and `remedy` after it.
    """

    def __init__(self, log: str, context: str = "", remedy: str = "") -> None:
        super().__init__(log, context, remedy)
        self.log, self.context, self.remedy = log, context, remedy
        lines = [line.strip() for line in log.splitlines() if line.strip()]
        self.errors = [line for line in lines if _ERROR.search(line)] or lines
        self.places = [(x[1], int(x[2] or x[3])) for x in map(_PLACE.match, self.errors) if x]
        place, missing = _PLACE.match("".join(self.errors[:1])), _MISSING_HEADER.search(log)
        self.file = place[1] if place else None
        self.line = int(place[2] or place[3]) if place else None
        self.missing_header = missing[1] or missing[2] if missing else None
        self.has_host_code = bool(_HOST_CODE.search(log))

    def __str__(self) -> str:
        heading = f"{self.context}the CUDA source does not compile:"
        return "\n".join(filter(None, [heading, *self.errors[:_ERRORS_SHOWN], self.remedy]))


@dataclass(frozen=True)
class Build:
    """A compiled source. Where it holds several kernels, each count is the largest of theirs."""

    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    log: str = field(repr=False)
    registers: int
    """The registers that each thread uses."""
    spill_bytes: int
    """The bytes of spill stores and spill loads together."""
    stack_bytes: int
    warnings: tuple[str, ...]
    """The assembler's C75xx codes. Each says that it ignored, repaired or serialised something."""


def compile_cuda(source: str, arch: str, options: Sequence[str] = ()) -> Build:
    """Compiles and assembles header-free CUDA for an architecture such as "sm_80"."""
    with _compiled(source, f"sm_{_target(arch)}", "--ptxas-options=-v", *options) as program:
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


def compile_ptx(
    source: str,
    arch: str,
    name: str = SOURCE_NAME,
    options: Sequence[str] = (),
    headers: Mapping[str, str] = _NO_HEADERS,
) -> str:
    """Compiles to PTX alone, which skips the assembler and with it the checks of inline PTX.

    `name` is the source's file name, and `headers` gives the text of some includes.
    """
    target = f"compute_{_target(arch)}"
    with _compiled(source, target, *options, name=name, headers=headers) as program:
        return _text(program, "PTX")


def find_nvcc() -> str | None:
    return shutil.which("nvcc")


def nvrtc_version() -> str:
    """Returns the compiler's version, such as "13.0"."""
    major, minor = _call("nvrtcVersion")
    return f"{major}.{minor}"


def target_number(arch: str) -> str:
    """Returns what follows `sm_` or `compute_` in a compiler's flag, such as "90a"."""
    return (ARCHES[arch].compile_target if arch in ARCHES else arch).removeprefix("sm_")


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
    headers: Mapping[str, str] = _NO_HEADERS,
) -> Iterator[Any]:
    if "\0" in source:
        raise LayoutError("the CUDA source holds a NUL character; pass text, not a binary file")
    texts = [text.encode() for text in headers.values()]
    names = [header.encode() for header in headers]
    (program,) = _call(
        "nvrtcCreateProgram", source.encode(), name.encode(), len(names), texts, names
    )
    try:
        flags = [f"--gpu-architecture={target}", *_OPTIONS, *options]
        (status,) = cuda_module("bindings.nvrtc").nvrtcCompileProgram(
            program, len(flags), [flag.encode() for flag in flags]
        )
        if status != 0:
            raise CompileError(_text(program, "ProgramLog").strip() or status.name)
        yield program
    finally:
        _call("nvrtcDestroyProgram", program)


def _call(name: str, *args: object) -> list[Any]:
    function = getattr(cuda_module("bindings.nvrtc"), name)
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
