"""The keys of a spec, each declared on the IR field that it sets.

The TOML reader's allowed keys, the JSON Schema and the command line's flags all come from these
declarations. A *plain* key needs no other code: it is also read, validated and written from here.

>>> @dataclass
... class Load:
...     max_ways: Annotated[int, Key("max_ways", "constant", "Tolerates conflicts.", least=1)] = 1
>>> [(field, key.least) for field, key in plain_keys(Load).items()]
[('max_ways', 1)]
"""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cache
from math import inf
from typing import Annotated, Literal, get_args, get_origin

ValueType = Literal[
    # The plain types, whose value goes into the field as it is.
    "boolean",
    "constant",  # An integer, or an expression of constant params.
    "choice",  # One of `choices`.
    # The reader gives each of the rest its meaning.
    "text",
    "names",
    "expression",
    "expressions",
    "named expressions",
    "definitions",
    "arguments",
    "params",
    "version",
]

_PLAIN_TYPES = ("boolean", "constant", "choice")


@dataclass(frozen=True, slots=True, eq=False)
class Key:
    """One key of a table. Its `type` is a value's, or else the keys of the table that it holds.

    `is_named` makes that a table of such tables, as in `[buffer.NAME]`. `flag` is the usage of the
    key's flag, such as `-I --include FOLDER...`, where the dots let it repeat. An editor suggests
    the `choices`, and `aliases` are their other spellings. A constant lies from `least` to `most`.
    `scope` is the only memory on which the key has a meaning, with the message for any other.
    """

    name: str
    type: "ValueType | tuple[Key, ...]"
    help: str
    _: KW_ONLY
    flag: str | None = None
    is_required: bool = False
    is_named: bool = False
    choices: tuple[str | int, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    least: float = -inf
    most: float = inf
    scope: tuple[str, str] | None = None


@cache
def declared_keys(cls: type) -> tuple[Key, ...]:
    """Returns the keys of a dataclass's table. A field that several keys set has a tuple."""
    groups = (x if isinstance(x, tuple) else (x,) for _, x in _annotations(cls))
    return tuple(key for group in groups for key in group)


@cache
def plain_keys(cls: type) -> Mapping[str, Key]:
    """Returns a dataclass's plain keys, by the name of the field that each one sets."""
    single = ((name, x) for name, x in _annotations(cls) if isinstance(x, Key))
    return {name: key for name, key in single if key.type in _PLAIN_TYPES}


def key_names(keys: tuple[Key, ...]) -> tuple[str, ...]:
    return tuple(key.name for key in keys)


def range_fault(value: int, least: float, most: float) -> str | None:
    """Says what is wrong with a constant that is out of range."""
    if least <= value <= most:
        return None
    allowed = f"from {least} to {most}" if most < inf else f"at least {least}"
    return f"this must be {allowed}, not {value}"


def _annotations(cls: type) -> Iterator[tuple[str, Key | tuple[Key, ...]]]:
    for each in fields(cls):
        if get_origin(each.type) is Annotated:
            yield from ((each.name, x) for x in get_args(each.type)[1:])
