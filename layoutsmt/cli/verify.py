"""`layoutsmt verify`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from layoutsmt.report.as_json import to_json
from layoutsmt.report.as_text import to_text
from layoutsmt.spec.buffers import BUFFER_KEYS
from layoutsmt.tasks.verify import Tables, spec_files, verify_all

_FORMATS = {"text": to_text, "json": to_json}


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--format", "output", type=click.Choice(list(_FORMATS), False), default="text")
@click.option("--timeout", type=float, metavar="SECONDS", help="Limit for each claim.")
@click.option("--layout", help="A layout to verify in place of a file, in any notation.")
@click.option("--dtype", help="Its element type, such as f16.")
@click.option("--arch", help="Such as sm_80.  [default: sm_90]")
@click.option("--shape", help="Such as 64,64. A lambda needs it.")
@click.option("--scope", help="shared, global, register or tmem.")
@click.option("--base", metavar="BYTES", help="The first byte's address.  [default: 0]")
@click.option("--align", metavar="BYTES", help="With no --base, prove for every multiple of this.")
@click.option("--capacity", metavar="ELEMENTS", help="The size of the allocation.")
@click.option("--swizzle-units", help="elements or bytes.")
@click.option("--index-type", help="i32, u32 or i64: claim that offsets fit it.")
@click.option("--op", help="An access: ld, st, cp.async, ldmatrix.x4, stmatrix.x2.trans, ...")
@click.option("--at", multiple=True, help="Its coordinates, such as 'lane % 16, 8*(lane // 16)'.")
@click.option("--fragment", help="The registers that it fills or drains, such as mma.m16n8k16.a.")
@click.option("--address", help="The kernel's own element offset.")
@click.option("--bytes", metavar="BYTES", help="For each thread.  [default: one element]")
@click.option("--threads", metavar="COUNT", help="In the block.  [default: 32]")
@click.option("--for", "loops", multiple=True, metavar="NAME=EXTENT", help="Loops, as in i=4,j=2.")
@click.option("--when", help="A mask, such as 'lane < 16'.")
@click.option("--along", metavar="DIM", help="The dimension that a vector runs along.")
@click.option("--max-ways", metavar="WAYS", help="Tolerate conflicts up to this.")
@click.option("--max-sectors", metavar="COUNT", help="Claim that a global access is coalesced.")
@click.option("--covers", is_flag=True, default=None, help="Claim that every element is touched.")
def verify(paths: tuple[str, ...], output: str, timeout: float | None, **flags: Any) -> None:
    """Prove every claim in spec files or Triton's .ttgir, in folders of them, or in the flags.

    Exits with 0 if all is proved, 1 if something is refuted, 2 on bad input, and 3 if something
    is unknown.
    """
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    if bool(paths) == bool(given):
        raise click.UsageError("give spec files, or else --layout and --dtype, but not both")
    sources: list[tuple[str, Path | Tables]] = list(spec_files(paths))
    report = verify_all(sources or [("<flags>", _tables(given))], timeout)
    click.echo(_FORMATS[output](report), color=False if os.environ.get("NO_COLOR") else None)
    for error in report.errors:
        click.echo(f"error: {error.file}: {error.message}", err=True)
    sys.exit(report.exit_code)


def _tables(flags: dict[str, Any]) -> Tables:
    """The spec that the flags stand for."""
    spec = {"arch": flags.pop("arch")} if "arch" in flags else {}
    spec["buffer"] = {"tile": {key: flags.pop(key) for key in BUFFER_KEYS if key in flags}}
    if "at" in flags:
        flags["at"] = flags["at"][0] if len(flags["at"]) == 1 else flags["at"]
    if "loops" in flags:
        flags["for"] = _loops(flags.pop("loops"))
    return spec | ({"access": {"op": {"buffer": "tile", **flags}}} if flags else {})


def _loops(options: tuple[str, ...]) -> dict[str, str]:
    loops = {}
    for item in ",".join(options).split(","):
        name, equals, extent = (part.strip() for part in item.partition("="))
        if not equals or name in loops:
            raise click.BadParameter("expected NAME=EXTENT, once for each name", param_hint="--for")
        loops[name] = extent
    return loops
