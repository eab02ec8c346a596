"""Compiles a program's sources with nvcc, and links them to the stand-in."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layoutsmt.cuda.compile import CompileError, find_nvcc
from layoutsmt.cuda.flags import DEFINE, split_command
from layoutsmt.cuda.libraries import header_remedy, in_package, installed_headers
from layoutsmt.cuda.nvcc import response_file
from layoutsmt.errors import LayoutError, require
from layoutsmt.hardware.arch import Arch
from layoutsmt.processes import cores
from layoutsmt.programs.child import interruptible
from layoutsmt.programs.cuda import stand_in
from layoutsmt.programs.cuda.binary import code_flags, undefined_symbols
from layoutsmt.programs.cuda.fatbin import Target, fitting_arch
from layoutsmt.programs.cuda.tools import host_compiler, run_tool
from layoutsmt.programs.run import Program
from layoutsmt.text import quote

SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_INSTALL = "install the nvcc extra: in layoutsmt's checkout, run pip install '.[nvcc]'"
# We choose the code that is generated, the runtime and the output.
_OURS = re.compile(
    r"--?(arch|gpu-architecture|gencode|generate-code|code|gpu-code|cudart|cudadevrt"
    r"|o|output-file|compress-mode)(=.*)?"
)
_TARGET = re.compile(r"(?:arch|architecture)[= ]\W*(?:sm|compute)_(\d{2,3})([af]?)\b")
_REPLACED_LIBRARY = re.compile(rf"-l({stand_in.LIBRARIES}|cudart_static|cudadevrt)")
_RELOCATABLE = re.compile(r"--?(dc|device-c|(rdc|relocatable-device-code)[= ]true)\b")
_LINK_ERROR = re.compile(
    r"(undefined reference|multiple definition|cannot find|nvlink (error|fatal)).*"
)


def build(
    program: Program, arch: Arch, folder: Path, progress: Callable[[str], None]
) -> tuple[Path, stand_in.StandIn]:
    """Returns the executable, which is in `folder`, and the library that it is linked to."""
    host_compiler()
    flags = [*_users_flags(program.nvcc_flags), *code_flags(arch)]
    nvcc = _nvcc()
    if _RELOCATABLE.search(" ".join(flags)):
        flags = [x for x in flags if x.lstrip("-") not in ("dc", "device-c")] + ["-rdc=true"]
    if not any(re.match(r"-O|--optimize", flag) for flag in flags):
        flags.append("-O2")  # Reference results on the host can take minutes without it.
    units = [_unit(path, folder / f"unit{number}") for number, path in enumerate(program.files)]
    (folder / "host.rsp").write_bytes(response_file(_host_flags(program)))

    def compiled(unit: Path) -> Path:
        output = unit.with_suffix(".o")
        command = [nvcc, *flags, f"-Xcompiler=@{folder}/host.rsp", "-c", str(unit)]
        code, log = run_tool([*command, "-o", output], TMPDIR=str(folder))
        if code:
            raise CompileError(log, remedy=_remedy(CompileError(log)))
        return output

    progress(f"compiling {', '.join(path.name for path in program.files)}")
    # The compilers must be gone before the pool waits for its threads.
    with ThreadPoolExecutor(cores()) as pool, interruptible():
        objects = list(pool.map(compiled, units))
    library = stand_in.build(stand_in.Needs(undefined_symbols(objects)), folder)
    linked = folder / "linked"
    (folder / "libcudart.so").symlink_to(library.path)
    # The wheels' nvcc does not find its own libcudadevrt.
    runtime = "-cudart=shared", f"-L{folder}", f"-L{Path(nvcc).parents[1] / 'lib'}"
    code, log = run_tool([nvcc, *objects, *runtime, *flags, "-o", linked], TMPDIR=str(folder))
    if code:
        causes = [x[0] for x in _LINK_ERROR.finditer(log)]
        shown = "\n".join(list(dict.fromkeys(causes))[:3]) or log.strip()[:1000]
        remedy = "Give all of its source files, and its libraries as in --nvcc-flag=-lgomp"
        raise LayoutError(f"the program does not link:\n{shown}\n{remedy}")
    # Some programs find their data by their own name.
    (folder / "bin").mkdir()
    return linked.rename(folder / "bin" / program.files[0].stem), library


def arch_of(program: Program, given: Arch) -> Arch:
    """Unless the user has named a GPU, finds one that their own `-arch` or `-gencode` is for."""
    named = _TARGET.findall(" ".join(program.nvcc_flags)) if given.is_default else ()
    return fitting_arch([Target(int(number), suffix) for number, suffix in named], given)


def _nvcc() -> str:
    """Prefers the one on PATH, which the user's own build has, if its runtime is the stand-in's."""
    found = [find_nvcc(), *map(str, in_package("nvidia", "cu13/bin/nvcc"))]
    for nvcc in filter(None, found):
        if "release 13." in run_tool([nvcc, "--version"])[1]:
            return nvcc
    raise LayoutError(f"compiling a program needs the nvcc of CUDA 13 on PATH; or {_INSTALL}")


def _users_flags(given: Sequence[str]) -> Iterator[str]:
    words = (word for text in given for word in split_command(text))
    for word in words:
        # nvcc gives its arguments to a shell.
        if re.search(r"[$`;|&<>\n\0]", word):
            raise LayoutError(
                f"a shell would interpret the nvcc flag {quote(word)}; "
                "give a macro with -D, and a folder with -I"
            )
        if ours := _OURS.fullmatch(word):
            if not ours[2]:
                next(words, None)
        elif not _REPLACED_LIBRARY.fullmatch(word):
            yield word


def _host_flags(program: Program) -> Iterator[str]:
    """These reach the preprocessor in a file, and so pass no shell."""
    for define in program.defines:
        require(DEFINE.fullmatch(define), f"-D takes NAME or NAME=VALUE, not {quote(define)}")
        yield f"-D{define.strip()}"
    for folder in program.include:
        require(os.path.isdir(folder), f"-I names {folder}, which is no folder")
        yield f"-I{folder.absolute()}"
    yield from installed_headers()


def _unit(source: Path, stem: Path) -> Path:
    """Writes a file that includes the source, so that no shell sees the source's name."""
    require(os.path.isfile(source), f"there is no file {source}")
    require(
        source.suffix in SUFFIXES,
        f"{source} is not a source file ({', '.join(SUFFIXES)}); a program's arguments follow --",
    )
    path = os.fsencode(source.absolute())
    require(not re.search(rb'["\n]', path), f"nvcc cannot read {quote(str(source))}; rename it")
    (unit := stem.with_suffix(source.suffix)).write_bytes(b'#include "%s"\n' % path)
    return unit


def _remedy(error: CompileError) -> str:
    if error.missing_header:
        return header_remedy(error.missing_header, error.file or "", has_database=False)
    for flag in ("--extended-lambda", "--expt-relaxed-constexpr"):
        if flag in error.log:
            return f"Add --nvcc-flag={flag}"
    if re.search("Unresolved extern function|requires separate compilation", error.log):
        return "For separate compilation of device code, add --nvcc-flag=-rdc=true"
    return "If your build has flags such as -std=c++20, give them with --nvcc-flag"
