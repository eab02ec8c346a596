"""Flags that describe a kernel to prove, in place of a spec with one `[kernel.NAME]` table.

>>> keys = {"args": ("f32[n]", "n"), "params": ("n=1..4096",), "assume": ("n % 4 == 0",)}
>>> (spec,) = kernel_specs("scale.cu", keys)
>>> spec.kernels[0].label, spec.setting.symbols, spec.setting.given
('kernel.scale', (n,), n % 4 == 0)
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from layoutsmt.cli.layout_flags import flag_message
from layoutsmt.errors import KeyedError, blame, require
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.frontends.toml.table import MAX_NAME_CHARS
from layoutsmt.ir.kernel import KernelRun
from layoutsmt.ir.keys import ARCH_KEY, declared_keys
from layoutsmt.ir.options import Key
from layoutsmt.ir.spec import Spec
from layoutsmt.notation.python_expr import split_list
from layoutsmt.report.records import Diagnostic
from layoutsmt.text import printable, quote

SYMBOL_FLAGS = (
    Key(
        "params",
        "params",
        "A name for other flags to use: n=1..4096 is a symbol, n=128 a constant, n=64,128 a sweep.",
        "NAME=VALUES...",
        own_flags=("--param",),
    ),
    Key("assume", "names", "A condition on the params, such as 'n % 4 == 0'.", "CONDITION..."),
)
KERNEL_KEYS = (ARCH_KEY, *SYMBOL_FLAGS, *declared_keys(KernelRun))


def is_kernel_file(path: str) -> bool:
    return Path(path).suffix.lower() in (".cu", ".cuh", ".ptx", ".h", ".hpp")


def kernel_specs(file: str, keys: Mapping[str, Any], *, prove: bool = True) -> list[Spec]:
    """Returns a spec of the kernel for each case of a sweep. It is traced, unless it is to `prove`.

    `keys` are the given flags of `KERNEL_KEYS`. Bad input is a `KeyedError`, for `flag_message`.
    """
    table: dict[str, Any] = {**with_params(keys), "file": file}
    table |= {"prove": True} if prove else {}
    setting: dict[str, Any] = {
        key: table.pop(key) for key in ("arch", "params", "assume") if key in table
    }
    name = printable(table.get("kernel") or Path(file).stem or "k")[:MAX_NAME_CHARS]
    return read_specs({**setting, "kernel": {name: table}})


def with_params(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Turns each `--param` into its entry of `[params]`."""
    return {**keys, "params": _params(keys["params"])} if "params" in keys else dict(keys)


def _params(flags: Sequence[str]) -> dict[str, object]:
    params: dict[str, object] = {}
    for flag in flags:
        name, _, value = (part.strip() for part in flag.partition("="))
        least, dots, most = (part.strip() for part in value.partition(".."))
        cause = f"expected a name and its values, as in n=1..4096 or n=128, not {quote(flag)}"
        require(name and least, cause, ("params",))
        require(name not in params, f"{quote(name)} is given twice; keep one", ("params",))
        if dots:
            params[name] = {"min": least} | ({"max": most} if most else {})
            continue
        with blame("params", name):
            values = split_list(value)
        params[name] = values if len(values) > 1 else value
    return params


def at_flag(error: Diagnostic, run: KernelRun) -> Diagnostic:
    """Rewords an error of the launch, which names a key of a table that the user never wrote."""
    place, _, cause = error.message.removeprefix(run.label).partition(": ")
    if not error.message.startswith(run.label):
        return error
    keyed = KeyedError(("kernel", run.name, *place.split(".")[1:]), cause)
    return replace(error, message=flag_message(keyed, KERNEL_KEYS))
