"""Decides whether a module's allocations of shared memory, taken together, fit a block.

Liveness follows Triton's allocator. An allocation lives until the last use of any value that may
alias it, and a use inside a loop or a branch counts at the end of that. A set of allocations is a
bit mask, with the first allocation as bit 0.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from math import prod
from operator import or_
from typing import NamedTuple

from layoutsmt.errors import FileError
from layoutsmt.frontends.ttgir.scan import Module, Operation, Value, is_number, values_in
from layoutsmt.hardware.arch import Arch
from layoutsmt.integers import ceil_div
from layoutsmt.ir.finding import Verdict
from layoutsmt.ir.spec import Ruling
from layoutsmt.layout.indexing import constant
from layoutsmt.notation.triton.fields import UnmodelledError
from layoutsmt.notation.triton.read import element_dtype
from layoutsmt.notation.triton.shared import SharedLayout, places_per_element
from layoutsmt.notation.triton.syntax import Type
from layoutsmt.text import quote

_VIEWS = ("ttg.memdesc_", "arith.select")
# Operations through which a value may escape to a use that liveness does not follow.
_ESCAPES = ("cf.", "scf.", "tt.return", "ttg.warp_yield")
_UNCOUNTED = "scratch memory and gaps for alignment add nothing"
_LINES_SHOWN = 8


class AllocationSize(NamedTuple):
    """An allocation takes `least_bytes`, or any number more unless its size `is_known`."""

    least_bytes: int
    is_known: bool


def allocation_size(memdesc: Type, layout: SharedLayout | None) -> AllocationSize:
    """Returns the size of a memdesc, whose `layout` is None if that is not modelled."""
    assert memdesc.encoding
    bits, count, is_known = 1, prod(memdesc.shape), False
    with suppress(UnmodelledError):
        bits = element_dtype(memdesc.element).bits
        if layout:
            # No padding follows the last element.
            last = (count << len(layout.tile.columns) - layout.tile.bits) - 1
            count = constant(layout.padded(last), "an allocation's size") + 1
        else:
            count *= places_per_element(memdesc.encoding)
        is_known = True
    return AllocationSize(ceil_div(count * bits, 8), is_known)


def total_fits(module: Module, sizes: Mapping[int, AllocationSize], arch: Arch) -> Ruling | None:
    """Decides the claim. `sizes` has the size of each allocation, by the `id` of its operation."""
    limit = f"a block has {arch.shared_bytes} on {arch}"
    sizes_bytes = {key: size.least_bytes for key, size in sizes.items()}
    walk = _Liveness(module, sizes_bytes)
    peak_bytes, allocations = walk.peak()
    text, line = module.settings.get("ttg.shared", ("0", 1))  # Triton's allocator writes this.
    if not (is_number(text) and len(text) < 20):
        raise FileError(f"ttg.shared must be a number of bytes, not {quote(text)}", line)
    if (stated_bytes := int(text)) > max(peak_bytes, arch.shared_bytes):
        message = f"ttg.shared says that the module needs {stated_bytes} bytes, but {limit}"
        return _ruling("refuted", message, line, bytes=stated_bytes)
    if not allocations:
        return None
    lines, line = [x.line for x in allocations], allocations[-1].line
    listed = ", ".join(map(str, lines[:_LINES_SHOWN])) + ", ..." * (len(lines) > _LINES_SHOWN)
    live = f"the allocations that are live together (line{'s' * (len(lines) > 1)} {listed})"
    if peak_bytes > arch.shared_bytes:
        message = (
            f"{live} take {peak_bytes} bytes of shared memory, but {limit}; use fewer stages "
            "or smaller tiles"
        )
        return _ruling("refuted", message, line, bytes=peak_bytes, lines=lines)
    unsized = (x for x in module.operations if id(x) in sizes and not sizes[id(x)].is_known)
    if first := next(unsized, None):
        message = (
            f"the size of the allocation on line {first.line} is not known, since its layout or "
            "its element is not modelled"
        )
        return _ruling("unknown", message, first.line)
    most_bytes = peak_bytes if walk.is_followed else sum(sizes_bytes.values())
    if most_bytes > arch.shared_bytes:
        message = (
            f"the allocations add up to {most_bytes} bytes, and {limit}. Which are live together "
            "is not followed through calls, jumps, while loops and the results of a wait"
        )
        return _ruling("unknown", message, line)
    message = f"at most {most_bytes} bytes of shared memory are allocated at once, and {limit}"
    return _ruling("proved", message, line)


def _ruling(verdict: Verdict, message: str, line: int, **witness: object) -> Ruling:
    assumptions = (_UNCOUNTED,) if verdict == "proved" else ()
    return Ruling(
        "well-formed", verdict, "exhaustive", message, witness, line=line, assumptions=assumptions
    )


class _Liveness:
    """Walks a module, and records when each allocation starts and when it is used.

    Unless every value `is_followed`, more may be live than this finds.
    """

    def __init__(self, module: Module, sizes_bytes: Mapping[int, int]) -> None:
        self._sizes_bytes, self._moment = sizes_bytes, 0
        self._read = {value for x in module.operations for value in x.operands}
        self.allocations: list[Operation] = []
        self.starts: list[int] = []
        self.uses: list[tuple[int, int]] = []
        # A callee's allocations lie on top of its caller's, and a jump may go backwards.
        self.is_followed = not any(x.name.startswith(("tt.call", "cf.")) for x in module.operations)
        self.visit(module.operations[0], {})

    def peak(self) -> tuple[int, list[Operation]]:
        """Returns the most bytes that are live at once, and the allocations that take them."""
        ends, later = [0] * len(self.allocations), 0
        for moment, used in reversed(self.uses):
            for number in _numbers(used & ~later):
                ends[number] = moment
            later |= used
        lives = list(zip(self.allocations, self.starts, ends, strict=True))
        sets = ([x for x, start, end in lives if start <= now <= end] for now in self.starts)
        sized = ((sum(self._sizes_bytes[id(x)] for x in each), each) for each in sets)
        return max(sized, key=lambda pair: pair[0], default=(0, []))

    def visit(self, operation: Operation, aliases: dict[Value, int]) -> int:
        """Returns the allocations that it uses. `aliases` has those behind each value."""
        self._moment += 1
        start, earlier = self._moment, self._all()
        operands = [aliases.get(value, 0) for value in operation.operands]
        used, name, given = reduce(or_, operands, 0), operation.name, []
        results = [(result, n) for result, count in operation.results for n in range(count)]
        if id(operation) in self._sizes_bytes:
            given = [1 << len(self.allocations)]
            used |= given[0]
            self.allocations.append(operation)
            self.starts.append(start)
        elif name.startswith(_VIEWS):
            given = [used]
        elif name == "ttng.warp_group_dot_wait":
            # It passes its memdescs on, but Triton's allocator does not see that.
            passed = (value for value, mask in zip(results, operands, strict=False) if mask)
            self.is_followed &= self._read.isdisjoint(passed)
        elif operation.body:
            inside, given = self._regions(operation, aliases)
            used |= inside & earlier
            # Partitions run side by side, and what a loop yields lives into its next iteration.
            held = self._all() if name == "ttg.warp_specialize" else 0
            held |= reduce(or_, given, 0) if name == "scf.for" else 0
            for number in _numbers(held & ~earlier):
                self.starts[number] = start
            used |= held & ~earlier
        is_known = name in ("scf.if", "scf.yield") or "iter_args" in operation.words
        if any(operands) and name.startswith(_ESCAPES) and not is_known:
            self.is_followed = False
        aliases.update((value, mask) for value, mask in zip(results, given, strict=False) if mask)
        if used:
            self.uses.append((self._moment, used))
        return used

    def _regions(self, operation: Operation, aliases: dict[Value, int]) -> tuple[int, list[int]]:
        """Returns the allocations that its regions use, and those behind each result."""
        outside, carried = len(aliases), values_in(operation.after("iter_args"))
        initial = [aliases.get(value, 0) for value in carried[1::2]]
        aliases.update(
            (name, mask) for name, mask in zip(carried[::2], initial, strict=False) if mask
        )
        used, given = 0, dict(enumerate(initial))
        for inner in operation.body:
            used |= self.visit(inner, aliases)
            for n, value in enumerate(inner.operands if inner.name == "scf.yield" else ()):
                given[n] = given.get(n, 0) | aliases.get(value, 0)
        while len(aliases) > outside:
            aliases.popitem()
        masks, incoming = list(given.values()), reduce(or_, initial, 0)
        if any(new & ~old & incoming for new, old in zip(masks, initial, strict=False)):
            # The loop passes its buffers round, so any may end up in any place.
            masks = [mask and reduce(or_, masks) for mask in masks]
        if any(masks) and operation.name not in ("scf.for", "scf.if"):
            self.is_followed = False
        return used, masks

    def _all(self) -> int:
        return (1 << len(self.allocations)) - 1


def _numbers(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1
