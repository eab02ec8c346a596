"""Spells the parts of a launch's parameters as a kernel table's `args`."""

import hashlib
import keyword
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from layoutsmt.emit.parameters import Address, Part, address_in, fields
from layoutsmt.emit.patterns import fresh
from layoutsmt.emit.sizes import product_of
from layoutsmt.errors import LayoutError, require
from layoutsmt.layout.dtype import dtype
from layoutsmt.numpy_types import numpy_dtype
from layoutsmt.ptx.types import Array, Bytes
from layoutsmt.sim.machine.memory import GlobalMemory, Segment
from layoutsmt.sim.machine.structs import POINTER_BYTES
from layoutsmt.sim.machine.tma import CHUNK_BYTES, TmaDescriptor
from layoutsmt.tracing.triton import TensorSegment

_MAX_FILE_BYTES = 1 << 26
_MAX_TABLE_BYTES = 1 << 13
_MAX_DEPTH = 8
# No allocation lies below this, and the top byte of a global address is 0.
_ADDRESSES = range(1 << 32, 1 << 56)
_SAMPLED_WORDS = 64
# Floats outside this range are more likely the bits of integers.
_USUAL_FLOATS = 2.0**-60, 2.0**60


class Speller:
    """Spells one launch. It gathers the `params`, the `files` to be saved, and `remarks`.

    If the kernel `indexes_by_floats`, their values matter as those of integers do.
    """

    def __init__(self, memory: GlobalMemory, indexes_by_floats: bool) -> None:
        self._memory, self._indexes_by_floats = memory, indexes_by_floats
        self.params: dict[str, int] = {}
        self.files: dict[str, Array] = {}
        self.remarks: list[str] = []
        self._param_of: dict[str, str] = {}
        # The label of each array that has been spelt, and the bytes of its elements.
        self._arrays: dict[int, tuple[str, int]] = {}
        self._depth = 0

    def declare(self, name: str, value: int) -> str:
        """Makes an integer a param, in which later extents may be spelt."""
        if name not in self._param_of:
            self._param_of[name] = fresh(_identifier(name), self.params)
            self.params[self._param_of[name]] = value
        return self._param_of[name]

    def argument(self, given: Part | Sequence[Part]) -> str:
        if not isinstance(given, Part):
            return self._struct(given)
        if isinstance(given.value, np.integer):
            return self._param_of.get(given.name, str(given.value))
        return self._field(given)

    def variable(self, name: str, data: Bytes) -> str:
        require(not self._has_pointers(data), f"the variable {name} holds a pointer")
        return self._saved(_identifier(name), data)

    def _struct(self, parts: Iterable[Part]) -> str:
        runs = [(text, len(list(run))) for text, run in groupby(map(self._field, parts))]
        return f"{{{', '.join(x if n == 1 else f'{{{x}}} * {n}' for x, n in runs)}}}"

    def _field(self, part: Part) -> str:
        match value := part.value:
            case Address():
                return self._pointer(part.name, value, part.element)
            case TmaDescriptor():
                return self._tensor_map(part.name, value)
        number = value if isinstance(value, np.integer | np.floating) else float(value.item())
        return f"{dtype(value.dtype.name).name}({self._param_of.get(part.name, str(number))})"

    def _pointer(self, name: str, address: Address, element: str | None) -> str:
        segment, offset_bytes = address
        require(0 <= offset_bytes <= segment.size_bytes, f"{name} points outside its allocation")
        if segment.base in self._arrays:
            target = self._arrays[segment.base][0]
        elif self._has_pointers(segment.data):
            require(not offset_bytes, f"{name} points into the middle of a table of pointers")
            return self._table(name, segment)
        else:
            array = self._array(name, segment, _element_type(segment, element, offset_bytes))
            if not offset_bytes:
                return array
            target = f"({array})"
        index, excess = divmod(offset_bytes, self._arrays[segment.base][1])
        require(not excess, f"{name} points into the middle of an element")
        return f"&{target}[{index}]" if index else f"&{target}"

    def _table(self, name: str, segment: Segment) -> str:
        require(segment.size_bytes <= _MAX_TABLE_BYTES, f"{name} is a long table of pointers")
        require(self._depth < _MAX_DEPTH, f"{name} is a long or circular chain of pointers")
        self._depth += 1
        text = self._struct(fields(name, segment.data.tobytes(), self._memory, {}))
        self._depth -= 1
        return f"&{text}"

    def _has_pointers(self, data: Bytes) -> bool:
        words = data[: len(data) - len(data) % POINTER_BYTES].view(np.uint64)
        likely = words[(words >= _ADDRESSES.start) & (words < _ADDRESSES.stop)]
        found = (address_in(self._memory, x) for x in likely[:_SAMPLED_WORDS].tolist())
        return any(x and 0 <= x.offset_bytes <= x.segment.size_bytes for x in found)

    def _array(self, name: str, segment: Segment, kind: str, shape: Sequence[int] = ()) -> str:
        """Keeps the program's own data only where addresses may depend on that."""
        values = segment.data.view(numpy_dtype(kind))
        label = fresh(_identifier(name), (x for x, _ in self._arrays.values()))
        self._arrays[segment.base] = label, values.itemsize
        extents = (product_of(x, self.params) or str(x) for x in shape or values.shape)
        array, is_integer = f"{kind}[{', '.join(extents)}]", kind[0] in "iu"
        if not segment.data.any():
            return f"{label} = {array}=0"
        if not (is_integer or self._indexes_by_floats):
            return f"{label} = {array}"
        if is_integer:
            if (low := values.min()) == (high := values.max()):
                return f"{label} = {array}={low}"
            array += f"={low}..{high}"
        if values.nbytes > _MAX_FILE_BYTES:
            self.remarks.append(f"{label} is too large to save, so its values here are random.")
            return f"{label} = {array}"
        self.remarks.append(f"{label} has the program's own data. For a proof, write {array}")
        # numpy cannot read its own files of bf16 or fp8.
        bits = values if values.dtype.kind in "iuf" else values.view(f"u{values.itemsize}")
        return f"{label} = {self._saved(label, bits.reshape(shape or -1))}"

    def _saved(self, label: str, values: Array) -> str:
        digest = hashlib.sha256(f"{values.dtype} {values.shape}".encode() + values.tobytes())
        self.files[name := f"{label}_{digest.hexdigest()[:8]}.npy"] = values
        return name

    def _tensor_map(self, name: str, given: TmaDescriptor) -> str:
        if not (address := address_in(self._memory, given.address)):
            raise LayoutError(f"{name} is a tensor map of no allocation")
        (segment, offset_bytes), size_bytes = address, given.element_bytes
        if packing := given.packing:
            shape = *given.shape[:-1], given.shape[-1] * given.global_bits // 8
            given = given._replace(type_name="u8", shape=shape)
        kind = _element_type(segment, dtype(given.type_name).name, offset_bytes)
        strides = [x // size_bytes for x in given.strides_bytes] + [1]
        spans = np.cumprod(given.shape[::-1])[::-1].tolist()
        keywords: dict[str, object] = {"box": list(given.box), "swizzle": given.swizzle_bytes}
        is_whole = spans == [segment.size_bytes // size_bytes, *strides[:-1]]
        if is_whole and not offset_bytes and segment.base not in self._arrays:
            array = self._array(name, segment, kind, given.shape)
        else:
            array = self._pointer(name, address, kind)
            keywords |= {"shape": list(given.shape), "strides": strides}
        known_bytes = self._arrays.get(segment.base, ("", 0))[1]
        require(known_bytes == size_bytes, f"{name} is a tensor map of an array of another type")
        if set(given.element_strides) != {1}:
            keywords["element_strides"] = list(given.element_strides)
        if packing:
            keywords["packing"] = packing
        if given.swizzle_atom_bytes != CHUNK_BYTES:
            keywords["atom"] = given.swizzle_atom_bytes
        if given.nan_fill:
            keywords["nan_fill"] = "true"
        if given.pixel_box:
            keywords |= {f"{end}_corner": list(x) for end, x in given.pixel_box._asdict().items()}
        return f"tensormap({array}, {', '.join(f'{key}={x}' for key, x in keywords.items())})"


def _element_type(segment: Segment, stated: str | None, offset_bytes: int) -> str:
    """Takes the first type that divides the array. With none stated, the contents suggest one."""
    known = segment.element if isinstance(segment, TensorSegment) else None
    for kind in filter(None, (known, stated)):
        size_bytes, spare_bits = divmod(dtype(kind).bits, 8)
        if not (spare_bits or segment.size_bytes % size_bytes or offset_bytes % size_bytes):
            return kind
    if segment.size_bytes % 4 or offset_bytes % 4:
        return "u8"
    sizes, (least, most) = np.abs(segment.data.view(np.float32)), _USUAL_FLOATS
    with np.errstate(invalid="ignore"):
        is_usual = (segment.data.view(np.uint32) == 0) | ((least < sizes) & (sizes < most))
    return "f32" if is_usual.all() else "i32"


def _identifier(name: str) -> str:
    """Makes a name that a spec accepts of one such as `inputs[0]`."""
    plain = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:48]
    return plain if plain.isidentifier() and not keyword.iskeyword(plain) else f"arg_{plain}"
