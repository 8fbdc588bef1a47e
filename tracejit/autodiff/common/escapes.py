"""Escape analysis: how a value can leave the trace through Python and return under another name.

    cache.h = x * w       # h escapes
    untraced(cache)
    y = cache.h.sum()     # To the trace this is a new array, but it may be h.

No gradient follows such a path, so the result would be wrong without any sign. The paths are added
to activity analysis, which raises if one is active. When in doubt, a path is taken to exist.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence

from tracejit.autodiff.annotations import annotation
from tracejit.frontend.calls.library import generator_class
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING, Places, World, overlap
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Object, Operand, Value, is_array

#: A node, the roots that it reads, and the roots that it makes depend differentiably on them.
Dependence = tuple[Node, list[Value], list[Value]]

#: These show their arguments to a person, and neither change nor keep them.
_REPORTERS = (print, warnings.warn, format, repr, str)
#: The results of these share memory with their operand.
_SHARING = (py.COPY, py.GetAttr("flat"))


def carriers(operands: Iterable[Operand]) -> list[Value]:
    """The roots of those operands that can carry a gradient."""
    roots = (root_of(x) for x in operands if type(x) is Value)
    return [x for x in roots if type(x.type) is Object or x.type.dtype.kind in "fc"]


def reports(node: Node) -> bool:
    """Whether a node prints, warns, logs or formats, and so leaves its operands alone."""
    known = [x.example if type(x) is Value else x for x in node.inputs]
    return any(
        any(x is reporter for reporter in _REPORTERS)
        or isinstance(x, logging.Logger)
        or getattr(x, "__module__", None) == "logging"
        for x in known
    )


def is_store(node: Node) -> bool:
    """Whether a node is a plain assignment or `append`, which only puts a value in an object."""
    is_plain = py.outermost(node.fn) is Basic.APPEND or py.load_for(node.fn) is not None
    return is_plain and not is_array(node.inputs[0])


def only_draws(node: Node) -> bool:
    """Whether a node writes the state of a random generator, and nothing else."""
    return node.effect and py.effects_of(node).writes == (World.RNG,)


def is_opaque(node: Node) -> bool:
    """Whether Python code here may write to its operands, or keep them anywhere."""
    return node.effect and not (annotation(node).custom or reports(node) or is_store(node))


def changed_by(node: Node) -> list[Value]:
    """The objects and arrays that an opaque call is given, or that its iterators run over."""
    found = [x for x in node.inputs if type(x) is Value]
    if only_draws(node):
        return [x for x in found if type(x.type) is Object]
    takes_lists = any(x is np.nditer or x is np.nested_iters for x in node.inputs)
    for maker in (x.node for x in found):
        if maker is not None and maker.op is Op.PYTHON and not maker.effect:
            is_shared = maker.fn in _SHARING or (takes_lists and maker.removable)
            found += [x for x in maker.inputs if is_shared and type(x) is Value]
    return [x for x in found if is_array(x) or type(x.type) is Object]


def sees_objects(node: Node) -> bool:
    """Whether Python code here can reach more than the numbers that it is given."""
    return node.op is Op.PYTHON and any(
        type(x) is Value and type(x.type) is Object and not generator_class(x) for x in node.inputs
    )


def _may_find(step: Node, written: Places) -> bool:
    """Whether one step of a guard may find what was put in these places."""
    if ANYTHING in written:  # Even a tuple, which never changes, may hold a list that has.
        return True
    if World.ARRAYS in written:
        return any(map(is_array, step.results))
    return bool(step.results) and overlap(py.effects_of(step).reads, written)


def escape_paths(nodes: Sequence[Node]) -> Iterator[Dependence]:
    """A dependence from each value that escapes to each later read that might bring it back."""
    order = list(walk(nodes))
    steps = {step for node in order if node.op is Op.GUARD for step in node.body}
    readers = [
        (k, node)
        for k, node in enumerate(order)
        if (node.op is Op.GUARD and not node.data)
        or (node not in steps and sees_objects(node) and not reports(node))
    ]
    # In a loop, a reader earlier in the body still sees what the last iteration stored.
    since: dict[Node, int] = {}
    for k, node in enumerate(order):
        for inner in walk([node]) if node.op is Op.LOOP else [node]:
            since.setdefault(inner, k)
    for node in order:
        written: Places
        if is_opaque(node):
            written, given = (ANYTHING,), carriers([*node.inputs, *annotation(node).variables])
            yield node, given, carriers([*changed_by(node), *node.results])
        elif is_store(node):
            stored = node.arguments if node.op is Op.APPEND else node.inputs[-1:]
            written, given = py.effects_of(node).writes, carriers(stored)
        elif node.op.writes and root_of(node.array).node.op is Op.PYTHON:
            written, given = (World.ARRAYS,), carriers([node.value])
        else:
            continue
        for reader in (reader for k, reader in readers if k > since[node]):
            found = [x for x in reader.body if _may_find(x, written)] if reader.body else [reader]
            blamed = reader if World.ARRAYS in written else node
            yield blamed, given, carriers(x for step in found for x in step.results)
