"""Compiles a user's source with NVRTC, and caches the outcome while its headers stay as they were.

NVRTC does not list the files that it read, and finding them takes longer than a small kernel's
compile. So only a slow compile is cached, and the files are found after it.
"""

import json
import os
import time
from collections.abc import Mapping, Sequence
from functools import partial

from layoutsmt.cuda.bindings import cuda_module
from layoutsmt.cuda.cache import recall, remember
from layoutsmt.cuda.compile import CompileError, compile_ptx, nvrtc_version
from layoutsmt.cuda.flags import Flag, device_options, values
from layoutsmt.cuda.headers import include_folders
from layoutsmt.cuda.includes import headers_digest
from layoutsmt.errors import LayoutError

_SLOW_NS = 500_000_000
# NVRTC takes the other device options as nvcc does, or refuses the code that needs them.
_ONLY_IN_NVCC = ("-f", "--no-host-device-", "--ftemplate-depth")


def compile_with_nvrtc(
    text: str, name: str, arch: str, flags: Sequence[Flag], headers: Mapping[str, str]
) -> str:
    """`name` is the file name of `text`, and `headers` gives the text of some includes."""
    options = ["--device-int128", *(str(x) for x in flags if x.name in ("-D", "-U"))]
    for flag in device_options(flags):
        if flag.name.startswith(_ONLY_IN_NVCC):
            raise LayoutError(f"NVRTC has nothing like {flag}; put nvcc on PATH")
        if flag.name != "--extended-lambda":
            options.append(str(flag))
    folders = [*values(flags, "-I"), *values(flags, "-isystem"), *map(str, include_folders())]
    options += [f"-I{x}" for x in folders]
    key = nvrtc_version(), _library(), text, name, arch, json.dumps([options, headers])
    digest = partial(headers_digest, text, folders, headers, time.time_ns())
    start_ns = time.monotonic_ns()
    known, ptx, log = json.loads(recall(key) or "[null, null, null]")
    if not (known and known == digest()):
        try:
            ptx, log = _compile(text, name, arch, options, headers), None
        except CompileError as error:
            if not error.places:  # The source is not to blame: memory may have run out.
                raise
            # A refusal is cached too, since host code meets one before each use of nvcc.
            log = error.log
        if time.monotonic_ns() - start_ns > _SLOW_NS and (known := digest()):
            remember(key, json.dumps([known, ptx, log]))
    if log:
        raise CompileError(log)
    return str(ptx)


def _compile(
    text: str, name: str, arch: str, options: Sequence[str], headers: Mapping[str, str]
) -> str:
    try:
        return compile_ptx(text, arch, name, options, headers)
    except CompileError as error:
        if error.missing_header or error.has_host_code:
            raise
    # nvcc's implicit cuda_runtime.h is slower to compile than most kernels, so it comes second.
    return compile_ptx(text, arch, name, [*options, "--pre-include=cuda_runtime.h"], headers)


def _library() -> str:
    """Tells apart the builds of NVRTC that have one version."""
    path = cuda_module("pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path or os.devnull
    return f"{path} {os.stat(path).st_mtime_ns}"
