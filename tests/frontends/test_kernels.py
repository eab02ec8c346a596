"""Kernel tables whose launch depends on symbols."""

from pathlib import Path

import pytest

from layoutsmt.errors import LayoutError
from layoutsmt.expr.tree import variable
from layoutsmt.frontends.toml.arguments import read_argument
from layoutsmt.frontends.toml.read import read_toml
from layoutsmt.ir.kernel import KernelRun, Span
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.validate import validate
from layoutsmt.solver.model import Model
from layoutsmt.tracing.arguments import ArgumentMaker

N = variable("n", 0, 99)
USES = [
    'grid = ["(n + 31) // 32", 2]',
    'shared = "4 * n"',
    'args = ["n"]',
    'args = ["f32[2, n]"]',
    'args = ["i32[8]=-1..n-1"]',
    'args = ["{7, .at = i64(n), &{n}}"]',
    'args = ["x = f32[99]", "&x[n]"]',
    'args = ["&(f32[n])[1]"]',
    'args = ["tensormap(f16[n,64], box=[8,64])"]',
    'variables = { w = "f32[n]" }',
]


def run_of(keys, n="{ min = 0, max = 99 }", assume="[]"):
    text = f'assume = {assume}\n[params]\nn = {n}\n[kernel.k]\nfile = "k.cu"\n{keys}'
    return read_toml(text)[0].kernels[0]


@pytest.mark.parametrize("keys", USES)
def test_a_symbol_asks_for_a_proof_and_its_value_gives_the_trace(keys):
    run, traced = run_of(keys), run_of(keys, 40)
    assert (run.wants_proof, traced.wants_proof, run.symbols) == (True, False, [N])
    assert run.at(Model({N: 40})) == traced


def test_prove_needs_no_symbol():
    run = run_of("prove = true")
    assert run.wants_proof
    assert not run.at(Model({})).wants_proof
    assert not run_of("prove = false").wants_proof


def test_one_symbolic_value_is_a_span():
    run = run_of('args = ["i32[4]=n", "i32[n]=0..n-1"]')
    assert run.args[0].fill == Span(N, N)
    assert [x.fill for x in run.at(Model({N: 0})).args] == [range(1), None]


def test_a_division_may_rely_on_the_assumptions():
    assert run_of('args = ["64 // n"]', assume='["n > 0"]').wants_proof


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('block = ["n"]', "block: each extent must be a constant.*symbol n; sweep"),
        ('cluster = ["n"]', "cluster: each extent must be a constant.*sweep"),
        ('defines = { N = "n" }', "defines: a macro must be a constant.*sweep"),
        ('args = ["{1} * n"]', "a repeat count must be a constant.*sweep"),
        ('args = ["tensormap(f16[9,64], box=[n,64])"]', "box: each number must be.*sweep"),
        ('args = ["tensormap(f16[9,64], box=[8,8], nan_fill=n)"]', "nan_fill: it must be"),
        ('args = ["64 // n"]', "the divisor 'n' can be zero"),
        ('grid = ["n"]\nonly_blocks = [0]', "only_blocks: a proof covers every block"),
        ("prove = true\nonly_blocks = [0]", "only_blocks: a proof covers every block"),
        ('args = ["n"]\nblocks = 1', "k.blocks: a proof covers every block"),
        ('args = ["n"]\nprove = false', "prove: a trace needs a value for the symbol n"),
        ('args = ["n", "{i32[4] with [0]=1}"]', "`with` is for a trace"),
        ('args = ["i32[4] with [4]=1"]', "has no element 4"),
        ('args = ["i32[4] with [1]=1 [1]=2"]', "the element 1 is given twice"),
        ('args = ["i32[4]=0 with 1=1"]', "`with` takes flat indices"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(LayoutError, match=message):
        run_of(keys)


def test_a_symbol_must_be_the_specs():
    run = KernelRun(name="k", file=Path("k.cu"), args=(N,))
    with pytest.raises(LayoutError, match="is not a symbol of the spec"):
        validate(Spec(Setting(), (), kernels=(run,)))


def test_entries_override_the_fill_of_whole_and_lazy_arrays():
    def made(text):
        return ArgumentMaker(Path(), 0).argument(read_argument(text, {}), 0)

    assert made("i32[2,2]=arange with [3]=-1 [0]=7").tolist() == [[7, 1], [2, -1]]
    assert made("i32[1 << 32]=5 with [1 << 31]=7").fill((1 << 31) - 1, 3).tolist() == [5, 7, 5]
    assert made("i32[0,4]=0..9").shape == (0, 4)
    with pytest.raises(LayoutError, match="u8 cannot hold -1"):
        made("u8[4] with [0]=-1")
