"""Reads the keys of a Triton attribute, and checks each value."""

from collections.abc import Sequence

from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.layout.indexing import tuple_text
from layoutsmt.layout.linear import MAX_BITS, log2
from layoutsmt.notation.triton.syntax import MAX_RANK, Attribute, Value
from layoutsmt.text import quote

Vector = tuple[int, ...]

_CLUSTER_KEYS = ("CTAsPerCGA", "CTASplitNum", "CTAOrder", "CGALayout", "block")


class UnmodelledError(LayoutError):
    """The text may be good Triton, but layoutsmt does not know what it means."""


class Fields:
    """An attribute's keys. One that is not `known` could change the layout, so it is refused."""

    def __init__(self, attribute: Attribute, *known: str) -> None:
        self.kind = attribute.kind
        self._values = dict(attribute.fields)
        for key in self._values:
            if key not in known and key not in _CLUSTER_KEYS:
                raise UnmodelledError(*unknown_name(f"{self.kind} key", key, known).args)
        spreads = [key for key in ("CGALayout", "block") if self._values.get(key, ()) != ()]
        spreads += [k for k in _CLUSTER_KEYS[:2] if k in self and set(self.numbers(k)) - {1}]
        if spreads:
            raise UnmodelledError(
                f"{spreads[0]} spreads the layout over several CTAs, which is not modelled; "
                "compile with num_ctas = 1"
            )

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def error(self, key: str, wanted: str) -> LayoutError:
        found = self._values[key]
        shown = quote(found).replace("(", "[").replace(",)", "]").replace(")", "]")
        return LayoutError(f"{key} of {self.kind} must be {wanted}, not {shown}")

    def _value(self, key: str) -> Value:
        if key not in self:
            raise LayoutError(f"{self.kind} needs the key {key}; paste the whole attribute")
        return self._values[key]

    def number(self, key: str, choices: Sequence[int] = ()) -> int:
        value = self._value(key)
        if not isinstance(value, int) or (choices and value not in choices):
            raise self.error(key, f"one of {tuple_text(choices)}" if choices else "a number")
        return value

    def size(self, key: str) -> int:
        if not is_size(value := self.number(key)):
            raise self.error(key, f"a power of two, up to 2^{MAX_BITS}")
        return value

    def word(self, key: str, choices: Sequence[str]) -> str:
        """Returns one of the choices, which is the first if the key is left out."""
        if (value := self._values.get(key, choices[0])) not in choices:
            raise self.error(key, " or ".join(reversed(choices)))
        return str(value)

    def flag(self, key: str) -> bool:
        return self.word(key, ("false", "true")) == "true"

    def numbers(self, key: str, rank: int | None = None) -> Vector:
        vector = _vector(self._value(key))
        if not vector or len(vector) != (rank or len(vector)):
            raise self.error(key, f"a list of {rank or f'1 to {MAX_RANK}'} numbers")
        return vector

    def sizes(self, key: str, rank: int | None = None) -> Vector:
        if not all(map(is_size, vector := self.numbers(key, rank))):
            raise self.error(key, f"a list of powers of two, up to 2^{MAX_BITS}")
        return vector

    def order(self) -> Vector:
        """Returns the dimensions, from the fastest to the slowest."""
        order = self.numbers("order")
        if sorted(order) != list(range(len(order))):
            raise self.error("order", f"a list of each of 0 to {len(order) - 1}, once")
        return order

    def bases(self, key: str) -> tuple[Vector, ...]:
        value = self._value(key)
        bases = tuple(map(_vector, value)) if isinstance(value, tuple) else ((),)
        if not all(bases) or len(bases) > MAX_BITS:
            raise self.error(key, f"a list of at most {MAX_BITS} coordinates, such as [[0, 1]]")
        return bases

    def parent(self) -> Attribute:
        parent = self._value("parent")
        assert isinstance(parent, Attribute)
        return parent


def is_size(value: int) -> bool:
    return value.bit_count() == 1 and log2(value) <= MAX_BITS


def reach(bases: Sequence[Vector]) -> Vector:
    """Returns the smallest shape, of powers of two, that holds these coordinates."""
    if len({len(basis) for basis in bases}) != 1:
        raise LayoutError("the attribute needs some bases, each with one number per dimension")
    return tuple(1 << max(column).bit_length() for column in zip(*bases, strict=True))


def require_rank(kind: str, rank: int, shape: Sequence[object]) -> None:
    if len(shape) != rank:
        raise LayoutError(
            f"this {kind} is for {rank} dimensions, but the shape {tuple_text(shape)} has "
            f"{len(shape)}"
        )


def unknown_attribute(attribute: Attribute, wanted: str, known: Sequence[str]) -> LayoutError:
    if attribute.kind.startswith("#"):
        return UnmodelledError(
            f"the attribute {quote(attribute.kind)} is not modelled; those for {wanted} are "
            f"{', '.join(known[:-1])} and {known[-1]}"
        )
    return LayoutError(f"{attribute.kind} is not a layout of {wanted}; use {', '.join(known)}")


def _vector(value: Value) -> Vector:
    """Returns a short list of numbers as a tuple, and anything else as the empty tuple."""
    items = value if isinstance(value, tuple) and len(value) <= MAX_RANK else ()
    numbers = tuple(item for item in items if isinstance(item, int))
    return numbers if len(numbers) == len(items) else ()
