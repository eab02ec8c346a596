"""An *option* is a field of the IR that one key of a spec sets directly.

The field's declaration is all that it needs: the TOML reader and writer, validation, the JSON
Schema and the command line's flag follow from it. An opt-in claim is such a field.

>>> @dataclass
... class Load:
...     max_ways: int = count(1, "Tolerates bank conflicts.", "WAYS")
>>> [(key.name, key.least, key.flags) for key in options(Load).values()]
[('max_ways', 1, ('--max-ways',))]
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cache
from math import inf
from typing import Any, TypeVar

from layoutsmt.errors import KeyPath, require
from layoutsmt.text import quote

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True, eq=False)
class Key:
    """One key of a table. Its `type` is one of the schema's, or else the keys of a nested table.

    A key with a `metavar` has a flag, which repeats if that ends in `...` and takes no value if it
    is empty. An editor suggests the `choices`, and `aliases` are their other spellings. `scope` is
    the only memory on which the key has a meaning, with the message for any other. An integer is a
    constant unless it `may_vary` with the symbols.
    """

    name: str
    type: "str | tuple[Key, ...]"
    help: str
    metavar: str | None = None
    _: KW_ONLY
    own_flags: tuple[str, ...] = ()
    is_required: bool = False
    choices: tuple[str | int, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    least: float = -inf
    most: float = inf
    scope: tuple[str, str] | None = None
    may_vary: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        return self.own_flags or (f"--{self.name.replace('_', '-')}",)


def option(default: _T, help: str, metavar: str | None = None, **rest: Any) -> _T:
    """Declares a boolean, one of `choices`, or an integer. `rest` are other fields of `Key`."""
    kind = "boolean" if isinstance(default, bool) else "text" if "choices" in rest else "expression"
    key = Key(rest.pop("name", ""), kind, help, metavar, **rest)
    return field(default=default, metadata={"key": key})


def count(default: _T, help: str, metavar: str | None = None, **rest: Any) -> _T:
    """Declares an integer that is at least 1."""
    return option(default, help, metavar, least=1, **rest)


@cache
def options(cls: type) -> Mapping[str, Key]:
    """Returns the key of each option, by its field. By default the two have one name."""
    declared = {x.name: x.metadata["key"] for x in fields(cls) if x.metadata}
    return {name: replace(key, name=key.name or name) for name, key in declared.items()}


def require_range(value: int, least: float, most: float, path: KeyPath = ()) -> int:
    allowed = f"from {least} to {most}" if most < inf else f"at least {least}"
    require(least <= value <= most, f"this must be {allowed}, not {quote(value)}", path)
    return value
