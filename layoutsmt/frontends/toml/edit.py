"""Changes keys of a spec, in its tables or in its text."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from layoutsmt.errors import KeyPath
from layoutsmt.frontends.toml.table import plain_key

# The new value at each path of (kind, name, key). None removes the key.
Edits = Mapping[KeyPath, Any]


def edited(tables: Mapping[str, Any], edits: Edits) -> dict[str, Any]:
    result: dict[str, Any] = _copied(tables)
    _apply(result, edits)
    return result


def edited_text(text: str, edits: Edits) -> str:
    """Applies the edits to TOML text, and keeps its comments and spacing."""
    document = tomlkit.parse(text)
    _apply(document, edits)
    return tomlkit.dumps(document)


def named_tables(tables: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    """Returns the entries of `[kind]`, however the user spelt that."""
    found: Mapping[str, Any] = tables.get(_spelt(tables, kind), {})
    return found


def keys_of(tables: Mapping[str, Any], kind: str, name: str) -> dict[str, Any]:
    """Returns the keys of `[kind.name]`, as code spells them."""
    return {plain_key(key): value for key, value in named_tables(tables, kind)[name].items()}


def _apply(tables: Mapping[str, Any], edits: Edits) -> None:
    for (kind, name, key), value in edits.items():
        table = named_tables(tables, kind)[name]
        key = _spelt(table, key)
        if value is not None:
            table[key] = value
        elif key in table:
            del table[key]


def _spelt(table: Mapping[str, Any], key: str) -> str:
    """Returns the key as the user wrote it."""
    return next((written for written in table if plain_key(written) == key), key)


def _copied(value: Any) -> Any:
    return {key: _copied(x) for key, x in value.items()} if isinstance(value, Mapping) else value
