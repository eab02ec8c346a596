"""Links the PTX of files that nvcc has compiled separately (`-rdc`) into one module.

>>> caller = '''.extern .func f();
... .extern .global .u32 total;
... .visible .entry k() { call f; }'''
>>> print(linked([caller, ".visible .global .u32 total;\\n.visible .func f() { ret; }"]))
.visible .func f();
.visible .global .u32 total;
.visible .entry k() { call f; }
.visible .func f() { ret; }
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_NAME = re.compile(r"(?<![.%\w$])[A-Za-z_$][\w$]*")
_DECLARED = re.compile(
    r"\.(?:func\s*(?:\.attribute\([^)]*\)\s*)?(?:\([^)]*\))?|entry)\s*([\w$]+)"
    r"|\.(?:global|const|shared)\b[^;=]*?\s([A-Za-z_$][\w$]*)\s*[\[=;]"
)
_LINKAGE = re.compile(r"\.(visible|extern|weak|common)\b")
_FILE_NUMBER = re.compile(r"(\.file\s+|\.loc\s+|\binlined_at\s+)(\d+)")
_COMMENT = re.compile(r'("[^"\n]*")|//.*')
_HEADER = (".version", ".target", ".address_size")
# No file includes so many others.
_FILES_PER_MODULE = 100_000


class _Item(NamedTuple):
    """A directive outside any function. `name` is empty unless it declares something."""

    text: str
    name: str
    linkage: str
    is_function: bool

    @property
    def is_definition(self) -> bool:
        return self.text.endswith("}") if self.is_function else self.linkage != "extern"


def linked(modules: Sequence[str]) -> str:
    """A name that no module defines stays `.extern`. Of weak definitions, the first wins."""
    if len(modules) == 1:
        return modules[0]
    items: list[_Item] = []
    taken = {x.name for module in modules for x in _items(module) if x.linkage}
    for number, module in enumerate(modules):
        private = {x.name for x in _items(module) if x.name and not x.linkage}
        # The host finds kernels and variables by name, but nvcc has made those unique.
        renamed = {name: f"{name}${number}" for name in private & taken}
        taken |= private
        items += _items(_relocated(module, renamed, number * _FILES_PER_MODULE))
    defined = {x.name: x for x in reversed(items) if x.name and x.is_definition}
    defined |= {x.name: x for x in items if x.is_definition and x.linkage == "visible"}
    declared = {x.name: x for x in items if x.name and not x.is_definition}
    # ptxas wants each name declared before its use.
    prototypes = (
        x.text.replace(".extern", f".{defined[name].linkage}") if name in defined else x.text
        for name, x in declared.items()
        if x.is_function or name not in defined
    )
    kept = sorted((x for x in items if defined.get(x.name) is x), key=lambda x: x.is_function)
    header = {x.text.split()[0]: x.text for x in items if x.text.startswith(_HEADER)}
    rest = (x.text for x in items if not x.name and not x.text.startswith(_HEADER))
    return "\n".join([*header.values(), *prototypes, *(x.text for x in kept), *rest])


def _relocated(module: str, renamed: dict[str, str], first_file: int) -> str:
    module = _FILE_NUMBER.sub(lambda x: f"{x[1]}{int(x[2]) + first_file}", module)
    return _NAME.sub(lambda x: renamed.get(x[0], x[0]), module) if renamed else module


def _items(module: str) -> Iterator[_Item]:
    """Relies on nvcc's habit of starting each directive on a line of its own."""
    lines: list[str] = []
    depth = 0
    for line in _COMMENT.sub(r"\1", module).splitlines():
        if not (lines or line.strip()):
            continue
        lines.append(line)
        is_whole_line = len(lines) == 1 and line.lstrip().startswith((*_HEADER, ".file"))
        depth += 0 if is_whole_line else line.count("{") - line.count("}")
        if is_whole_line or (not depth and line.rstrip().endswith((";", "}"))):
            text, lines = "\n".join(lines).strip(), []
            is_debug = is_whole_line or text.startswith(".section")
            found, linkage = None if is_debug else _DECLARED.search(text), _LINKAGE.match(text)
            name = found[1] or found[2] if found else ""
            yield _Item(text, name, linkage[1] if linkage else "", bool(found and found[1]))
