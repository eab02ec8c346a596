"""Rules of the source tree that the import contracts in pyproject.toml cannot state."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import layoutsmt as ls


def test_no_modules_import_each_other_in_a_circle():
    """Lazy and TYPE_CHECKING imports count.

    The `acyclic_siblings` contract would also refuse two folders that each use the other.
    """
    graph = grimp.build_graph("layoutsmt", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


def test_no_two_classes_of_a_package_share_a_name():
    root, places = Path(ls.__file__).parent, defaultdict(list)
    for path in sorted(root.rglob("*.py")):
        module = path.relative_to(root)
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                places[module.parts[0], node.name.lstrip("_")].append(module.as_posix())
    assert {name: modules for name, modules in places.items() if len(modules) > 1} == {}
