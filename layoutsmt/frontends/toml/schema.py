"""The JSON Schema of spec files, generated from the keys that the IR declares."""

from typing import Any

from layoutsmt.ir.keys import SPEC_KEYS, SYMBOL_KEYS
from layoutsmt.ir.options import Key
from layoutsmt.ir.spec import FORMAT_VERSION

_Schema = dict[str, Any]

_EXPRESSION = {"type": ["integer", "string"]}
_EXPRESSIONS = {"type": ["array", "integer", "string"], "items": _EXPRESSION}
_VALUES: dict[str, _Schema] = {
    "boolean": {"type": "boolean"},
    "text": {"type": "string"},
    "names": {"type": ["array", "string"], "items": {"type": "string"}},
    "expression": _EXPRESSION,
    "expressions": _EXPRESSIONS,
    "named expressions": {"type": "object", "additionalProperties": _EXPRESSION},
    "definitions": {"type": ["object", "array", "string"]},
    "arguments": {"type": ["array", "number", "string"]},
    "version": {"const": FORMAT_VERSION},
}


def spec_schema() -> _Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "layoutsmt spec",
        "description": "A kernel's buffers and accesses, for layoutsmt verify.",
        **_table(SPEC_KEYS),
    }


def _table(keys: tuple[Key, ...]) -> _Schema:
    # The reader takes other spellings too, so the choices are only `examples`.
    examples = {key: {"examples": list(key.choices)} for key in keys if key.choices}
    properties = {x.name: {"description": x.help, **_value(x), **examples.get(x, {})} for x in keys}
    required = [key.name for key in keys if key.is_required]
    return {
        "type": "object",
        "properties": properties,
        **({"required": required} if required else {}),
        "additionalProperties": False,
    }


def _value(key: Key) -> _Schema:
    if isinstance(key.type, tuple):
        table = _table(key.type)
        return {"type": "object", "additionalProperties": table} if key in SPEC_KEYS else table
    if key.type != "params":
        return _VALUES[key.type]
    fixed = {"description": "A constant, an expression of earlier params, or a list to sweep."}
    symbol = {"description": "A symbol: claims must hold for every value."}
    forms = [fixed | _EXPRESSIONS, symbol | _table(SYMBOL_KEYS)]
    return {"type": "object", "additionalProperties": {"anyOf": forms}}
