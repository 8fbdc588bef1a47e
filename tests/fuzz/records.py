"""Moving a program's array parameters into the fields of structured arrays.

Parameters of one shape share a table. `a[key]` becomes `table["a"][key]` or `table[key]["a"]`, and
some statements that move whole records are added.
"""

from __future__ import annotations

import ast
import random

from fuzz.programs import Parameter, Program

_FILLERS = [("tag", "u1"), ("name", "S3"), ("pair", "f4", 2), ("inner", [("z", "i2"), ("w", "f8")])]
_MOVES = [
    "$[1:] = $[:-1]", "$[::2] = $[::-2]", "$[:1] = $[-1:].copy()", "$ = $[::-1]", "$ = $.copy()",
    "$ = $[np.arange(len($))[::-1]]", "$[$['tag'] > 0] = $[...][$['tag'] > 0][::-1].copy()",
    "$['tag'][1::3] += 1", "$['name'][::2] = b'ab'", "$['tag'] += $['name'] == b'ab'",
    "$['pair'][..., 1] = $['inner']['w'] + 1", "$['inner'] = (y % 9, x)", "log.append(len($))",
    "for j in range(len($) // 2): $[j], $[-j] = $[-j].copy(), $[j].copy()",
    "for row in $[:9]: row['inner']['z'] += row['tag']",
]  # fmt: skip


def _table(rng: random.Random, name: str, members: list[Parameter]) -> list[str]:
    fields = [*_FILLERS, *((x.name, x.dtype) for x in members)]
    rng.shuffle(fields)
    dtype = f"np.dtype({fields}, align=True)" if rng.random() < 0.4 else fields
    lines = [f"{name} = np.zeros({members[0].name}.shape, {dtype})"]
    return lines + [f"{name}[{x.name!r}] = {x.name}" for x in members]


def moved(program: Program) -> Program:
    rng, (function,) = random.Random(program.source), ast.parse(program.source).body
    updated = {x.target for x in ast.walk(function) if isinstance(x, ast.AugAssign)}
    names = [x for x in ast.walk(function) if isinstance(x, ast.Name) and x not in updated]
    rebound = {x.id for x in names if not isinstance(x.ctx, ast.Load)}
    inner = [x for x in ast.walk(function) if isinstance(x, ast.arg)]
    rebound |= {x.arg for x in inner if x not in function.args.args}
    tables: dict[str, list[Parameter]] = {}
    for parameter in program.parameters:
        if parameter.axes and parameter.name not in rebound and rng.random() < 0.85:
            tables.setdefault(f"rows_{parameter.axes}", []).append(parameter)
    homes = {x.name: table for table, members in tables.items() for x in members}

    def subscript(value: ast.expr, key: ast.expr) -> ast.expr:
        return ast.Subscript(value, key)

    class Mover(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            if node.id not in homes:
                return node
            return subscript(ast.Name(homes[node.id]), ast.Constant(node.id))

        def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
            name = getattr(node.value, "id", None)
            if name not in homes or rng.random() < 0.5:
                return self.generic_visit(node)
            picked = subscript(ast.Name(homes[name]), self.visit(node.slice))
            return subscript(picked, ast.Constant(name))

    Mover().visit(function)
    start = sum(isinstance(x, ast.Global) for x in function.body)
    for table in tables:
        for move in rng.sample(_MOVES, rng.randint(0, 3)):
            place = rng.randint(start, len(function.body) - 1)
            function.body[place:place] = ast.parse(move.replace("$", table)).body
        function.body[-1].value.elts[0].elts.append(ast.Name(table))
    for table, members in tables.items():
        function.body[start:start] = ast.parse("\n".join(_table(rng, table, members))).body
    return program._replace(source=ast.unparse(function) + "\n")
