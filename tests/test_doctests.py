"""The examples in the source's docstrings.

`--doctest-modules` would import every module, and some need a library that is optional.
"""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import layoutsmt as ls

PACKAGE = Path(ls.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    outcome = doctest.testmod(import_module(name), optionflags=doctest.ELLIPSIS, verbose=False)
    assert outcome.attempted
    assert not outcome.failed
