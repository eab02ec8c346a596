"""`layoutsmt search`."""

from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.searches.copy import copy
from layoutsmt.cli.searches.gemm import gemm
from layoutsmt.cli.searches.reduce import reduce
from layoutsmt.cli.searches.run import run_search, search_options
from layoutsmt.errors import unknown_name
from layoutsmt.search.workload import read_workload


class _Families(click.Group):
    """Lets a file stand where a family's name would."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            if args[0].isalpha() and not Path(args[0]).is_file():
                raise unknown_name("kernel family", args[0], self.commands)
            args = ["workload", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Families, commands=[gemm, reduce, copy])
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
