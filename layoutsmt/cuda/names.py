"""Finds a kernel of a PTX module by the name that its author gave it.

>>> select(entries(".entry _ZN2ns4gemmILi32EEEvPf() {}"), "gemm").signature
'ns::gemm<32>(float*)'
"""

import ctypes
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from layoutsmt.errors import LayoutError
from layoutsmt.text import quote

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_LISTED = 20
_SHORT_CHARS = 120
_HANDLE = re.compile(r"\s*([\w$]*@[0-9a-f]{8})\b")


@dataclass(frozen=True, slots=True)
class KernelEntry:
    """A kernel's names: its `symbol` in the PTX, and its C++ `signature`, `a::b<32>(float*)`."""

    symbol: str
    signature: str

    @property
    def name(self) -> str:
        return split_signature(self.signature)[0]

    @property
    def stem(self) -> str:
        """The name without its namespaces and template arguments."""
        if self.signature != self.symbol or not self.symbol.startswith("_Z"):
            return self.name.partition("<")[0].rpartition("::")[2]
        # A symbol that could not be demangled starts with its names, each after its length.
        stem, rest = "", self.symbol[2:].lstrip("N")
        while length := re.match(r"L?(\d{1,4})", rest):
            end = length.end() + int(length[1])
            stem, rest = rest[length.end() : end], rest[end:]
        return stem

    @property
    def may_be_instance(self) -> bool:
        """Whether it is of a template, or has a symbol that could not be demangled."""
        return "<" in self.name or self.signature.startswith("_Z")

    @property
    def handle(self) -> str:
        """A short name such as `gemm@3fa9c2d1`, which lasts as long as the signature does."""
        return f"{self.stem}@{hashlib.sha256(self.signature.encode()).hexdigest()[:8]}"

    def is_called(self, wanted: str) -> bool:
        """Matches a name, which may leave out namespaces, template arguments and parameters."""
        forms = (self.signature, self.name, self.name.partition("<")[0])
        plain = _plain(wanted)
        if any(f"::{_plain(form)}".endswith(f"::{plain}") for form in forms):
            return True
        spelt = "".join(f"{len(name)}{name}" for name in plain.split("::"))
        return plain.rpartition("::")[2] == self.stem and spelt in self.signature


def entries(ptx: str) -> list[KernelEntry]:
    symbols = dict.fromkeys(_ENTRY.findall(_COMMENT.sub("", ptx)))
    return [KernelEntry(symbol, demangled(symbol)) for symbol in symbols]


def select(
    known: Sequence[KernelEntry], wanted: str | None, templates: Sequence[str] = ()
) -> KernelEntry:
    """Picks one kernel. The error also lists `templates`, which have no code yet."""
    found = list(known)
    if wanted is not None:
        found = exactly(known, wanted) or [x for x in known if x.is_called(wanted)]
    if len(found) == 1:
        return found[0]
    if not (listed := choices(found or known, known, () if found else templates)):
        raise LayoutError("there is no kernel (a __global__ function, or .entry in PTX)")
    if wanted is None:
        cause = "choose a kernel by name, from"
    elif found:
        cause = f"{quote(wanted)} names several kernels; choose one of"
    else:
        cause = f"unknown kernel {quote(wanted)}; choose one of"
    raise LayoutError("\n  ".join([f"{cause}:", *listed]))


def exactly(known: Sequence[KernelEntry], wanted: str) -> list[KernelEntry]:
    """Returns the kernels with this very symbol, handle, signature or name, but for spaces."""
    if handle := _HANDLE.match(wanted):
        return [x for x in known if x.handle == handle[1]]
    text = "".join(wanted.strip().removeprefix("void ").split())
    return [x for x in known if x.symbol == text] or [
        x for x in known if text in (x.signature.replace(" ", ""), x.name.replace(" ", ""))
    ]


def choices(
    offered: Sequence[KernelEntry], known: Sequence[KernelEntry], templates: Sequence[str]
) -> list[str]:
    """Lists names that each select one of `known`. Too many are grouped by their templates."""
    stems = Counter(x.stem for x in offered)
    is_grouped = len(offered) > _LISTED and len(stems) > 1
    signatures = Counter(x.signature for x in known)
    listed = []
    for entry in offered:
        if is_grouped and (count := stems[entry.stem]) > 1:
            listed.append(f"{entry.stem}, which names {count} kernels: give it to list them")
        elif signatures[entry.signature] > 1:
            listed.append(entry.symbol)
        else:
            is_long = len(entry.signature) > _SHORT_CHARS
            listed.append(f"{entry.handle}  " * is_long + entry.signature)
    listed += [f"{name}<...>, a template: give its arguments too" for name in templates]
    return list(dict.fromkeys(listed))


def split_signature(text: str) -> tuple[str, str]:
    """Returns the name, and the bracketed parameters if there are any."""
    depth = 0
    for at in reversed(range(len(text)) if text.endswith(")") else ()):
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            return text[:at], text[at:]
    return text, ""


def _plain(name: str) -> str:
    """Drops spaces, `const` and integer suffixes, in which spellings of one name can differ."""
    name = re.sub(r"\bconst\b|(?<=\d)[uUlL]+\b(?=\s*[,>])", "", name)
    return "".join(name.split()).removeprefix("::")


def demangled(symbol: str) -> str:
    """Demangles with libstdc++. Where that is absent, as on macOS, the symbol stands as it is."""
    # With -rdc, a static function's symbol starts with its file's id, after the id's length.
    if found := re.match(r"__nv_static_(\d{1,4})_", symbol):
        symbol = symbol[found.end() + int(found[1]) + 1 :]
    if not symbol.startswith("_Z"):
        return symbol
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return symbol
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    if not (text := demangle(symbol.encode(), None, None, None)):
        return symbol
    signature = ctypes.string_at(text).decode()
    runtime.free(ctypes.c_void_p(text))
    return signature.removeprefix("void ").replace("(anonymous namespace)::", "")
