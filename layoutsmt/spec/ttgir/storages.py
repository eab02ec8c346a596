"""One `Storage` for each distinct layout and shape of a module."""

from dataclasses import dataclass

from layoutsmt.errors import LayoutError, quote
from layoutsmt.layout.buffer import Buffer
from layoutsmt.layout.linear import LinearLayout
from layoutsmt.notation.triton.fields import UnmodelledError
from layoutsmt.notation.triton.read import element_dtype
from layoutsmt.notation.triton.registers import register_layout
from layoutsmt.notation.triton.shared import shared_layout
from layoutsmt.notation.triton.stages import SharedLayout
from layoutsmt.notation.triton.syntax import SHARED_KINDS, Attribute, Type
from layoutsmt.prove.subjects import Storage


@dataclass(frozen=True, slots=True)
class Placed:
    """A type's storage, and the model that it was lowered from."""

    storage: Storage
    model: LinearLayout | SharedLayout


def allocation_of(found: Type) -> tuple[int, ...]:
    """The shape that the encoding lays out, which for a subslice is not the type's own."""
    whole = found.allocation[-len(found.shape) :] or found.shape
    if len(whole) != len(found.shape) or any(map(int.__lt__, whole, found.shape)):
        raise UnmodelledError("the type's shape does not lie within that of its allocation")
    return whole


def key_of(found: Type) -> tuple[object, ...]:
    """Equal for types with one layout. In registers, the element's type makes no difference."""
    assert found.encoding
    is_typed = found.encoding.kind in SHARED_KINDS or found.encoding.kind == "dot_op"
    return found.encoding, allocation_of(found), found.element if is_typed else None


def name_of(found: Type) -> str:
    """Such as `blocked1_128x64`, or `shared_2x128x64xf16`."""
    assert found.encoding
    extents = [*map(str, allocation_of(found))]
    extents += [element_dtype(found.element).name] if found.encoding.kind in SHARED_KINDS else []
    return f"{_name(found.encoding)}_{'x'.join(extents)}"


def _name(attribute: Attribute) -> str:
    if attribute.alias or not attribute.parent:
        return (attribute.alias or attribute.kind)[:40]
    keys = dict(attribute.fields)
    number = keys.get("dim", keys.get("opIdx"))
    return f"{attribute.kind}{number if isinstance(number, int) else ''}_{_name(attribute.parent)}"


def placed(found: Type, name: str) -> Placed:
    assert found.encoding
    if found.encoding.kind.startswith("#"):
        raise UnmodelledError(f"the attribute {quote(found.encoding.kind)} is not modelled")
    if not found.shape:
        raise UnmodelledError("the type has no constant extents")
    shape, element = allocation_of(found), element_dtype(found.element)
    model: LinearLayout | SharedLayout
    if found.encoding.kind in SHARED_KINDS:
        model, scope = shared_layout(found.encoding, shape, element.bits), "shared"
    elif found.is_memdesc:
        raise LayoutError(f"a memdesc needs a shared layout, not {found.encoding.kind}")
    else:
        model, scope = register_layout(found.encoding, shape, element.bits), "register"
    return Placed(Storage(name, Buffer(shape, element, model.lowered(), scope=scope)), model)
