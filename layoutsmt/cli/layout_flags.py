"""The flags that describe one layout and one access, in place of a spec file."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from layoutsmt.api.verify import Tables
from layoutsmt.frontends.toml.read import single_spec

_Command = TypeVar("_Command", bound=Callable[..., None])

_OPTIONS = (
    click.option("--dtype", help="Its element type, such as f16."),
    click.option("--arch", help="Such as sm_80.  [default: sm_90]"),
    click.option("--shape", help="Such as 64,64. A lambda needs it."),
    click.option("--scope", help="shared, global, register or tmem."),
    click.option("--base", metavar="BYTES", help="The first byte's address.  [default: 0]"),
    click.option(
        "--align", metavar="BYTES", help="With no --base, prove for every multiple of this."
    ),
    click.option("--capacity", metavar="ELEMENTS", help="The size of the allocation."),
    click.option("--swizzle-units", help="elements or bytes."),
    click.option("--index-type", help="i32, u32 or i64: claim that offsets fit it."),
    click.option("--op", help="An access: ld, st, cp.async, ldmatrix.x4, stmatrix.x2.trans, ..."),
    click.option(
        "--at", multiple=True, help="Its coordinates, such as 'lane % 16, 8*(lane // 16)'."
    ),
    click.option(
        "--fragment", help="The registers that it fills or drains, such as mma.m16n8k16.a."
    ),
    click.option("--address", help="The kernel's own element offset."),
    click.option("--bytes", metavar="BYTES", help="For each thread.  [default: one element]"),
    click.option("--threads", metavar="COUNT", help="In the block.  [default: 32]"),
    click.option(
        "--for", "loops", multiple=True, metavar="NAME=EXTENT", help="Loops, as in i=4,j=2."
    ),
    click.option("--when", help="A mask, such as 'lane < 16'."),
    click.option("--along", metavar="DIM", help="The dimension that a vector runs along."),
    click.option("--max-ways", metavar="WAYS", help="Tolerate conflicts up to this."),
    click.option("--max-sectors", metavar="COUNT", help="Claim that a global access is coalesced."),
    click.option(
        "--covers", is_flag=True, default=None, help="Claim that every element is touched."
    ),
)


def layout_flags(command: _Command) -> _Command:
    """Adds every flag but the layout itself, which each command takes in its own way."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def given_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value not in (None, ())}


def flag_tables(given: Mapping[str, Any]) -> Tables:
    """The spec that the flags stand for."""
    return single_spec(flag_keys(given))


def flag_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags as a spec would write them."""
    keys = dict(given)
    if "at" in keys:
        keys["at"] = keys["at"][0] if len(keys["at"]) == 1 else keys["at"]
    if "loops" in keys:
        keys["for"] = _loops(keys.pop("loops"))
    return keys


def _loops(options: tuple[str, ...]) -> dict[str, str]:
    loops = {}
    for item in ",".join(options).split(","):
        name, equals, extent = (part.strip() for part in item.partition("="))
        if not equals or name in loops:
            raise click.BadParameter("expected NAME=EXTENT, once for each name", param_hint="--for")
        loops[name] = extent
    return loops
