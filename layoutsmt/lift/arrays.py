"""A launch's memory: each argument and variable as an `Array`, with what is known of its contents.

Structs and tensor maps are laid out as in a launch that has been traced, since no size moves them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr
from layoutsmt.ir.kernel import (
    Described,
    Generated,
    KernelRun,
    Labelled,
    Mapped,
    PointerTo,
    Span,
    Struct,
    Typed,
)
from layoutsmt.lift.kernel import ORIGIN_WEIGHT, Array, Elements, Member
from layoutsmt.lift.sizes import Limit, Sizes, integer_range, map_geometry, unlabelled
from layoutsmt.poly.arithmetic import any_of, at_least, div, equal, mod, within
from layoutsmt.poly.terms import FALSE, Atom, Function, Level, Poly
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.definitions import Definitions
from layoutsmt.ptx.provenance import Allocation, Provenance
from layoutsmt.ptx.syntax import Kernel, Variable
from layoutsmt.sim import LazyArray, Pointer, TensorMap
from layoutsmt.sim.arguments import as_parameter
from layoutsmt.sim.machine.structs import Field, lay_out, unwrap
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.tracing.contents import mapped_file
from layoutsmt.tracing.launch import Finished

# A global array starts somewhere above the null page, and has room after it in 64 bits.
_BASES = 1 << 24, 1 << 44

_Contents = Elements | Sequence[Member]


class Arrays:
    """`tensors` has, by each tensor map's `id`, its array and the offset at which its tensor ends.

    `by_statement` has the local array whose address a statement takes. `limits` are
    what the sizes must meet for the arguments to fit.
    """

    def __init__(self, sizes: Sizes, symbols: Symbols, folder: Path) -> None:
        self._sizes, self._starts, self._folder = sizes, symbols.addresses, folder
        self.by_origin: dict[Atom, Array] = {}
        self.by_variable: dict[Variable, Array] = {}
        self.by_statement: dict[int, Array] = {}
        self.tensors: dict[int, tuple[Array, Poly]] = {}
        self.limits: list[Limit] = []
        self._labelled: dict[str, Poly] = {}

    def bind(self, args: Sequence[Described], sample: Finished) -> None:
        kernel = sample.kernel
        dataflow = cache(lambda: Dataflow(kernel.statements))
        made = [unwrap(f"args[{at}]", x) for at, x in enumerate(sample.args)]
        described = _for_each_parameter(args, made)
        for param, (name, value), given in zip(kernel.params, made, described, strict=True):
            fields = as_parameter(name, value, param, dataflow).fields
            is_float = param.type_name[0] == "f" or isinstance(value, np.floating)
            members = () if is_float else self._members(given, fields)
            self.by_variable[param] = self._placed(name, param, Poly.of(param.size_bytes), members)

    def place(self, kernel: Kernel, run: KernelRun, dynamic_bytes: Poly, window: Poly) -> None:
        """Adds the variables that the kernel names. `window` has the block's shared ones."""
        named = (x for statement in kernel.statements for x in statement.entities())
        dynamic = None
        for x in dict.fromkeys(x for x in named if isinstance(x, Variable)):
            if x.space in ("global", "const"):
                self.by_variable[x] = self._of_module(x, run.variables.get(x.name))
            elif x.space == "shared" and x.count == 0:
                dynamic = dynamic or self._placed(x.name, x, dynamic_bytes, shift=window)
                self.by_variable[x] = dynamic
            elif x.space in ("shared", "local"):
                own = window if x.space == "shared" else FALSE
                self.by_variable[x] = self._placed(x.name, x, Poly.of(x.size_bytes), shift=own)
        self._split_frames(kernel)

    def _split_frames(self, kernel: Kernel) -> None:
        """LLVM joins a function's local arrays into one variable, but each has its own bounds."""
        frames = [x for x in self.by_variable if x.space == "local"]
        if not frames:
            return
        provenance = Provenance(Definitions(kernel.statements), frames, ())
        parts: dict[Allocation, Array] = {}
        for at, x in enumerate(kernel.statements):
            if found := provenance.frame_array(x):
                if found not in parts:
                    size, offset = Poly.of(found.size_bytes), Poly.of(found.offset_bytes)
                    parts[found] = self._placed(str(found), found.variable, size, shift=offset)
                self.by_statement[at] = parts[found]

    def _members(self, described: Described | None, fields: Sequence[Field]) -> list[Member]:
        pairs = zip(_leaves(described), fields, strict=True)
        values = ((field, self._value(leaf, field, field.value)) for leaf, field in pairs)
        return [Member(x.offset_bytes, x.size_bytes, value) for x, value in values if value]

    def _value(
        self, given: Described | None, field: Field, made: object
    ) -> Poly | TensorMap | None:
        """Returns None for a value that may be anything, as a float may."""
        match given:
            case Labelled(label, inner):
                if isinstance(value := self._value(inner, field, made), Poly):
                    self._labelled[label] = value
                return value
            case Generated() | Path():
                return self._global(field.name, given).address
            case Struct() | Mapped() if isinstance(made, Pointer) and isinstance(
                made.target, tuple
            ):
                struct = lay_out(field.name, made.target)
                members = self._members(given, struct.fields)
                return self._allocated(field.name, Poly.of(struct.size_bytes), members).address
            case PointerTo(target, element) if isinstance(made, Pointer):
                base = (
                    self._labelled.get(target)
                    if isinstance(target, str)
                    else self._value(target, field, made)
                )
                offset = self._sizes(element) * getattr(made.target, "itemsize", 0)
                return base + offset if isinstance(base, Poly) else None
            case Mapped(array) if isinstance(made, TensorMap):
                if isinstance(start := self._value(array, field, made.array), Poly):
                    self._add_tensor(given, made, start)
                return made
            case Mapped(array):  # Before sm_90, Triton passes a descriptor's base.
                return self._value(array, field, made)
            case Typed(kind, int() | Expr() as number) if integer_range(kind):
                return self._sizes(number)
            case int() | Expr():
                value, half = self._sizes(given), 1 << 8 * field.size_bytes - 1
                fits = within(value, -half, 2 * half - 1)
                self.limits.append((fits, f"{field.name} does not fit its parameter"))
                return value
            case None if isinstance(made, LazyArray):  # This is Triton's scratch memory.
                return self._allocated(field.name, Poly.of(made.nbytes)).address
        return None

    def _add_tensor(self, described: Mapped, mapped: TensorMap, start: Poly) -> None:
        array = next(self.by_origin[x] for x in start.atoms() if x in self.by_origin)
        end, built = array.size_bytes, mapped.at(0)
        if geometry := map_geometry(described, self._sizes):
            row_bits = geometry.shape[-1] * geometry.bits
            if built.packing:
                is_whole = equal(mod(row_bits, built.column_step * built.global_bits), 0)
                cause = (
                    f"a row of a {built.packing} map is no multiple of {built.column_step} elements"
                )
                self.limits.append((is_whole, cause))
            if described.geometry:
                end = geometry.size_bytes
                self.limits.append(
                    (at_least(array.size_bytes, end), "a tensor map leaves its array")
                )
        elif described.geometry or start != array.address:
            # Extents that are symbolic, or come from a symbolic array, are not those of the sample.
            numbers = (x for each in described.geometry.values() for x in each)
            is_given = "shape" in described.geometry or end.is_constant
            if not (is_given and all(isinstance(x, int) for x in numbers)):
                return
            last = int(np.dot(np.subtract(mapped.shape, 1), mapped.strides))
            end = start - array.address + (last + 1) * built.element_bytes
        self.tensors[id(mapped)] = array, end

    def _of_module(self, x: Variable, given: Described | None) -> Array:
        """One that the table leaves out holds its initializer, or with none may hold anything."""
        if isinstance(given, Generated | Path):
            array = self._declared(x, self._global(x.name, given))
            if x.count != 0:
                fits = equal(array.size_bytes, x.size_bytes)
                self.limits.append((fits, f"the array for {x.name} is not of its size"))
            return array
        members = []
        match given:
            case Typed(kind, int() | Expr() as number) if integer_range(kind):
                members = [Member(0, kind.bits // 8, self._sizes(number))]
            case None if x.initial and x.count != 0:
                count = x.count or 1
                width, numbers = (
                    x.size_bytes // count,
                    (*x.initial, *[0] * (count - len(x.initial))),
                )
                known = ((at, n) for at, n in enumerate(numbers) if isinstance(n, int))
                members = [Member(at * width, width, Poly.of(n)) for at, n in known]
        return self._declared(x, self._allocated(x.name, Poly.of(x.size_bytes), members))

    def _declared(self, variable: Variable, array: Array) -> Array:
        """A variable is only as aligned as it asks to be."""
        array = replace(
            array, align_bytes=variable.align_bytes, is_constant=variable.space == "const"
        )
        self.by_origin[array.address.atom] = array
        return array

    def _global(self, name: str, given: Generated | Path) -> Array:
        if isinstance(given, Generated) and given.dtype.bits < 8:
            size_bits = math.prod(map(self._sizes, given.shape), start=Poly.of(given.dtype.bits))
            return self._allocated(name, div(size_bits + 7, 8))
        if isinstance(given, Generated):
            each = given.dtype.bits // 8
            size_bytes = math.prod(map(self._sizes, given.shape), start=Poly.of(each))
            contents = Elements(self._elements(name, given), each)
            return self._allocated(name, size_bytes, contents, given)
        saved = mapped_file(self._folder / given)
        if saved.dtype.kind not in "iu" or not saved.size:
            return self._allocated(name, Poly.of(saved.nbytes))
        values = Function(name, int(saved.min()), int(saved.max()))
        return self._allocated(name, Poly.of(saved.nbytes), Elements(values, saved.itemsize))

    def _elements(self, name: str, array: Generated) -> Function:
        half, fill = 1 << array.dtype.bits - 1, array.fill
        if not (limits := integer_range(array.dtype)):
            return Function(name, -half, half - 1)
        least, most = limits
        if fill == "arange" and math.prod(tree.bounds(x).hi for x in array.shape) <= most:
            # An index outside the array must not make the fact false.
            return Function(
                name, least, most, lambda at, x: any_of(1 - within(at[0], 0, most), equal(x, at[0]))
            )
        if isinstance(fill, int | range):
            fill = Span(fill, fill) if isinstance(fill, int) else Span(fill[0], fill[-1])
        if not isinstance(fill, Span):
            return Function(name, least, most)
        lo, hi = self._sizes(fill.lo), self._sizes(fill.hi)
        return Function(name, max(lo.lo, least), min(hi.hi, most), lambda _, x: within(x, lo, hi))

    def _allocated(
        self, name: str, size: Poly, contents: _Contents = (), described: Generated | None = None
    ) -> Array:
        base = Poly.symbol(name, *_BASES, Level.ORIGIN)
        self.by_origin[base.atom] = Array(
            name, "global", size, ORIGIN_WEIGHT * base, contents, described
        )
        return self.by_origin[base.atom]

    def _placed(
        self,
        name: str,
        variable: Variable,
        size: Poly,
        members: _Contents = (),
        shift: Poly = FALSE,
    ) -> Array:
        tag = Poly.symbol(name, 0, 0, Level.ORIGIN)
        address = ORIGIN_WEIGHT * tag + self._starts[variable] + shift
        self.by_origin[tag.atom] = Array(
            name, variable.space, size, address, members, is_constant=variable.space == "param"
        )
        return self.by_origin[tag.atom]


def _for_each_parameter(
    args: Sequence[Described], made: Sequence[tuple[str, object]]
) -> list[Described | None]:
    """Adds what Triton's launcher does: a descriptor's extents and strides, and scratch memory."""
    found: list[Described | None] = []
    for argument in args:
        name, value = made[len(found)]
        found.append(argument)
        if isinstance(mapped := unlabelled(argument), Mapped):
            added = [x for x, _ in made[len(found) :]].count(name)
            found += _geometry(mapped, added, has_tma=isinstance(value, TensorMap))
    return found + [None] * (len(made) - len(found))


def _geometry(mapped: Mapped, count: int, has_tma: bool) -> Sequence[Described | None]:
    if not (count and isinstance(mapped.array, Generated)) or mapped.keywords:
        return [None] * count
    shape = mapped.array.shape
    geometry = [*shape, *(tree.product(shape[at + 1 :]) for at in range(len(shape)))]
    return geometry if has_tma else [*geometry, None, None, *geometry]


def _leaves(described: Described | None) -> Iterator[Described | None]:
    """Yields what each field of a struct was made from, in the order of `lay_out`."""
    if (
        described is not None
        and isinstance(inner := unlabelled(described), Struct)
        and inner.fields
    ):
        yield from (leaf for x in inner.fields for leaf in _leaves(x))
    else:
        yield described
