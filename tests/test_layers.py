"""Imports point one way, down the pipeline, and only the backend knows Numba."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "tracejit"
SHARED = {"ir", "reasons", "float_errors"}
#: What each part may import, besides itself.
ALLOWED = {
    "ir": set(),
    "ops": SHARED,
    "frontend": SHARED | {"ops"},
    "passes": SHARED | {"ops"},
    "backend": SHARED | {"passes"},
    "runtime": SHARED | {"ops", "frontend", "passes", "backend"},
}


def imports(path, nodes=ast.walk):
    for node in nodes(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_point_down(part):
    # The wrapper's methods reach `report` when they are called, which is not a layer's import.
    nodes = ast.iter_child_nodes if part == "runtime" else ast.walk
    names = {name for path in (PACKAGE / part).rglob("*.py") for name in imports(path, nodes)}
    used = {name.split(".")[1] for name in names if name.startswith("tracejit.")}
    assert used
    assert used <= ALLOWED[part] | {part}


def test_one_module_imports_numba():
    users = [
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if any(name.partition(".")[0] == "numba" for name in imports(path))
    ]
    assert users == ["backend/compiler.py"]
