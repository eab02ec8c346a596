"""`fix`. Each layout that it prints is judged again by enumeration."""

import json
import tomllib
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt.cli.main import main
from tests.oracle.specs import decide

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = 32


def writer(width, rows=ROWS, elements=8):
    vectors, place = width // elements, "(32*i + lane)"
    at = [f"{place} // {vectors}", f"{place} % {vectors} * {elements}"]
    return {"op": "cp.async", "bytes": 16, "at": at, "for": {"i": rows * vectors // 32}}


def reader(kind, width):
    if kind == "ldmatrix":
        at = ["16*m + lane % 16", "16*k + lane // 16 * 8"]
        return {"op": "ldmatrix.x4", "at": at, "for": {"m": ROWS // 16, "k": width // 16}}
    if kind == "fragment":
        at = ["8*m + lane // 4", "8*k + lane % 4 * 2"]
        return {"op": "ld", "bytes": 4, "at": at, "for": {"m": ROWS // 8, "k": width // 8}}
    at = ["lane % 16 * 2 + lane // 16", "8*k"]
    return {"op": "ld", "bytes": 16, "at": at, "for": {"k": width // 8}}


def spec_of(shape, dtype, accesses, **keys):
    buffer = {"layout": f"({shape[0]},{shape[1]}):({shape[1]},1)", "dtype": dtype} | keys
    named = {f"a{n}": {"buffer": "t", **access} for n, access in enumerate(accesses)}
    return {"buffer": {"t": buffer}, "access": named}


def gemm_tile(width=64, **keys):
    return spec_of((ROWS, width), "f16", [writer(width), reader("ldmatrix", width)], **keys)


def listed(spec, fix, shape):
    """The oracle's verdicts and wavefronts under the printed lambda, which the C must equal."""
    offset, keys = eval(fix.lambda_text), spec["buffer"]["t"]
    places = {at: offset(*at) for at in product(*map(range, shape))}
    names = offset.__code__.co_varnames
    in_c = eval(f"lambda {', '.join(names)}: {fix.c.replace('/', '//')}")
    assert all(in_c(*at) == place for at, place in places.items())
    assert max(places.values()) < fix.span
    keys = keys | {"layout": fix.lambda_text, "shape": shape}
    expected = decide(spec | {"buffer": {"t": keys}})
    assert expected.verdicts["buffer.t", "well-formed"]
    return expected


def fixed(spec, shape):
    result = ls.fix(spec)
    fix = result.buffers["t"]
    expected = listed(spec, fix, shape)
    assert all(expected.verdicts.values()), expected.verdicts
    for name in spec["access"]:
        assert expected.figures[f"access.{name}"][1] == fix.wavefronts[f"access.{name}"].after
    assert result.ok
    assert ls.verify(result.tables).ok
    return fix


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ldmatrix", "fragment", "strided"])
@pytest.mark.parametrize("width", [16, 32, 48, 64, 80, 96, 128, 160, 192])
def test_standard_tiles_need_no_extra_memory(width, kind):
    spec = spec_of((ROWS, width), "f16", [writer(width), reader(kind, width)])
    assert not ls.verify(spec).ok
    assert fixed(spec, (ROWS, width)).span == ROWS * width


@pytest.mark.slow
@pytest.mark.parametrize(("width", "mode"), [(16, 32), (32, 64), (64, 128)])
def test_a_hardware_mode_comes_first(width, mode):
    fix = fixed(gemm_tile(width), (ROWS, width))
    assert fix.family == f"the {mode}-byte swizzle mode"


ROW = {"op": "st", "bytes": 4, "at": ["r", "lane"], "for": {"r": 32}}
COLUMN = {"op": "ld", "bytes": 4, "at": ["lane", "c"], "for": {"c": 32}}


def patch(rows, row_step=1):
    at = [f"lane % {rows} * {row_step}", f"lane // {rows}"]
    return {"op": "ld", "bytes": 4, "at": at}


def test_then_one_swizzle():
    fix = fixed(spec_of((32, 32), "f32", [ROW, COLUMN]), (32, 32))
    assert (fix.family, fix.span) == ("one swizzle", 1024)
    assert (fix.wavefronts["access.a1"].before, fix.wavefronts["access.a1"].after) == (32, 1)


@pytest.mark.slow
def test_then_an_xor_map():
    fix = fixed(spec_of((32, 32), "f32", [ROW, COLUMN, patch(8), patch(4, 8)]), (32, 32))
    assert (fix.family, fix.span) == ("an XOR map", 1024)


# Three columns of eleven rows, at any corner. A pitch of 35 spreads them, and no XOR does.
WINDOWS = [
    COLUMN,
    {"op": "ld", "bytes": 4, "at": ["lane // 3 + r", "lane % 3 + c"], "for": {"r": 8, "c": 8}},
]


@pytest.mark.slow
def test_and_only_then_padding():
    spec = spec_of((32, 32), "f32", [ROW, *WINDOWS])
    fix = fixed(spec, (32, 32))
    assert (fix.family, fix.span) == ("padding", 31 * 35 + 32)


@pytest.mark.slow
def test_with_no_room_to_pad_it_names_the_clash_and_a_compromise():
    spec = spec_of((32, 32), "f32", [ROW, *WINDOWS], capacity=1024)
    result = ls.fix(spec)
    fix = result.buffers["t"]
    assert (result.exit_code, fix.verdict, fix.span) == (1, "refuted", 1024)
    assert fix.notes[0].startswith("Proved:")
    costs = {name: figures[1] for name, figures in listed(spec, fix, (32, 32)).figures.items()}
    assert costs == {name: x.after for name, x in fix.wavefronts.items()}
    assert sum(costs.values()) < sum(x.before for x in fix.wavefronts.values())
    clash = [name.removeprefix("access.") for name in fix.clash]
    assert not ls.fix(spec | {"access": {x: spec["access"][x] for x in clash}}).ok
    for spared in clash:
        assert ls.fix(spec | {"access": {x: spec["access"][x] for x in clash if x != spared}}).ok


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(st.permutations(range(10)), min_size=2, max_size=3))
def test_whatever_bits_the_lanes_take_the_verdict_is_right(orders):
    accesses = []
    for order in orders:
        flat = " + ".join(f"((lane >> {k} & 1) << {bit})" for k, bit in enumerate(order[:5]))
        accesses.append({"op": "ld", "bytes": 4, "at": [f"({flat}) // 32", f"({flat}) % 32"]})
    spec = spec_of((32, 32), "f32", accesses)
    result = ls.fix(spec)
    if fix := result.buffers.get("t"):
        assert result.ok == all(listed(spec, fix, (32, 32)).verdicts.values())
    # Two sets of five bits always have a map that serves both.
    assert result.ok or len(orders) > 2
    assert ls.verify(result.tables).ok == result.ok


@pytest.mark.parametrize(
    "keys", [{"tma": {"box": [32, 64], "swizzle": 128}}, {"wgmma": {"major": "K", "swizzle": 128}}]
)
def test_the_layout_is_legal_for_the_hardware(keys):
    assert fixed(gemm_tile(128, **keys), (ROWS, 128)).family == "the 128-byte swizzle mode"


def test_a_swizzle_mode_that_the_spec_imposes_is_kept():
    result = ls.fix(gemm_tile(tma={"box": [32, 64], "swizzle": 0}))
    assert not result.ok
    assert "its tma" in result.buffers["t"].notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "mark"),
    [
        ("S[(32,64):(64,1)]", "ComposeLayout(3, 3, 3"),
        ("(32,64):(64,1)", "Sw<3,3,3> o"),
        ("Layout<Shape<_32,_64>,Stride<_64,_1>>", "Swizzle<3, 3, 3>"),
        ("lambda row, col: 64*row + col", "lambda row, col"),
        ("#ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]}>", "#ttg."),
    ],
)
def test_it_answers_in_the_users_notation(text, mark):
    spec = gemm_tile(layout=text)
    spec["buffer"]["t"]["shape"] = [ROWS, 64]
    assert mark.replace(" ", "") in fixed(spec, (ROWS, 64)).layout.replace(" ", "")


def test_accesses_through_a_view_count():
    spec = spec_of((32, 32), "f32", [ROW])
    spec["buffer"]["turned"] = {"view": "t.permute(1, 0)"}
    spec["access"]["across"] = ROW | {"buffer": "turned"}
    result = ls.fix(spec, buffer="turned")
    assert list(result.buffers) == ["t"]
    assert ls.verify(result.tables).ok


@pytest.mark.slow
def test_padding_never_grows_into_a_neighbour():
    spec = spec_of((32, 32), "f32", [ROW, *WINDOWS], pool="p")
    spec["buffer"]["next"] = {"layout": "8:1", "dtype": "f32", "pool": "p", "base": 4096}
    assert ls.fix(spec).buffers["t"].span == 1024
    spec["buffer"]["next"] = {"layout": "8:1", "dtype": "f32", "after": "t"}
    assert ls.verify(ls.fix(spec).tables).ok


def test_the_kernels_own_address_is_rewritten():
    spec = spec_of((32, 32), "f32", [ROW, COLUMN | {"address": "32*lane + c"}])
    result = ls.fix(spec)
    assert ls.verify(result.tables).ok
    assert "address in access.a1 becomes" in result.buffers["t"].notes[0]


def test_a_sweep_gets_one_layout_for_all_its_cases():
    spec = spec_of((32, "W"), "f32", [COLUMN | {"for": {"c": "W"}}, ROW])
    result = ls.fix(spec | {"params": {"W": [32, 33, 64]}})
    report = ls.verify(result.tables)
    assert (result.ok, report.ok) == (True, True)
    assert {x.params["W"] for x in report.results} == {32, 33, 64}


@pytest.mark.slow
def test_a_clash_includes_the_access_whose_vectors_are_in_the_way():
    wide = {"op": "st", "bytes": 16, "at": ["lane // 8", "lane % 8 * 4"]}
    fix = ls.fix(spec_of((32, 32), "f32", [wide, COLUMN])).buffers["t"]
    assert (fix.verdict, fix.clash) == ("refuted", ("access.a0", "access.a1"))
    assert "whole vectors of 16 bytes" in fix.notes[0]


@pytest.mark.parametrize("keys", [{}, {"capacity": 31 * 24 + 20}])
def test_rows_are_padded_to_whole_vectors(keys):
    rows = {"op": "ldmatrix.x4", "at": ["lane", "8*k"], "for": {"k": 2}}
    fix = fixed(spec_of((32, 20), "f16", [rows], **keys), (32, 20))
    assert (fix.family, fix.layout) == ("padding", "(32,20):(24,1)")


@pytest.mark.parametrize("start", [{"base": 128}, {"base": 256, "elem_offset": 64}])
def test_the_c_for_a_swizzle_of_addresses_holds_at_the_base(start):
    fix = ls.fix(gemm_tile(tma={"box": [32, 64], "swizzle": 128}, **start)).buffers["t"]
    first = start["base"] + 2 * start.get("elem_offset", 0)
    for offset in (eval(fix.lambda_text), eval(f"lambda r, c: {fix.c.replace('/', '//')}")):
        for r, c in product(range(ROWS), range(64)):
            byte = first + 2 * (64 * r + c)
            assert first + 2 * offset(r, c) == byte ^ (byte >> 3 & 0x70)


def test_or_a_note_says_at_which_bases():
    fix = ls.fix(gemm_tile(tma={"box": [32, 64], "swizzle": 128}, align=128)).buffers["t"]
    assert "multiple of 1024 bytes" in fix.notes[-1]


def test_a_symbolic_capacity_is_taken_under_the_assumptions():
    spec = spec_of((32, 32), "f32", [COLUMN], capacity="32*p")
    assert ls.fix(spec | {"params": {"p": {"min": 1, "max": 64}}, "assume": ["p >= 33"]}).ok


def test_a_symbolic_pitch_may_be_left_as_it_is():
    spec = spec_of((32, 32), "f32", [COLUMN | {"bytes": 8, "for": {"c": 1}}], base=4)
    spec["buffer"]["t"]["layout"] = "(32,32):(p,1)"
    fix = ls.fix(spec | {"params": {"p": {"min": 32, "max": 64}}}).buffers["t"]
    assert (fix.family, fix.verdict, fix.span) == ("no change", "refuted", 1024)


def test_a_conflict_in_a_found_schedule_is_not_passed_over(tmp_path):
    (path := tmp_path / "spec.toml").write_text(
        """
        arch = "gfx942"
        buffer.a = { layout = "(32,32):(32,1)", dtype = "f16" }
        buffer.b = { layout = "(32,32):(1,32)", dtype = "f16" }
        permute.p = { src = "a", dst = "b" }
        """
    )
    verified, done = run("verify", path), run("fix", path)
    assert (verified.exit_code, "layoutsmt fix" in verified.stdout) == (1, False)
    assert (done.exit_code, "permute.p conflict-free is refuted" in done.stdout) == (3, True)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_line_endings_are_kept(tmp_path, ending):
    old = (EXAMPLES / "refuted/unswizzled_tile.toml").read_bytes().replace(b"\n", ending)
    (path := tmp_path / "spec.toml").write_bytes(old)
    assert run("fix", path, "-o", path).exit_code == 0
    new = path.read_bytes()
    assert (new != old, new.count(b"\r"), new.count(ending)) == (
        True,
        old.count(b"\r"),
        old.count(ending),
    )


def run(*args):
    return CliRunner().invoke(main, list(map(str, args)))


def test_the_command_writes_the_spec_again_with_its_comments(tmp_path):
    old, new = EXAMPLES / "refuted/unswizzled_tile.toml", tmp_path / "new.toml"
    assert "layoutsmt fix" in run("verify", old).stdout
    done = run("fix", old, "-o", new, "--format", "json")
    ((name, found),) = json.loads(done.stdout)["buffers"].items()
    assert (done.exit_code, run("verify", new).exit_code) == (0, 0)
    assert tomllib.loads(new.read_text())["buffer"][name]["layout"] == found["layout"]
    assert found["lambda"].startswith("lambda")
    lines = zip(old.read_text().splitlines(), new.read_text().splitlines(), strict=True)
    assert [a.split()[0] for a, b in lines if a != b] == ["layout"]


def test_a_good_spec_is_left_as_it_is(tmp_path):
    old = EXAMPLES / "proved/swizzled_tile.toml"
    done = run("fix", old, "-o", tmp_path / "new.toml")
    assert (done.exit_code, done.stdout[:9]) == (0, "No buffer")
    assert (tmp_path / "new.toml").read_text() == old.read_text()


@pytest.mark.parametrize(
    ("spec", "buffer", "message"),
    [
        (gemm_tile(), "tt", "did you mean 't'"),
        (spec_of((32, 32), "f32", [{"op": "ld", "address": "32*lane"}]), None, "give its `at`"),
        (spec_of((32, 32), "f32", [COLUMN], overlap=True), None, "replicas or overlaps"),
        (spec_of((16, 32), "f32", [COLUMN]), None, "access.a0 is out of bounds"),
        (
            spec_of((32, 32), "f32", [COLUMN], layout="(32,32):(?,1)") | {"assume": ["t_1 >= 32"]},
            None,
            "uses t_1 elsewhere",
        ),
        (7, None, "expected a path or a dict"),
    ],
)
def test_bad_input(spec, buffer, message):
    with pytest.raises(ls.LayoutError, match=message):
        ls.fix(spec, buffer=buffer)


@pytest.mark.parametrize(
    ("spec", "claim"),
    [
        (spec_of((256, 256), "f32", [COLUMN]), "well-formed"),
        (spec_of((256, 256), "f32", [ROW]), "well-formed"),
        (spec_of((32, 32), "f32", [COLUMN, {"op": "st", "at": ["0", "0"]}]), "race-free"),
        (spec_of((32, 32), "f32", [patch(8) | {"covers": True}]), "covers"),
        (spec_of((32, 32), "f32", [{"op": "ld", "at": ["0", "lane + 1"]}]), "in-bounds"),
        (spec_of((32, 32), "f32", [{"op": "st", "address": "0"}]), "race-free"),
        (spec_of((32, 32), "f32", [], layout="(32,32):(1,1)"), "well-formed"),
        (spec_of((32, 32), "f32", [], layout="S[32:1] + R[2:16]"), "well-formed"),
        (spec_of((32, 32), "f32", [], layout="(?,32):(32,1)"), "well-formed"),
    ],
)
def test_a_buffer_with_any_other_fault_is_not_proved(spec, claim):
    result = ls.fix(spec)
    assert (result.exit_code, result.buffers["t"].verdict) == (1, "refuted")
    assert any(f"{claim} is refuted" in note for note in result.buffers["t"].notes)


@pytest.mark.slow
@pytest.mark.parametrize("access", [COLUMN, ROW])
@pytest.mark.parametrize("sweep", [{}, {"params": {"N": [1, 2]}}])
@pytest.mark.parametrize(("buffer", "unknown"), [("t", ["t"]), ("u", ["u"]), (None, ["t", "u"])])
def test_a_buffer_with_an_omitted_access_is_not_proved(access, sweep, buffer, unknown):
    spec = spec_of((32, 32), "f32", [access]) | sweep
    spec["buffer"]["u"] = {"layout": "32:1", "dtype": "f32"}
    spec["omitted"] = {"x": {"reason": "k.cu:5"} | ({"buffer": buffer} if buffer else {})}
    result = ls.fix(spec)
    assert result.exit_code == 3
    assert [name for name, x in result.buffers.items() if x.verdict != "proved"] == unknown
    assert all("k.cu:5" in result.buffers[name].notes[-1] for name in unknown)
    assert result.tables["buffer"]["u"] == spec["buffer"]["u"]
    assert [x.message for x in ls.verify(result.tables).unchecked] == ["k.cu:5"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({}, "no buffer to fix"),
        ({"kernel": {"k": {"file": "k.cu"}}}, "k.cu"),
        (gemm_tile() | {"omitted": {"x": {"reason": "", "buffer": "s"}}}, "unknown buffer"),
    ],
)
def test_a_spec_that_leaves_fix_nothing_to_go_on_is_refused(spec, cause):
    with pytest.raises(ls.LayoutError, match=cause):
        ls.fix(spec)


def test_a_layout_that_fails_only_as_text_gives_way_to_the_next():
    """With rows of 32, the address is printed with a term of 2^32 * i, which overflows."""
    row = f"lane + {2**27} * (i - j)"
    load = {"op": "ld", "at": [row, 0], "address": f"32 * ({row})"}
    spec = spec_of((32, 32), "f32", [load | {"for": {"i": 2, "j": 2}, "when": "i == j"}])
    first = ls.fix(spec).buffers["t"]
    spec["buffer"]["t"]["index_type"] = "i32"
    result = ls.fix(spec)
    assert (first.verdict, result.ok, ls.verify(result.tables).ok) == ("proved", True, True)
    assert result.buffers["t"].layout != first.layout


def test_a_layout_with_thread_axes_is_never_replaced():
    layout = "S[(32,32,32):(1@laneid,32,1)]"
    spec = spec_of((32, 32), "f32", [COLUMN | {"buffer": "v"}], layout=layout, scope="shared")
    spec["buffer"]["v"] = {"view": "t.local(32, 32)"}
    with pytest.raises(ls.LayoutError, match="axes other than m"):
        ls.fix(spec)
