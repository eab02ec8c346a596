import tomllib
from dataclasses import fields, replace
from pathlib import Path

import pytest

import layoutsmt as ls
from layoutsmt.expr.tree import lt
from layoutsmt.frontends.toml.read import read_specs, read_toml
from layoutsmt.frontends.toml.write import UnwritableError, to_toml
from layoutsmt.hardware.arch import arch
from layoutsmt.hardware.instructions import INSTRUCTIONS
from layoutsmt.hardware.tcgen05 import COPY_SHAPES
from layoutsmt.ir.spec import Note, Setting, Spec
from layoutsmt.ir.subjects import (
    LANE,
    TABLES,
    IterationDomain,
    Loop,
    Scales,
    Storage,
    Tma,
    TmemCopy,
    Umma,
    Wgmma,
    storages_of,
)
from layoutsmt.layout.arithmetic import Arithmetic, Intermediate
from layoutsmt.notation.printing import write_cute
from layoutsmt.synth.permute import with_schedules

EXAMPLES = Path(__file__).parents[2] / "examples"
PLAIN = ("swizzled_tile", "unswizzled_tile", "hopper_stages", "tma_base")

ROW = {"layout": "S[64:1]", "dtype": "f32"}
TMEM = {"layout": "S[(128,8):(1@TLane,1@TCol)]", "dtype": "f32"}
READ = {"buffer": "a", "op": "ld", "at": ["lane"]}
COMPOSED = "composition(ComposeLayout(0, 2, 3, TileLayout(S[(2,16):(32,1)])), lambda i: 3 * i)"
STORE = {"buffer": "a", "op": "st", "at": ["lane ^ i"], "for": {"i": 2}}


def verdicts(tables):
    return {(x.subject, x.claim): x.verdict for x in ls.verify(tables).results}


def rewritten(tables):
    return tomllib.loads(to_toml(*read_specs(tables)))


def one_access(buffer, access):
    return {"buffer": {"a": ROW | buffer}, "access": {"x": access}}


def two_buffers(a, b):
    return {"buffer": {"a": ROW | a, "b": b if "view" in b else ROW | b}}


@pytest.mark.parametrize(
    "path", [p for p in sorted(EXAMPLES.glob("*/*")) if p.stem in PLAIN], ids=lambda p: p.stem
)
def test_a_written_example_gives_the_same_results(path):
    def results(spec):
        found = (replace(result, file="", line=None) for result in ls.verify(spec).results)
        return sorted(found, key=lambda result: result.subject)

    assert results(tomllib.loads(to_toml(*read_toml(path.read_text())))) == results(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "claim", "verdict"),
    [
        (one_access({}, READ | {"address": "lane + 1"}), "address", "refuted"),
        (one_access({}, {"buffer": "a", "op": "ld", "address": "3*lane"}), "in-bounds", "refuted"),
        (one_access({"scope": "global"}, READ | {"max_sectors": 3}), "coalesced", "refuted"),
        (one_access({}, STORE), "race-free", "refuted"),
        (one_access({}, STORE | {"sync": ["i"]}), "race-free", "proved"),
        (one_access({}, READ | {"fragment": "S[(32,2):(1@laneid,1)]"}), "delivers", "refuted"),
        (one_access({"elem_offset": 1}, READ | {"at": [0], "bytes": 8}), "aligned", "refuted"),
        (two_buffers({}, {"pool": "a", "base": 252}), "disjoint", "refuted"),
        (two_buffers({}, {"pool": "a", "aliases": ["a"]}), "disjoint", "proved"),
        (two_buffers({"align": 512}, {"after": "a", "align": 512}), "disjoint", "proved"),
        (two_buffers({}, {"view": "a[1:9].view('f16')"}), "well-formed", "proved"),
        (two_buffers({}, {"view": "a.tile(2)"}), "well-formed", "refuted"),
        ({"buffer": {"a": TMEM}}, "well-formed", "proved"),
        ({"arch": "sm_90", "buffer": {"a": TMEM}}, "well-formed", "refuted"),
        (
            {"axis": {"u": {"limit": 7}}, "buffer": {"a": ROW | {"layout": "S[8:1@u]"}}},
            "well-formed",
            "refuted",
        ),
    ],
)
def test_a_written_spec_keeps_the_verdict_that_a_key_decides(tables, claim, verdict):
    before = verdicts(tables)
    assert (claim, verdict) in {(name, found) for (_, name), found in before.items()}
    assert verdicts(rewritten(tables)) == before


def test_buffers_that_code_puts_in_one_pool_are_claimed_to_be_disjoint():
    def pool(second_base):
        a, b = (ls.Buffer((64,), "f32", base=base) for base in (0, second_base))
        subjects = Storage("a", a, pool="smem"), Storage("b", b, pool="smem")
        return verdicts(tomllib.loads(to_toml(Spec(Setting(), subjects))))

    assert pool(256)["buffer.b", "disjoint"] == "proved"
    assert pool(252)["buffer.b", "disjoint"] == "refuted"


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (
            one_access({"index_type": "i32"}, READ | {"at": ["(lane << 27) >> 27"]}),
            "access.x: .* may overflow i32",
        ),
        (
            two_buffers({}, {"view": "a.tile(2)[1:99]"}),
            "without strides",
        ),
        (one_access({"layout": "smem_ptr[32b](0x7f00) o 64:1"}, READ), "a printed address"),
        (
            one_access({"layout": COMPOSED, "shape": ["n"]}, READ)
            | {"params": {"n": {"min": 32, "max": 40}}},
            "a swizzled function of symbols",
        ),
    ],
)
def test_what_no_key_says_is_refused(tables, cause):
    with pytest.raises(UnwritableError, match=cause):
        rewritten(tables)


def test_omissions_comments_and_the_notation_are_written():
    tile = Storage("a", ls.Buffer((8, 8), "f32"))
    spec = Spec(Setting(arch("sm_100a")), (tile,), notes=(Note("a load", buffer="a"), Note("any")))
    text = to_toml(spec, comments={"omitted.access_2": "one\ntwo"}, write_layout=write_cute)
    assert "[omitted.access_2]\n# one\n# two\n" in text
    assert tomllib.loads(text)["buffer"]["a"]["layout"] == "(8,8):(8,1)"
    (again,) = read_toml(text)
    assert (again.setting, again.subjects) == (spec.setting, spec.subjects)
    assert tuple(replace(x, line=None) for x in again.notes) == spec.notes


def test_two_subjects_of_one_name_are_refused():
    twins = tuple(Storage("a", ls.Buffer((n,), "f32")) for n in (8, 16))
    with pytest.raises(UnwritableError, match=r"two different tables under the name buffer\.a"):
        to_toml(Spec(Setting(), twins))


(SAMPLE,) = read_specs(
    {
        "buffer": {"a": ROW | {"index_type": "i32"}, "b": ROW},
        "access": {"x": STORE},
        "permute": {
            "given": {"src": "a", "dst": "b", "at": ["lane"]},
            "found": {"src": "a", "dst": "b"},
        },
        "equal": {"e": {"a": "a", "b": "b"}},
    }
)
A, B, ACCESS, GIVEN, UNSCHEDULED, EQUAL = SAMPLE.subjects
FOUND = with_schedules(SAMPLE).subjects[-2]
OTHER = replace(B, name="other")
N = ls.symbol("n")
WRAPS = (Intermediate("2^31", 1 << 31),)
TMA, WGMMA = Tma((64,), 0), Wgmma("K", 0)
MODES = {"atom_bytes": 32, "mma_rows": 8}


def alone(subject):
    return Spec(Setting(), (*storages_of(subject), subject))


# A sample of each class, a spec that holds it, and another value for each of its fields. A new
# field fails the test until it is here, and then until the writer writes or refuses it.
CHANGES = [
    (
        SAMPLE,
        lambda spec: spec,
        {"setting": Setting(arch("sm_80")), "subjects": (A,), "sweep": {"D": 1}}
        | {"notes": (Note("skipped"),), "kernels": ("a kernel",), "rulings": ("a ruling",)},
    ),
    (
        Setting(),
        lambda setting: Spec(setting, (A,)),
        {"arch": arch("sm_80"), "symbols": (N,), "given": lt(N, 4)},
    ),
    (
        A,
        alone,
        {"name": "z", "buffer": ls.Buffer((8,), "f32"), "capacity": 99, "overlap": True}
        | {
            "index_type": "u32",
            "tma": TMA,
            "wgmma": WGMMA,
            "umma": Umma("K", 0),
            "scales": Scales("mxfp8"),
            "view_of": "b",
            "pool": "smem",
        }
        | {"neighbours": (B,), "start": 16, "printed_address": 1024},
    ),
    (
        A.buffer,
        lambda buffer: alone(Storage("a", buffer, index_type="i32")),
        {"shape": (8, 8), "dtype": "f16", "layout": ls.parse("S[64:2]"), "elem_offset": 1}
        | {"scope": "global", "base": 16, "align": 16, "swizzles_address": True}
        | {"inherited": Arithmetic((), (), WRAPS)},
    ),
    (TMA, lambda tma: alone(replace(A, tma=tma)), {"box": (8,), "swizzle_bytes": 32} | MODES),
    (
        WGMMA,
        lambda wgmma: alone(replace(A, wgmma=wgmma)),
        {"major": "MN", "swizzle_bytes": 32, "lbo_bytes": 16, "sbo_bytes": 16} | MODES,
    ),
    (
        ACCESS,
        alone,
        {"name": "z", "storage": OTHER, "instruction": INSTRUCTIONS["ld"], "at": (LANE,)}
        | {
            "bytes_per_lane": 8,
            "domain": IterationDomain(),
            "merged": True,
            "along": 0,
            "source": "k.cu:3",
            "max_ways": 2,
            "half_split": 4,
        }
        | {"overlap": True, "covers": True, "steps": WRAPS, "address": 0, "max_sectors": 4}
        | {"fragment": ls.Buffer((64,), "f32", ls.parse("S[64:1@tx]")), "synced_loops": 1}
        | {"address_steps": WRAPS},
    ),
    (
        ACCESS.domain,
        lambda domain: alone(replace(ACCESS, domain=domain)),
        {"threads": 64, "loops": (), "when": lt(LANE, 4), "steps": WRAPS, "lanes": 64},
    ),
    (
        Loop("i", 2),
        lambda loop: alone(replace(ACCESS, domain=IterationDomain(loops=(loop,)))),
        {"name": "j", "extent": 3},
    ),
    (
        GIVEN,
        alone,
        {"name": "z", "src": OTHER, "dst": OTHER, "at": (0,), "store_at": (0,), "barrier": False}
        | {"domain": IterationDomain(64), "load_bytes": 8, "store_bytes": 8, "in_place": True}
        | {"steps": WRAPS},
    ),
    (
        UNSCHEDULED,
        alone,
        {"name": "z", "src": OTHER, "dst": OTHER, "in_place": True, "threads": 64}
        | {"load_bytes": 8, "store_bytes": 8},
    ),
    (
        FOUND,
        alone,
        {"name": "z", "src": OTHER, "dst": OTHER, "in_place": True}
        | {"schedule": replace(FOUND.schedule, threads=64)},
    ),
    (
        TmemCopy("cp", A, B, COPY_SHAPES["128x128b"]),
        alone,
        {"name": "z", "src": OTHER, "dst": OTHER, "shape": COPY_SHAPES["4x256b"]}
        | {"swizzle_bytes": 32, "lbo_bytes": 16, "sbo_bytes": 16},
    ),
    (
        Scales("mxfp8"),
        lambda scales: alone(replace(A, scales=scales)),
        {"format": "nvfp4", "operand": "b", "m": 256, "cta_group": 2, "n": 64}
        | {"column": 0, "scale_id": 0},
    ),
    (EQUAL, alone, {"name": "z", "a": OTHER, "b": OTHER}),
]
# How a run is made and reported, how a buffer was derived, and its copy of the assumptions.
NOT_CLAIMED = {
    "Spec": {"lines"},
    "Setting": {"timeout_s", "keeps_obligations"},
    "Storage": {"view", "after"},
    "Buffer": {"given", "parent"},
}


@pytest.mark.parametrize(
    ("sample", "spec_of", "changes"), CHANGES, ids=[type(row[0]).__name__ for row in CHANGES]
)
def test_every_field_is_written_or_refused(sample, spec_of, changes):
    names = {field.name for field in fields(sample)}
    assert set(changes) == names - NOT_CLAIMED.get(type(sample).__name__, set())
    before = to_toml(spec_of(sample))

    def is_dropped(name):
        try:
            return to_toml(spec_of(replace(sample, **{name: changes[name]}))) == before
        except UnwritableError:
            return False

    assert not list(filter(is_dropped, changes))


def test_every_kind_of_subject_has_a_sample():
    assert set(TABLES) <= {type(sample) for sample, _, _ in CHANGES}
