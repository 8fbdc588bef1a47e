"""Imports point one way, down the pipeline, and only the backend knows Numba."""

import ast
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.no_jit_here("it reads the source of the package")

PACKAGE = Path(__file__).parent.parent / "tracejit"
SHARED = {
    "ir",
    "reasons",
    "float_errors",
    "hidden_frames",
    "code_tables",
    "declarations",
    "lapack",
    "numpy_internals",
    "openblas",
    "locks",
    "origins",
    "platforms",
}
SHARED |= {"tuning"}
COMPILER = {"ops", "frontend", "analysis", "passes", "lowering", "cache", "backend"}
#: What each part may import, besides itself.
ALLOWED = {
    "platforms": {"backend"},  # Only in annotations, which name the types of its builder.
    "ir": {"float_errors", "lapack", "numpy_internals", "openblas", "origins"},
    "analysis": SHARED,
    "ops": SHARED | {"analysis"},
    "frontend": SHARED | {"analysis", "ops"},
    "passes": SHARED | {"ops", "analysis"},
    "lowering": SHARED | {"ops", "analysis", "passes"},
    "cache": SHARED,
    "backend": SHARED | {"analysis", "lowering", "cache"},
    "report": SHARED | COMPILER,
    "objects": SHARED | {"frontend", "backend"},
    "runtime": SHARED | COMPILER | {"report", "objects"},
    "profiler": SHARED | {"ops", "report", "runtime"},
    "autodiff": SHARED | {"ops", "frontend", "analysis", "passes", "runtime"},
    "launch": SHARED | {"frontend", "runtime"},
}
#: The rooms of the frontend, from the bottom. Each imports only those before it.
FRONTEND = [
    "classes",
    "bytecode",
    "model",
    "guards",
    "effects",
    "objects",
    "calls",
    "interpreter",
    "tracer",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def parts_used(part):
    names = {name for path in (PACKAGE / part).rglob("*.py") for name in imports(path)}
    return {name.split(".")[1] for name in names if name.startswith("tracejit.")}


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_point_down(part):
    assert set() < parts_used(part) <= ALLOWED[part] | {part}


@pytest.mark.parametrize("level", range(len(FRONTEND)), ids=FRONTEND)
def test_the_frontends_rooms_import_downwards(level):
    room = PACKAGE / "frontend" / FRONTEND[level]
    paths = room.rglob("*.py") if room.is_dir() else [room.with_suffix(".py")]
    names = {name for path in paths for name in imports(path)}
    used = {name.split(".")[2] for name in names if name.startswith("tracejit.frontend.")}
    assert used <= set(FRONTEND[: level + 1])


def test_every_package_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ALLOWED)


def test_one_module_names_numpys_private_ones():
    users = [
        path.name
        for path in PACKAGE.rglob("*.py")
        if re.search(r"\b(numpy|np)(\.linalg)?\._[a-z]", path.read_text(encoding="utf-8"))
    ]
    assert users == ["numpy_internals.py"]


def test_one_module_imports_numba():
    users = [
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if any(name.partition(".")[0] == "numba" for name in imports(path))
    ]
    assert users == ["backend/compiler.py"]


def test_one_package_asks_which_operating_system_this_is():
    asks = r"sys\.platform|os\.name\b|platform\.system|(has|get)attr\((os|signal|time|mmap)\b"
    paths = [x for x in PACKAGE.rglob("*.py") if re.search(asks, x.read_text(encoding="utf-8"))]
    assert {path.parent.name for path in paths} == {"platforms"}
