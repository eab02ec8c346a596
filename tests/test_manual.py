"""The manual's links and paths lead somewhere, and its API page matches the package."""

import ast
import inspect
import re
from functools import reduce

import pytest

import layoutsmt as ls
from tests.manual import FENCED, PAGES, ROOT, is_shown

API = (ROOT / "docs" / "api.md").read_text("utf-8")
ALL_PAGES = [*PAGES, ROOT / "reports" / "README.md"]
each_page = pytest.mark.parametrize("page", ALL_PAGES, ids=lambda x: str(x.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))  # CuTe's `smem_ptr[16b](unset)` is not a link.
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text)


def anchors(page):
    """Names each heading as GitHub does."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_anchors_exist(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_paths_exist(page):
    folders = "layoutsmt|tests|examples|benchmarks|search"
    paths = re.findall(rf"(?<![\w/])(?:{folders})/[\w./-]*[\w/]", page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {ROOT / path for path, _ in links(readme)}


def test_the_api_page_has_every_public_name():
    names = [*ls.__all__]
    names += [
        f"{part}.{name}" for part in ("cute", "testing") for name in getattr(ls, part).__all__
    ]
    assert [name for name in names if not re.search(rf"`{name}[`(.]", API)] == []


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        pytest.param(name, parameters, id=name)
        for name, parameters in re.findall(r"(?:\*\*`|`(?=cute\.))([\w.]+)\((.*?)\)`", API)
    ],
)
def test_a_signature_on_the_api_page(name, parameters):
    """The page may leave out trailing parameters that only the package itself passes."""
    shown = ast.parse(f"def f({parameters}): pass").body[0].args
    names = [x.arg for x in (*shown.args, shown.vararg, *shown.kwonlyargs, shown.kwarg) if x]
    real = inspect.signature(reduce(getattr, name.split("."), ls)).parameters.values()
    assert names == [x.name for x in real][: len(names)]
    assert {x.name for x in real if x.default is x.empty} <= set(names)


def test_only_an_ellipsis_stands_for_omitted_output():
    assert is_shown("a\nb\nc\n", "a\n...\nc\n")
    assert not is_shown("a\nb\nc\n", "a\nc\n")
    assert not is_shown("a\n12 proved\n", "...\n2 proved\n")
    assert not is_shown("a\n", "")


def test_the_readme_shows_the_kernel_that_it_proves():
    assert (ROOT / "examples" / "smooth.cu").read_text("utf-8") in PAGES[0].read_text("utf-8")
