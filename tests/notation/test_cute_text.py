from contextlib import suppress
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layoutsmt as ls
from layoutsmt import cute
from layoutsmt.notation.parse import read_layout

ROWS = "Layout<Shape<_8,_64>,Stride<_64,_1>>"
TYPE = "cute::Layout<cute::tuple<cute::C<8>, cute::C<64> >, cute::tuple<cute::C<64>, cute::C<1> > >"
ATOM = f"composition(Swizzle<3,3,3>{{}}, {ROWS}{{}})"
SWIZZLED = "Sw<3,3,3> o 0 o (8,64):(64,1)"
PARAMS = {"kN": 64, "kB": 3}

IN_ELEMENTS = [
    ATOM,
    f"auto const sA = cute::composition(Swizzle<kB,3>{{}}, _0{{}}, {ROWS}{{}}); // done?",
    f"using A = decltype({ATOM});\r\n// the same\r\nusing B = /* as */ A;",
    "constexpr int n = kN / 8; auto a = ComposedLayout<Swizzle<3,3,3>, _0,\n"
    "  Layout<Shape<Int<n>, Int<(n + 8) * 4>>,  // rows\n Stride<Int<1 << 6>, _1>>>{};",
    f"const cute::ComposedLayout<cute::Swizzle<3, 3, 3>, cute::C<0>, {TYPE} > &",
    f"cute::ComposedLayout<cute::Swizzle<(int)3, (int)3, (int)3>, cute::constant<int, 0l>, {TYPE}>",
    "smem_ptr[16b](0x55825c969800) o Sw<3,3,3> o _0 o (_8,_64):(_64,_1)",
    '!cute.composed_layout<"S<3,3,3> o 0 o (8,64):(64,1)">',
    "cute.make_composed_layout(cute.make_swizzle(3,3,3), 0,  # no offset\n"
    "cute.make_ordered_layout((8, kN), order=(1, 0)))  # atom",
    "tensor<ptr<f16, smem> o S<3,3,3> o 0 o (8,64):(64,1)>",
    "SW_3_3_3 o 0 o (8, 64):(64, 1)",
    "ComposedLayout(Swizzle(3,3,3),0,Layout((8, 64),(64, 1)))",
    "(Swizzle(3, 3, 3)) o {0} o ((8, 64) : (64, 1))",
    "ComposedLayout(Swizzle(3, 3, 3), Layout((8, 64), (64, 1)), offset=0)",
    "Sw<3,3,3> o (_8,_64):(_64,_1)  // 2",
    "Sw<3,3,3> o (kN\n// 8, 64):(128 // 2, 1)",
]
IN_BYTES = [
    f"cute::ComposedLayout<cute::Swizzle<3, 4, 3>, cute::smem_ptr_flag_bits<16>, {TYPE} >",
    "Sw<3,4,3>_smem_ptr[16b](0x55825c969800) o (_8,_64):(_64,_1)",
    "Sw<3,4,3>_smem_ptr[16b]((nil)) o (_8,_64):(_64,_1)",
    "tensor<ptr<f16, smem, align<1024>, S<3,4,3>> o (8,64):(64,1)>",
    '!cute.memref<f16, smem, align<1024>, S<3,4,3>, "(8,64):(64,1)">',
    "cute::SM90::GMMA::Layout_K_SW128_Atom<cutlass::half_t>{}",
    "GMMA::Layout_K_SW128_Atom<Element>",
]


@pytest.mark.parametrize("text", IN_ELEMENTS + IN_BYTES)
def test_spellings_of_one_swizzled_tile(text):
    spaced = text.replace(",", " ,\t").replace("(", " ( ").replace("<", " < ").replace("<  <", "<<")
    shouted = text.upper().replace("KN", "kN").replace("KB", "kB")
    for variant in (text, f"\ufeff {spaced}\r\n", shouted):
        reading = read_layout(variant, element_bits=16, params=PARAMS)
        assert str(reading.nested) == SWIZZLED
        assert reading.layout == ls.parse(SWIZZLED)
        assert reading.swizzles_address == (text in IN_BYTES)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("Layout<_8,_2>", "8:2"),
        ("Layout<_8,_m1>", "8:-1"),
        ("(_8):(_-1)", "(8):(-1)"),
        ("Layout<Shape<_8,Int<96>>>", "(8,96):(1,8)"),
        ("make_layout(make_shape(8,_64{}), make_stride(72,_1{}))", "(8,64):(72,1)"),
        ("make_layout(Shape<Shape<_2,_3>,_4>{}, GenRowMajor{})", "((2,3),4):((12,4),1)"),
        ("make_layout(Layout<_2>{}, Layout<_3,_4>{})", "(2,3):(1,4)"),
        ("cute.make_layout((kN // 8, 4), stride=(4, 1))", "(8,4):(4,1)"),
        (f"composition({ROWS}{{}}, Shape<_4,_8>{{}})", "(4,8):(64,1)"),
        (f"composition({ROWS}{{}}, make_tile(_, Layout<_8,_2>{{}}))", "(8,8):(64,2)"),
        ("composition(Layout((8,64),(64,1)), (4,8))", "(4,8):(64,1)"),
        (
            f"composition({ATOM}, Layout<Shape<_64,_8>,Stride<_8,_1>>{{}})",
            "Sw<3,3,3> o 0 o (64,8):(1,64)",
        ),
        ("(8,64):(64,1) o 8 o 16:1", "1 o ((8,2)):((64,1))"),
        (
            "tile_to_shape(Layout<Shape<_2,_2>>{}, Shape<_4,_4>{}, Step<_2,_1>{})",
            "((2,2),(2,2)):((1,8),(2,4))",
        ),
        (
            "tile_to_shape(Layout<Shape<_2,_2>>{}, Shape<_4,_4>{}, LayoutRight{})",
            "((2,2),(2,2)):((1,8),(2,4))",
        ),
        ("complement(Layout<_4,_2>{}, Shape<_4,_6>{})", "(2,3):(1,8)"),
        ("coalesce(right_inverse((4,8):(8,1)))", "(8,4):(4,1)"),
        ("GMMA::Layout_MN_SW64_Atom<float>", "Sw<2,2,3> o 0 o (16,8):(1,16)"),
    ],
)
def test_values(text, printed):
    assert str(cute.parse(text, params=PARAMS)) == printed


def test_a_pointer_says_where_the_tensor_is():
    dsl = read_layout("tensor<ptr<bf16, gmem, align<16>> o (8,64):(64,1)>")
    assert (dsl.dtype.name, dsl.scope, dsl.align, dsl.base) == ("bf16", "global", 16, None)
    cpp = read_layout("Sw<3,4,3>_smem_ptr[16b](0x55825c969880) o (_8,_64):(_64,_1)")
    assert (cpp.dtype, cpp.element_bits, cpp.scope, cpp.base) == (None, 16, "shared", 128)
    assert read_layout("Sw<3,8,3>_smem_ptr[8b](0x55825c969880) o _64:_1").base == 0x1880


def test_the_base_leaves_room_for_negative_strides():
    assert read_layout("smem_ptr[16b](0x99b0) o ((_8,_2,_2,_2)):((_1,-8,-16,32))").base == 0x1B0
    assert read_layout("smem_ptr[16b](0x9800) o _2:-8").base == 1024


def test_run_time_values_are_unrelated_symbols():
    layout = cute.parse('!cute.layout<"(?,?{i64}):(?{i64 div=8},1)">')
    (rows, columns), (pitch, _) = layout.shape, layout.stride
    assert len({rows, columns, pitch, cute.parse("?:1").shape}) == 4
    assert (pitch % 8, pitch.range.lo) == (0, 8)


def test_params_may_be_symbols():
    n = ls.symbol("n")
    assert cute.parse("Layout<_8, Int<2*(kN + 4)>>", params={"kN": n}).stride == 2 * n + 8


@pytest.mark.parametrize(
    "text",
    [
        "T.TileLayout(T.S[(T.int64(8), T.int64(4)):(T.int64(4) @ Axis.laneid, 1)])",
        'layout = tilelayout(s[(8, 4):(4 @ Axis.get("laneid"), 1)])',
        "TileLayout.from_iters(shard=[Iter(8, 4, axis=laneid), Iter(4, 1)])",
    ],
)
def test_spellings_of_tirx(text):
    assert ls.parse(text) == ls.parse("S[(8,4):(4@laneid,1)]")


TILED_COPY = """ThrCopy\r
  ThrIdx: 0
TiledCopy
  Tiler_MN:       (_16,_64)
  TiledLayout_TV: ((_8,_16),_8):((_128,_1),_16)
Copy_Atom
  ThrID:        _1:_0
  ValueType:    16b"""


def test_a_tiled_copy_repeats_down_the_rows_first():
    layout = ls.parse(TILED_COPY, shape=(32, 128, 2))
    for row, column, stage in product(range(0, 32, 3), range(0, 128, 5), range(2)):
        tile = row // 16 + 2 * (column // 64) + 4 * stage
        place = {"tx": 8 * (row % 16) + column % 64 // 8, "m": column % 8 + 8 * tile}
        assert layout.apply(row, column, stage, shape=(32, 128, 2)) == place


def test_threads_with_no_stride_hold_replicas():
    layout = ls.parse("tv(((4,3),2):((1,0),4), 8)")
    assert layout == ls.parse("S[(2,4):(1,1@tx)] + R[3:4@tx]")


def test_a_tiler_may_permute():
    layout = ls.parse("tv((2,2):(1,2), 4:2)", shape=[8])
    assert layout == ls.parse("S[(2,2,2):(1,1@tx,2)]")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2 + 3 * 4", 14),
        ("20 - 5 - 3", 12),
        ("64 / 4 / 2 % 5", 3),
        ("1 << 2 + 1", 8),
        ("(256 >> 1 + 1 << 1)", 128),
        ("-7 // 2 * -3", 12),
        ("2 * (3 + 4)", 14),
    ],
)
def test_operators_have_their_usual_precedence(text, value):
    assert cute.parse(f"2:{text}")(1) == value


DOUBLING = "a0 = 2:1;" + "".join(f"a{n + 1} = make_layout(a{n}, a{n});" for n in range(99))


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("ArithTuple(_0,_0) o (_8,_64):(_1@0,_1@1)", {}, "tuples and not to memory"),
        ("tensor<(0,0) o (8,64):(1@0,1@1)>", {}, "tuples and not to memory"),
        ("tmem_[4b](0x2000.0000) o (_128,_8):(_524288,_1)", {}, "a lane and a column"),
        ("tensor<ptr<f16, smem> o S<3,4,3> o 0 o (8,64):(64,1)>", {}, "swizzle_units"),
        ("composition(cute.make_swizzle(3,4,3), 512:1)", {"dtype": "f16"}, "swizzle_units"),
        (IN_BYTES[1], {"swizzle_units": "elements"}, "counts bytes"),
        (IN_BYTES[3], {"dtype": "f32"}, "width of the dtype"),
        ("GMMA::Layout_K_SW128_Atom<Element>", {}, "give the dtype"),
        ("GMMA::Layout_K_SW128_Atom<uint128_t>", {"dtype": "f16"}, "unknown dtype"),
        ("gmem_subptr[4b](0x9800.1) o _8:_1", {}, "whole byte"),
        ("cute::Layout<cute::tuple<int, cute::C<64>>>", {}, "run-time int"),
        ("Layout<Int<kM>>", {"params": PARAMS}, "unknown name 'kM'"),
        ("constexpr int kN = 8; Layout<Int<kN>>", {"params": PARAMS}, "already has a value"),
        ("Swizzle<kN == 32 ? 2 : 3, 3, 3>", {}, "as a param"),
        ("Layout<Int<-8 / 3>>", {}, "C rounds"),
        ("8:((1 - 9) * 2 % 3)", {}, r"'\(1 - 9\) \* 2' can be negative"),
        ("8:(1 // (n - 1))", {"params": {"n": ls.symbol("n")}}, r"the divisor '\(n - 1\)'"),
        ("8:(1 << 100 << 100)", {}, "too large"),
        ("8:" + "1+" * 500 + "1", {}, "too many operators"),
        ("Layout<_8,_1>(4, 2)", {}, "not in both"),
        ("Layout<Swizzle<3,3,3>>", {}, "not a swizzle"),
        ("tile_to_shap(8:1, 16)", {}, "did you mean 'tile_to_shape'"),
        ("tile_to_shape(8:1)", {}, "wrong arguments"),
        (f"composition({ROWS}{{}}, Shape<_4>{{}})", {}, "C\\+\\+ drops"),
        ("composition(8:1, smem_ptr[8b](0x10) o 8:1)", {}, "no pointer"),
        ("{3} ∘ (Swizzle(3, 3, 3)) o (512 : 1)", {}, "lambda"),
        ("(8,64):", {}, "at its end"),
        ("a = cute.make_layout(8)  # one\nb = cute.make_layout(4)", {}, "cannot read"),
        ("8:1 /* open", {}, "never closed"),
        ("tv((4,2):(1,4))", {}, "give its tile's shape"),
        ("tv((4,2):(1,4))", {"shape": [16]}, "each element"),
        ("tv((4,2):(1,2), 8)", {}, "each element"),
        ("tv((4,2):(1,4), 8)", {"shape": [12]}, "multiple of \\(8\\)"),
        (TILED_COPY * 2, {}, "one TiledCopy"),
        (DOUBLING, {}, "too many iters"),
        ("Shape<" * 40 + "_1" + ">" * 40, {}, "nested too deeply"),
        ("-" * 5000 + "1", {}, "nested too deeply"),
        ("8:1 o " * 2000 + "8:1", {}, "too many operations"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_bad_text_names_its_cause(text, options, cause):
    with pytest.raises(ls.LayoutError, match=cause):
        ls.parse(text, **options)


ATOMS = "_2 4 0 -1 n _ LayoutRight{} Swizzle<1,1,1> 4:1 (2,2):(2,1) smem_ptr[8b](0x10) f16 smem ?"
CALLS = "( Layout< Shape< Int< S< ptr< align< memref< tensor< ComposedLayout< Layout_K_SW32_Atom<"
CALLS += " composition( tile_to_shape( coalesce( complement( logical_divide( logical_product("
CALLS += " left_inverse( make_ordered_layout( make_layout( tv( smem_ptr_flag_bits<"


def call(opening, items):
    return opening + ", ".join(items) + (">" if opening.endswith("<") else ")")


def compound(inner):
    calls = st.builds(call, st.sampled_from(CALLS.split()), st.lists(inner, max_size=3))
    return calls | st.tuples(inner, st.sampled_from([" o ", ":", "*"]), inner).map("".join)


@pytest.mark.slow
@given(st.recursive(st.sampled_from(ATOMS.split()), compound, max_leaves=6))
@settings(max_examples=500, deadline=None, derandomize=True)
def test_any_expression_gives_a_layout_or_a_layout_error(text):
    with suppress(ls.LayoutError):
        ls.parse(text, params={"n": ls.symbol("n", max=8)})


def test_two_angle_brackets_shift_unless_they_close_templates():
    wanted = read_layout("(4,8):(8,1)").layout
    for text in (
        "Layout<Shape<Int<(16 >> 2)>, Int<1 << 3>>, Stride<Int<(32>>2)>, Int<1>>>",
        "constexpr int n = 16 >> 2; make_layout(make_shape(n, Int<8>{}), LayoutRight{});",
        "cute.make_layout((16 >> 2, 8), stride=(8, 1))",
    ):
        assert read_layout(text).layout == wanted
    with pytest.raises(ls.LayoutError, match="cannot read"):
        read_layout("Layout<Shape<Int<16 >> 2>>>")
