"""The spec of one buffer and at most one access, from their keys in a single table."""

from collections.abc import Mapping
from typing import Any

from layoutsmt.spec.buffers import BUFFER_KEYS


def single_spec(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Keys that are not a buffer's, nor `arch`, are the access's."""
    rest = dict(keys)
    spec = {"arch": rest.pop("arch")} if "arch" in rest else {}
    spec["buffer"] = {"tile": {key: rest.pop(key) for key in BUFFER_KEYS if key in rest}}
    return spec | ({"access": {"op": {"buffer": "tile", **rest}}} if rest else {})
