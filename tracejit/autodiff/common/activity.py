"""Activity analysis: which roots need an adjoint or a tangent.

A root is *varied* if it depends differentiably on a source, *useful* if the output so depends on
it, and *active* if it is both. With the source `x` and the output `y`:

    a = x * w           # a is active; w is useful, but not varied
    b = np.exp(a)       # varied, but not useful
    y = a + np.floor(b) # floor is a step function, whose derivative is zero

The analysis ignores the order of nodes, and treats an array as a whole. That can only add active
roots, whose adjoints then come out as zero.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence

from tracejit.autodiff.annotations import annotation, stops
from tracejit.autodiff.common.escapes import Dependence, carriers, escape_paths, only_draws
from tracejit.autodiff.common.routines import has_complex_operand, routine_of
from tracejit.autodiff.errors import CAPTURED_BY_CUSTOM, GradientError, PythonOnPath, users_call
from tracejit.frontend.interpreter.opcodes import call_with_stars
from tracejit.ir.elements import row_of
from tracejit.ir.nodes import Node, passed, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.values import Operand, Value

_Edges = dict[Value, list[Value]]


def operands_of(node: Node) -> list[Operand]:
    """The inputs, and what a custom gradient adds to them."""
    rule = annotation(node).rule
    return [*node.inputs, *rule.arguments, *rule.captured] if rule else node.inputs


def _dependences(nodes: Sequence[Node], written: set[Value]) -> Iterator[Dependence]:
    yield from escape_paths(nodes)
    for node in walk(nodes):
        if node.op.writes:
            yield node, carriers([node.value]), carriers([node.array])
        elif node.op.passes_values:
            for result, operand in passed(node):
                yield node, carriers([operand]), carriers([result])
                if result in written:  # The writes land in the operand's memory.
                    yield node, carriers([result]), carriers([operand])
        elif rule := annotation(node).rule:
            yield node, carriers(rule.arguments), carriers(node.results)
        elif not node.op.is_view and not stops(node):
            is_step_function = node.op is Op.MAP and row_of(node.fn).is_step
            if not is_step_function or has_complex_operand(node):  # There `sign` is smooth.
                yield node, carriers(node.inputs), carriers(node.results)


def reach(starts: Iterable[Value], edges: _Edges) -> set[Value]:
    found, pending = set(starts), list(starts)
    while pending:
        new = [x for x in edges[pending.pop()] if x not in found]
        found.update(new)
        pending += new
    return found


def find_varied(nodes: Sequence[Node], sources: Sequence[Value], written: set[Value]) -> set[Value]:
    """The roots that depend differentiably on the sources, whether useful or not."""
    return reach(sources, _edges(_dependences(nodes, written)))


def _edges(dependences: Iterable[Dependence]) -> _Edges:
    edges: _Edges = collections.defaultdict(list)
    for _, reads, writes in dependences:
        for value in reads:
            edges[value] += writes
    return edges


def find_active(
    nodes: Sequence[Node], sources: Sequence[Value], outputs: Sequence[Operand], written: set[Value]
) -> set[Value]:
    """The active roots. Raises if a path between them runs through Python."""
    dependences = list(_dependences(nodes, written))
    back = _edges((node, writes, reads) for node, reads, writes in dependences)
    useful = reach(carriers(outputs), back)
    active = reach(sources, _edges(dependences)) & useful
    if blocking := [
        node
        for node, reads, writes in dependences
        if _is_python(node) and not active.isdisjoint(reads) and not active.isdisjoint(writes)
    ]:
        starred = (x for x, _, writes in dependences if _has_stars(x) and active & set(writes))
        blamed = next(starred, None) or next(filter(_calls_rule, blocking), blocking[0])
        raise PythonOnPath(_python_on_path(blamed), [blamed, *blocking])
    _check_captures(dependences, sources, useful)
    return active


def _is_python(node: Node) -> bool:
    return (node.op.runs_python and not routine_of(node)) or node.op.changes_object


def _calls_rule(node: Node) -> bool:
    return annotation(node).backward and type(node.fn) is py.Unpacked


def _has_stars(node: Node) -> bool:
    return py.stubbed_call(node) is not None and node.inputs[1] is call_with_stars


def _python_on_path(node: Node) -> str:
    if _has_stars(node):
        return (
            "the gradient passes through a call with `*` or `**` whose number of arguments depends "
            "on data, or is too large to trace. Pass the list or array as one argument."
        )
    if _calls_rule(node):
        return "a higher derivative passes through a custom_gradient rule that runs in Python."
    callee = None
    if call := py.stubbed_call(node):
        callee = call.function
    elif only_draws(node):
        callee = node.fn if node.op is Op.DRAW else node.inputs[0]
    name = callee.label if type(callee) is Value else getattr(callee, "__name__", "")
    if name := users_call(node, name or ""):
        return (
            f"the gradient passes through {name}, which runs in Python and has no gradient "
            "rule. Give it one with custom_gradient, or cut it off with stop_gradient."
        )
    return (
        "the gradient passes through a Python object that the trace cannot follow, such as a "
        "list that the function does not make itself, or one whose items differ in shape or change "
        "later. Keep the values in an array or a variable instead."
    )


def _check_captures(
    dependences: Sequence[Dependence], sources: Sequence[Value], useful: set[Value]
) -> None:
    """Raise if a custom function's result varies other than through its arguments."""
    for node, _, writes in dependences:
        if (rule := annotation(node).rule) and not useful.isdisjoint(writes):
            edges: _Edges = collections.defaultdict(list)
            own = set(carriers(rule.arguments))
            for other, reads, targets in dependences:
                if other is not node:
                    for value in reads:
                        edges[value] += [x for x in targets if x not in own]
            if not reach(sources, edges).isdisjoint(carriers(node.inputs)):
                raise GradientError(CAPTURED_BY_CUSTOM, node.where)
