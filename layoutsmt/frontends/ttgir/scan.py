"""Finds a module's operations, with the values and the types that each one names.

A type states a value's layout in full, so no value has to be followed to learn that.

What the operations that make a memdesc say about it, beyond its type.

A value may pass through loops and transposes before it is used. Neither changes its outline, so
what holds for one memdesc is taken to hold for all with that outline.

What an operation does to shared memory that no claim covers.
"""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from layoutsmt.errors import FileError, LayoutError
from layoutsmt.files import MAX_LEVELS
from layoutsmt.layout.linear import LinearLayout
from layoutsmt.notation.triton.registers import LANE, REGISTER, WARP
from layoutsmt.notation.triton.syntax import SHARED_KINDS, Parser, Type, number
from layoutsmt.text import quote

_DOTTED = re.compile(r'"?([A-Za-z_]\w*)\.([\w.-]+)"?')
_OLD_DIALECTS = {"triton_gpu": "ttg", "triton_nvidia_gpu": "ttng", "nvidia_gpu": "ttng"}
_SETTINGS = ("ttg.target", "ttg.compute-capability", "ttg.num-ctas", "ttg.shared")
_MAX_RESULTS = 1024

# A name, and which of its operation's results it is: `%x#2`.
Value = tuple[str, int]


@dataclass(slots=True)
class Operation:
    """`name` has today's dialect prefix. `words` are the tokens outside types and locations.

    `results` has each name that it defines, with how many values that stands for. `body` has the
    operations of all its regions.
    """

    name: str
    line: int
    results: tuple[tuple[str, int], ...] = ()
    types: list[Type] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    body: list["Operation"] = field(default_factory=list)

    def after(self, *words: str) -> list[str]:
        """The tokens that follow the first run of these."""
        run = list(words)
        starts = (i for i in range(len(self.words)) if self.words[i : i + len(run)] == run)
        return next((self.words[start + len(run) :] for start in starts), [])

    @property
    def operands(self) -> list[Value]:
        return values_in(self.words)


@dataclass(frozen=True, slots=True)
class Module:
    """`operations` has all of them, in the order of the text. The first holds the rest.

    `settings` has the value, and the line, of each key such as `ttg.target`.
    """

    operations: tuple[Operation, ...]
    settings: Mapping[str, tuple[str, int]]


def values_in(words: list[str]) -> list[Value]:
    after = zip(words, [*words[1:], ""], [*words[2:], "", ""], strict=False)
    return [
        (word, number(digits) if mark == "#" and _is_number(digits) else 0)
        for word, mark, digits in after
        if word.startswith("%")
    ]


def scan(text: str) -> Module:
    scanner = _Scanner(Parser(text))
    while scanner.parser.peek():
        line = scanner.parser.line
        try:
            scanner.step()
        except LayoutError as error:
            raise FileError(str(error), line) from None
    if len(scanner.owners) != 1:
        raise FileError("the braces do not match; give the whole module", scanner.parser.line)
    return Module(tuple(scanner.found), scanner.settings)


class _Scanner:
    """`owners` has the operation of each open brace. `_latest` is the one that is being read."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self._latest = Operation("module", 1)
        self.found, self.owners = [self._latest], [self._latest]
        self.settings: dict[str, tuple[str, int]] = {}

    def step(self) -> None:
        parser, word = self.parser, self.parser.peek()
        name = _dotted(word)
        if parser.at_definition() and parser.peek(2).startswith("#"):
            parser.definition()
        elif parser.at_type_definition():
            parser.type_definition()
        elif parser.at_type():
            self._latest.types.append(parser.type())
        elif (word, parser.peek(1)) in (("loc", "("), ("!tt.tensordesc", "<")):
            # A location may quote any text, and a descriptor's tile is not in the kernel.
            parser.take()
            parser.until(")" if parser.take() == "(" else ">")
            parser.take()
        elif word == "module" or (name and _is_operation(parser)) or self._has_bare_name():
            self._begin(name or word)
        else:
            if name in _SETTINGS and parser.peek(1) == "=":
                self._set(name, parser.peek(2).strip('"'))
            self._add(parser.resolved(parser.take()))

    def _has_bare_name(self) -> bool:
        """As in `%x = name`. One that is not understood must not vanish into the last operation."""
        words = self._latest.words
        is_assigned = len(words) > 1 and words[-1] == "=" and words[-2].startswith("%")
        return is_assigned and self.parser.peek().isidentifier()

    def _begin(self, name: str) -> None:
        self._latest = Operation(name, self.parser.line, _take_results(self._latest.words))
        self.owners[-1].body.append(self._latest)
        self.found.append(self._latest)
        self.parser.take()

    def _add(self, word: str) -> None:
        if word == "{":
            self.owners.append(self._latest)
            if len(self.owners) > MAX_LEVELS + 1:
                raise LayoutError(f"braces are nested too deeply: the limit is {MAX_LEVELS} levels")
        elif word == "}":
            if len(self.owners) == 1:
                raise LayoutError("the braces do not match; give the whole module")
            self._latest = self.owners.pop()
        self._latest.words.append(word)

    def _set(self, key: str, value: str) -> None:
        if (first := self.settings.setdefault(key, (value, self.parser.line))[0]) != value:
            raise LayoutError(
                f"{key} is {quote(first)} and then {quote(value)}; give each module its own file"
            )


def _take_results(words: list[str]) -> tuple[tuple[str, int], ...]:
    """Removes `%a, %b:2 =` from the end of the words that come before an operation's name."""
    results: list[tuple[str, int]] = []
    while len(words) > 1 and words[-1] == ("," if results else "="):
        is_several = len(words) > 3 and words[-3] == ":" and _is_number(words[-2])
        start = -4 if is_several else -2
        if not words[start].startswith("%"):
            break
        results.append((words[start], number(words[-2]) if is_several else 1))
        del words[start:]
    if sum(count for _, count in results) > _MAX_RESULTS:
        raise LayoutError(f"the operation has too many results: the limit is {_MAX_RESULTS}")
    return tuple(reversed(results))


def _is_number(word: str) -> bool:
    return word.isascii() and word.isdigit()


def _dotted(word: str) -> str | None:
    match = _DOTTED.fullmatch(word) if "." in word else None
    return match and f"{_OLD_DIALECTS.get(match[1], match[1])}.{match[2]}"


def _is_operation(parser: Parser) -> bool:
    """The keys of attributes have dots too, and so may a string."""
    before, after = parser.peek(-1), parser.peek(1)
    if parser.peek().startswith('"'):
        return after == "("
    return after not in ("=", "-") and not (before in ("{", ",") and after in (",", "}"))


Outline = tuple[str, tuple[int, ...]]

_CUTS = ("ttg.memdesc_subslice", "ttg.memdesc_subview")


def outline(found: Type, whole: bool = False) -> Outline:
    """The element and the extents in any order: its own, or those of the tile it is cut from."""
    shape = (whole and found.allocation[-len(found.shape) :]) or found.shape
    return found.element, tuple(sorted(extent for extent in shape if extent > 1))


def staged_tiles(module: Module) -> set[Outline]:
    """Of the tiles that are taken from an allocation with stages."""
    picks = [x for x in module.operations if x.name in ("ttg.memdesc_index", *_CUTS) and x.types]
    staged = (x.types[-1] for x in picks if len(x.types[-1].shape) < len(x.types[0].shape))
    return {outline(found, whole=True) for found in staged}


def lost_parts(module: Module) -> set[Outline]:
    """Of the subslices that may not start at a multiple of their shape, or that omit the tile's."""
    cuts = [x for x in module.operations if x.name in _CUTS and len(x.types) > 1]
    return {outline(cut.types[-1]) for cut in cuts if not _is_placed(cut)}


def _is_placed(cut: Operation) -> bool:
    source, part = cut.types[0], cut.types[-1]
    rank, words = len(part.shape), cut.after("[")
    if source.shape[-rank:] == part.shape:
        return True
    offsets = words[: words.index("]") : 2][-rank:] if "]" in words else ()
    if not part.allocation or len(offsets) != rank:
        return False
    return all(
        x.isascii() and x.isdigit() and len(x) < 20 and int(x) in range(0, whole, max(extent, 1))
        for x, extent, whole in zip(offsets, part.shape, source.shape[-rank:], strict=False)
    )


_SCRATCH = "any scratch memory that it uses, whose layout is not in the IR"
_TMA = "the TMA copy"
# By the start of the name. These are reported whatever their types.
_KNOWN = {
    **dict.fromkeys(("ttg.convert_layout", "tt.reduce", "tt.scan", "tt.gather"), _SCRATCH),
    **dict.fromkeys(("tt.histogram", "tt.atomic_"), _SCRATCH),
    **dict.fromkeys(("ttng.async_tma_", "tt.descriptor_", "tt.experimental_descriptor_"), _TMA),
    "ttng.warp_group_dot": "wgmma's reads of its operands",
    "ttng.tc_gen5_mma": "tcgen05's reads of its operands",
    "ttng.tmem_": "tensor memory",
}
# These pass values on, or wait, and move no element.
_IDLE = (
    *("module", "builtin.module", "scf.", "cf.", "arith.", "math.", "ub.", "tt.func", "tt.call"),
    *("tt.return", "tt.reduce.return", "tt.scan.return", "ttg.local_alloc", "ttg.local_dealloc"),
    *("ttg.memdesc_", "ttg.warp_", "ttg.async_wait", "ttg.async_commit_group"),
    *("ttng.warp_group_dot_wait", "ttng.async_tma_store_wait", "ttng.init_barrier"),
    *("ttng.inval_barrier", "ttng.wait_barrier", "ttng.arrive_barrier", "ttng.barrier_expect"),
)
# These work on registers and on global memory.
_UNSHARED = frozenset(
    f"tt.{name}"
    for name in (
        *("load", "store", "addptr", "int_to_ptr", "ptr_to_int", "make_range", "splat", "unsplat"),
        *("broadcast", "expand_dims", "reshape", "trans", "cat", "join", "split", "dot"),
        *("dot_scaled", "bitcast", "fp_to_fp", "clampf", "precise_sqrt", "precise_divf"),
        *("mulhiui", "extern_elementwise", "elementwise_inline_asm", "map_elementwise"),
        *("print", "assert", "view"),
    )
)


def is_shared(found: Type) -> bool:
    """Any memdesc counts, even of an unknown layout, unless that is one of tensor memory."""
    kind = found.encoding.kind if found.encoding else ""
    return kind in SHARED_KINDS or (found.is_memdesc and "tensor_memory" not in kind)


def unchecked(operation: Operation) -> str | None:
    """For an operation that is not an access."""
    if operation.name.startswith(_IDLE):
        return None
    if known := _known(operation):
        return known
    has_shared = any(found.is_memdesc or is_shared(found) for found in operation.types)
    has_layout = any(found.encoding for found in operation.types)
    if has_shared or (has_layout and operation.name not in _UNSHARED):
        return "the operation is not modelled"
    return None


def may_move_shared(
    operation: Operation, layouts: Sequence[LinearLayout | None], used: Set[str]
) -> bool:
    """`layouts` are those of its types, if in registers. `used` has every operand's name."""
    name, first = operation.name, layouts[0] if layouts else None
    if any(map(is_shared, operation.types)):
        return True
    if name.startswith("tt.atomic_"):
        # One thread makes the access, and passes the old value on to those that also hold it.
        is_passed_on = not first or first.has_replicas
        return is_passed_on and any(result in used for result, _ in operation.results)
    if name == "ttg.convert_layout" and first and layouts[-1]:
        return not _stays_in_warp(first, layouts[-1])
    if name in ("tt.reduce", "tt.scan") and first:
        return _crosses_warps(first, operation.after("axis", "=")[:1])
    return _known(operation) in (_SCRATCH, _TMA)


def _known(operation: Operation) -> str | None:
    return next((x for start, x in _KNOWN.items() if operation.name.startswith(start)), None)


def _stays_in_warp(source: LinearLayout, target: LinearLayout) -> bool:
    """Triton shuffles if at most one bit of the register trades places with one of the lane."""
    lanes = source.on(LANE), target.on(LANE)
    own = [{*layout.on(REGISTER), *layout.on(LANE)} - {0} for layout in (source, target)]
    traded = (set(lanes[0]) ^ set(lanes[1])) - {0}
    is_shuffled = len(traded) <= 2 and all(x.bit_count() == 1 for x in own[0])
    is_same_warp = source.on(WARP) == target.on(WARP) and own[0] == own[1]
    return is_same_warp and (lanes[0] == lanes[1] or is_shuffled)


def _crosses_warps(layout: LinearLayout, axis: Sequence[str]) -> bool:
    dims = [dim for dim in range(len(layout.shape)) if [str(dim)] == axis]
    return not dims or any(layout.coordinates(basis)[dims[0]] for basis in layout.on(WARP))
