"""Values that code builds get the checks that a spec file gets, with the key at fault as data."""

from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import layoutsmt as ls
from layoutsmt.cli.main import main
from layoutsmt.errors import KeyedError
from layoutsmt.expr.tree import index, lt
from layoutsmt.frontends.toml.read import read_specs
from layoutsmt.hardware.arch import arch
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.ir.kernel import Generated, KernelRun
from layoutsmt.ir.pools import with_buffer
from layoutsmt.ir.spec import Setting, Spec
from layoutsmt.ir.subjects import (
    LANE,
    Access,
    Equal,
    IterationDomain,
    Loop,
    Permute,
    Storage,
    Tma,
    UnscheduledPermute,
)
from layoutsmt.ir.validate import validate
from layoutsmt.layout.dtype import dtype
from layoutsmt.synth import permute as synthesis

N = ls.symbol("n", 1, 8)
TILE = Storage("t", ls.Buffer((32, 32), "f32"))
LOAD = Access("a", TILE, INSTRUCTIONS["ld"], (LANE, 0), 4)
COPY = Permute("p", TILE, TILE, (LANE, 0), (LANE, 0), IterationDomain(), 4, 4, in_place=True)
RUN = KernelRun(name="k", file=Path("k.cu"))
MISFIT = Storage("u", ls.Buffer((32, 32), "f32", ls.S[8:1]))


def spec(*subjects, **setting):
    return Spec(Setting(**setting), subjects)


def looping(*loops, **keys):
    return replace(LOAD, domain=IterationDomain(loops=loops, **keys))


def test_valid_values_pass():
    validate(replace(spec(TILE, LOAD, COPY, Equal("e", TILE, TILE)), kernels=(RUN,)))


@pytest.mark.parametrize(
    ("bad", "path", "cause"),
    [
        (spec(TILE, symbols=(N,), given=lt(N * N, 1)), "assume", "contradict"),
        (spec(TILE, symbols=(N, ls.symbol("n"))), "params.n", "already in use"),
        (spec(TILE, TILE), "buffer.t", "two subjects"),
        (spec(Storage("t", ls.Buffer((N,), "f32"))), "buffer.t.layout", "not a symbol of the spec"),
        (
            spec(Storage("t", ls.Buffer((8,), "f32", given=lt(N, 4))), symbols=(N,)),
            "buffer.t.layout",
            "assumes more",
        ),
        (spec(Storage("t", ls.Buffer((8,), "f32", base=-4))), "buffer.t.base", "negative"),
        (spec(replace(TILE, pool="")), "buffer.t.pool", "1 to 64"),
        (spec(replace(TILE, index_type="i8")), "buffer.t.index_type", "unknown"),
        (spec(replace(TILE, tma=Tma((8, 8), 48))), "buffer.t.tma.swizzle", "the modes are"),
        (spec(replace(TILE, tma=Tma((8, 8), 0)), arch=arch("sm_80")), "buffer.t.tma", "no TMA"),
        (
            spec(replace(TILE, pool="p"), replace(TILE, name="u", pool="p")),
            "buffer.t",
            "no neighbours",
        ),
        (spec(replace(LOAD, storage=MISFIT)), "buffer.u", "does not fit"),
        (spec(replace(LOAD, at=(LANE,))), "access.a.at", "give 2 coordinates"),
        (spec(replace(LOAD, at=(index("i", 4), 0))), "access.a.at", "not a symbol"),
        (spec(replace(LOAD, bytes_per_lane=3)), "access.a.bytes", "not 3"),
        (spec(replace(LOAD, max_sectors=4)), "access.a.max_sectors", "only global"),
        (spec(replace(LOAD, max_ways=0)), "access.a.max_ways", "at least 1"),
        (spec(replace(LOAD, synced_loops=1)), "access.a.sync", "from 0 to 0"),
        (spec(LOAD, arch=arch("gfx942")), "access.a.threads", "64 lanes"),
        (spec(looping(Loop("i", 0))), "access.a.for.i", "never runs"),
        (spec(looping(Loop("n", 2)), symbols=(N,)), "access.a.for.n", "already in use"),
        (spec(looping(when=lt(LANE, 0))), "access.a.when", "no thread"),
        (spec(replace(COPY, in_place=False)), "permute.p", "share their memory"),
        (
            spec(UnscheduledPermute("p", TILE, TILE, 0, in_place=True)),
            "permute.p.threads",
            "from 1",
        ),
        (replace(spec(), kernels=(replace(RUN, grid=(0,)),)), "kernel.k.grid", "positive"),
        (
            replace(spec(), kernels=(replace(RUN, args=(Generated(dtype("f32"), (-1,)),)),)),
            "kernel.k.args",
            "negative",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_an_invalid_value_names_its_key(bad, path, cause):
    with pytest.raises(KeyedError, match=cause) as caught:
        validate(bad)
    assert caught.value.path == tuple(path.split("."))
    with pytest.raises(ls.LayoutError, match=cause):
        ls.verify(bad)


@pytest.mark.parametrize("command", [["verify", "--layout"], ["show"]])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dtype f33", "--dtype: unknown dtype"),
        ("--dtype f32 --op ld --at lane --max-ways 0", "--max-ways: this must be at least 1"),
        ("--dtype f32 --op ld --at lane --for i=0", "--for i: the loop never runs"),
    ],
)
def test_the_command_line_names_the_flag(command, flags, message):
    run = CliRunner().invoke(main, [*command, "32:1", *flags.split()])
    assert (run.exit_code, message in run.stderr) == (2, True)


@pytest.mark.parametrize("layout", ["(8,32):(33,1)", "Sw<2,2,3> o (8,32):(32,1)"])
def test_a_new_layout_moves_views_and_pools_as_reading_it_would(layout):
    def read(text):
        buffers = {
            "w": {"view": "v[1:]"},
            "v": {"view": "a.permute(1, 0)", "index_type": "i32"},
            "a": {"layout": text, "dtype": "f32"},
            "b": {"layout": "8:1", "dtype": "f16", "after": "a", "align": 64},
            "c": {"layout": "8:1", "dtype": "f16", "after": "b", "aliases": ["a"]},
        }
        load = {"buffer": "w", "op": "ld", "at": [0, 0]}
        return read_specs({"buffer": buffers, "access": {"x": load}})[0]

    old, new = read("(8,32):(32,1)"), read(layout)
    assert with_buffer(old, new.storages["a"]) == new != old


def test_a_schedule_is_found_under_the_time_limit_and_not_while_reading(monkeypatch):
    buffers = {x: {"layout": "(32,24):(24,1)", "dtype": "f32"} for x in "ab"}
    tables = {"buffer": buffers, "permute": {"p": {"src": "a", "dst": "b"}}}
    with monkeypatch.context() as patch:
        patch.delattr(synthesis, "find_schedule")
        assert isinstance(read_specs(tables)[0].subjects[-1], UnscheduledPermute)
    assert ls.verify(tables).ok
    (late,) = (x for x in ls.verify(tables, timeout_s=1e-9).results if x.subject == "permute.p")
    assert (late.claim, late.verdict, "time limit" in late.message) == ("correct", "unknown", True)
