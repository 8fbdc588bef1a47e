"""How a value can leave the trace through Python, and come back under another name.

No gradient follows it there. These paths are found only so that they can be refused.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tracejit.frontend.calls.library import generator_class
from tracejit.ir import forms
from tracejit.ir.nodes import WRITES, Node, Op, root_of, walk
from tracejit.ir.originals import np
from tracejit.ir.values import Object, Operand, Value, is_array, type_of

#: A node, the values that it reads smoothly, and those that then depend on them.
Flow = tuple[Node, list[Value], list[Value]]

#: They show their arguments to a person, and neither change nor keep them.
_REPORTERS = (print, warnings.warn, format, repr, str)
#: Where a value may be put, besides under a name.
_ANYWHERE, _AN_ITEM, _ANY_KEY, _AN_ARRAY = object(), object(), object(), object()
_FLAT = "{0}.flat"


def carriers(operands: Iterable[Operand]) -> list[Value]:
    """The roots of those operands that can carry a gradient."""
    roots = (root_of(x) for x in operands if type(x) is Value)
    return [x for x in roots if type(x.type) is Object or x.type.dtype.kind in "fc"]


def is_effect(node: Node) -> bool:
    return node.op is Op.PYTHON and bool(node.attrs.get("effect"))


def reports(node: Node) -> bool:
    known = [x.example if type(x) is Value else x for x in node.inputs]
    return any(
        any(x is reporter for reporter in _REPORTERS)
        or isinstance(x, logging.Logger)
        or getattr(x, "__module__", None) == "logging"
        for x in known
    )


def _place_of(node: Node) -> Any:
    """Where a plain assignment or `append` puts its last operand; None for anything else."""
    is_setattr = any(x is setattr or x is object.__setattr__ for x in node.inputs[1:2])
    if forms.is_call(node) or is_array(node.inputs[0]):
        return None
    if is_setattr or node.fn in (forms.SET_ITEM, forms.APPEND):
        key = node.inputs[-2]
        is_computed = node.fn == forms.SET_ITEM and type(type_of(key)) is Object
        return key if type(key) is str else _ANY_KEY if is_computed else _AN_ITEM
    return "cell_contents" if node.fn == forms.SET_CELL else None


def is_store(node: Node) -> bool:
    """Whether it is a plain assignment or `append`."""
    return is_effect(node) and _place_of(node) is not None


def is_opaque(node: Node) -> bool:
    """Whether Python code here may write to its operands, or keep them anywhere."""
    if not is_effect(node) or node.attrs.get("custom") or reports(node):
        return False
    return _place_of(node) is None


def changed_by(node: Node) -> list[Value]:
    """The objects and arrays that an opaque call is given, or that its iterators run over."""
    found = [x for x in node.inputs if type(x) is Value]
    if "only_reads" in node.attrs:
        return [x for x in found if type(x.type) is Object]
    takes_lists = any(x is np.nditer or x is np.nested_iters for x in node.inputs)
    for maker in (x.node for x in found):
        if maker is not None and maker.op is Op.PYTHON and not is_effect(maker):
            is_open = maker.fn in (forms.COPY, _FLAT) or (
                takes_lists and "removable" in maker.attrs
            )
            found += [x for x in maker.inputs if is_open and type(x) is Value]
    return [x for x in found if is_array(x) or type(x.type) is Object]


def sees_objects(node: Node) -> bool:
    """Whether Python code here can reach more than the numbers that it is given."""
    return node.op is Op.PYTHON and any(
        type(x) is Value and type(x.type) is Object and not generator_class(x) for x in node.inputs
    )


def _reads(step: Node, place: Any) -> bool:
    """Whether one step of a guard may find what was put in that place."""
    if place is _AN_ARRAY:
        return any(map(is_array, step.results))
    names = [x for x in step.inputs if type(x) is str]
    if place is _AN_ITEM or place is _ANY_KEY:
        # A dict that is a constant holds globals.
        may_match = not names or (place is _ANY_KEY and type(step.inputs[0]) is Value)
        return "[" in step.fn and "__closure__" not in step.fn and may_match
    return place is _ANYWHERE or place in names or f".{place}" in step.fn


def leaks(nodes: Sequence[Node]) -> Iterator[Flow]:
    """The flows that leave each node for the world, and that come back in later ones."""
    order = list(walk(nodes))
    steps = {step for node in order if node.op is Op.GUARD for step in node.body}
    readers = [
        (k, node)
        for k, node in enumerate(order)
        if (node.op is Op.GUARD and not node.attrs.get("data"))
        or (node not in steps and sees_objects(node) and not reports(node))
    ]
    # In a loop, what comes earlier in the body comes later too.
    since: dict[Node, int] = {}
    for k, node in enumerate(order):
        for inner in walk([node]) if node.op is Op.LOOP else [node]:
            since.setdefault(inner, k)
    for node in order:
        if is_opaque(node):
            place, given = _ANYWHERE, carriers([*node.inputs, *node.attrs.get("variables", ())])
            yield node, given, carriers([*changed_by(node), *node.results])
        elif is_effect(node) and (place := _place_of(node)) is not None:
            given = carriers(node.inputs[-1:])
        elif node.op in WRITES and root_of(node.inputs[0]).node.op is Op.PYTHON:
            place, given = _AN_ARRAY, carriers(node.inputs[1:2])
        else:
            continue
        for reader in (reader for k, reader in readers if k > since[node]):
            found = [x for x in reader.body if _reads(x, place)] if reader.body else [reader]
            blamed = reader if place is _AN_ARRAY else node
            yield blamed, given, carriers(x for step in found for x in step.results)
