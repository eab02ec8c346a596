import ast
import builtins
from pathlib import Path

import layoutsmt as ls
from tests.planted import FAULTS


def test_each_planted_fault_has_one_place_in_the_code():
    package = Path(ls.__file__).parent
    counts = {name: (package / x[0]).read_text().count(x[1]) for name, x in FAULTS.items()}
    assert counts == dict.fromkeys(FAULTS, 1)


def test_each_planted_fault_uses_only_names_that_its_module_has():
    """One that does not run would fail every test, and show nothing about them."""

    def names(text):
        return {x.id for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Name)}

    for name, (file, right, wrong, _) in FAULTS.items():
        text = (Path(ls.__file__).parent / file).read_text()
        assert names(text.replace(right, wrong)) <= names(text) | set(dir(builtins)), name
