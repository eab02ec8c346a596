"""The page in Chromium, alone and as a notebook embeds it."""

import pytest

import layoutsmt as ls
from tests.browser import opened

pytestmark = pytest.mark.slow

NAME = "</script><img src=x>$title&amp;"
ACCESS = {
    "buffer": NAME,
    "op": "ld",
    "for": {"i": 5},
    "at": "40*i + (lane % 4 if i == 3 else 0), 0",
}
SPEC = {"buffer": {NAME: {"layout": "(200,8):(32,1)", "dtype": "f32"}}, "access": {NAME: ACCESS}}


def test_the_page_starts_at_the_witness_and_steps(tmp_path):
    picture = ls.show(SPEC)
    picture.save(path := tmp_path / "page.html")
    with opened(path) as page:

        def state():
            drawn = (page.locator(x).count() for x in ("#chart .wavefront", "#overlay .mark"))
            return page.inner_text("#count"), *drawn

        assert state() == ("4 of 5", 4, 1)
        assert "i = 3: 4 wavefronts where 1 would do" in page.inner_text("#summary")
        mark, tile = (page.locator(x).bounding_box() for x in ("#overlay .mark", "#tile"))
        assert tile["y"] <= mark["y"] <= tile["y"] + tile["height"] - mark["height"]
        assert NAME in page.inner_text("h1")
        assert NAME in page.title()

        for key, count in (("ArrowRight", 5), ("ArrowRight", 5), ("Home", 1), ("ArrowLeft", 1)):
            page.keyboard.press(key)
            assert state() == (f"{count} of 5", 1, 0)
        page.keyboard.press("w")
        assert state() == ("4 of 5", 4, 1)
        for button, count in (("#previous", 3), ("#bars button", 1), ("#next", 2), ("#start", 4)):
            page.locator(button).first.click()
            assert state()[0] == f"{count} of 5"

        page.set_content(picture._repr_html_() * 2 + picture._repr_svg_())
        first, second = (page.frame_locator("iframe").nth(i) for i in range(2))
        first.locator("#next").click()
        assert [x.locator("#count").inner_text() for x in (first, second)] == ["5 of 5", "4 of 5"]
        assert page.locator("svg .mark").count() == 1

        page.set_content(ls.show("(4,8):(6,1)", dtype="f32").html())
        assert not page.is_visible("aside")
        assert page.locator("#overlay .mark").count() == 1
