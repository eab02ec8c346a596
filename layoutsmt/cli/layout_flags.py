"""Flags that stand for a spec's keys, generated from the keys that the IR declares."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from layoutsmt.errors import KeyedError
from layoutsmt.ir.keys import ARCH_KEY, declared_keys
from layoutsmt.ir.options import Key
from layoutsmt.ir.subjects import Access, Storage

_Command = TypeVar("_Command", bound=Callable[..., None])

# These describe one layout and one access, in place of a spec file.
LAYOUT_KEYS = (ARCH_KEY, *declared_keys(Storage), *declared_keys(Access))


def key_flags(keys: Sequence[Key]) -> Callable[[_Command], _Command]:
    """Adds the flag of each key that has one. The command gets its value under the key's name."""

    def decorate(command: _Command) -> _Command:
        for key in reversed([key for key in keys if key.metavar is not None]):
            form: dict[str, Any] = {"is_flag": True, "default": None}
            if value := key.metavar:
                form = {"metavar": value.removesuffix("..."), "multiple": value.endswith("...")}
            command = click.option(*key.flags, key.name, help=key.help, **form)(command)
        return command

    return decorate


def given_keys(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the flags that were given, as a spec would write their keys."""
    keys = {key: value for key, value in flags.items() if value not in (None, ())}
    if len(keys.get("at", ())) == 1:
        (keys["at"],) = keys["at"]
    if "for" in keys:
        keys["for"] = _loops(keys["for"])
    return keys


def flag_message(error: KeyedError, keys: Sequence[Key]) -> str:
    """Words an error in a spec that was made of flags, and names the flag that is at fault."""
    path = error.path[2:] if len(error.path) > 1 and error.path[0] != "params" else error.path
    if not path:
        return error.cause
    flags = {key.name: key.flags[-1] for key in keys if key.metavar is not None}
    return f"{' '.join([flags.get(path[0], path[0]), *path[1:]])}: {error.cause}"


def _loops(options: tuple[str, ...]) -> dict[str, str]:
    loops = {}
    for item in ",".join(options).split(","):
        name, equals, extent = (part.strip() for part in item.partition("="))
        if not equals or name in loops:
            raise click.BadParameter("expected NAME=EXTENT, once for each name", param_hint="--for")
        loops[name] = extent
    return loops
