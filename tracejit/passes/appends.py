"""Letting a native loop append numbers, or tuples of them, to a Python list.

A kernel sees no Python object's state, so it cannot tell when an append takes place. It notes
each in a journal, and makes them all, in order, before Python runs again.
"""

from __future__ import annotations

from tracejit.ir.nodes import Node, Op, drop_nodes, outermost_loops, replace_values, walk
from tracejit.ir.values import INT_MAX, INT_MIN, Operand, Value, is_scalar

_MAX_ITEMS = 16


def make_appends_native(body: list[Node]) -> None:
    results: dict[Value, Operand] = {}
    tuples: set[Value] = set()
    for node in walk(list(outermost_loops(body))):
        if node.op is not Op.PYTHON or "appends" not in node.attrs:
            continue
        target, item = node.inputs
        is_tuple = type(item) is Value and item.node is not None and "tuple" in item.node.attrs
        items = item.node.inputs if is_tuple else [item]
        if type(target) is Value and len(items) <= _MAX_ITEMS and all(map(_is_number, items)):
            tuples.update([item] if is_tuple else ())
            results[node.result] = None
            node.op, node.fn, node.inputs, node.results = Op.APPEND, None, [target, *items], []
            node.attrs, node.snapshot = {"tuple": is_tuple, "visible": True, "effect": True}, None
    replace_values(body, results)
    if tuples := tuples - {x for node in walk(body) for x in (*node.reads(), *node.recalls())}:
        drop_nodes(body, {value.node for value in tuples})


def _is_number(operand: Operand) -> bool:
    return is_scalar(operand) and (type(operand) is not int or INT_MIN <= operand <= INT_MAX)
