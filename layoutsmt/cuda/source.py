"""Turns a user's CUDA or PTX into PTX, and picks one of its kernels."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.compile import (
    SOURCE_NAME,
    CompileError,
    compile_ptx,
    compile_with_nvcc,
    find_nvcc,
)
from layoutsmt.cuda.headers import STAND_INS, include_folders
from layoutsmt.cuda.names import KernelEntry, entries, select, split_signature
from layoutsmt.errors import LayoutError, located
from layoutsmt.files import read_text
from layoutsmt.hardware.arch import Arch
from layoutsmt.text import quote

Defines = Mapping[str, object] | Sequence[str]

_PTX_HEADER = re.compile(r"^\s*\.(version|target)\s", re.MULTILINE)
_DEFINE = re.compile(r"\s*([A-Za-z_]\w*(?:\([\w\s,.]*\))?)\s*(?:=([^\n\r\0]*))?", re.ASCII)
_CPP_NAME = re.compile(r"[\w\s:<>,()*&+\-/\[\]]+", re.ASCII)
_TEMPLATE = re.compile(
    r"\btemplate\s*<[^;{}]{0,2000}?\b__global__\b[^;{}]{0,500}?\b(?!__)(\w+)\s*\(", re.ASCII
)
# A variable that points to the kernel. It instantiates a template, and the PTX spells its symbol.
# NVRTC's name expressions would do the same, but nvcc has none.
_POINTER = "layoutsmt_chosen_kernel"
_POINTER_IN_PTX = re.compile(rf"^.*\.global\b.*\b{_POINTER}\s*=\s*([\w$]+);", re.MULTILINE)
_PROTOTYPE = re.compile(r"^(?:\.\w+ )?\.entry\b[^{;]*;", re.MULTILINE)
_HOST_REMEDY = (
    "If that is host code or a host header, NVRTC cannot read it: put nvcc on PATH, or wrap it in "
    "#ifndef __CUDACC_RTC__ ... #endif, or trace the output of nvcc --ptx -lineinfo. "
    "If it is a header of your own, give its folder with -I."
)


@dataclass(frozen=True, slots=True)
class KernelSource:
    """The text of a CUDA or PTX file, with its compiler flags. `path` is where it was read from."""

    text: str = field(repr=False)
    path: Path | None = None
    include: Sequence[str | os.PathLike[str]] = ()
    defines: Defines = ()
    nvcc_flags: Sequence[str] = ()
    compile_commands: Path | None = None
    folder: Path = Path()
    """Where the relative paths in `nvcc_flags` start."""

    @property
    def is_ptx(self) -> bool:
        suffix = self.path.suffix.lower() if self.path else ""
        return suffix == ".ptx" or (suffix != ".cu" and bool(_PTX_HEADER.search(self.text)))


def read_source(
    path: Path,
    include: Sequence[str | os.PathLike[str]],
    defines: Defines,
    nvcc_flags: Sequence[str] = (),
    compile_commands: Path | None = None,
    folder: Path = Path(),
) -> KernelSource:
    with located(path):
        # Comments are often in some other encoding, and mean nothing to a compiler.
        text = read_text(path, errors="replace")
    if "\0" in text:
        raise LayoutError(f"{path} is not UTF-8 text; give CUDA source or PTX")
    return KernelSource(text, path, include, defines, nvcc_flags, compile_commands, folder)


def target_for(source: KernelSource, given: Arch) -> Arch:
    return given


def build(source: KernelSource, kernel: str | None, arch: str) -> tuple[str, KernelEntry]:
    """Returns the PTX and the kernel that is named. A name like `k<32>` is instantiated."""
    if not isinstance(kernel, str | None):
        raise LayoutError(f"a kernel's name is text, not {quote(kernel)}")
    if source.is_ptx:
        return source.text, select(entries(source.text), kernel)
    if kernel and "<" in kernel and _CPP_NAME.fullmatch(kernel):
        return _instantiated(source, kernel, arch)
    ptx = _compile(source, arch)
    return ptx, select(entries(ptx), kernel, _templates(source))


def _instantiated(source: KernelSource, kernel: str, arch: str) -> tuple[str, KernelEntry]:
    name, parameters = split_signature(" ".join(kernel.split()))
    pointer = f"static_cast<void (*){parameters}>(&{name})" if parameters else f"&{name}"
    ending = f'\n#line 1 "--kernel"\n__device__ auto {_POINTER} = {pointer};\n'
    try:
        ptx = _compile(source, arch, ending)
    except CompileError as error:
        known = entries(_compile(source, arch))  # Raises if the name is not to blame.
        names = [x.signature for x in known] + [f"{x}<...>" for x in _templates(source)]
        listed = ", ".join(names)[:600] or "no kernel"
        raise CompileError(error.log, f"with {quote(kernel)}, ", f"The file has {listed}") from None
    found = _POINTER_IN_PTX.search(ptx)
    ptx = _PROTOTYPE.sub("", _POINTER_IN_PTX.sub("", ptx))  # Only the pointer needed them.
    return ptx, select(entries(ptx), found[1] if found else kernel)


def _templates(source: KernelSource) -> list[str]:
    return list(dict.fromkeys(_TEMPLATE.findall(source.text)))


def _compile(source: KernelSource, arch: str, ending: str = "") -> str:
    """Compiles to PTX with NVRTC, which is quicker and the same everywhere, or else with nvcc."""
    name = str(source.path or SOURCE_NAME).encode(errors="replace").decode()
    # As directives, defines mean the same to both compilers, and pass through no shell.
    defines = "".join(f"#define {define}\n" for define in _defines(source.defines))
    start = f"{defines}#line 1 {json.dumps(name, ensure_ascii=False)}\n" if defines else ""
    text, options = start + source.text + ending, [f"-I{x}" for x in _folders(source)]
    try:
        return _with_nvrtc(text, arch, name, options)
    except LayoutError as error:
        if "\0" not in text and (nvcc := find_nvcc()):
            return compile_with_nvcc(nvcc, text, arch, name, options)
        if isinstance(error, CompileError) and (
            error.has_host_code or error.missing_header or "<<<" in text
        ):
            has_headers = any((x / "cuda_fp16.h").exists() for x in include_folders())
            remedy = _HOST_REMEDY if has_headers else f"For CUDA's headers, {INSTALL_REMEDY}"
            raise CompileError(error.log, remedy=remedy) from None
        raise


def _with_nvrtc(text: str, arch: str, name: str, options: Sequence[str]) -> str:
    options = [*options, *(f"-I{x}" for x in include_folders()), "--device-int128"]
    with suppress(CompileError):
        return compile_ptx(text, arch, name, options, STAND_INS)
    # nvcc's implicit cuda_runtime.h is slower to compile than most kernels, so it comes second.
    return compile_ptx(text, arch, name, [*options, "--pre-include=cuda_runtime.h"], STAND_INS)


def _folders(source: KernelSource) -> Iterator[Path]:
    if source.path:
        yield source.path.absolute().parent
    if not isinstance(source.include, list | tuple):
        raise LayoutError(f"give a list of include folders, not {quote(source.include)}")
    for folder in source.include:
        if not (isinstance(folder, str | os.PathLike) and os.path.isdir(folder)):
            raise LayoutError(f"the include folder {quote(str(folder))} does not exist")
        yield Path(folder).absolute()


def _defines(defines: Defines) -> Iterator[str]:
    if isinstance(defines, Mapping):
        defines = [f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in defines.items()]
    if not isinstance(defines, list | tuple):
        raise LayoutError(f"give a dict or a list of defines, not {quote(defines)}")
    for define in defines:
        if not (isinstance(define, str) and (match := _DEFINE.fullmatch(define))):
            raise LayoutError(f"a define is NAME or NAME=VALUE on one line, not {quote(define)}")
        yield f"{match[1]} {1 if match[2] is None else match[2]}"
