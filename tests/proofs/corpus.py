"""The kernels of `kernels/`. Each table is of a correct kernel, which has a broken twin."""

from pathlib import Path

from layoutsmt.frontends.toml.read import read_toml

TABLES = {path.stem: path for path in sorted(Path(__file__).parent.glob("kernels/*/*.toml"))}


def table(name, *, broken=False):
    """Returns the spec, whose paths start at the table's folder."""
    text = TABLES[name].read_text()
    if broken:
        text = text.replace("BUG = 0", "BUG = 1").replace(".good.", ".bad.")
    (spec,) = read_toml(text)
    return spec, spec.kernels[0], TABLES[name].parent
