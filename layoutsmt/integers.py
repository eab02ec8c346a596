"""Integer division that rounds up, on numbers, numpy arrays and expressions alike."""

from typing import Any, TypeVar

_Value = TypeVar("_Value", bound=Any)


def ceil_div(value: _Value, divisor: int) -> _Value:
    quotient: _Value = -(-value // divisor)
    return quotient


def round_up(value: _Value, multiple: int) -> _Value:
    rounded: _Value = ceil_div(value, multiple) * multiple
    return rounded
