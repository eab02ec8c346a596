"""What a printed pointer says of a buffer's place, and what it does not."""

import pytest

import layoutsmt as ls
from tests.specs import equal, one_access, one_buffer, results, two_buffers, verdict


def printed(address, layout="_1024:_1"):
    return f"smem_ptr[16b]({0x7F0000000000 + address:#x}) o {layout}"


def test_printed_addresses_are_no_places_in_a_pool():
    # Reduced, these two would be apart. As printed, they overlap.
    a, b = {"layout": printed(0x3F0, "_64:_1")}, {"layout": printed(0x400, "_64:_1")}
    for other in (b, {"layout": "8:1", "base": 0}):
        with pytest.raises(ls.LayoutError, match="printed address"):
            ls.verify(two_buffers(a | {"pool": "p"}, other | {"pool": "p"}, "f16"))
    assert verdict(two_buffers(a, b | {"after": "a"}, "f16"), "disjoint") == "proved"
    for base, expected in ((128, "proved"), (16, "refuted")):
        spec = two_buffers(a | {"pool": "p", "base": 0}, b | {"pool": "p", "base": base}, "f16")
        assert verdict(spec, "disjoint") == expected


def test_equal_keeps_the_distance_between_printed_addresses():
    assert equal(printed(0x400), printed(0x400), "f16") == "proved"
    assert equal(printed(0x400), printed(0x800), "f16") == "refuted"
    assert equal(printed(0x400), printed(0, "512 o _1024:_1"), "f16") == "proved"


def test_a_verdict_says_that_an_address_was_reduced():
    spec = two_buffers(printed(0x400), "1024:1", "f16") | {"equal": {"e": {"a": "a", "b": "b"}}}
    result = results(spec)["equal"]
    assert result.verdict == "proved"
    assert any("0x7f0000000400, reduced" in fact for fact in result.assumptions)


def test_a_permute_in_place_needs_the_true_distance():
    def spec(address):
        move = {"src": "a", "dst": "b", "at": ["tid"], "threads": 1024, "barrier": False}
        permute = {"permute": {"p": move | {"in_place": True}}}
        return two_buffers(printed(0), printed(address), "f16") | permute

    assert verdict(spec(0), "correct") == "proved"
    assert verdict(spec(16), "correct") == "refuted"
    with pytest.raises(ls.LayoutError, match="printed address"):
        ls.verify(spec(0x400))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pointer", "keys", "width", "expected"),
    [
        ("ptr<f16, gmem>", {}, 16, "refuted"),
        ("ptr<f16, smem>", {}, 4, "refuted"),
        ("ptr<f16, gmem>", {}, 2, "proved"),
        ("ptr<f16, gmem, align<16>>", {}, 16, "proved"),
        ("ptr<f16, gmem>", {"align": 16}, 16, "proved"),
    ],
)
def test_a_pointer_of_the_dsl_is_aligned_to_its_element(pointer, keys, width, expected):
    buffer = one_buffer(f"tensor<{pointer} o 256:1>", "f16", **keys)
    assert verdict(one_access(buffer, "ld", ["8*lane"], bytes=width), "aligned") == expected


def test_align_must_hold_of_a_printed_address():
    def spec(address):
        return one_access(one_buffer(printed(address), "f16", align=16), "ld", ["8*lane"], bytes=16)

    assert verdict(spec(0x410), "aligned") == "proved"
    with pytest.raises(ls.LayoutError, match="0x7f0000000402 is not a multiple"):
        ls.verify(spec(0x402))
