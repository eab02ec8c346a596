"""Compiles device code with the toolkit's nvcc. Host code is parsed, and never built or run.

The source is preprocessed on every run, and that text is both the cache's key and what is compiled.
So no edit, new header or include path can give a stale result.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from layoutsmt.cuda.cache import cached
from layoutsmt.cuda.compile import CompileError, target_number
from layoutsmt.cuda.flags import Flag, device_options, values
from layoutsmt.cuda.host_code import without_host_errors
from layoutsmt.cuda.libraries import installed_headers
from layoutsmt.errors import LayoutError

STUB_NAME = "layoutsmt_unit.cu"
LEFT_OUT = "// Left out host code that does not compile: "
_LIMIT_S = 600
# A compiler stops at 100 errors, so emptying the functions with those may bring out more.
_ROUNDS = 4
_INCIDENTAL = re.compile(r'[^\s"]*tmpxft_\w+-\d+|#\$ (LD_LIBRARY_)?PATH=.*')
# Written as Latin-1, the compiler's bytes stay as they are.
_BYTES = "latin-1"


def compile_with_nvcc(
    nvcc: str, unit: str, arch: str, flags: Sequence[Flag], own: Path | None
) -> str:
    """Looks for headers in the flags' folders, the toolkit, `own`, and then installed packages."""
    options = ["-lineinfo", "--expt-relaxed-constexpr", f"-arch=compute_{target_number(arch)}"]
    for flag in device_options(flags):
        options.append(str(flag) if flag.name.startswith("--") else f"-Xcompiler={flag}")
    # These name the tools, their versions and their flags.
    steps = _run(nvcc, ["--dryrun", "--ptx", *options, STUB_NAME], {STUB_NAME: b""})[1]
    # Unlike a compile, `nvcc -E` leaves out the macros of a suffix, such as that of sm_90a.
    words = re.findall(r"-D__CUDA_ARCH_(?:FEAT|SPECIFIC|FAMILY)[\w=]*", steps)
    words += [x.name + x.value for x in flags if x.name in ("-D", "-U", "-I", "-isystem")]
    if own and os.path.realpath(own) not in map(os.path.realpath, values(flags, "-I")):
        words.append(f"-idirafter{own}")

    def expanded(words: Sequence[str]) -> str:
        files = {STUB_NAME: unit.encode(errors="replace"), "host.rsp": response_file(words)}
        return _run(nvcc, ["-E", *options, "-Xcompiler=@host.rsp", STUB_NAME], files)[0]

    try:
        text = expanded(words)
    except CompileError as error:
        if not error.missing_header:
            raise
        text = expanded([*words, *installed_headers()])
    key = nvcc, *options, _INCIDENTAL.sub("", steps), text
    return cached(key, lambda: _past_host_errors(nvcc, options, text))


def response_file(words: Iterable[str]) -> bytes:
    """nvcc passes its arguments through a shell, so the user's go to gcc in a file."""
    return os.fsencode("\n".join(re.sub(r"""([\s'"\\])""", r"\\\1", word) for word in words))


def _past_host_errors(nvcc: str, options: Sequence[str], text: str) -> str:
    first: CompileError | None = None
    for rounds_left in reversed(range(_ROUNDS)):
        try:
            ptx = _run(nvcc, ["--ptx", *options, "unit.cup"], {"unit.cup": text.encode(_BYTES)})[0]
            break
        except CompileError as error:
            if first and "does not support exception handling" in error.log:
                raise first from None  # A function that was emptied is the device's after all.
            places = [(file.encode().decode(_BYTES), line) for file, line in error.places]
            rest = without_host_errors(text, places)
            if rest == text or not rounds_left:
                raise
            text, first = rest, first or error
    left_out = f"\n{LEFT_OUT}{first.errors[0]}\n" if first else ""
    return ptx.encode(_BYTES).decode(errors="replace") + left_out


def _run(nvcc: str, arguments: Sequence[str], files: dict[str, bytes]) -> tuple[str, str]:
    """Runs nvcc in a new folder that holds these files. Returns its output file and its log."""
    with TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        try:
            done = subprocess.run(
                [os.path.abspath(nvcc), *arguments, "-o", "output"],
                cwd=folder,
                env=_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LIMIT_S,
            )
        except subprocess.TimeoutExpired:
            raise LayoutError(f"nvcc took more than {_LIMIT_S} s; trace its PTX instead") from None
        except OSError as error:
            raise LayoutError(f"cannot run {nvcc}: {error.strerror}") from None
        log = (done.stdout + done.stderr).decode(errors="replace").replace(folder, "")
        if done.returncode:
            raise CompileError(log)
        output = Path(folder, "output")
        return output.read_bytes().decode(_BYTES) if output.exists() else "", log


def _environment() -> dict[str, str]:
    """Asks for messages in English, and keeps relative include paths valid in another folder."""
    environment = {**os.environ, "LC_ALL": "C"}
    for name in ("CPATH", "CPLUS_INCLUDE_PATH"):
        if folders := environment.get(name):
            environment[name] = os.pathsep.join(map(os.path.abspath, folders.split(os.pathsep)))
    return environment
