"""Every call and command line that the release accepted is still accepted. More may be added."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import pytest

import layoutsmt as ls
from tests.released.interface import commands, samples

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())
# None still means sm_90, except for a Triton kernel, which states its own architecture.
_NAMES = RELEASED["modules"]["layoutsmt"]
_NAMES["trace"] = _NAMES["trace"].replace("arch='sm_90'", "arch=None")


def check_signature(function, released):
    old, new = inspect.signature(eval(f"lambda {released}: None")), inspect.signature(function)
    parameters = old.parameters.values()
    positional = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    named = [x for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    variadic = {x.kind for x in parameters} & {
        inspect.Parameter.VAR_POSITIONAL,
        inspect.Parameter.VAR_KEYWORD,
    }
    assert variadic <= {x.kind for x in new.parameters.values()}
    # Each argument is its own name, so that a change of order shows.
    assert new.bind_partial(*positional).arguments == {name: name for name in positional}
    new.bind(**{x.name: None for x in named})
    new.bind(**{x.name: None for x in named if x.default is x.empty})
    for x in named:
        if x.default not in (x.empty, ...) and x.name in new.parameters:
            assert new.parameters[x.name].default == x.default, x.name


@pytest.mark.parametrize(
    ("module", "name"), [(x, name) for x, names in RELEASED["modules"].items() for name in names]
)
def test_public_names(module, name):
    assert name in import_module(module).__all__
    value, released = getattr(import_module(module), name), RELEASED["modules"][module][name]
    if name.endswith("Error"):
        assert isinstance(value("why"), ls.LayoutError)
        assert str(value("why")) == "why"
    elif released is not None:
        check_signature(value, released)


def test_both_sets_of_keywords_make_a_compose_layout():
    tile = ls.TileLayout(ls.S[8, 64])
    swizzle = {"per_element": 3, "swizzle_len": 2, "atom_len": 4, "swizzle_inner": False}
    pair = ls.ComposeLayout(swizzle=ls.SwizzleLayout(**swizzle), tile_layout=tile)
    assert pair == ls.ComposeLayout(**swizzle, tile_layout=tile)
    assert pair == ls.ComposeLayout(3, 2, 4, tile, False)


def test_axes_are_attributes():
    assert [getattr(ls, name).name for name in RELEASED["axes"]] == RELEASED["axes"]


@pytest.mark.parametrize("kind", RELEASED["members"])
def test_documented_members(kind):
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    for name, released in RELEASED["members"][kind].items():
        member = getattr(samples()[kind], name)
        if released is None:
            assert not inspect.isroutine(member), name
        else:
            check_signature(member, released)


def test_verdicts_and_kinds_are_still_strings():
    pytest.importorskip("cuda.bindings.nvrtc", reason="the cuda extra is not installed")
    result, fix, fault = (samples()[kind] for kind in ("Result", "BufferFix", "Fault"))
    values = result.verdict, result.claim, result.method, fix.verdict, fault.kind
    words = ["proved", "well-formed", "smt", "proved", "out-of-bounds"]
    assert list(values) == list(map(str, values)) == json.loads(json.dumps(values)) == words


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_flags(command):
    released, today = RELEASED["commands"][command], commands()[command]
    assert released.keys() <= today.keys()
    for name, new in today.items():
        old = released.get(name, {})
        assert new.get("required", False) <= old.get("required", False), name
        if name in released:
            assert new.get("values") == old.get("values"), name
            assert new.get("repeats", False) >= old.get("repeats", False), name
        if name in released and "choices" in new:
            assert "choices" in old, name
            assert set(old["choices"]) <= set(new["choices"]), name


@pytest.mark.parametrize(
    "changed",
    [
        lambda b, a=1, *, c=2: None,
        lambda a, *, b=1, c=2: None,
        lambda a, b=3, *, c=2: None,
        lambda a, b=1, *, d=2: None,
        lambda a, b=1, *, c=2, d: None,
        lambda a, /, b=1, *, c=2: None,
    ],
)
def test_a_breaking_change_of_a_signature_is_caught(changed):
    check_signature(lambda a, b=1, d=0, *, c=2, e=0: None, "a, b=1, *, c=2")
    with pytest.raises((AssertionError, TypeError)):
        check_signature(changed, "a, b=1, *, c=2")
