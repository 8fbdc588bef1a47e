"""Making a failing program as small as it can be while it fails in the same way."""

from __future__ import annotations

import ast
import re
import time
from collections.abc import Callable, Iterator

from fuzz.programs import Program


def _replacements(node: ast.AST) -> Iterator[list[ast.AST]]:
    if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef | ast.Global):
        yield []
        if isinstance(node, ast.If | ast.For | ast.While):
            yield node.body
    elif isinstance(node, ast.Call):
        yield from ([argument] for argument in node.args[:3])
        if isinstance(node.func, ast.Attribute) and ast.unparse(node.func.value)[:3] != "np":
            yield [node.func.value]
    elif isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.IfExp | ast.Subscript):
        parts = [node.value] if isinstance(node, ast.Subscript) else ast.iter_child_nodes(node)
        yield from ([part] for part in parts if isinstance(part, ast.expr))


def _sources(source: str, kind: type) -> Iterator[str]:
    """Each source that is one edit away, to a node of the given kind."""
    tree = ast.parse(source)
    for parent in list(ast.walk(tree)):
        for field, old in ast.iter_fields(parent):
            children = old if isinstance(old, list) else [old]
            for k, child in reversed(list(enumerate(children))):
                is_item = isinstance(parent, ast.List) and field == "elts"
                options = [[]] * (is_item and kind is ast.stmt)
                if isinstance(child, kind) and not isinstance(child, ast.Return):
                    options += _replacements(child)
                for option in options:
                    new = [*children[:k], *option, *children[k + 1 :]]
                    new = new or [ast.Pass()] * (field == "body")
                    setattr(parent, field, new if isinstance(old, list) else new[0])
                    text = ast.unparse(tree) + "\n"
                    setattr(parent, field, old)
                    yield text


def _fewer_calls(program: Program) -> Iterator[Program]:
    calls = program.calls
    if len(calls) > 1:
        yield from (program._replace(calls=(call,)) for call in calls)
        yield from (program._replace(calls=calls[:k] + calls[k + 1 :]) for k in range(len(calls)))


def _fewer_results(program: Program) -> Iterator[Program]:
    """Without one variable's assignment and its place among the results."""
    for name in re.findall(r"^    (\w+) = ", program.source, re.MULTILINE):
        source = re.sub(rf"^    {name} = .*\n", "", program.source, flags=re.MULTILINE)
        head, _, results = source.rpartition("return")
        results = re.sub(rf"(?<=\[){name}(, |(?=\]))|, {name}(?=[],])", "", results)
        yield program._replace(source=f"{head}return{results}")


def _fewer_statements(program: Program) -> Iterator[Program]:
    return (program._replace(source=text) for text in _sources(program.source, ast.stmt))


def _smaller_expressions(program: Program) -> Iterator[Program]:
    return (program._replace(source=text) for text in _sources(program.source, ast.expr))


def _fewer_parameters(program: Program) -> Iterator[Program]:
    header, _, body = program.source.partition("\n")
    for parameter in program.parameters:
        if not re.search(rf"\b{parameter.name}\b", body):
            source = header.replace(f"{parameter.name}, ", "") + "\n" + body
            others = tuple(x for x in program.parameters if x is not parameter)
            yield program._replace(source=source, parameters=others)


def _is_valid(program: Program) -> bool:
    """Whether it compiles, and each `while` loop still counts its trips."""
    try:
        compile(program.source, "<shrunk>", "exec")
    except SyntaxError:
        return False
    return all(
        isinstance(loop.body[0], ast.AugAssign)
        and ast.unparse(loop.test).startswith(ast.unparse(loop.body[0].target) + " < ")
        and ast.unparse(loop.body[0]).endswith("+= 1")
        for loop in ast.walk(ast.parse(program.source))
        if isinstance(loop, ast.While)
    )


def shrink(program: Program, fails: Callable[[Program], bool], seconds: float) -> Program:
    deadline, tried = time.monotonic() + seconds, {program}
    stages = _fewer_calls, _fewer_results, _fewer_statements, _smaller_expressions
    for edits in (*stages, _fewer_statements, _fewer_parameters):
        position = 0
        # After a success, go on from the same place: earlier edits seldom start to work.
        while position < len(options := list(edits(program))) and time.monotonic() < deadline:
            option = options[position]
            if option not in tried and _is_valid(option) and fails(option):
                program = option
            else:
                position += 1
            tried.add(option)
    return program
