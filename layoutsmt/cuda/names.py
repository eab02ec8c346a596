"""Finds a kernel of a PTX module by the name that its author gave it.

>>> select(entries(".entry _ZN2ns4gemmILi32EEEvPf() {}"), "gemm").signature
'ns::gemm<32>(float*)'
"""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass

from layoutsmt.errors import LayoutError
from layoutsmt.text import quote

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_LISTED, _LISTED_CHARS = 20, 160


@dataclass(frozen=True, slots=True)
class KernelEntry:
    """A kernel's names: its `symbol` in the PTX, and its C++ `signature`, `a::b<32>(float*)`."""

    symbol: str
    signature: str

    @property
    def name(self) -> str:
        return split_signature(self.signature)[0]

    def is_called(self, wanted: str) -> bool:
        """Matches a name, which may leave out namespaces, template arguments and parameters."""
        forms = (self.signature, self.name, self.name.partition("<")[0])
        plain = _plain(wanted)
        if any(f"::{_plain(form)}".endswith(f"::{plain}") for form in forms):
            return True
        # A symbol that could not be demangled still spells each name after its length.
        return self.signature == self.symbol and f"{len(plain)}{plain}" in self.symbol


def entries(ptx: str) -> list[KernelEntry]:
    symbols = dict.fromkeys(_ENTRY.findall(_COMMENT.sub("", ptx)))
    return [KernelEntry(symbol, demangled(symbol)) for symbol in symbols]


def select(
    known: Sequence[KernelEntry], wanted: str | None, templates: Sequence[str] = ()
) -> KernelEntry:
    """Picks one kernel. The error also lists `templates`, which have no code yet."""
    found = list(known)
    if wanted is not None:
        exact = [x for x in known if wanted.strip() in (x.symbol, x.name)]
        found = exact or [x for x in known if x.is_called(wanted)]
    if len(found) == 1:
        return found[0]
    choices = [x.signature[:_LISTED_CHARS] for x in found or known]
    if not found:
        choices += [f"{name}<...>, a template: give its arguments too" for name in templates]
    if not choices:
        raise LayoutError("there is no kernel (a __global__ function, or .entry in PTX)")
    if wanted is None:
        cause = "choose a kernel by name, from"
    elif found:
        cause = f"{quote(wanted)} names several kernels; choose one of"
    else:
        cause = f"unknown kernel {quote(wanted)}; choose one of"
    more = [f"and {len(choices) - _LISTED} more"] if len(choices) > _LISTED else []
    raise LayoutError("\n  ".join([f"{cause}:", *choices[:_LISTED], *more]))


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
