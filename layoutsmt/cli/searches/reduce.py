"""`layoutsmt search reduce`."""

from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.searches.run import run_search, search_options
from layoutsmt.cli.searches.shapes import read_integers
from layoutsmt.codegen.problems.reduce import Reduce
from layoutsmt.search.workload import Job


@click.command()
@click.option("--shape", required=True, metavar="[ROWS,]COLUMNS", help="The input's extents.")
@click.option(
    "--axis",
    default="-1",
    show_default=True,
    help="1 or -1 gives a result for each row, 0 or -2 for each column, and all a single one.",
)
@click.option("--op", default="sum", show_default=True, help="sum, max, min or sumsq.")
@click.option("--dtype", required=True, help="f32, f16, bf16 or i32.")
@click.option(
    "--out-dtype", help="f32, f16, bf16, i32 or i64.  [default: the dtype; i64 for sums of i32]"
)
@click.option("--accumulate", is_flag=True, help="Combine the result with the output's old value.")
@click.option("--prologue", metavar="EXPR", help="Applied to each element, such as 'x * w[col]'.")
@click.option("--epilogue", metavar="EXPR", help="Applied to each result, such as 'rsqrt(x / n)'.")
@search_options
def reduce(
    shape: str,
    axis: str,
    op: str,
    dtype: str,
    out_dtype: str | None,
    accumulate: bool,
    prologue: str | None,
    epilogue: str | None,
    folder: Path,
    **options: Any,
) -> None:
    """A sum, max, min or sum of squares, over rows, columns or everything."""
    extents = read_integers("--shape", shape, "4096,1024")
    problem = Reduce.of(extents, dtype, axis, op, out_dtype, accumulate, prologue, epilogue)
    run_search({folder: Job((problem,))}, **options)
