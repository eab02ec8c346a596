"""Builds a spec from a scanned module: a buffer for each layout and shape, and their accesses."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from layoutsmt.errors import FileError, LayoutError, at_line, require
from layoutsmt.frontends.ttgir import effects
from layoutsmt.frontends.ttgir.allocation import AllocationSize, allocation_size, total_fits
from layoutsmt.frontends.ttgir.lowering import Move, access_of
from layoutsmt.frontends.ttgir.scan import Module, Operation, is_number, scan
from layoutsmt.hardware.arch import DEFAULT_ARCH, arch
from layoutsmt.hardware.banks import Kind
from layoutsmt.ir.spec import Note, Ruling, Setting, Spec
from layoutsmt.ir.subjects import Access, Storage, label
from layoutsmt.ir.validate import check_subject
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.layout.linear import LinearLayout
from layoutsmt.notation.triton.fields import UnmodelledError, is_size
from layoutsmt.notation.triton.read import element_dtype
from layoutsmt.notation.triton.registers import register_layout
from layoutsmt.notation.triton.shared import SharedLayout, shared_layout
from layoutsmt.notation.triton.syntax import SHARED_KINDS, TMEM_KINDS, Attribute, Type, number
from layoutsmt.notation.triton.tensor_memory import tmem_layout
from layoutsmt.text import quote

MAX_TTGIR_CHARS = 1 << 21
_MAX_SUBJECTS = 2000

_MOVES: dict[str, Kind] = {
    "ttg.local_load": "ld",
    "ttg.local_store": "st",
    "ttg.local_alloc": "st",
    "ttg.async_copy_global_to_local": "cp.async",
}


class _Placed(NamedTuple):
    """A type's buffer, and the Triton layout that it was lowered from, unless in tmem."""

    storage: Storage
    model: LinearLayout | SharedLayout | None


def read_ttgir(text: str) -> Spec:
    """Reads TTGIR. What is not modelled becomes a note, and what Triton refuses a `FileError`."""
    if len(text) > MAX_TTGIR_CHARS:
        raise FileError(f"the file is too long: the limit is {MAX_TTGIR_CHARS} characters")
    module = scan(text)
    ctas, line = module.settings.get("ttg.num-ctas", ("1", 1))
    if ctas != "1":
        cause = f"num-ctas is {quote(ctas)}, but layouts over several CTAs are not modelled"
        raise FileError(f"{cause}; compile with num_ctas = 1", line)
    reader = _ModuleReader(module)
    for operation in module.operations:
        with at_line(operation.line):
            reader.read(operation)
    return reader.spec()


class _ModuleReader:
    """Collects subjects and notes. `_unseen` is the first unchecked use of shared memory."""

    def __init__(self, module: Module) -> None:
        self._unplaced, self._staged = (
            effects.unplaced_subslices(module),
            effects.staged_tiles(module),
        )
        self._placed: dict[object, _Placed] = {}
        self._skipped: dict[Type, str] = {}
        self._subjects: dict[str, Storage | Access] = {}
        self._lines: dict[str, int] = {}
        self._notes: list[Note] = []
        self._module = module
        self._used = {name for x in module.operations for name, _ in x.operands}
        self._unseen: Note | None = None
        self._sizes: dict[int, AllocationSize] = {}
        self._arch = DEFAULT_ARCH
        settings = module.settings
        if target := settings.get("ttg.target") or settings.get("ttg.compute-capability"):
            with at_line(target[1]):
                self._arch = arch(target[0].removeprefix("cuda:").removeprefix("hip:"))
        else:
            self._notes.append(Note(f"the module names no target, so {self._arch} is assumed"))

    def spec(self) -> Spec:
        if not self._subjects:
            causes = [f"no layout can be checked: {cause}" for cause in self._skipped.values()]
            remedy = "no tensor has a layout; give Triton's TTGIR, which is kernel.asm['ttgir']"
            raise FileError([*causes, remedy][0], 1)
        subjects, notes = tuple(self._subjects.values()), tuple(self._notes)
        rulings = tuple(filter(None, [total_fits(self._module, self._sizes, self._arch)]))
        # Otherwise a kernel would pass on its layouts alone.
        if self._unseen and not any(isinstance(x, Access) for x in subjects):
            message = f"no access to shared memory can be checked, such as {self._unseen.text}"
            rulings += (Ruling("checked", "unknown", "smt", message, line=self._unseen.line or 1),)
        return Spec(Setting(self._arch), subjects, self._lines, notes=notes, rulings=rulings)

    def read(self, operation: Operation) -> None:
        types = [found for found in operation.types if found.encoding]
        for found in types:
            self._meet(found, operation.line)
        memdesc = next((found for found in types if found.is_memdesc), None)
        tensor = next((found for found in operation.types if not found.is_memdesc), None)
        if is_allocation := operation.name == "ttg.local_alloc":
            self._allocate(operation, memdesc)
        is_move = operation.name in _MOVES and (tensor or operation.operands or not is_allocation)
        if is_move and not (memdesc and tensor):
            raise LayoutError(f"{operation.name} needs the types of a tensor and of a memdesc")
        try:
            if is_move and memdesc and tensor:
                self._move(operation, tensor, memdesc)
            elif what := effects.unchecked(operation):
                raise UnmodelledError(what)
        except UnmodelledError as reason:
            self._notes.append(Note(f"{operation.name[:60]}: {reason}", line=operation.line))
            layouts = [x if isinstance(x, LinearLayout) else None for x in map(self._model, types)]
            if not self._unseen and effects.may_move_shared(operation, layouts, self._used):
                self._unseen = self._notes[-1]

    def _model(self, found: Type) -> LinearLayout | SharedLayout | None:
        return None if found in self._skipped else self._placed[_key_of(found)].model

    def _allocate(self, operation: Operation, memdesc: Type | None) -> None:
        if not memdesc:
            raise LayoutError(f"{operation.name} needs the type of a memdesc, with its layout")
        cause = f"there are too many allocations: the limit is {_MAX_SUBJECTS}"
        require(len(self._sizes) < _MAX_SUBJECTS, cause)
        if effects.is_shared(memdesc):
            model = self._model(memdesc)
            shared = model if isinstance(model, SharedLayout) else None
            self._sizes[id(operation)] = allocation_size(memdesc, shared)

    def _meet(self, found: Type, line: int) -> None:
        if found in self._skipped:
            return
        try:
            if (key := _key_of(found)) not in self._placed:
                self._placed[key] = _place(found, self._unused(_name_of(found)))
                self._add(self._placed[key].storage, line)
        except UnmodelledError as reason:
            if str(reason) not in self._skipped.values():
                self._notes.append(Note(f"a layout, here and wherever used: {reason}", line=line))
            self._skipped[found] = str(reason)
        cause = f"there are too many layouts and accesses: the limit is {_MAX_SUBJECTS}"
        require(len(self._subjects) + len(self._skipped) <= _MAX_SUBJECTS, cause)

    def _move(self, operation: Operation, tensor: Type, memdesc: Type) -> None:
        if tensor.shape != memdesc.shape:
            shapes = f"{tuple_text(tensor.shape)} and {tuple_text(memdesc.shape)}"
            raise LayoutError(f"the tensor and the memdesc need one shape, but have {shapes}")
        if not tensor.encoding or tensor in self._skipped or memdesc in self._skipped:
            raise UnmodelledError("one of its layouts is not modelled")
        if effects.outline(memdesc) in self._unplaced:
            raise UnmodelledError("it may go through a subslice whose place is not known")
        registers, shared = self._placed[_key_of(tensor)], self._placed[_key_of(memdesc)]
        if not isinstance(registers.model, LinearLayout):
            raise UnmodelledError("its tensor is not in registers")
        if not shared.model:
            raise UnmodelledError("its memdesc is in tensor memory")
        if not isinstance(shared.model, SharedLayout):
            raise LayoutError(
                "a memdesc needs a shared layout, and this one has a layout of registers"
            )
        kind, run = _MOVES[operation.name], _contiguity(operation)
        if kind != "cp.async" and tensor.element != memdesc.element:
            elements = f"{quote(tensor.element)} and {quote(memdesc.element)}"
            raise LayoutError(f"the tensor and the memdesc need one element, but have {elements}")
        is_staged = effects.outline(memdesc, whole=True) in self._staged
        move = Move(kind, registers.model, shared.model, shared.storage, run, is_staged)
        name = self._unused(f"{operation.name.removeprefix('ttg.')}_{operation.line}")
        self._add(access := access_of(name, move, self._arch), operation.line)
        text = "; ".join(_assumed(access, move, registers.storage.name))
        self._notes.append(Note(text, label(access), operation.line))

    def _add(self, subject: Storage | Access, line: int) -> None:
        check_subject(subject, Setting(self._arch))
        self._subjects[subject.name] = subject
        self._lines[label(subject)] = line

    def _unused(self, name: str) -> str:
        names = (f"{name}_{n}" if n > 1 else name for n in count(1))
        return next(name for name in names if name not in self._subjects)


def _contiguity(operation: Operation) -> int | None:
    if not (words := operation.after("contiguity", "=")):
        return None
    if not (is_number(words[0]) and is_size(number(words[0]))):
        raise LayoutError(f"contiguity must be a power of two, not {quote(words[0])}")
    return number(words[0])


def _assumed(access: Access, move: Move, registers: str) -> Iterator[str]:
    instruction = access.instruction
    unit = "byte" if access.bytes_per_lane == 1 else "bytes"
    width = "" if instruction.matrices else f" of {access.bytes_per_lane} {unit}"
    way = "from" if access.is_write else "to"
    yield f"{instruction}{width} {way} {registers}, as Triton 3.9 would emit it"
    if move.kind == "cp.async" and move.run is None:
        yield "global pointers that are contiguous and aligned for that width"
    if move.registers.shape != move.shared.tile.shape:
        yield "any subslice of this shape"
    if access.overlap:
        yield "threads that hold one element store one value"


def _allocation_of(found: Type) -> tuple[int, ...]:
    """Returns the shape that the encoding lays out, which for a subslice is not the type's own."""
    whole = found.allocation[-len(found.shape) :] or found.shape
    if len(whole) != len(found.shape) or any(map(int.__lt__, whole, found.shape)):
        raise UnmodelledError("the type's shape does not lie within that of its allocation")
    return whole


def _key_of(found: Type) -> tuple[object, ...]:
    """Types with one layout get one key. In registers, the element's type makes no difference."""
    assert found.encoding
    is_typed = found.encoding.kind in (*SHARED_KINDS, *TMEM_KINDS, "dot_op")
    return found.encoding, _allocation_of(found), found.element if is_typed else None


def _name_of(found: Type) -> str:
    """Returns a name such as `blocked1_128x64`, or `shared_2x128x64xf16`."""
    assert found.encoding
    extents = [*map(str, _allocation_of(found))]
    is_memory = found.encoding.kind in SHARED_KINDS + TMEM_KINDS
    extents += [element_dtype(found.element).name] if is_memory else []
    return f"{_name(found.encoding)}_{'x'.join(extents)}"


def _name(attribute: Attribute) -> str:
    if attribute.alias or not attribute.parent:
        return (attribute.alias or attribute.kind)[:40]
    keys = dict(attribute.fields)
    number = keys.get("dim", keys.get("opIdx"))
    return f"{attribute.kind}{number if isinstance(number, int) else ''}_{_name(attribute.parent)}"


def _place(found: Type, name: str) -> _Placed:
    assert found.encoding
    if found.encoding.kind.startswith("#"):
        raise UnmodelledError(f"the attribute {quote(found.encoding.kind)} is not modelled")
    if not found.shape:
        raise UnmodelledError("the type has no constant extents")
    shape, element = _allocation_of(found), element_dtype(found.element)
    if found.encoding.kind in TMEM_KINDS:
        try:
            layout = tmem_layout(found.encoding, shape, element.bits)
        except LayoutError as error:  # Triton's rules for these types change with each release.
            raise UnmodelledError(str(error)) from None
        return _Placed(Storage(name, Buffer(shape, element, layout, scope="tmem")), None)
    model: LinearLayout | SharedLayout
    if found.encoding.kind in SHARED_KINDS:
        model, scope = shared_layout(found.encoding, shape, element.bits), "shared"
    elif found.is_memdesc:
        raise LayoutError(f"a memdesc needs a shared layout, not {found.encoding.kind}")
    else:
        model, scope = register_layout(found.encoding, shape, element.bits), "register"
    return _Placed(Storage(name, Buffer(shape, element, model.lowered(), scope=scope)), model)
