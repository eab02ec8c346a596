"""`layoutsmt search gemm`."""

import re
from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.searches.run import run_search, search_options
from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.errors import LayoutError, quote
from layoutsmt.search.workload import MAX_BUCKETS, Job


@click.command()
@click.option(
    "--m", required=True, metavar="M[,M...]", help="The rows of D. Several are tuned as buckets."
)
@click.option("--n", type=int, required=True, help="The columns of D.")
@click.option("--k", type=int, required=True, help="The length of each sum.")
@click.option("--dtype", required=True, help="Of A and B: f16 or bf16.")
@click.option(
    "--layout",
    default="nt",
    show_default=True,
    help="nn, nt, tn or tt. Arrays are row-major: n is A(M, K) or B(K, N), and t its transpose.",
)
@click.option("--out-dtype", help="Of D, C and vectors: f16, bf16 or f32.  [default: the dtype]")
@click.option("--alpha", type=float, default=1, show_default=True, help="The product's factor.")
@click.option("--beta", type=float, default=0, show_default=True, help="The factor of C(M, N).")
@click.option("--bias", is_flag=True, help="Add a vector of N elements to each row.")
@click.option("--epilogue", metavar="EXPR", help="Applied last, such as 'silu(x * scale + bias)'.")
@search_options
def gemm(
    m: str,
    n: int,
    k: int,
    dtype: str,
    layout: str,
    out_dtype: str | None,
    alpha: float,
    beta: float,
    bias: bool,
    epilogue: str | None,
    folder: Path,
    **options: Any,
) -> None:
    """D(M, N) = epilogue(alpha * A * B + beta * C + bias)."""
    problems = [
        Gemm.of(rows, n, k, dtype, layout, out_dtype, alpha, beta, bias, epilogue)
        for rows in _buckets(m)
    ]
    run_search({folder: Job(tuple(problems))}, **options)


def _buckets(text: str) -> list[int]:
    sizes = text.replace(",", " ").split()
    if not 0 < len(sizes) <= MAX_BUCKETS or not all(re.fullmatch(r"-?\d{1,20}", x) for x in sizes):
        raise LayoutError(
            f"--m is {quote(text)}; give an integer, or up to {MAX_BUCKETS} such as 1,16,2048"
        )
    if re.search(r",0\d\d\b", text):
        raise LayoutError(f"--m is {quote(text)}; commas separate buckets, so write 1024 for 1,024")
    return sorted(set(map(int, sizes)))
