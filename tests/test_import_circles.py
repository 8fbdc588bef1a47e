"""No modules import each other in a circle."""

import ast
import graphlib
from pathlib import Path

import pytest

pytestmark = pytest.mark.no_jit_here("it reads the source")
ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "tracejit").rglob("*.py")
}


def imported(node, in_functions):
    """The modules of ours that these statements import when they run."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names if alias.name in MODULES)
    elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in MODULES else node.module for name in names)
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    elif in_functions or not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, in_functions)


@pytest.mark.parametrize(
    ("prefixes", "in_functions"),
    [(("tracejit",), False), (("tracejit.runtime", "tracejit.report"), True)],
    ids=["at module level, anywhere", "even inside functions, in the runtime and reports"],
)
def test_there_is_no_import_circle(prefixes, in_functions):
    graph = {
        name: set(imported(ast.parse(path.read_text(encoding="utf-8")), in_functions))
        for name, path in MODULES.items()
        if name.startswith(prefixes)
    }
    assert ("tracejit.runtime.tracing" in graph["tracejit.runtime.trace_cache"]) is in_functions
    graphlib.TopologicalSorter(graph).prepare()  # Its `CycleError` names the modules.
