"""Prints a launch as the `layoutsmt trace` command that repeats it.

>>> from layoutsmt.hardware.arch import arch
>>> from layoutsmt.layout.dtype import dtype
>>> indices = Generated(dtype("i32"), (8,), 0, ((3, -1),))
>>> run = KernelRun(name="k", file=Path("k.cu"), block=(32,), args=(indices, 8))
>>> print(trace_command(run, arch("sm_80"), Path("src")))
layoutsmt trace src/k.cu --arch sm_80 --block 32 --arg 'i32[8]=0 with [3]=-1' --arg 8
"""

import shlex
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from layoutsmt.cuda.flags import with_absolute_paths
from layoutsmt.errors import require
from layoutsmt.hardware.arch import Arch
from layoutsmt.ir.kernel import (
    Described,
    Generated,
    KernelRun,
    Labelled,
    Mapped,
    PointerTo,
    Struct,
    Typed,
)
from layoutsmt.ir.keys import ARCH_KEY, declared_keys
from layoutsmt.ir.options import options


def trace_command(run: KernelRun, arch: Arch, folder: Path) -> str:
    """Returns a line for a shell in the current directory. The run's paths start at `folder`."""
    require(not run.symbols, "a launch with symbols has no command; give them values first")
    blank = KernelRun(name=run.name, file=run.file)
    stated = {key.name: x for x, key in options(KernelRun).items() if key.metavar}
    flags = run.nvcc_flags if folder == Path() else with_absolute_paths(run.nvcc_flags, folder)
    values: dict[str, Iterable[object]] = {
        "arch": [None if arch.is_default else arch.target],
        "kernel": [run.kernel],
        "include": [folder / x for x in run.include],
        "defines": run.defines,
        "nvcc_flags": flags,
        "compile_commands": [run.compile_commands and folder / run.compile_commands],
        "grid": [None if run.grid == blank.grid else _listed(run.grid)],
        "block": [run.block and _listed(run.block)],
        "cluster": [run.cluster and _listed(run.cluster)],
        "only_blocks": _ranges(run.only_blocks or ()),
        "args": [_text(x, folder) for x in run.args],
        "variables": [f"{name}={_text(x, folder)}" for name, x in run.variables.items()],
        **{k: [getattr(run, x)] for k, x in stated.items() if getattr(run, x) != getattr(blank, x)},
    }
    words = ["layoutsmt", "trace", _path(folder / run.file)]
    for key in (ARCH_KEY, *declared_keys(KernelRun)):
        for text in (str(x) for x in values.get(key.name, ()) if x is not None):
            is_joined = key.name == "nvcc_flags"
            words += [f"{key.flags[0]}={text}"] if is_joined else [key.flags[0], text]
    return shlex.join(words)


def _path(path: Path) -> str:
    """Keeps a path from being read as a flag, a label, a struct or a pointer."""
    text = str(path)
    is_plain = text[0] not in "-{& " and not {"=", ":"} & set(text)
    return text if is_plain or path.is_absolute() else f"./{text}"


def _listed(numbers: Iterable[object]) -> str:
    return ",".join(map(str, numbers))


def _ranges(numbers: Iterable[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(sorted(numbers)), lambda x: x[1] - x[0]):
        first, *rest = (number for _, number in run)
        yield f"{first}..{rest[-1]}" if rest else str(first)


def _text(described: Described, folder: Path) -> str:
    match described:
        case Generated(kind, shape, fill, entries):
            text = f"{kind.name}[{_listed(shape)}]"
            if fill is not None:
                text += f"={fill.start}..{fill.stop - 1}" if isinstance(fill, range) else f"={fill}"
            return text + " with" * bool(entries) + "".join(f" [{at}]={x}" for at, x in entries)
        case Typed(kind, value):
            return f"{kind.name}({value})"
        case Mapped(array, box, swizzle_bytes, keywords):
            given = {"box": box, "swizzle": swizzle_bytes, **keywords}
            words = (
                f"{name}=[{_listed(x)}]" if isinstance(x, tuple) else f"{name}={_plain(x)}"
                for name, x in given.items()
                if x is not None
            )
            return f"tensormap({_text(array, folder)}, {', '.join(words)})"
        case Struct(fields):
            texts = [_text(x, folder) for x in fields]
            # Written out, a long C array would be past the limit on an argument's length.
            if len(texts) > 2 and len(set(texts)) == 1:
                return f"{{{texts[0]}}} * {len(texts)}"
            return f"{{{', '.join(texts)}}}"
        case PointerTo(target, element):
            pointee = target if isinstance(target, str) else f"({_text(target, folder)})"
            return f"&{pointee}" + f"[{element}]" * (element != 0)
        case Labelled(label, inner):
            return f"{label} = {_text(inner, folder)}"
        case Path():
            return _path(folder / described)
    return str(described)


def _plain(value: object) -> object:
    return int(value) if isinstance(value, bool) else value
