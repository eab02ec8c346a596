"""Makes the arrays, structs and numbers that a `KernelRun` describes, such as `f16[256,256]=0`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from layoutsmt.cuda.source import KernelSource, read_source
from layoutsmt.errors import LayoutError, located, require, unknown_name
from layoutsmt.expr.tree import Expr, Int
from layoutsmt.hardware.arch import Arch
from layoutsmt.ir.kernel import (
    Described,
    Generated,
    KernelRun,
    Labelled,
    Mapped,
    PointerTo,
    Struct,
    Typed,
)
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import constant
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.types import Array
from layoutsmt.sim import DEFAULT_MAX_STEPS, LazyArray, Named, Observer, Pointer, TensorMap
from layoutsmt.sim.arguments import Argument
from layoutsmt.sim.machine.structs import lay_out
from layoutsmt.text import quote
from layoutsmt.tracing.contents import Fill, fill_of, mapped_file, packed_shape, scalar, shape_of
from layoutsmt.tracing.launch import Finished, launch
from layoutsmt.tracing.triton import Descriptors, cached_metadata

# Whole arrays are quicker to simulate, so a launch makes them at once up to this size in all.
_EAGER_BYTES = 1 << 25
_MAX_VARIABLE_BYTES = 1 << 30
_KEYWORDS = {"atom": "swizzle_atom_bytes"}
_USUAL_PACKINGS = {4: "16U4_ALIGN8B", 6: "16U6_ALIGN16B"}
_VARIABLE_FORMS = "give a variable an array, or typed numbers, as in i32(5) or {f32(1), i64(2)}"


def launch_described(
    run: KernelRun,
    arch: Arch,
    folder: Path,
    observer: Observer | None,
    earlier: Finished | None = None,
) -> Finished:
    path, include = folder / run.file, [folder / x for x in run.include]
    flags = run.nvcc_flags, run.compile_commands and folder / run.compile_commands
    source = KernelSource(read_source(path), path, include, run.defines, *flags, folder)
    metadata = cached_metadata(source)
    descriptors = Descriptors(metadata, source.text if source.is_ptx else "")
    maker = ArgumentMaker(folder, run.seed, descriptors)
    finished = launch(
        source,
        arch,
        run.kernel,
        run.block,
        metadata.get("shared") if run.shared_bytes is None else _number(run.shared_bytes),
        [maker.argument(x, at) for at, x in enumerate(run.args)],
        earlier,
        variables=dict(maker.variables(run.variables, len(run.args))),
        grid=tuple(map(_number, run.grid)),
        cluster=run.cluster,
        blocks=run.only_blocks or run.blocks,
        max_steps=run.max_steps or DEFAULT_MAX_STEPS,
        observer=observer,
    )
    return replace(finished, assumptions=(*finished.assumptions, *descriptors.assumptions))


class ArgumentMaker:
    """Makes a launch's arguments, in order.

    An array's *place* is its argument's position, and then that of each field on the way to it.
    That picks its random stream, so that one array never changes another.
    """

    def __init__(self, folder: Path, seed: int, descriptors: Descriptors | None = None) -> None:
        self._folder, self._seed = folder, seed
        self._descriptors = descriptors or Descriptors({})
        self._labelled: dict[str, list[Argument]] = defaultdict(list)
        self._eager_bytes = 0
        # By `id`, the arrays of bytes that hold a narrower type.
        self._packed: dict[int, tuple[Argument, DType]] = {}

    def argument(self, described: Described, at: int) -> Argument:
        return self._named(described, "", f"args[{at}]", (at,))

    def variables(self, named: Mapping[str, Described], first: int) -> Iterator[tuple[str, Array]]:
        """Makes whole arrays, since they become the memory of the kernel's variables."""
        for at, (name, described) in enumerate(named.items(), first):
            if not isinstance(described, Generated | Path):
                yield name, _image(name, self._value(described, name, (at,)))
                continue
            with located(name):
                kind, shape, fill = self._contents(described, (at,))
                size = math.prod(shape)
                require(size * kind.itemsize <= _MAX_VARIABLE_BYTES, "a variable has at most 1 GiB")
                yield name, fill(0, size)

    def _named(
        self, described: Described, prefix: str, default: str, place: tuple[int, ...]
    ) -> Argument:
        """Makes an argument or a field, which messages know by its label, or else by `default`."""
        if isinstance(described, Labelled):
            return Named(name := prefix + described.label, self._value(described, name, place))
        return self._value(described, prefix + default, place)

    def _value(self, described: Described, name: str, place: tuple[int, ...]) -> Argument:
        match described:
            case Struct(fields):
                # numpy ignores a seed's trailing zeros, so fields count from 1.
                return tuple(
                    self._named(field, f"{name}.", str(at), (*place, at + 1))
                    for at, field in enumerate(fields)
                )
            case Labelled(label, inner):
                value = self._value(inner, name, place)
                self._labelled[label].append(value)
                return value
            case PointerTo(target, element):
                made = target if isinstance(target, str) else self._value(target, name, place)
                with located(name):
                    pointee = self._find(made) if isinstance(made, str) else made
                    if (found := self._packed.get(id(pointee))) and element != 0:
                        raise LayoutError(f"to point into an array of {found[1]}, give it as u8")
                    return _advanced(pointee, _number(element))
            case Mapped(array):
                value = self._value(array, name, place)
                with located(name):
                    return self._tensor_map(value, described, is_field=len(place) > 1)
            case int() | float():
                return described
            case Expr():
                return _number(described)
        with located(name):
            if isinstance(described, Typed):
                given = described.value
                return scalar(_number(given) if isinstance(given, Expr) else given, described.dtype)
            filled = self._array(*self._contents(described, place))
        if isinstance(described, Generated) and described.dtype.bits < 8:
            self._packed[id(filled)] = filled, described.dtype
        return filled

    def _find(self, label: str) -> Argument:
        if label not in self._labelled:
            raise unknown_name("label", label, self._labelled)
        found, *others = self._labelled[label]
        require(not others, f"{quote(label)} labels several values; rename the one that is meant")
        return found

    def _tensor_map(self, array: Argument, mapped: Mapped, is_field: bool) -> TensorMap:
        storage = array.target if isinstance(array, Pointer) else array
        if not isinstance(storage, np.ndarray | LazyArray):
            raise LayoutError("a tensor map is of an array, such as f16[64,64], a.npy or &LABEL")
        descriptors = Descriptors({}) if is_field else self._descriptors
        fitted = descriptors.fit(mapped.box, mapped.swizzle_bytes, storage.itemsize)
        keywords = {_KEYWORDS.get(name, name): x for name, x in mapped.keywords.items()}
        if found := self._packed.get(id(storage)):
            keywords = _of_packed(found[1].bits, keywords)
        return TensorMap(array, **keywords | fitted)

    def _contents(
        self, described: Generated | Path, place: tuple[int, ...]
    ) -> tuple[np.dtype[np.generic], tuple[int, ...], Fill]:
        if isinstance(described, Generated):
            fill = fill_of(described, [self._seed, *place])
            if described.dtype.bits < 8:
                return np.dtype(np.uint8), packed_shape(described), fill
            return numpy_dtype(described.dtype.name), shape_of(described), fill
        saved = mapped_file(self._folder / described)
        kind = saved.dtype.newbyteorder("=")
        return kind, saved.shape, lambda at, count: saved.flat[at : at + count].astype(kind)

    def _array(
        self, kind: np.dtype[np.generic], shape: tuple[int, ...], fill: Fill
    ) -> Array | LazyArray:
        size = math.prod(shape)
        if self._eager_bytes + size * kind.itemsize > _EAGER_BYTES:
            return LazyArray(kind, shape, fill)
        self._eager_bytes += size * kind.itemsize
        return fill(0, size).reshape(shape)


def _number(x: Int) -> int:
    return constant(x, "each value of a traced launch")


def _of_packed(bits: int, keywords: dict[str, Any]) -> dict[str, Any]:
    """Restates the keywords of a map of fp4 or fp6 for the array's bytes."""

    def in_bytes(count: int) -> int:
        require(not count * bits % 8, f"{count} elements of {bits} bits are not whole bytes")
        return count * bits // 8

    restated = {"packing": _USUAL_PACKINGS[bits], **keywords}
    require(f"U{bits}_" in restated["packing"].upper(), f"the packing is not one of {bits} bits")
    if shape := keywords.get("shape"):
        restated["shape"] = *shape[:-1], in_bytes(shape[-1])
    if strides := keywords.get("strides"):
        restated["strides"] = *map(in_bytes, strides[:-1]), strides[-1]
    return restated


def _image(name: str, value: Argument) -> Array:
    """Returns the bytes of a struct of numbers. A variable's PTX does not say what types it has."""
    struct = lay_out(name, value)
    image = np.zeros(struct.size_bytes, np.uint8)
    for field in struct.fields:
        if not isinstance(field.value, np.generic):
            raise LayoutError(f"{field.name}: {_VARIABLE_FORMS}")
        image[field.offset_bytes : field.end_bytes] = bytearray(field.value.tobytes())
    return image


def _advanced(value: Argument, element: int) -> Pointer:
    """Points at an array's element, or at a struct or a map, of which memory then has a copy."""
    if isinstance(value, np.ndarray | LazyArray):
        cause = f"the array has {value.size} elements, so it has no element {quote(element)}"
        require(0 <= element <= value.size, cause)
        return Pointer(value, element * value.itemsize)
    require(not element, "only an array has elements to point at")
    if not isinstance(value, tuple | TensorMap):
        raise LayoutError("& takes an array, a struct or a tensor map")
    return Pointer(value if isinstance(value, tuple) else (value,))
