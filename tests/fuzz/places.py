"""Moving a program's loop variables into globals, attributes, slots and dict items.

`box`, `twin` and `fields` are three ways to one namespace, and each mention picks any of them.
"""

from __future__ import annotations

import ast
import random
import re
from typing import Any

from fuzz.programs import Program

PRELUDE = """\
class Box:
    pass
class Slotted:
    __slots__ = [f"s{k}" for k in range(8)]
box, twin, other, slotted, table = Box(), Box(), Box(), Slotted(), {}
twin.__dict__ = fields = vars(box)
"""
_GLOBAL = "g_"


def _movable(function: ast.FunctionDef) -> list[str]:
    """What loops assign, but for `while` counters, inner scopes' names and uninitialised arrays."""
    loops = [x for x in ast.walk(function) if isinstance(x, ast.For | ast.While)]
    names = [
        x.id
        for loop in loops
        for x in ast.walk(loop)
        if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
    ]
    fixed = {"offset"}
    for node in ast.walk(function):
        if isinstance(node, ast.comprehension | ast.NamedExpr):
            fixed.update(x.id for x in ast.walk(node.target) if isinstance(x, ast.Name))
        elif isinstance(node, ast.arguments) and node is not function.args:
            fixed.update(x.arg for x in node.args)
        elif isinstance(node, ast.Nonlocal):
            fixed.update(node.names)
        elif isinstance(node, ast.While) and isinstance(node.body[0], ast.AugAssign):
            fixed.add(ast.unparse(node.body[0].target))
        elif isinstance(node, ast.Assign) and "empty" in ast.unparse(node.value):
            fixed.update(x.id for x in ast.walk(node.targets[0]) if isinstance(x, ast.Name))
    return [name for name in dict.fromkeys(names) if name not in fixed]


def _spellings(rng: random.Random, name: str, number: int) -> list[str]:
    # Variables in different homes often have one name.
    field = f"s{number // 2}" if number < 16 else name
    homes = [
        [f"box.{field}", f"twin.{field}", f"fields[{field!r}]"][: rng.choice([1, 3])],
        [f"table[{field!r}]"],
    ]
    if number % 2:
        homes = [[f"other.{field}"], [f"table[{number}]"], *[[f"slotted.{field}"]] * (number < 16)]
    return rng.choice([*homes, [_GLOBAL + name], [_GLOBAL + name]])


def moved(program: Program) -> Program:
    rng, (function,) = random.Random(program.source), ast.parse(program.source).body
    names = [name for name in _movable(function) if rng.random() < 0.85]
    places = {name: _spellings(rng, name, k) for k, name in enumerate(names)}

    class Mover(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.Name(rng.choice(places.get(node.id, [node.id])))

        def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
            self.generic_visit(node)
            own = [x[0] for x in places.values() if x[0].startswith(_GLOBAL)]
            node.body[:0] = [ast.Global(own)] * bool(own)
            return node

    Mover().visit(function)
    given = [x.arg for x in function.args.args if x.arg in places]
    function.body[2:2] = ast.parse("\n".join(f"{places[x][0]} = {x}" for x in given)).body
    body = [x for x in function.body if isinstance(x, ast.Global)]
    function.body = body + [x for x in function.body if x not in body]
    return program._replace(source=ast.unparse(function) + "\n")


def state(namespace: dict[str, Any]) -> list[Any]:
    """What the places hold, in the order of their keys."""
    slotted = namespace["slotted"]
    homes = [
        *(vars(namespace[name]) for name in ("box", "other")),
        namespace["table"],
        {name: getattr(slotted, name) for name in slotted.__slots__ if hasattr(slotted, name)},
        {name: x for name, x in namespace.items() if name.startswith(_GLOBAL)},
    ]
    return [[[key, value] for key, value in home.items()] for home in homes]


def are_used(program: Program) -> bool:
    return bool(
        re.search(rf"\b(box|twin|other|slotted|table|fields|{_GLOBAL}\w+)\b", program.source)
    )
