"""Changes keys of a spec, in its tables or in its text."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import tomlkit

from layoutsmt.frontends.toml.table import KeyPath, plain_key

# The new value at each path of (kind, name, key) or (kind, key). None removes the key.
Edits = Mapping[KeyPath, Any]


def edited(tables: Mapping[str, Any], edits: Edits) -> dict[str, Any]:
    result: dict[str, Any] = _copied(tables)
    _apply(result, edits)
    return result


def edited_text(text: str, edits: Edits) -> str:
    """Comments and spacing are kept."""
    document = tomlkit.parse(text)
    _apply(document, edits)
    return tomlkit.dumps(document)


def keys_of(tables: Mapping[str, Any], kind: str, name: str) -> dict[str, Any]:
    return {plain_key(key): value for key, value in tables[_spelt(tables, kind)][name].items()}


def _apply(tables: MutableMapping[str, Any], edits: Edits) -> None:
    for (kind, *name, key), value in edits.items():
        table = tables[_spelt(tables, kind)]
        table, key = (table[name[0]], _spelt(table[name[0]], key)) if name else (table, key)
        if value is not None:
            table[key] = value
        elif key in table:
            del table[key]


def _spelt(table: Mapping[str, Any], key: str) -> str:
    """The key as the user wrote it."""
    return next((written for written in table if plain_key(written) == key), key)


def _copied(value: Any) -> Any:
    return {key: _copied(x) for key, x in value.items()} if isinstance(value, Mapping) else value
