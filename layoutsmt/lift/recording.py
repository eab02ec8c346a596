"""Keeps every shared access of a run, as tables of addresses by step and thread.

Finds a shared array's type and extents in CUDA, since PTX declares only its bytes.

This is a search of the text, not a parse. Its caller holds the answer against the array's size,
and a wrong one could only make a spec harder to read: the addresses come from the trace.

Groups a run's shared accesses by source line, and the groups into buffers.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from layoutsmt.cuda.names import demangled
from layoutsmt.errors import LayoutError
from layoutsmt.expr.evaluate import Array
from layoutsmt.hardware.banks import BANK_BYTES, WARP_LANES, WAVEFRONT_BYTES
from layoutsmt.integers import ceil_div
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.notation.python_expr import ExprReader
from layoutsmt.ptx.syntax import Variable
from layoutsmt.sim import Location, SharedAccess, Site
from layoutsmt.sim.lanes import Dim3
from layoutsmt.tracing.launch import Finished

MAX_RECORDED = 1 << 20
IDLE = -1
# Each step is compared with every other.
_MAX_COMPARED = 512


class Recording:
    """An observer. A warp's steps are its successive executions of one instruction."""

    def __init__(self) -> None:
        self.locations: dict[Site, Location | None] = {}
        self._rows: dict[Site, dict[Dim3, dict[int, bytearray]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(bytearray))
        )
        self._count = 0

    def __call__(self, access: SharedAccess) -> None:
        self._count += 1
        if self._count > MAX_RECORDED:
            raise LayoutError(
                f"a spec is recovered from at most {MAX_RECORDED} shared accesses; "
                "run fewer blocks, or a smaller problem"
            )
        row = np.full(WARP_LANES, IDLE, np.int32)
        row[access.lanes] = access.addresses
        self.locations[access.site] = access.location
        self._rows[access.site][access.block][access.warp] += row.tobytes()

    def table(self, site: Site, threads: int) -> Array:
        """Byte addresses by step and thread, over all blocks. No step repeats another."""
        steps: dict[bytes, Array] = {}
        for warps in self._rows[site].values():
            rows = {warp: np.frombuffer(data, np.int32) for warp, data in warps.items()}
            count = max(map(len, rows.values())) // WARP_LANES
            table = np.full((count, ceil_div(threads, WARP_LANES), WARP_LANES), IDLE, np.int32)
            for warp, data in rows.items():
                table[: len(data) // WARP_LANES, warp] = data.reshape(-1, WARP_LANES)
            steps |= {step.tobytes(): step for step in table.reshape(count, -1)[:, :threads]}
        whole = np.array(list(steps.values()), np.int64)
        # Wider accesses are served in phases that depend on which lanes take part.
        return _without_parts(whole) if site.width_bytes <= BANK_BYTES else whole


def _without_parts(table: Array) -> Array:
    """Drops each step that is another with fewer lanes, as at a ragged edge: it costs no more."""
    if len(table) > _MAX_COMPARED:
        return table
    kept = [np.count_nonzero(((table == x) | (x == IDLE)).all(axis=1)) == 1 for x in table]
    return table[kept]


_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONSTANT = re.compile(r"#\s*define\s+(\w+)[ \t]+(.+)|\bconst(?:expr)?\b[\w \t]*?(\w+)\s*=([^;]+);")
_SHARED = re.compile(r"\b__shared__\b([^;]{0,500});")
_QUALIFIER = re.compile(r"\b(?:__align__|alignas)\s*\([^)]*\)|\b(?:volatile|static)\b")
_TEMPLATE = re.compile(r"\btemplate\s*<([^<>]*)>[^;{}]{0,500}?\b(?!__)(\w+)\s*\(")


class Declaration(NamedTuple):
    """None stands for what could not be read."""

    dtype: DType | None
    extents: tuple[int | None, ...]


def declarations(
    text: str, variable: str, kernel: str, defines: Sequence[str]
) -> Iterator[Declaration]:
    """`variable` is such as `f(int)::tile`, and `kernel` such as `transpose<32, float>`."""
    owner, _, name = variable.rpartition("::")
    text = _COMMENT.sub("", text)
    words = {key.strip(): value for key, _, value in (x.partition("=") for x in defines)}
    for match in _CONSTANT.finditer(text):
        words.setdefault(match[1] or match[3], match[2] or match[4])
    words |= _template_arguments(text, kernel)
    values: dict[str, int] = {}
    for word in [*words, *words]:  # Twice, since template arguments come last.
        if (value := _value(words[word], values)) is not None:
            values[word] = value
    array = re.compile(rf"\b{re.escape(name)}\s*((?:\[[^\]]*\]\s*)+)")
    for statement in _SHARED.findall(_body(text, owner)):
        if found := array.search(statement):
            kind = (_QUALIFIER.sub("", statement).split() or [""])[0]
            extents = re.findall(r"\[([^\]]*)\]", found[1])
            yield Declaration(
                _dtype(words.get(kind, kind)), tuple(_value(x, values) for x in extents)
            )


def _body(text: str, function: str) -> str:
    """Other functions may have arrays of the same name. With no definition, all the text."""
    name = re.split(r"[<(]", function)[0].rpartition("::")[2]
    found = name and re.search(rf"\b{re.escape(name)}\s*\([^;{{}}]*\{{", text)
    if not found:
        return text
    depth = 1
    for brace in re.finditer(r"[{}]", rest := text[found.end() :]):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return rest[: brace.start()]
    return rest


def _template_arguments(text: str, kernel: str) -> dict[str, str]:
    name, _, arguments = kernel.removesuffix(">").partition("<")
    for parameters, function in _TEMPLATE.findall(text):
        if function == name.rpartition("::")[2]:
            names = ((x.partition("=")[0].split() or [""])[-1] for x in parameters.split(","))
            return dict(zip(names, arguments.split(","), strict=False))
    return {}


def _value(text: str, values: Mapping[str, int]) -> int | None:
    with suppress(LayoutError):
        value = ExprReader(values).read(re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text.strip()))
        return value if isinstance(value, int) else None
    return None


def _dtype(name: str) -> DType | None:
    with suppress(LayoutError):
        return dtype(name)
    return None


_SHORTEST_ROW_BYTES = 32
_UNNAMED = Variable("shared", "shared", "b8", 0, 1)


@dataclass(frozen=True, slots=True)
class Copies:
    """The instructions of one spelling that one line became, with the table of each."""

    location: Location | None
    sites: tuple[Site, ...]
    tables: tuple[Array, ...] = field(repr=False)

    @property
    def site(self) -> Site:
        return self.sites[0]

    @property
    def span(self) -> range:
        used = np.concatenate([table[table != IDLE] for table in self.tables])
        return range(int(used.min()), int(used.max()) + self.site.width_bytes)

    @property
    def place(self) -> str:
        return str(self.location or f"PTX line {self.site.line}")


@dataclass(frozen=True, slots=True)
class Tile:
    """A row-major array. `is_declared` says that the source has these very extents."""

    name: str
    base: int
    dtype: DType
    shape: tuple[int, ...]
    is_declared: bool
    accesses: tuple[Copies, ...]


def find_tiles(finished: Finished, recording: Recording) -> Iterator[Tile]:
    starts = finished.shared_starts
    for variables, accesses in _joined(_by_variable(finished, recording, starts), starts):
        names = (demangled(variable.name).rpartition("::")[2] for variable in variables)
        name = re.sub(r"\W", "_", "_and_".join(names))[:40]
        first, last = variables[0], variables[-1]
        if first.count == 0:
            yield from _regions(name, accesses)
            continue
        ends = (starts.get(last, 0) + last.size_bytes, *(x.span.stop for x in accesses))
        span = range(starts[first], max(ends))
        declared = _declared(finished, first, name, span, accesses) if first is last else None
        yield declared or _guessed(name, span, accesses)


def _joined(
    owned: dict[Variable, list[Copies]], starts: dict[Variable, int]
) -> list[tuple[list[Variable], list[Copies]]]:
    """Arrays that one instruction reaches across, as when pointers swap, must share a layout."""
    groups: list[tuple[list[Variable], list[Copies]]] = []
    for variable in sorted(owned, key=lambda item: starts.get(item, 0)):
        if not groups or max(x.span.stop for x in groups[-1][1]) <= starts.get(variable, 0):
            groups.append(([], []))
        groups[-1][0].append(variable)
        groups[-1][1].extend(owned[variable])
    return groups


def _by_variable(
    finished: Finished, recording: Recording, starts: dict[Variable, int]
) -> dict[Variable, list[Copies]]:
    groups: dict[tuple[Variable, object, object], list[tuple[Site, Array]]] = defaultdict(list)
    for site in sorted(recording.locations, key=lambda site: site.line):
        table = recording.table(site, math.prod(finished.block))
        if (table != IDLE).any():
            lowest = table[table != IDLE].min()
            below = [item for item in starts if starts[item] <= lowest]
            owner = max(below, key=lambda item: starts[item], default=_UNNAMED)
            groups[owner, recording.locations[site], site.opcode].append((site, table))
    found = defaultdict(list)
    for (owner, *_), members in groups.items():
        sites, tables = zip(*members, strict=True)
        found[owner].append(Copies(recording.locations[sites[0]], sites, tables))
    return found


def _regions(name: str, accesses: Sequence[Copies]) -> Iterator[Tile]:
    """Dynamic shared memory has no parts but those that no line reaches across."""
    regions: list[tuple[range, list[Copies]]] = []
    for each in sorted(accesses, key=lambda each: each.span.start):
        if regions and each.span.start < regions[-1][0].stop:
            span, members = regions.pop()
            regions.append((range(span.start, max(span.stop, each.span.stop)), [*members, each]))
        else:
            regions.append((each.span, [each]))
    for span, members in regions:
        start = span.start - span.start % max(each.site.width_bytes for each in members)
        label = f"{name}_at_{start}" if len(regions) > 1 else name
        yield _guessed(label, range(start, span.stop), members)


def _declared(
    finished: Finished, variable: Variable, name: str, span: range, accesses: list[Copies]
) -> Tile | None:
    source = finished.source
    text = "" if source.is_ptx else source.text
    for kind, extents in declarations(
        text, demangled(variable.name), finished.entry.name, list(source.defines)
    ):
        shape = tuple(extent for extent in extents if extent and extent > 0)
        if len(shape) != len(extents):
            continue
        element_bytes, rest = divmod(len(span), math.prod(shape))
        narrowest = min(each.site.width_bytes for each in accesses)
        if not rest and element_bytes in (1, 2, 4, 8) and element_bytes <= narrowest:
            if not kind or kind.bits != 8 * element_bytes:
                kind = dtype(f"u{8 * element_bytes}")
            if len(shape) == 1:
                return _guessed(name, span, accesses, kind)
            return Tile(name, span.start, kind, shape, True, tuple(accesses))
    return None


def _guessed(name: str, span: range, accesses: Sequence[Copies], kind: DType | None = None) -> Tile:
    kind = kind or min(map(_element, accesses), key=lambda each: each.bits)
    element_bytes = kind.bits // 8
    shape: tuple[int, ...] = (ceil_div(len(span), element_bytes),)
    if row_bytes := _row_bytes(len(span), accesses):
        shape = ceil_div(len(span), row_bytes), row_bytes // element_bytes
    return Tile(name, span.start, kind, shape, False, tuple(accesses))


def _element(copies: Copies) -> DType:
    kind, bits = "u", 8 * min(copies.site.width_bytes, BANK_BYTES)
    if (type_name := copies.site.opcode.type_name)[1:] in ("8", "16", "32", "64"):
        kind, bits = type_name[0], int(type_name[1:])
    return dtype(f"{'f' if kind == 'f' else 'u'}{bits}")


def _row_bytes(size_bytes: int, accesses: Sequence[Copies]) -> int | None:
    """The commonest long stride between neighbouring threads, or else one line of the banks."""
    strides: Counter[int] = Counter()
    for table in (table for each in accesses for table in each.tables):
        is_pair = (table[:, 1:] != IDLE) & (table[:, :-1] != IDLE)
        strides.update(np.diff(table)[is_pair].tolist())
    widest = max(each.site.width_bytes for each in accesses)
    for stride in [*(stride for stride, _ in strides.most_common(4)), WAVEFRONT_BYTES]:
        is_row = _SHORTEST_ROW_BYTES <= stride < size_bytes and not stride % widest
        # The last row's padding is never touched, so a dynamic array seems that much shorter.
        if is_row and -size_bytes % stride <= stride // 4:
            return stride
    return None
