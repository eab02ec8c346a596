"""`no-overflow` follows a lambda's arithmetic into whatever is derived from it."""

import pytest

import layoutsmt as ls
from tests.specs import one_buffer, results, verdict

# It is the identity, but leaves i32 from row 32768 on.
WIDE = "lambda r: r * 65536 // 65536"


def viewed(view, layout=WIDE, index_type="i32"):
    spec = one_buffer(layout, shape=[65536], scope="global")
    spec["buffer"]["v"] = {"view": view, "index_type": index_type, "overlap": True}
    return results(spec)["no-overflow"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "tail",
    [
        "",
        ".flip()",
        ".reshape(-1, 3 - 1).permute(1, 0).flatten()",
        ".view('f16')",
        ".view('f64')[1:]",
        ".repeat(2)",
        ".expand_dims(0).tile(2, 1)",
    ],
)
@pytest.mark.parametrize("layout", [WIDE, f"composition(65536:1, {WIDE})"])
def test_a_view_computes_what_its_own_elements_need(layout, tail):
    assert viewed(f"t[:32768]{tail}", layout).verdict == "proved"
    assert viewed(f"t[:32770]{tail}", layout).verdict == "refuted"


@pytest.mark.parametrize(
    ("layout", "verdict"),
    [
        ("lambda r: 65535 - r", "proved"),
        ("composition(S[65536], lambda r: 65535 - r)", "proved"),
        ("lambda r: 0 - r + 65535", "refuted"),
        ("S[65536:-1] + 65535", "refuted"),
    ],
)
def test_strides_that_were_only_fitted_to_a_lambda_are_not_its_steps(layout, verdict):
    assert viewed("t[1:]", layout, "u32").verdict == verdict


def test_the_witness_is_an_element_of_the_view():
    result = viewed("t[32000:]")
    assert (tuple(result.witness["at"]), result.witness["value"]) == ((768,), 2**31)
    assert viewed("t[32000:]", index_type="u32").verdict == "proved"


def test_a_wider_element_takes_the_steps_of_each_of_its_parts():
    assert viewed("t[:32768].view('f64')", "lambda r: (r + 1) * 65536 // 65536 - 1").verdict == (
        "refuted"
    )


def test_another_layout_has_only_its_own_arithmetic():
    assert viewed("t.view(layout=S[65536])").verdict == "proved"


@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        (f"composition(65536:1, {WIDE})", [65536]),
        (f"composition(Sw<3,3,3>, {WIDE})", [65536]),
        (f"composition(65536:1, composition(65536:1, {WIDE}))", [65536]),
        ("composition((65536,4):(0,1), 65536:65536)", [65536]),
        (ls.parse(WIDE, shape=[65536]), [65536]),
    ],
)
def test_a_composition_or_an_object_keeps_its_arithmetic(layout, shape):
    for index_type, expected in [("i32", "refuted"), ("i64", "proved")]:
        spec = one_buffer(layout, shape=shape, scope="global", index_type=index_type)
        assert verdict(spec, "no-overflow") == expected


def test_a_function_object_means_nothing_outside_its_shape_and_ranges():
    layout = ls.parse("lambda r: r % 64", shape=[64])
    assert verdict(one_buffer(layout), "well-formed") == "proved"
    with pytest.raises(ls.LayoutError, match=r"made for the shape \(64\)"):
        results(one_buffer(layout, shape=[128]))
    layout = ls.parse("lambda r: r * (n % 8)", shape=[4], params={"n": ls.symbol("n", max=7)})
    spec = one_buffer(layout, shape=[4])
    assert verdict(spec | {"params": {"n": 7}}, "well-formed") == "proved"
    with pytest.raises(ls.LayoutError, match="made for n from 1 to 7"):
        results(spec | {"params": {"n": {"min": 1, "max": 8}}})


@pytest.mark.slow
@pytest.mark.parametrize("key", ["at", "store_at", "when"])
def test_a_permutes_arithmetic_is_held_to_the_index_type(key):
    def overflow(factor):
        spec = one_buffer("32:1", index_type="i32")
        spec["buffer"]["u"] = {"layout": "32:1", "dtype": "f32"}
        text = f"lane * {factor} // {factor}" + " < 32" * (key == "when")
        spec["permute"] = {"p": {"src": "t", "dst": "u", "at": "lane", key: text}}
        return verdict(spec, "no-overflow")

    assert (overflow(2**26), overflow(2**27)) == ("proved", "refuted")


@pytest.mark.slow
@pytest.mark.parametrize(("index_type", "width"), [("i32", 32), ("u32", 32), ("i64", 64)])
@pytest.mark.parametrize(
    "shift", ["lane >> {}", "0 << {}", "lane >> (lane + {} - 31 if lane > 30 else 0)"]
)
@pytest.mark.parametrize("key", ["at", "address", "when", "layout", "view"])
def test_a_shift_count_is_below_the_types_width(index_type, width, shift, key):
    def overflow(count):
        text = shift.format(count)
        if key in ("at", "address", "when"):
            spec = one_buffer("32:1", index_type=index_type)
            keys = {"at": "0", "when": f"({text}) < 32"} if key == "when" else {key: text}
            spec["access"] = {"x": {"buffer": "t", "op": "ld", **keys}}
        else:
            function = f"lambda i: i + 0 * ({text.replace('lane', 'i')})"
            spec = one_buffer(function, shape=[32], index_type=index_type)
            spec["buffer"] |= {"v": {"view": "t[1:]"}} if key == "view" else {}
        return verdict(spec, "no-overflow")

    assert (overflow(width - 1), overflow(width)) == ("proved", "refuted")
