"""Reads nvcc's flags, and keeps those that bear on the device code.

Flags come from specs, which must not be able to run or write anything. So no word of the user's is
handed to a compiler as it came: a flag is understood and spelt anew, or dropped, or refused.

>>> [str(x) for x in read_flags(["-O3 -std c++20 -DA=1,B -ccbin ./evil -o k.o"], Path())]
['--std=c++20', '-DA=1', '-DB']
"""

import os
import re
import shlex
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from layoutsmt.errors import LayoutError, located
from layoutsmt.files import MAX_TOML_CHARS, read_text
from layoutsmt.text import quote

DEFINE = re.compile(r"\s*([A-Za-z_]\w*(?:\([\w\s,.]*\))?)\s*(?:=([^\n\r\0]*))?", re.ASCII)
_MAX_OPTION_FILES = 64


def _names(table: str) -> dict[str, str]:
    """Maps each spelling, less its dashes, to the first of its group."""
    return {x.lstrip("-"): row.split("|")[0] for row in table.split() for x in row.split("|")}


# From `nvcc --help` of CUDA 13.0.
_SWITCHES = _names("""
--use_fast_math|use-fast-math --extended-lambda|expt-extended-lambda --device-debug|G --restrict
--extra-device-vectorization --extensible-whole-program|ewp --device-c|dc
--no-host-device-initializer-list|nohdinitlist --no-host-device-move-forward|nohdmoveforward
""")
_SETTINGS = _names("""
--std --ftz --prec-div --prec-sqrt --fmad --relocatable-device-code|rdc --dopt --ftemplate-depth
--Ofast-compile|Ofc --jump-table-density|jtd --device-stack-protector --maxrregcount
""")
_LISTS = _names("""
-D|define-macro -U|undefine-macro -I|include-path -isystem|system-include -include|pre-include
-arch|gpu-architecture|gencode|generate-code -optf|options-file -Xcompiler|compiler-options -Xcudafe
-Xptxas|ptxas-options
""")
# These steer only the output, the diagnostics, the host's code or the linker.
_DROPPED_SETTINGS = _names("""
o output-file odir output-directory MF dependency-output MT dependency-target-name x m machine
ccbin compiler-bindir arbin archiver-binary l library L library-path cudart cudadevrt O optimize
Xlinker linker-options Xarchive archive-options Xnvlink nvlink-options Xfatbin
t threads split-compile split-compile-extended keep-dir time fdevice-time-trace run-args
code gpu-code default-stream Werror diag-error diag-suppress diag-warn brief-diag
brief-diagnostics opt-info optimization-info ftemplate-backtrace-limit compress-mode frandom-seed
static-global-template-stub device-entity-has-hidden-visibility target-dir target-directory
""")
_DROPPED_SWITCHES = _names("""
c compile ptx cubin fatbin cuda link lib run shared dlink device-link dw device-w dlto lto
dlink-time-opt gen-opt-lto M MM MD MMD MP generate-dependencies-with-compile debug pg profile
generate-nonsystem-dependencies-with-compile generate-dependency-targets lineinfo generate-line-info
src-in-ptx source-in-ptx keep save-temps objtemp objdir-as-tempdir v verbose w disable-warnings
res-usage resource-usage expt-relaxed-constexpr allow-unsupported-compiler use-local-env no-compress
err-no display-error-number no-err-no no-display-error-number jobserver keep-device-functions
pthread pipe rdynamic pedantic static no-exceptions noeh no-device-link nodlink
""")
_NAMES = _SWITCHES | _SETTINGS | _LISTS
_JOINED = re.compile(r"-(isystem|[DUIlLOt](?!=))(.+)", re.DOTALL)
# nvcc forwards flags such as -fPIC to the host's compiler. The sources and objects go too.
_FOR_THE_HOST = re.compile(
    r"--?(W|forward-).*|-[fmg].*|[^-].*\.(cuh?|cc?|[ch]pp|cxx|h|o|obj|a|so[.\d]*)|([^-].*)?nvcc"
)
_HOST_TYPES = re.compile(r"-f(no-)?((un)?signed-char|short-(enums|wchar)|pack-struct(=\d+)?)")
_HOST_PREPROCESSOR = re.compile(r"-([DUI]|isystem|include$)")
_SEVERAL = re.compile(r"""\s['"]?--?[A-Za-z]|^[\s'"]|^-[\w-]+\s|^$""")
_ITEM = re.compile(r'(?:\\,|"[^"]*"|[^,])+')


class Flag(NamedTuple):
    """A flag in one spelling. Its paths are absolute, and an `-arch` is such as `sm_90a`."""

    name: str
    value: str = ""

    def __str__(self) -> str:
        return self.name + "=" * (bool(self.value) and len(self.name) > 2) + self.value


def read_flags(words: Sequence[str], folder: Path, *, is_split: bool = False) -> list[Flag]:
    """Paths start at `folder`. Unless a shell has split them, a word may hold several flags."""
    if not (isinstance(words, list | tuple) and all(isinstance(x, str) for x in words)):
        raise LayoutError(f"give nvcc's flags as a list of strings, not {quote(words)}")
    flags: list[Flag] = []
    rest, files = deque((word, is_split) for word in words), 0
    while rest:
        word, is_whole = rest.popleft()
        if not is_whole and _SEVERAL.search(word):
            rest.extendleft((x, True) for x in reversed(split_command(word)))
            continue
        name, value = _recognised(word)
        if value is None:
            if not rest:
                raise LayoutError(f"the nvcc flag {quote(word)} needs a value")
            value = rest.popleft()[0]
        if name and re.search(r"[\0\n\r\ud800-\udfff]", value):
            raise LayoutError(f"the value {quote(value)} of {name} must be text on one line")
        if name == "-optf":
            for path in reversed([folder / x for x in _items(value)]):
                if (files := files + 1) > _MAX_OPTION_FILES:
                    raise LayoutError(f"over {_MAX_OPTION_FILES} options files; do they nest?")
                with located(path):
                    held = split_command(read_text(path, MAX_TOML_CHARS))
                rest.extendleft((x, True) for x in reversed(held))
        elif name == "-Xcompiler":
            rest.extendleft((x, True) for x in reversed(list(_of_the_host(value))))
        elif name:
            flags += _kept(name, value, folder)
    return flags


def with_absolute_paths(words: Sequence[str], folder: Path) -> list[str]:
    """Returns flags that mean the same in any folder."""
    return [str(flag).replace(",", "\\,") for flag in read_flags(words, folder)]


def values(flags: Iterable[Flag], name: str) -> list[str]:
    return [flag.value for flag in flags if flag.name == name]


def device_options(flags: Iterable[Flag]) -> list[Flag]:
    """Returns the flags that are not the preprocessor's. Of each setting, the last one counts."""
    return list({x.name: x for x in flags if x.name not in _LISTS.values()}.values())


def split_command(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise LayoutError(f"cannot split the flags {quote(text)}: {str(error).lower()}") from None


def _recognised(word: str) -> tuple[str, str | None]:
    """Returns the flag's name, or "" to drop it, and its value, or None if that comes next."""
    key, equals, value = word.lstrip("-").partition("=")
    if word.startswith("@"):
        return "-optf", word[1:]
    if _HOST_TYPES.fullmatch(word):
        return word, ""
    if word.startswith("-"):
        if not equals and (key in _SWITCHES or key in _DROPPED_SWITCHES):
            return _SWITCHES.get(key, ""), ""
        if key in _SETTINGS or key in _LISTS or key in _DROPPED_SETTINGS:
            return _NAMES.get(key, ""), value if equals else None
        if (joined := _JOINED.fullmatch(word)) and (joined[1] not in "Ot" or joined[2].isdigit()):
            return _LISTS.get(joined[1], ""), joined[2]
    if word.startswith("-Wp,"):
        return "-Xcompiler", word
    if _FOR_THE_HOST.fullmatch(word):
        return "", ""
    raise LayoutError(
        f"unknown nvcc flag {quote(word)}, which may change the device code; leave it out, "
        "or trace the output of your own nvcc --ptx -lineinfo"
    )


def _kept(name: str, value: str, folder: Path) -> list[Flag]:
    match name:
        case "-D" | "-U":
            # nvcc splits at commas. If the pieces are not macros, they were meant as one.
            for macros in (_items(value), [value.replace("\\,", ",")]):
                if macros and all(map(DEFINE.fullmatch, macros)):
                    return [Flag(name, x.lstrip()) for x in macros]
        case "-I" | "-isystem" | "-include":
            paths = {x: folder.absolute() / x for x in (x.strip('"') for x in _items(value))}
            # A file that is not here is looked for in the include folders.
            return [
                Flag(name, x if name == "-include" and not os.path.isfile(path) else str(path))
                for x, path in paths.items()
            ]
        case "-arch":
            virtual = re.findall(r"(?:^|arch=)\W*(?:sm|compute|lto)_(\d+[af]?)\b", value)
            if virtual or value in ("native", "all", "all-major"):
                return [Flag(name, f"sm_{x}") for x in virtual]
        case "-Xcudafe":
            if all(re.match(r"\W*(diag_|display_error)|\w+$", x) for x in _items(value)):
                return []
        case "-Xptxas":
            levels = re.findall(r"(?:-O|opt-level)[=, ]?([0-3])\b", value)
            limits = re.findall(r"maxrregcount[=, ](\d+)", value)
            return [Flag(name, f"-O{x}") for x in levels] + [
                Flag("--maxrregcount", x) for x in limits
            ]
        case "--device-c":
            return [Flag("--relocatable-device-code", "true")]
        case _ if name not in _SETTINGS.values() or re.fullmatch(r"[\w+]+", value, re.ASCII):
            return [Flag(name, value)]
    raise LayoutError(f"the nvcc flag {name} cannot take {quote(value)}")


def _of_the_host(value: str) -> Iterator[str]:
    """Yields those of the host compiler's flags that device code sees, as flags of nvcc."""
    words = (x for item in _items(value.strip("\"'")) for x in split_command(item))
    for word in words:
        if _HOST_TYPES.fullmatch(word):
            yield word
        elif found := _HOST_PREPROCESSOR.match(word):
            yield from (found[0], (word[found.end() :] or next(words, "")).replace(",", "\\,"))
        elif re.match(r"@|--?(i[a-z]|nostdinc|(un)?define-macro)", word):
            raise LayoutError(f"-Xcompiler {quote(word)} is not supported; use -I, -include or -D")


def _items(value: str) -> list[str]:
    return [item.replace("\\,", ",") for item in _ITEM.findall(value)]
