"""Groups a run's shared accesses by source line, and finds the array that each group touches.

PTX declares only an array's bytes, so its type and extents come from a search of the CUDA text,
which is held against that size. A wrong answer could only make a spec harder to read, since the
addresses come from the trace.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from layoutsmt.cuda.names import demangled
from layoutsmt.errors import LayoutError
from layoutsmt.expr.evaluate import Array
from layoutsmt.hardware.banks import BANK_BYTES, WAVEFRONT_BYTES
from layoutsmt.integers import ceil_div, round_up
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.dtype import DType, dtype
from layoutsmt.lift.recording import IDLE, Recording
from layoutsmt.notation.python_expr import ExprReader
from layoutsmt.ptx.syntax import Variable
from layoutsmt.sim import Site
from layoutsmt.tracing.launch import Finished

_SHORTEST_ROW_BYTES = 32
_UNNAMED = Variable("shared", "shared", "b8", 0, 1)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONSTANT = re.compile(r"#\s*define\s+(\w+)[ \t]+(.+)|\bconst(?:expr)?\b[\w \t]*?(\w+)\s*=([^;]+);")
_SHARED = re.compile(r"\b__shared__\b([^;]{0,500});")
_QUALIFIER = re.compile(r"\b(?:__align__|alignas)\s*\([^)]*\)|\b(?:volatile|static)\b")
_TEMPLATE = re.compile(r"\btemplate\s*<([^<>]*)>[^;{}]{0,500}?\b(?!__)(\w+)\s*\(")


class Copies(NamedTuple):
    """The unrolled copies of one instruction of the source, each with its table of addresses.

    `vector_bytes` is more than their own width if ptxas merges them with their neighbours. If it
    may not always do so, they are not `is_certain`.
    """

    variable: Variable
    tables: Mapping[Site, Array]
    vector_bytes: int
    is_certain: bool = True

    @property
    def site(self) -> Site:
        return next(iter(self.tables))

    @property
    def span(self) -> range:
        used = np.concatenate([table[table != IDLE] for table in self.tables.values()])
        return range(int(used.min()), int(used.max()) + self.site.width_bytes)


class TracedTile(NamedTuple):
    """A row-major array and its accesses. `is_declared` says that the source has these extents.

    If it `is_overrun`, an instruction reaches from a declared array into what follows it.
    """

    name: str
    buffer: Buffer
    accesses: Sequence[Copies]
    is_declared: bool = False
    is_overrun: bool = False


def find_tiles(finished: Finished, recording: Recording) -> Iterator[TracedTile]:
    starts = {_UNNAMED: 0} | finished.shared_starts
    # Arrays that one instruction reaches across, as when pointers swap, must share a layout.
    for accesses in _overlapping(_copies(finished, recording), lambda x: starts[x.variable]):
        variables = dict.fromkeys(x.variable for x in accesses)
        names = (demangled(variable.name).rpartition("::")[2] for variable in variables)
        name = re.sub(r"\W", "_", "_and_".join(names))[:40]
        first, last = accesses[0].variable, accesses[-1].variable
        if first.count == 0:
            yield from _regions(name, accesses)
            continue
        ends = (starts[last] + last.size_bytes, *(x.span.stop for x in accesses))
        span = range(starts[first], max(ends))
        declared = _declared(finished, name, span, accesses) if first is last else None
        is_overrun = any(x.span.stop > starts[x.variable] + x.variable.size_bytes for x in accesses)
        yield (declared or _guessed(name, span, accesses))._replace(is_overrun=is_overrun)


def _copies(finished: Finished, recording: Recording) -> Iterator[Copies]:
    starts, locations = finished.shared_starts, finished.kernel.locations
    merges = finished.trace.merges
    vectors = {part.site: (x.width_bytes, x.is_assembled) for x in merges for part in x.parts}
    groups: dict[tuple[Variable, tuple[int, bool], Hashable], dict[Site, Array]] = defaultdict(dict)
    for site, table in _tables(finished, recording):
        if len(used := table[table != IDLE]):
            below = [item for item in starts if starts[item] <= used.min()]
            owner = max(below, key=lambda item: starts[item], default=_UNNAMED)
            vector = vectors.get(site, (site.width_bytes, True))
            groups[owner, vector, (locations.at(site.line), site.describe())][site] = table
    return (Copies(owner, tables, *vector) for (owner, vector, _), tables in groups.items())


def _tables(finished: Finished, recording: Recording) -> Iterator[tuple[Site, Array]]:
    """Yields each instruction's addresses, and those of its pieces if ptxas narrowed it.

    The pieces have the cost, but the source may load the whole, which a new layout must not split.
    """
    resized = [x.site for x in finished.trace.instructions if x.site.is_resized]
    for site in sorted(recording.sites, key=lambda site: site.line):
        table = recording.table(site, math.prod(finished.block), site.width_bytes)
        yield site, table
        own = (x for x in resized if (x.line, x.opcode) == (site.line, site.opcode))
        for piece in (x for x in own if x.used == site.used and x.width_bytes < site.width_bytes):
            for offset in site.used_offsets(piece.width_bytes):
                # Sites compare by identity, and each piece needs its own.
                yield replace(piece), np.where(table == IDLE, IDLE, table + offset)


def _overlapping(accesses: Iterable[Copies], start: Callable[[Copies], int]) -> list[list[Copies]]:
    """Joins the accesses whose ranges meet. Each range is from `start` to its last byte."""
    groups: list[list[Copies]] = []
    stop = -math.inf
    for each in sorted(accesses, key=start):
        if stop <= start(each):
            groups.append([])
        groups[-1].append(each)
        stop = max(stop, each.span.stop)
    return groups


def _regions(name: str, accesses: Sequence[Copies]) -> Iterator[TracedTile]:
    """Cuts dynamic shared memory wherever no source line reaches across."""
    regions = _overlapping(accesses, lambda each: each.span.start)
    for members in regions:
        start = members[0].span.start
        start -= start % max(each.vector_bytes for each in members)
        span = range(start, max(round_up(each.span.stop, each.vector_bytes) for each in members))
        yield _guessed(f"{name}_at_{start}" if len(regions) > 1 else name, span, members)


def _declared(
    finished: Finished, name: str, span: range, accesses: list[Copies]
) -> TracedTile | None:
    """Takes the first declaration whose extents divide the array into plausible elements."""
    for kind, shape in _declarations(finished, accesses[0].variable):
        element_bytes, rest = divmod(len(span), math.prod(shape))
        narrowest = min(each.site.width_bytes for each in accesses)
        if not rest and element_bytes in (1, 2, 4, 8) and element_bytes <= narrowest:
            if not kind or kind.bits != 8 * element_bytes:
                kind = dtype(f"u{8 * element_bytes}")
            if len(shape) == 1:
                return _guessed(name, span, accesses, kind)
            return TracedTile(
                name, Buffer(shape, kind, base=span.start), accesses, is_declared=True
            )
    return None


def _guessed(
    name: str, span: range, accesses: Sequence[Copies], kind: DType | None = None
) -> TracedTile:
    kind = kind or min(map(_element, accesses), key=lambda each: each.bits)
    element_bytes = kind.bits // 8
    shape: tuple[int, ...] = (ceil_div(len(span), element_bytes),)
    if row_bytes := _row_bytes(len(span), accesses):
        shape = ceil_div(len(span), row_bytes), row_bytes // element_bytes
    return TracedTile(name, Buffer(shape, kind, base=span.start), accesses)


def _element(copies: Copies) -> DType:
    kind, bits = "u", 8 * min(copies.site.width_bytes, BANK_BYTES)
    if (type_name := copies.site.opcode.type_name)[1:] in ("8", "16", "32", "64"):
        kind, bits = type_name[0], int(type_name[1:])
    return dtype(f"{'f' if kind == 'f' else 'u'}{bits}")


def _row_bytes(size_bytes: int, accesses: Sequence[Copies]) -> int | None:
    """Guesses a row: the commonest long stride between neighbouring threads, or one wavefront."""
    strides: Counter[int] = Counter()
    for table in (table for each in accesses for table in each.tables.values()):
        is_pair = (table[:, 1:] != IDLE) & (table[:, :-1] != IDLE)
        strides.update(np.diff(table)[is_pair].tolist())
    widest = max(each.vector_bytes for each in accesses)
    for stride in [*(stride for stride, _ in strides.most_common(4)), WAVEFRONT_BYTES]:
        is_row = _SHORTEST_ROW_BYTES <= stride < size_bytes and not stride % widest
        # The last row's padding is never touched, so a dynamic array seems that much shorter.
        if is_row and -size_bytes % stride <= stride // 4:
            return stride
    return None


def _declarations(
    finished: Finished, variable: Variable
) -> Iterator[tuple[DType | None, tuple[int, ...]]]:
    """Yields the type and extents of each `__shared__` array of that name that can be read."""
    owner, _, name = demangled(variable.name).rpartition("::")
    text = "" if finished.source.is_ptx else _COMMENT.sub("", finished.source.text)
    defines = (x.partition("=") for x in finished.source.defines)
    words = {key.strip(): value for key, _, value in defines}
    for match in _CONSTANT.finditer(text):
        words.setdefault(match[1] or match[3], match[2] or match[4])
    words |= _template_arguments(text, finished.entry.name)
    values: dict[str, int] = {}
    for word in [*words, *words]:  # Twice, since template arguments come last.
        if (value := _value(words[word], values)) is not None:
            values[word] = value
    array = re.compile(rf"\b{re.escape(name)}\s*((?:\[[^\]]*\]\s*)+)")
    for statement in _SHARED.findall(_body(text, owner)):
        if found := array.search(statement):
            kind = (_QUALIFIER.sub("", statement).split() or [""])[0]
            extents = [_value(x, values) or 0 for x in re.findall(r"\[([^\]]*)\]", found[1])]
            if min(extents) > 0:
                yield _dtype(words.get(kind, kind)), tuple(extents)


def _body(text: str, function: str) -> str:
    """Narrows the text to one function if it can, since others may have arrays of the same name."""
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
    """Binds a template's parameters to the arguments in a name such as `transpose<32, float>`."""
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
