"""`layoutsmt search`.

`layoutsmt search gemm`.

`layoutsmt search reduce`.

`layoutsmt search copy`.

Reads the lists of integers that `--shape` and `--axes` take.
"""

import re
from pathlib import Path
from typing import Any

import click

from layoutsmt.autotune.workload import MAX_BUCKETS, Job, read_workload
from layoutsmt.cli.search_run import run_search, search_options
from layoutsmt.errors import LayoutError, unknown_name
from layoutsmt.families.copy.problem import Copy
from layoutsmt.families.gemm.problem import Gemm
from layoutsmt.families.reduce.problem import Reduce
from layoutsmt.text import quote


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


def read_integers(option: str, text: str, example: str) -> list[int]:
    """Takes `4096,1024`, `4096x1024`, `(4096, 1024)` and `[4096,]` alike."""
    items = re.split(r"\s*[,x]\s*|\s+", text.strip("()[] ").removesuffix(","))
    if not all(re.fullmatch(r"-?[0-9]{1,20}", x) for x in items):
        raise LayoutError(f"{option} is {quote(text)}; give integers, such as {example}")
    if any(re.fullmatch(r"0[0-9]{2}", x) for x in items):
        raise LayoutError(f"{option} is {quote(text)}; commas separate, so write 1024 for 1,024")
    return [int(x) for x in items]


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
