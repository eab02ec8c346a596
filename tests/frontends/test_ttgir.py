"""TTGIR as a spec: what is proved, what is refuted, and what is only noted."""

import random
from contextlib import suppress
from pathlib import Path

import pytest

import layoutsmt as ls
from layoutsmt.claims.prover import Prover
from layoutsmt.errors import FileError
from layoutsmt.frontends.ttgir import read_ttgir
from layoutsmt.ir.subjects import Access, label
from tests.random_triton import module, swizzled_text, tiles_module

pytestmark = pytest.mark.slow

FILES = Path(__file__).parents[1] / "data" / "ttgir"
AMPERE, HOPPER = ((FILES / f"matmul_sm{n}.ttgir").read_text() for n in (80, 90))
MMA = (
    "#ttg.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [2, 2], "
    "instrShape = [16, 8]}>"
)
SWIZZLED = swizzled_text(8, 1, 8)


def blocked(sizes=(1, 8), lanes=(4, 8)):
    return (
        f"#ttg.blocked<{{sizePerThread = {list(sizes)}, threadsPerWarp = {list(lanes)}, "
        "warpsPerCTA = [4, 1], order = [1, 0]}>"
    )


def operand(index):
    return f"#ttg.dot_op<{{opIdx = {index}, parent = {MMA}, kWidth = 2}}>"


def padded(interval, padding):
    return f"#ttg.padded_shared<[{interval}:+{padding}] {{order = [1, 0], shape = [64, 64]}}>"


TWO_ROWS = blocked((2, 4), (32, 1))


def failures(text):
    spec = read_ttgir(text)
    prover = Prover(spec.setting)
    found = ((subject, x) for subject in spec.subjects for x in prover.findings(subject))
    return {(subject.name, x.claim, x.verdict) for subject, x in found if not x.is_proved}


def accesses(text):
    return [subject for subject in read_ttgir(text).subjects if isinstance(subject, Access)]


def unchecked(text):
    return {note.line: note.text for note in read_ttgir(text).notes if not note.subject}


@pytest.mark.parametrize("path", sorted(FILES.glob("*.ttgir")), ids=lambda path: path.stem)
def test_tritons_own_kernels_are_proved(path):
    assert failures(path.read_text()) == set()


def test_every_load_and_copy_is_an_access_with_its_line_and_its_instruction():
    spec, lines = read_ttgir(AMPERE), AMPERE.splitlines()
    moves = [n for n, x in enumerate(lines, 1) if "local_load" in x or "async_copy" in x]
    assert [spec.lines[label(access)] for access in accesses(AMPERE)] == moves
    notes = {note.subject: note.text for note in spec.notes}
    assert all(notes[label(x)].startswith(str(x.instruction)) for x in accesses(AMPERE))
    assert set(spec.lines) == set(map(label, spec.subjects))
    assert spec.setting.arch.name == "sm_80"


def test_a_planted_swizzle_is_refuted_at_every_load():
    text = AMPERE.replace("maxPhase = 8", "maxPhase = 4")
    loads = [x.name for x in accesses(text) if not x.is_write]
    assert failures(text) == {(name, "conflict-free", "refuted") for name in loads}


def test_stages_that_do_not_fit_are_refuted():
    text = HOPPER.replace("3x128x64", "15x128x64")
    assert failures(text) == {("shared_15x128x64xf16", "well-formed", "refuted")}


@pytest.mark.parametrize(
    ("arguments", "instructions", "fault"),
    [
        (([64, 64], 16, blocked(), SWIZZLED, operand(0)), "st 16, ldmatrix.x4 16", None),
        (([64, 64], 16, blocked(), SWIZZLED, operand(1)), "st 16, ldmatrix.x4.trans 16", None),
        (([64, 64], 16, MMA, SWIZZLED, blocked()), "st 4, ld 16", None),
        (([64, 64], 16, MMA, SWIZZLED, blocked(), 90), "stmatrix.x4 16, ld 16", None),
        (([64, 64], 16, blocked(), SWIZZLED, operand(0), 70), "st 16, ld 4", None),
        (([64, 64], 16, blocked(), SWIZZLED, blocked(), 80, 4, 8), "cp.async 16, ld 16", None),
        (([64, 64], 16, blocked(), padded(64, 8), blocked()), "st 16, ld 16", None),
        (([64, 64], 16, blocked(), padded(64, 2), blocked()), "st 16, ld 16", "aligned"),
        (([64, 64], 32, MMA, swizzled_text(1, 1, 1), MMA), "st 8, ld 8", "conflict-free"),
        # Every warp holds the whole tile, and so do several lanes.
        (([2, 64], 16, blocked(), SWIZZLED, blocked()), "st 16, ld 16", None),
        (([2, 64], 16, blocked(), SWIZZLED, blocked(), 80, 4, 8), "cp.async 16, ld 16", None),
        (([64, 64], 16, blocked(), padded(64, 8), operand(1)), "st 16, ld 2", None),
        # One vector holds two rows.
        (([256, 4], 16, TWO_ROWS, swizzled_text(1, 1, 1), TWO_ROWS), "st 16, ld 16", None),
    ],
)
def test_the_instruction_follows_the_layouts(arguments, instructions, fault):
    text = module(*arguments)
    found = ", ".join(f"{x.instruction} {x.bytes_per_lane}" for x in accesses(text))
    assert found == instructions
    assert {claim for _, claim, _ in failures(text)} == {fault} - {None}


def test_a_transposed_load_pairs_the_rows_that_do_not_conflict():
    wide = operand(1).replace("kWidth = 2", "kWidth = 4")
    assert failures(module([64, 64], 16, blocked(), swizzled_text(8, 2, 8), wide)) == set()


def test_a_subslice_keeps_the_rows_of_its_allocation():
    """Rows of 16 elements would be free of conflicts under this swizzle; rows of 64 are not."""
    text = module([64, 16], 16, blocked((1, 8), (16, 2)), swizzled_text(8, 4, 2), operand(0))
    assert failures(text) == set()
    found = failures(text.replace("mutable> -> tensor", "mutable, 64x64> -> tensor"))
    assert found == {("local_load_10", "conflict-free", "refuted")}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (AMPERE, 139, "ttg.convert_layout"),
        (HOPPER, 84, "wgmma"),
        (HOPPER.replace("warp_group_dot %", "async_tma_copy_global_to_local %"), 84, "TMA"),
        (AMPERE.replace("ttg.local_load", "ttg.local_gather"), 76, "local_gather: the operation"),
        (AMPERE.replace("ttg.local_load", "local_load"), 76, "local_load: the operation"),
        (AMPERE.replace("ttg.convert_layout", "tt.new_thing"), 139, "tt.new_thing: the operation"),
        (AMPERE.replace("ttg.swizzled_shared", "ttg.amd_rotating_shared"), 52, "amd_rotating"),
        (HOPPER.replace("= 16}", "= 16, fp4Padded = true}"), 57, "one of its layouts"),
        (AMPERE.replace("[0, 48]", "[0, 40]"), 97, "subslice"),
        (AMPERE.replace("subslice", "subview").replace(", 128x64>", ">"), 76, "subslice"),
        (AMPERE.replace("contiguity = 8", "contiguity = 1"), 57, "less than the 4 bytes"),
        (AMPERE.replace("cuda:80", "hip:gfx942"), 76, "gfx942"),
        (AMPERE.replace('ttg.target = "cuda:80",', ""), None, "sm_90 is assumed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_not_checked_is_listed(text, line, cause):
    assert cause in unchecked(text)[line]
    assert line not in [read_ttgir(text).lines[label(x)] for x in accesses(text)]


def test_nothing_else_is_listed():
    assert (set(unchecked(AMPERE)), set(unchecked(HOPPER))) == ({139}, {84, 113})


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(", ", " ,\t").replace("<", " < ").replace("x64x", " x 64 x "),
        lambda text: text.replace("\n", ' loc("a.py {tensor<":1:2) // ttg.local_load }\n'),
        lambda text: text + '#loc1 = loc(callsite(#loc2 at #loc3))\n#loc2 = loc("a.b"(#loc3))\n',
        lambda text: text.replace("!ttg.", "!tt.").replace("ttg.", "triton_gpu."),
        lambda text: text.replace("ttg.local_load %acc_55", '"ttg.local_load"(%acc_55)'),
        lambda text: text.replace("%acc_54 :", "%acc_54 {tt.flag, loop.stage = 1 : i32} :"),
    ],
)
def test_other_printings_give_the_same_spec(edit):
    assert read_ttgir(edit(AMPERE)) == read_ttgir(AMPERE)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "no tensor has a layout"),
        (AMPERE.replace("#mma =", "#other ="), 8, "'#mma' is not defined"),
        (AMPERE.replace("vec = 8", "vec = 3"), 52, "power of two"),
        (AMPERE.replace("cuda:80", "cuda:13"), 6, "unknown arch"),
        (AMPERE.replace('ctas" = 1', 'ctas" = 2'), 6, "several CTAs"),
        (AMPERE.replace("-> tensor<128x16", "-> tensor<128x32"), 76, "one shape"),
        (AMPERE[: AMPERE.index("    %acc_56")], 75, "braces"),
        ("{" * 100, 1, "nested too deeply"),
        ("}{" + AMPERE, 1, "braces"),
        (AMPERE + 'module attributes {ttg.target = "cuda:90"} {}', 144, "its own file"),
        (tiles_module("%t = ttg.local_alloc %x : (!other) -> !tile"), 9, "'!other' is not defined"),
        (tiles_module("%t = ttg.local_alloc %x : (f32) -> !tile"), 9, "types of a tensor"),
        (tiles_module("%t = ttg.local_alloc : () -> i32"), 9, "type of a memdesc"),
        ("!f = (i32) -> i32\n" + AMPERE, 1, "expected a tensor"),
        (
            "".join(f"!t{n + 1} = tuple<!t{n}, !t{n}>" for n in range(99)).replace("!t0", "i8"),
            1,
            "long",
        ),
        (AMPERE.replace("-> tensor<128x16xf16", "-> tensor<128x16xf32"), 76, "one element"),
        (AMPERE + AMPERE, 144, "defined twice"),
        (" " * (1 << 22), None, "too long"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_has_a_line_and_a_cause(text, line, cause):
    with pytest.raises(FileError, match=cause) as caught:
        read_ttgir(text)
    assert caught.value.line == line


def test_an_alias_stands_for_its_type():
    text = module([64, 64], 32, MMA, swizzled_text(1, 1, 1), MMA)
    aliases = {
        "!values": "tensor<64x64x!word, #source>",
        "!tile": "!ttg.memdesc<64x64x!word, #shared, #smem, mutable>",
    }
    aliased = text.replace("xi32", "x!word").replace("!tt.ptr<i32>", "!pointer")
    for name, written in aliases.items():
        aliased = aliased.replace(written, name + "2")
    head = "!word = i32 !pointer = !tt.ptr<!word> "
    head += "".join(f"{name} = {written} {name}2 = {name} " for name, written in aliases.items())
    assert read_ttgir(aliased.replace("module", head + "module")) == read_ttgir(text)


A, B = (f"%{name} = ttg.local_alloc : () -> !tile" for name in "ab")
USE_A, USE_B, USE_R = (f"ttg.local_store %x, %{name} : !values -> !tile" for name in "abr")
LOOP = "%r:2 = scf.for %i = %first to %n step %step iter_args(%t = %a, %u = %n) -> (!tile, i32) {"
WAIT = "%r:2 = ttng.warp_group_dot_wait %x, %a {pendings = 0 : i32} : !values, !tile"
YIELD = "scf.yield %t, %u : !tile, i32 }"


@pytest.mark.parametrize(
    ("statements", "verdict"),
    [
        ([A, B, USE_A, USE_B], "refuted"),
        ([A, USE_A, B, USE_B], "proved"),
        ([A, USE_A, B, USE_B, "ttg.local_dealloc %a : !tile"], "refuted"),
        ([A, "%r = ttg.memdesc_trans %a : !tile -> !tile", B, USE_R], "refuted"),
        ([A, "scf.for %i = %first to %n step %step {", USE_A, B, USE_B, "}"], "refuted"),
        ([A, LOOP, YIELD, B, "tt.store %p, %r#1 : i32"], "proved"),
        ([A, LOOP, YIELD, B, "ttg.local_dealloc %r#0 : !tile"], "refuted"),
        (["scf.if %c {", A, USE_A, "} else {", B, USE_B, "}"], "proved"),
        (["ttg.warp_specialize() default {", A, USE_A, "} partition0() {", B, "}"], "refuted"),
        ([A, USE_A, "tt.call @g() : () -> ()", B, USE_B], "unknown"),
        ([A, "%r = scf.while (%t = %a) : (!tile) -> !tile {}", B, USE_R], "unknown"),
        ([A, USE_A, "tt.call @g() : () -> ()"], "proved"),
        ([A, WAIT, B, USE_B], "proved"),
        ([A, B, WAIT, USE_B], "refuted"),
        ([A, WAIT, B, "ttg.local_store %x, %r#1 : !values -> !tile"], "unknown"),
    ],
)
def test_allocations_that_are_live_together_must_fit(statements, verdict):
    """One tile takes 128 KiB of the 163 that a block has."""
    ruling = read_ttgir(tiles_module("\n".join(statements), rows=256)).rulings[0]
    assert (ruling.claim, ruling.verdict) == ("well-formed", verdict)


NVMMA = "#ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 8%s}>"


@pytest.mark.parametrize(
    ("memdesc", "verdict", "said"),
    [
        ("128x128xi8, " + NVMMA % ", fp4Padded = true", "proved", "163840 bytes"),
        ("256x128xi8, " + NVMMA % ", fp4Padded = true", "refuted", "196608 bytes"),
        ("256x128xi8, " + NVMMA % ", fp4Padded = false", "proved", "163840 bytes"),
        (f"3x1xi64, {SWIZZLED}", "proved", "131096 bytes"),
        ("8x128xi8, " + NVMMA % ", fp6Padded = true", "unknown", "line 10"),
        ("8x8xi8, #ttg.future_shared<{gap = 4096}>", "unknown", "line 10"),
        ("512x128xi8, #ttg.future_shared<{gap = 4096}>", "refuted", "196608 bytes"),
        ("8x8xi8, #ttg.padded_shared<[8:+8] {order = [1, 0], new = 1}>", "unknown", "line 10"),
        (f"8x8xi4096, {SWIZZLED}", "unknown", "line 10"),
        (f"?x8xi8, {SWIZZLED}", "unknown", "line 10"),
    ],
)
def test_a_total_is_proved_only_if_every_size_is_known(memdesc, verdict, said):
    other = f"%b = ttg.local_alloc : () -> !ttg.memdesc<{memdesc}, #smem, mutable>"
    finding = read_ttgir(tiles_module(f"{A}\n{other}\n{USE_A}", rows=256)).rulings[0]
    assert (finding.verdict, said in finding.message) == (verdict, True)


@pytest.mark.parametrize(("more", "code"), [(0, 0), (1, 1)])
def test_the_total_that_triton_states_must_fit(tmp_path, more, code):
    text = AMPERE.replace("ttg.target", f"ttg.shared = {163 * 1024 + more} : i32, ttg.target")
    (path := tmp_path / "kernel.ttgir").write_text(text)
    assert ls.verify(path).exit_code == code


def test_mistyped_text_raises_no_other_error():
    rng = random.Random(0)
    text = module([64, 64], 16, blocked(), SWIZZLED, operand(1), contiguity=8)
    typos = [*'<>[]{}(),=x#"-0 3\n', "", "", "[]", "64", "9" * 17, "#shared", "#source"]
    for _ in range(400):
        start = rng.randrange(len(text))
        with suppress(FileError):
            read_ttgir(text[:start] + rng.choice(typos) + text[start + rng.randint(0, 8) :])


REDUCE = '%%y = "tt.reduce"(%%x) <{axis = %d : i32}> ({ tt.reduce.return }) : (!values) -> i32'
SHUFFLED = (
    "tensor<128x128xi32, #ttg.linear<{register = [[0, 4], [0, 2], [4, 0], [8, 0], [16, 0], "
    "[32, 0], [64, 0]], lane = [[0, 1], [0, 8], [0, 16], [0, 32], [0, 64]], "
    "warp = [[1, 0], [2, 0]], block = []}>>"
)


def without(text, *words):
    return "\n".join(line for line in text.splitlines() if not any(x in line for x in words))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (AMPERE.replace("cuda:80", "hip:gfx942"), 3),
        (without(HOPPER, "async_copy"), 3),
        (HOPPER, 0),
        (without(AMPERE, "async_copy", "local_load"), 3),
        (without(AMPERE, "async_copy", "local_load", "convert_layout"), 0),
        (tiles_module(REDUCE % 0), 3),
        (tiles_module(REDUCE % 1), 0),
        (tiles_module(f"%y = ttg.convert_layout %x : !values -> {SHUFFLED}"), 0),
        (tiles_module("%y = tt.experimental_descriptor_load %p[%n, %n] : !values"), 3),
        (tiles_module(f"%y = ttg.insert_slice_async %x : tensor<8x8xi32, {SWIZZLED}>"), 3),
        (tiles_module("%y = tt.atomic_rmw add, %p, %n : i32"), 0),
        (tiles_module("%y = tt.atomic_rmw add, %p, %n : i32\ntt.store %p, %y : i32"), 3),
    ],
    ids=[
        *("AMD", "only wgmma", "some are checked", "only a conversion", "no access"),
        *("sum across warps", "sum in a warp", "shuffle", "old TMA", "old copy"),
        *("atomic", "atomic with a result"),
    ],
)
def test_a_file_none_of_whose_shared_accesses_is_checked_is_unknown(tmp_path, text, code):
    (path := tmp_path / "kernel.ttgir").write_text(text)
    report = ls.verify(path)
    assert report.exit_code == code
    assert [x.claim for x in report.results if x.verdict != "proved"] == ["checked"] * bool(code)


def test_a_memdesc_with_a_layout_of_registers_is_refused():
    text = module([64, 64], 16, blocked(), SWIZZLED, operand(1))
    with pytest.raises(FileError, match="shared layout"):
        read_ttgir(text.replace("#shared, #smem", "#source, #smem"))
