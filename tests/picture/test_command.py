"""`layoutsmt show`: its terminal, its files and its errors."""

import os
import pty
import shlex
import xml.etree.ElementTree as ET
from contextlib import redirect_stdout
from pathlib import Path
from select import select

import pytest
from click import unstyle
from click.testing import CliRunner

import layoutsmt as ls
from layoutsmt.cli.main import main
from layoutsmt.picture.as_svg import INK
from layoutsmt.picture.scene import colour
from tests.picture.reading import SVG, grid

ROOT = Path(__file__).parents[2]
SPEC = str(ROOT / "examples" / "refuted" / "unswizzled_tile.toml")
CONFLICT = "'(16,32):(32,1)' --dtype f16 --op ldmatrix.x2 --at 'lane, 8*k' --for k=4"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def show(arguments):
    return CliRunner().invoke(main, ["show", *shlex.split(arguments)])


def test_the_readmes_picture_is_current():
    """Set LAYOUTSMT_REGENERATE=1 to draw it again."""
    committed = ROOT / "docs" / "bank-conflict.svg"
    assert show(f"{CONFLICT} -o new.svg").exit_code == 0
    if os.environ.get("LAYOUTSMT_REGENERATE"):
        committed.write_bytes(Path("new.svg").read_bytes())
    assert committed.read_text() == Path("new.svg").read_text()
    assert os.listdir() == ["new.svg"]


def test_a_pipe_gets_plain_text():
    result = show(shlex.quote(SPEC))
    assert (result.exit_code, result.output) == (0, ls.show(SPEC).text() + "\n")
    assert result.output.isascii()
    assert "\x1b" not in result.output


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_asked_and_no_more_than_its_width(no_color, monkeypatch):
    reader, terminal = pty.openpty()
    for name, value in {"NO_COLOR": no_color, "TERM": "xterm", "COLUMNS": "60"}.items():
        monkeypatch.setenv(name, value)
    with open(reader, "rb", 0) as screen, open(terminal, "w") as out, redirect_stdout(out):
        main(["show", "(1,64):(64,1)", "--dtype", "f32"], standalone_mode=False)
        output = ""
        while not output.endswith("elements.\r\n"):
            assert select([screen], [], [], 10)[0], output
            output += screen.read(4096).decode()
    assert ("\x1b[" in output) == (not no_color)
    assert max(map(len, unstyle(output).splitlines())) <= 60
    assert "Cropped" in output


def test_colour_adds_nothing_that_the_text_lacks():
    picture = ls.show(SPEC)
    assert unstyle(picture.text(colour=True)).split() == picture.text().split()
    assert sum(entry.endswith("!") for entry in grid(picture, width=80).values()) == 64


def test_every_colour_is_distinct_and_leaves_its_label_readable():
    def luminance(rgb):
        linear = [((x / 255 + 0.055) / 1.055) ** 2.4 for x in bytes.fromhex(rgb[1:])]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    colours = {colour(bank, 64) for bank in range(64)}
    assert len(colours) == 64
    assert min(map(luminance, colours)) / luminance(INK) > 4.5


def test_names_stay_text_in_svg():
    name = "</title><script>&\"'"
    root = ET.fromstring(ls.show({"buffer": {name: {"layout": "8:1", "dtype": "f32"}}}).svg())
    assert name in root.find(f"{SVG}title").text
    assert not root.findall(f".//{SVG}script")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.toml", "missing.toml: cannot read the file"),
        ("'\x1b[2J.toml'", "\\x1b[2J.toml: cannot read"),
        (".", "name a file in this folder"),
        ("8:1", "'dtype' is missing"),
        ("'(8,8):(1' --dtype f32", "layout"),
        ("'S[8:1]' --dtype f32 --shape 3,3", "cannot be drawn: the shape (3, 3) has 9 elements"),
        ("8:1 --dtype f32 -o x.png", "use .svg or .html"),
        ("8:1 --dtype f32 -o nowhere/x.svg", "cannot write"),
        ("8:1 --dtype f32 --param n", "NAME=INTEGER"),
        ("{spec} --dtype f32", "dtype can go with a layout, but not with a spec"),
        ("{spec} --buffer b", "unknown buffer 'b'"),
        ("{spec} --access lod", "did you mean 'load'?"),
        ("{spec} --param n=1", "unknown symbol or swept param 'n'"),
    ],
)
def test_bad_input(arguments, message):
    result = show(arguments.format(spec=shlex.quote(SPEC)))
    assert (result.exit_code, result.stdout, os.listdir()) == (2, "", [])
    assert message in result.stderr
