"""A launch whose sizes are symbols: its threads and blocks, its arrays, and its parameters.

Structs and tensor maps are laid out as in a launch that has been traced, since no size moves them.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from layoutsmt.expr import tree
from layoutsmt.expr.tree import Expr, Int
from layoutsmt.hardware.banks import WARP_LANES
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
from layoutsmt.lift.sizes import MAX_GRID, Sizes
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.poly.arithmetic import all_of, at_least, conjuncts, div, equal, less, mod, within
from layoutsmt.poly.terms import FALSE, Atom, Function, Level, Poly, total
from layoutsmt.ptx.dataflow import Dataflow
from layoutsmt.ptx.syntax import Variable
from layoutsmt.sim import LazyArray, Pointer, TensorMap
from layoutsmt.sim.addresses import RANK_SHIFT
from layoutsmt.sim.arguments import as_parameter
from layoutsmt.sim.machine.structs import Field, lay_out, unwrap
from layoutsmt.sim.machine.symbols import Symbols
from layoutsmt.tracing.contents import mapped_file
from layoutsmt.tracing.launch import Finished

# A global array starts somewhere above the null page, and has room after it in 64 bits.
_BASES, _MAX_ARRAY_BYTES = (1 << 24, 1 << 44), 1 << 56


class SymbolicLaunch:
    """`limits` are further conditions for a launch, which take the kernel to know.

    A thread's index in its block is a sum of `thread_bits`, so masks and swizzles stay exact.
    """

    def __init__(self, run: KernelRun, sizes: Sizes, sample: Finished, folder: Path) -> None:
        self.sizes, self.kernel, self._folder = sizes, sample.kernel, folder
        self.limits: list[tuple[Poly, str]] = []
        self.block_shape = _padded(sample.block)
        self.threads = math.prod(self.block_shape)
        self.grid = [*map(sizes, _padded(run.grid))]
        self.block = [_index(f"block.{x}", n) for x, n in zip("xyz", self.grid, strict=True)]
        bits = range((self.threads - 1).bit_length())
        self.thread_bits = [Poly.symbol(f"tid{at}", 0, 1, Level.THREAD).atom for at in bits]
        self.thread = total(x.poly * (1 << at) for at, x in enumerate(self.thread_bits))
        self.lane, self.warp = mod(self.thread, WARP_LANES), div(self.thread, WARP_LANES)
        declared = sample.kernel.directives.get(".reqnctapercluster", (1,))
        self.cluster = _padded(run.cluster or declared)
        for extent, size in zip(self.grid, self.cluster, strict=True):
            self.limits.append(
                (equal(mod(extent, size), 0), "the cluster does not divide the grid")
            )
        (x, y, z), (nx, ny, _) = map(mod, self.block, self.cluster), self.cluster
        self.rank = x + nx * (y + ny * z)
        given = sample.shared_bytes if run.shared_bytes is None else run.shared_bytes
        self.shared_bytes = sizes(given)
        self.arrays: dict[Atom | None, Array] = {}
        self.variables: dict[Variable, Array] = {}
        # By each tensor map's `id`: its array, and the offset at which its tensor ends.
        self.tensors: dict[int, tuple[Array, Poly]] = {}
        self._labelled: dict[str, Poly] = {}
        symbols = Symbols(sample.kernel)
        room_bytes = sample.target.shared_bytes - symbols.footprint().static_shared_bytes
        self.limits.append((at_least(room_bytes, self.shared_bytes), "shared memory does not fit"))
        self._bind_parameters(run, sample, symbols)
        self._place_variables(run, symbols)

    @property
    def block_symbols(self) -> list[Atom]:
        return [x.atom for x in self.block if not x.is_constant]

    @property
    def exists(self) -> list[Poly]:
        """The conditions on a thread and its block that their symbols' ranges lack."""
        return conjuncts([less(self.thread, self.threads), *map(less, self.block, self.grid)])

    @property
    def fits(self) -> list[Poly]:
        """The conditions that each array fits an address space, which bound products of sizes."""
        return [at_least(_MAX_ARRAY_BYTES, x.size_bytes) for x in self.arrays.values()]

    def special_register(self, name: str) -> Poly | None:
        """Returns None for one whose value is not known, such as a clock."""
        (x, y, _), thread, lane = self.block_shape, self.thread, self.lane
        tid = [mod(thread, x), mod(div(thread, x), y), div(thread, x * y)]
        if self.threads == x:
            tid = [thread, FALSE, FALSE]
        vectors: dict[str, Sequence[Poly | int]] = {
            "%tid": tid,
            "%ntid": self.block_shape,
            "%ctaid": self.block,
            "%nctaid": self.grid,
            "%cluster_ctaid": [*map(mod, self.block, self.cluster)],
            "%cluster_nctaid": self.cluster,
            "%clusterid": [*map(div, self.block, self.cluster)],
            "%nclusterid": [*map(div, self.grid, self.cluster)],
        }
        family, _, axis = name.partition(".")
        if family in vectors and axis in ("x", "y", "z"):
            return Poly.of(vectors[family]["xyz".index(axis)])
        return {
            "%laneid": lane,
            "%cluster_ctarank": self.rank,
            "%cluster_nctarank": Poly.of(math.prod(self.cluster)),
            "%dynamic_smem_size": self.shared_bytes,
        }.get(name)

    def _bind_parameters(self, run: KernelRun, sample: Finished, symbols: Symbols) -> None:
        dataflow = cache(lambda: Dataflow(self.kernel.statements))
        made = [unwrap(f"args[{at}]", x) for at, x in enumerate(sample.args)]
        described = _for_each_parameter(run.args, made)
        for param, (name, value), given in zip(self.kernel.params, made, described, strict=True):
            members = self._members(given, as_parameter(name, value, param, dataflow).fields)
            if param.type_name[0] == "f" or isinstance(value, np.floating):
                members = []
            start = symbols.addresses[param]
            self.variables[param] = self._placed(name, "param", start, param.size_bytes, members)

    def _members(self, described: Described | None, fields: Sequence[Field]) -> list[Member]:
        pairs = zip(_leaves(described), fields, strict=True)
        values = ((field, self._value(leaf, field, field.value)) for leaf, field in pairs)
        return [Member(x.offset_bytes, x.size_bytes, v) for x, v in values if v is not None]

    def _value(
        self, described: Described | None, field: Field, made: object
    ) -> Poly | TensorMap | None:
        """Returns None for a value that may be anything, as a float may."""
        match described:
            case Labelled(label, inner):
                value = self._value(inner, field, made)
                if isinstance(value, Poly):
                    self._labelled[label] = value
                return value
            case Generated() | Path():
                return self._global(field.name, described).address
            case Struct() if isinstance(made, Pointer):
                return self._pointee(described, field, made)
            case PointerTo(target, element):
                found = self._labelled.get(target) if isinstance(target, str) else None
                base = found or (
                    None if isinstance(target, str) else self._value(target, field, made)
                )
                if not isinstance(base, Poly) or not isinstance(made, Pointer):
                    return None
                return base + self.sizes(element) * getattr(made.target, "itemsize", 0)
            case Mapped(array):
                if isinstance(made, Pointer) and isinstance(made.target, tuple):
                    return self._pointee(described, field, made)
                mapped = made if isinstance(made, TensorMap) else None
                start = self._value(array, field, mapped.array if mapped else made)
                if mapped and isinstance(start, Poly):
                    self._note_tensor(described, mapped, start)
                return mapped or start
            case Typed(kind, value) if numpy_dtype(kind.name).kind in "iu":
                return None if isinstance(value, float) else self.sizes(value)
            case int() | Expr():
                half = 1 << 8 * field.size_bytes - 1
                fits = within(number := self.sizes(described), -half, 2 * half - 1)
                self.limits.append((fits, f"{field.name} does not fit its parameter"))
                return number
            case None if isinstance(made, LazyArray):  # Triton's scratch memory.
                return self._allocated(field.name, Poly.of(made.nbytes)).address
        return None

    def _pointee(self, described: Described, field: Field, made: Pointer) -> Poly:
        struct = lay_out(field.name, made.target)
        members = self._members(described, struct.fields)
        return self._allocated(field.name, Poly.of(struct.size_bytes), members).address

    def _note_tensor(self, described: Mapped, mapped: TensorMap, start: Poly) -> None:
        array = next(self.arrays[x] for x in start.atoms() if x in self.arrays)
        end = array.size_bytes
        if described.keywords.keys() & {"shape", "strides"} or start != array.address:
            # Extents that the map takes from a symbolic array are not those of the sample.
            if "shape" not in described.keywords and not end.is_constant:
                return
            last = int(np.dot(np.subtract(mapped.shape, 1), mapped.strides))
            end = start - array.address + (last + 1) * mapped.at(0).element_bytes
        self.tensors[id(mapped)] = array, end

    def _global(self, name: str, described: Generated | Path) -> Array:
        if isinstance(described, Path):
            saved = mapped_file(self._folder / described)
            contents = _listed(name, saved) if saved.dtype.kind in "iu" and saved.size else ()
            return self._allocated(name, Poly.of(saved.nbytes), contents)
        element_bytes = described.dtype.bits // 8
        size_bytes = math.prod(map(self.sizes, described.shape), start=Poly.of(element_bytes))
        contents = Elements(self._contents(name, described), element_bytes)
        return self._allocated(name, size_bytes, contents, described)

    def _contents(self, name: str, described: Generated) -> Function:
        stored, fill = numpy_dtype(described.dtype.name), described.fill
        if stored.kind not in "iu":
            return Function(
                name, -1 << described.dtype.bits - 1, (1 << described.dtype.bits - 1) - 1
            )
        least, most = int(np.iinfo(stored).min), int(np.iinfo(stored).max)
        if isinstance(fill, int | range):
            fill = Span(fill, fill) if isinstance(fill, int) else Span(fill[0], fill[-1])
        if fill == "arange" and math.prod(tree.bounds(x).hi for x in described.shape) <= most:
            function = Function(name, least, most)
            # An index outside the array must not make the fact false.
            function.fact = lambda at, x: 1 - all_of(within(at[0], 0, most), 1 - equal(x, at[0]))
            return Function(name, least, most) if described.entries else function
        if not isinstance(fill, Span):
            return Function(name, least, most)
        lo, hi = self.sizes(fill.lo), self.sizes(fill.hi)
        if extra := [value for _, value in described.entries]:
            return Function(name, min(lo.lo, *extra), max(hi.hi, *extra))
        return Function(name, max(lo.lo, least), min(hi.hi, most), lambda _, x: within(x, lo, hi))

    def _allocated(
        self,
        name: str,
        size_bytes: Poly,
        contents: Elements | Sequence[Member] = (),
        described: Generated | None = None,
    ) -> Array:
        base = Poly.symbol(name, *_BASES, Level.ORIGIN)
        array = Array(
            name, "global", size_bytes, base.atom, ORIGIN_WEIGHT * base, contents, described
        )
        self.arrays[base.atom] = array
        return array

    def _placed(
        self, name: str, space: str, start: int, size: Poly | int, members: Sequence[Member] = ()
    ) -> Array:
        tag = Poly.symbol(name, 0, 0, Level.ORIGIN)
        window = self.rank * (1 << RANK_SHIFT) if space == "shared" else FALSE
        address = ORIGIN_WEIGHT * tag + start + window
        array = self.arrays[tag.atom] = Array(
            name, space, Poly.of(size), tag.atom, address, members
        )
        return array

    def _place_variables(self, run: KernelRun, symbols: Symbols) -> None:
        dynamic = None
        named = (x for statement in self.kernel.statements for x in statement.entities())
        for x in dict.fromkeys(x for x in named if isinstance(x, Variable)):
            if x in self.variables:
                continue
            if x.space in ("global", "const"):
                self.variables[x] = self._module_variable(x, run.variables.get(x.name))
            elif x.space == "shared" and x.count == 0:
                start = symbols.addresses[x]
                dynamic = dynamic or self._placed(x.name, "shared", start, self.shared_bytes)
                self.variables[x] = dynamic
            elif x in symbols.addresses:
                self.variables[x] = self._placed(
                    x.name, x.space, symbols.addresses[x], x.size_bytes
                )

    def _module_variable(self, x: Variable, described: Described | None) -> Array:
        """One that the table leaves out may hold anything, unless it is a constant's initializer."""
        if isinstance(described, Generated | Path):
            array = self._global(x.name, described)
            if x.count != 0:
                self.limits.append(
                    (equal(array.size_bytes, x.size_bytes), f"{x.name} has another size")
                )
            return array
        size_bytes, contents = Poly.of(x.size_bytes), list[Member]()
        if isinstance(described, Typed) and numpy_dtype(described.dtype.name).kind in "iu":
            assert not isinstance(described.value, float)
            contents.append(Member(0, described.dtype.bits // 8, self.sizes(described.value)))
        elif described is None and x.initial and x.count != 0:
            width = x.size_bytes // (x.count or 1)
            numbers = (*x.initial, *[0] * ((x.count or 1) - len(x.initial)))
            known = ((at, n) for at, n in enumerate(numbers) if isinstance(n, int))
            contents += (Member(at * width, width, Poly.of(n)) for at, n in known)
        return self._allocated(x.name, size_bytes, contents)


def _listed(name: str, values: np.ndarray) -> Elements:
    return Elements(Function(name, int(values.min()), int(values.max())), values.itemsize)


def _for_each_parameter(
    args: Sequence[Described], made: Sequence[tuple[str, object]]
) -> list[Described | None]:
    """Adds what Triton's launcher does: a descriptor's extents and strides, and scratch pointers."""
    found: list[Described | None] = []
    for argument in args:
        name, value = made[len(found)]
        found.append(inner := argument)
        while isinstance(inner, Labelled):
            inner = inner.value
        if isinstance(inner, Mapped):
            extra = [x for _, x in takewhile(lambda x: x[0] == name, made[len(found) :])]
            found += _geometry(inner, extra, has_tma=isinstance(value, TensorMap))
    return found + [None] * (len(made) - len(found))


def _geometry(mapped: Mapped, made: list[object], has_tma: bool) -> list[Described | None]:
    if not (made and isinstance(mapped.array, Generated)) or mapped.keywords:
        return [None] * len(made)
    shape = mapped.array.shape
    geometry: list[Described | None] = [*shape]
    geometry += (tree.product(shape[at + 1 :]) for at in range(len(shape)))
    return geometry if has_tma else [*geometry, None, None, *geometry]


def _leaves(described: Described | None) -> Iterator[Described | None]:
    """Yields what each field of a struct was made from, in the order of `lay_out`."""
    inner = described
    while isinstance(inner, Labelled):
        inner = inner.value
    if isinstance(inner, Struct) and inner.fields:
        yield from (leaf for x in inner.fields for leaf in _leaves(x))
    else:
        yield described


def _index(name: str, extent: Poly) -> Poly:
    most = min(extent.hi, MAX_GRID["xyz".index(name[-1])]) - 1
    return Poly.symbol(name, 0, most, Level.BLOCK) if most > 0 else FALSE


def _padded(extents: Sequence[Int]) -> tuple[int, int, int]:
    x, y, z = (*extents, 1, 1, 1)[:3]
    return x, y, z  # type: ignore[return-value]
