"""`layoutsmt search`: one subcommand for each kernel family, built from the family's options."""

import re
from pathlib import Path
from typing import Any

import click

from layoutsmt.autotune.workload import Job, read_workload
from layoutsmt.cli.search_run import run_search, search_options
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.families import FAMILIES
from layoutsmt.families.base import MAX_BUCKETS, REQUIRED, Family, Option
from layoutsmt.text import quote

# The other kinds of option arrive as text.
_TYPES = {"int": int, "float": float, "flag": bool}


class _Families(click.Group):
    """Has a command for each family, and lets a file stand where a family's name would."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*FAMILIES, *self.commands])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(FAMILIES[cmd_name]) if cmd_name in FAMILIES else self.commands.get(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names = [*FAMILIES, *self.commands]
        if args and args[0] not in (*names, *ctx.help_option_names):
            if args[0].isalpha() and not Path(args[0]).is_file():
                raise unknown_name("kernel family", args[0], names)
            args = ["workload", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Families)
def search() -> None:
    """Find, prove and generate the best kernels for a problem.

    `layoutsmt search FILE.toml` is short for `layoutsmt search workload FILE.toml`.
    """


@search.command()
@click.argument("file", type=click.Path(path_type=Path))
@search_options
def workload(file: Path, folder: Path, **options: Any) -> None:
    """Every problem in a TOML file, each into a folder of its name."""
    run_search(
        {folder / name: job for name, job in read_workload(file).items()}, root=folder, **options
    )


def _command(family: Family) -> click.Command:
    @search_options
    def run(folder: Path, **options: Any) -> None:
        values = {x.name: _value(x, options.pop(x.name)) for x in family.options}
        run_search({folder: Job(family.problems(values))}, **options)

    params = [_parameter(x, family.default(x)) for x in family.options]
    return click.command(family.name, help=family.summary, params=params)(run)


def _parameter(option: Option, default: object) -> click.Option:
    presence: dict[str, Any] = {"required": True} if default is REQUIRED else {"default": default}
    return click.Option(
        [_flag(option)],
        type=_TYPES.get(option.kind, str),
        # With an explicit False, click would make the value optional and refuse a negative one.
        is_flag=option.kind == "flag" or None,
        show_default=True,
        metavar=option.metavar,
        help=option.help,
        **presence,
    )


def _flag(option: Option) -> str:
    return "--" + option.name.replace("_", "-")


def _value(option: Option, given: Any) -> Any:
    """Reads the lists of integers, which click leaves as text."""
    if given is not None and option.kind == "ints":
        return _integers(_flag(option), given, option.example)
    if given is not None and option.kind == "buckets":
        return _buckets(_flag(option), given)
    return given


def _buckets(flag: str, text: str) -> list[int]:
    sizes, shown = text.replace(",", " ").split(), f"{flag} is {quote(text)}"
    if not 0 < len(sizes) <= MAX_BUCKETS or not all(re.fullmatch(r"-?\d{1,20}", x) for x in sizes):
        raise LayoutError(f"{shown}; give an integer, or up to {MAX_BUCKETS} such as 1,16,2048")
    if re.search(r",0\d\d\b", text):
        raise LayoutError(f"{shown}; commas separate buckets, so write 1024 for 1,024")
    return sorted(set(map(int, sizes)))


def _integers(flag: str, text: str, example: str) -> list[int]:
    """Takes `4096,1024`, `4096x1024`, `(4096, 1024)` and `[4096,]` alike."""
    items = re.split(r"\s*[,x]\s*|\s+", text.strip("()[] ").removesuffix(","))
    if not all(re.fullmatch(r"-?[0-9]{1,20}", x) for x in items):
        raise LayoutError(f"{flag} is {quote(text)}; give integers, such as {example}")
    if any(re.fullmatch(r"0[0-9]{2}", x) for x in items):
        raise LayoutError(f"{flag} is {quote(text)}; commas separate, so write 1024 for 1,024")
    return [int(x) for x in items]
