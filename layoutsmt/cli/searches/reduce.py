"""`layoutsmt search reduce`."""

import re
from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.searches.run import run_search, search_options
from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.errors import LayoutError, quote


@click.command()
@click.option("--shape", required=True, metavar="ROWS,COLUMNS", help="The input's extents.")
@click.option("--axis", type=int, default=-1, show_default=True, help="1 or -1: along rows.")
@click.option("--op", default="sum", show_default=True, help="sum, max or min.")
@click.option("--dtype", required=True, help="f32, f16 or bf16.")
@search_options
def reduce(shape: str, axis: int, op: str, dtype: str, folder: Path, **options: Any) -> None:
    """The sum, max or min of each row of a matrix."""
    extents = re.fullmatch(r"[\s(\[]*(\d{1,20})\s*[,x]\s*(\d{1,20})[\s)\]]*", shape)
    if not extents:
        raise LayoutError(f"--shape is {quote(shape)}; give ROWS,COLUMNS, such as 4096,1024")
    run_search({folder: Reduce.of([int(x) for x in extents.groups()], dtype, axis, op)}, **options)
