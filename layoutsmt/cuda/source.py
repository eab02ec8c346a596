"""Turns a user's CUDA or PTX into PTX, and picks one of its kernels."""

import codecs
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.cache import recall, remember
from layoutsmt.cuda.compile import SOURCE_NAME, CompileError, find_nvcc
from layoutsmt.cuda.compile_commands import flags_of
from layoutsmt.cuda.flags import DEFINE, Flag, device_options, read_flags, values
from layoutsmt.cuda.headers import STAND_INS, include_folders
from layoutsmt.cuda.libraries import header_remedy
from layoutsmt.cuda.names import KernelEntry, choices, entries, exactly, select, split_signature
from layoutsmt.cuda.nvcc import LEFT_OUT, STUB_NAME, compile_with_nvcc
from layoutsmt.cuda.nvrtc import compile_with_nvrtc
from layoutsmt.errors import LayoutError, located
from layoutsmt.files import read_text
from layoutsmt.hardware.arch import ARCHES, Arch
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.text import quote

Defines = Mapping[str, object] | Sequence[str]

_PTX_HEADER = re.compile(r"^\s*\.(version|target)\s", re.MULTILINE)
_CPP_SUFFIXES = (".cu", ".cuh", ".h", ".hpp")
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
_OLDEST_CAPABILITY = 75  # CUDA 13's.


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
        return suffix == ".ptx" or (
            suffix not in _CPP_SUFFIXES and bool(_PTX_HEADER.search(self.text))
        )


def read_source(path: Path) -> str:
    with located(path):
        # Comments are often in some other encoding, and mean nothing to a compiler.
        text = read_text(path, errors="replace")
    if "\0" in text:
        raise LayoutError(f"{path} is not UTF-8 text; give CUDA source or PTX")
    return text


def target_for(source: KernelSource, given: Arch) -> Arch:
    """Returns `given` if the user named it, and else the nearest one that the flags build for."""
    if not given.is_default or source.is_ptx:
        return given
    named = [find_arch(x) for x in values(_flags(source), "-arch") if x.rstrip("af") in ARCHES]
    return min(
        (x for x in named if x.capability >= _OLDEST_CAPABILITY),
        key=lambda x: (
            x.capability > given.capability,
            abs(x.capability - given.capability),
            not x.suffix,
        ),
        default=given,
    )


def assembler_options(source: KernelSource) -> list[str]:
    """Returns the user's flags that change what ptxas makes of the PTX, as NVRTC spells them."""
    flags = read_flags(source.nvcc_flags, source.folder) if source.is_ptx else _flags(source)
    levels = [f"--ptxas-options=--opt-level={x[-1]}" for x in values(flags, "-Xptxas")]
    names = "--maxrregcount", "--relocatable-device-code"
    return levels[-1:] + [str(x) for x in device_options(flags) if x.name in names]


def build(source: KernelSource, kernel: str | None, arch: str) -> tuple[str, KernelEntry]:
    """Returns the PTX and the kernel that is named. A name like `k<32>` is instantiated."""
    if not isinstance(kernel, str | None):
        raise LayoutError(f"a kernel's name is text, not {quote(kernel)}")
    if source.is_ptx:
        return source.text, select(entries(source.text), kernel)
    unit = _Unit.of(source, arch)
    # A name that was pasted from a list is of a compile that is cached, and needs no other.
    list_key = "listed kernels", unit.text, source.text, arch, *map(str, unit.flags)
    if kernel and "<" in kernel and _CPP_NAME.fullmatch(kernel):
        if kernel in (recall(list_key) or ""):
            same = exactly(entries(ptx := unit.compile()), kernel)
            if len(same) == 1:
                return ptx, same[0]
        return _instantiated(unit, kernel)
    known = entries(ptx := unit.compile())
    left_out = ptx.partition(LEFT_OUT)[2].strip()
    try:
        entry = select(known, kernel, _templates(source))
        # What was left out may launch another instance of the template, which may be the one meant.
        if left_out and entry.may_be_instance and not exactly(known, kernel or ""):
            listed = choices([entry], known, ())[0]
            raise LayoutError(f"name the kernel in full; the rest of the file launches\n  {listed}")
    except LayoutError as error:
        remember(list_key, str(error))
        if not left_out:
            raise
        remedy = "If a host function that does not compile launches it, name it as k<ARGUMENTS>"
        raise LayoutError(f"{error}\n{remedy}. The first error is\n{left_out}") from None
    return ptx, entry


def _instantiated(unit: "_Unit", kernel: str) -> tuple[str, KernelEntry]:
    name, parameters = split_signature(" ".join(kernel.split()).removeprefix("void "))
    pointer = f"static_cast<void (*){parameters}>(&{name})" if parameters else f"&{name}"
    ending = f'\n#line 1 "--kernel"\n__device__ auto {_POINTER} = {pointer};\n'
    try:
        ptx = replace(unit, text=unit.text + ending).compile()
    except CompileError as error:
        known = entries(ptx := unit.compile())  # Raises if the name is not to blame.
        # Not every name can be written at the end of the file: a type may be local, or private.
        if len(same := exactly(known, kernel)) == 1:
            return ptx, same[0]
        listed = "\n  ".join(choices(known, known, _templates(unit.source))) or "no kernel"
        remedy = f"{error.remedy}\nThe file has:\n  {listed}".lstrip()
        raise CompileError(error.log, f"with {quote(kernel)}, ", remedy) from None
    found = _POINTER_IN_PTX.search(ptx)
    ptx = _PROTOTYPE.sub("", _POINTER_IN_PTX.sub("", ptx))  # Only the pointer needed them.
    return ptx, select(entries(ptx), found[1] if found else kernel)


def _templates(source: KernelSource) -> list[str]:
    return list(dict.fromkeys(_TEMPLATE.findall(source.text)))


@dataclass(frozen=True, slots=True)
class _Unit:
    """What a compiler is given: a few lines that include the user's file, where that lies."""

    text: str
    arch: str
    flags: Sequence[Flag]
    source: KernelSource

    @classmethod
    def of(cls, source: KernelSource, arch: str) -> "_Unit":
        flags = _flags(source)
        # Unlike a flag's, these macros come after CUDA's headers, so that one may be called T.
        lines = [
            f"#undef {x.split()[0].partition('(')[0]}\n#define {x}"
            for x in _defines(source.defines)
        ]
        lines += [f'#include "{path}"' for path in values(flags, "-include")]
        if source.path and _can_include(source.path):
            lines.append(f'#include "{source.path.absolute()}"\n')
        else:
            name = json.dumps(str(source.path or SOURCE_NAME), ensure_ascii=False)
            lines.append(f"#line 1 {name}\n{source.text}")
        return cls("\n".join(lines).encode(errors="replace").decode(), arch, flags, source)

    def compile(self) -> str:
        """Tries NVRTC, which is quicker and the same everywhere, and nvcc.

        nvcc comes first if the user described a build, since the two differ in small ways.
        """
        nvcc = None if "\0" in self.text else find_nvcc()
        if nvcc and (self.source.nvcc_flags or self.source.compile_commands):
            try:
                return self._with_nvcc(nvcc)
            except CompileError:
                with suppress(LayoutError):
                    return self._with_nvrtc()
                raise
        try:
            return self._with_nvrtc()
        except LayoutError as error:
            if not nvcc and not (isinstance(error, CompileError) and error.has_host_code):
                raise
        # CUTLASS has functions with no execution space, which NVRTC reads only as the device's.
        return self._with_nvcc(nvcc) if nvcc else self._with_nvrtc(is_all_device=True)

    def _with_nvcc(self, nvcc: str) -> str:
        folder = self.source.path and self.source.path.absolute().parent
        try:
            return compile_with_nvcc(nvcc, self.text, self.arch, self.flags, folder)
        except CompileError as error:
            raise CompileError(error.log, remedy=_nvcc_remedy(error)) from None

    def _with_nvrtc(self, is_all_device: bool = False) -> str:
        flags, headers, name = list(self.flags), dict(STAND_INS), SOURCE_NAME
        flags += [Flag("--device-as-default-execution-space")] * is_all_device
        if path := self.source.path and self.source.path.absolute():
            flags, name = [*flags, Flag("-isystem", str(path.parent))], STUB_NAME
            # NVRTC cannot read a file that starts with a byte order mark.
            if _can_include(path) and path.read_bytes().startswith(codecs.BOM_UTF8):
                headers[str(path)] = self.source.text
        try:
            return compile_with_nvrtc(self.text, name, self.arch, flags, headers)
        except CompileError as error:
            has_host_code = is_all_device or "<<<" in self.source.text
            raise CompileError(error.log, remedy=_nvrtc_remedy(error, has_host_code)) from None


def _nvrtc_remedy(error: CompileError, has_host_code: bool) -> str:
    if "--extended-lambda" in error.log:
        return "NVRTC has no such flag; put nvcc on PATH"
    if not (has_host_code or error.missing_header):
        return ""
    has_headers = any((x / "cuda_fp16.h").exists() for x in include_folders())
    return _HOST_REMEDY if has_headers else f"For CUDA's headers, {INSTALL_REMEDY}"


def _nvcc_remedy(error: CompileError) -> str:
    if error.missing_header:
        return header_remedy(error.missing_header, error.file or "")
    if "--extended-lambda" in error.log:
        return "Add --nvcc-flag=--extended-lambda"
    if error.file == "--kernel":
        return ""
    return (
        "If your build has flags such as -D or -std=c++20, give them with --nvcc-flag or "
        "--compile-commands. If it needs another CUDA release, put that nvcc on PATH"
    )


def _can_include(path: Path) -> bool:
    """A pipe has been read already, and `#include` has no way to escape a character."""
    text = str(path.absolute())
    is_plain = text.isprintable() and not re.search(r'["\\]|^/(dev/(std|fd)|proc/)', text)
    return is_plain and os.path.isfile(path)


def _flags(source: KernelSource) -> list[Flag]:
    """Returns the build's flags, and the user's, whose folders come first and settings last."""
    if not isinstance(source.include, list | tuple):
        raise LayoutError(f"give a list of include folders, not {quote(source.include)}")
    for folder in source.include:
        if not (isinstance(folder, str | os.PathLike) and os.path.isdir(folder)):
            raise LayoutError(f"the include folder {quote(str(folder))} does not exist")
    folders = [Flag("-I", str(Path(x).absolute())) for x in source.include]
    given = read_flags(source.nvcc_flags, source.folder)
    if source.compile_commands is None:
        return folders + given
    if source.path is None:
        raise LayoutError("compile_commands lists files; give the source as a Path, not as text")
    built = flags_of(source.path, source.compile_commands)
    if values(given, "-arch"):
        built = [x for x in built if x.name != "-arch"]
    return folders + sorted(built + given, key=lambda x: x.name != "-I" or x not in given)


def _defines(defines: Defines) -> Iterator[str]:
    if isinstance(defines, Mapping):
        defines = [f"{k}={int(v) if isinstance(v, bool) else v}" for k, v in defines.items()]
    if not isinstance(defines, list | tuple):
        raise LayoutError(f"give a dict or a list of defines, not {quote(defines)}")
    for define in defines:
        if not (isinstance(define, str) and (match := DEFINE.fullmatch(define))):
            raise LayoutError(f"a define is NAME or NAME=VALUE on one line, not {quote(define)}")
        yield f"{match[1]} {1 if match[2] is None else match[2]}"
