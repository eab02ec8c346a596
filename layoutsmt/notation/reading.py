"""What a layout's text says."""

from dataclasses import dataclass

from layoutsmt.layout.addressing import Scope
from layoutsmt.layout.dtype import DType
from layoutsmt.layout.indexing import Shape
from layoutsmt.layout.nested import Layout as NestedLayout
from layoutsmt.layout.placement import Layout
from layoutsmt.layout.swizzle import SwizzleLayout


@dataclass(frozen=True, slots=True)
class Reading:
    """The layout's swizzle counts elements, even where `swizzles_address` says the text did not.

    CuTe's text also gives `nested`, which is the same layout with its modes. The fields after
    that are set where the text states them, as a printed tensor does.
    """

    layout: Layout | SwizzleLayout
    shape: Shape
    swizzles_address: bool = False
    nested: NestedLayout | None = None
    dtype: DType | None = None
    scope: Scope | None = None
    base: int | None = None
    align: int | None = None
