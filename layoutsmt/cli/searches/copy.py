"""`layoutsmt search copy`."""

from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.searches.run import run_search, search_options
from layoutsmt.cli.searches.shapes import read_integers
from layoutsmt.codegen.problems.copy import Copy
from layoutsmt.search.workload import Job


@click.command()
@click.option("--shape", required=True, metavar="N[,N...]", help="The input's extents.")
@click.option("--dtype", required=True, help="Any type of 1, 2, 4 or 8 bytes.")
@click.option("--axes", metavar="A[,A...]", help="As in numpy.transpose.  [default: reversed]")
@click.option(
    "--transform", metavar="LAMBDA", help="An index map, such as 'lambda i, j: (j // 4, i, j % 4)'."
)
@click.option("--pad-value", metavar="NUMBER", help="For what a transform misses.  [default: 0]")
@search_options
def copy(
    shape: str,
    dtype: str,
    axes: str | None,
    transform: str | None,
    pad_value: str | None,
    folder: Path,
    **options: Any,
) -> None:
    """A transpose, a permutation of axes, or a layout transform with padding."""
    extents = read_integers("--shape", shape, "4096,1024")
    order = None if axes is None else read_integers("--axes", axes, "1,0")
    run_search({folder: Job((Copy.of(extents, dtype, order, transform, pad_value),))}, **options)
