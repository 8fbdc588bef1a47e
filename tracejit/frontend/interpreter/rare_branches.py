"""Leaving a loop for a branch that is seldom taken and needs Python.

    for step in range(n):
        u = advance(u)
        if step % 1000 == 0:
            print(step, u.max())

Traced in place, the `print` would put the whole loop in the driver. So the branch exits instead.
CPython finishes that iteration, and the loop, which is now one kernel, is entered again at the
next. Only a region does this, since a whole function would then have to be compiled twice.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.frontend.model import snapshots
from tracejit.frontend.model.state import Tracer
from tracejit.ir.nodes import Node, is_computed, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import Operand, Value, values_in

#: An exit and the next entry take about as long as this many short iterations do in Python.
MIN_PERIOD = 200


def _source(operand: Operand) -> Node | None:
    """The element op that gives an operand, looking through casts."""
    values = values_in(operand)
    if len(values) != 1 or operand != values[0].operand or not is_computed(values[0]):
        return None
    node: Node = values[0].node
    return _source(node.inputs[0]) if node.fn is Fn.CAST else node


def _has_long_period(operand: Operand) -> bool:
    node = _source(operand)
    is_remainder = node is not None and node.fn is np.remainder
    return node is not None and is_remainder and (example_of(node.inputs[1]) or 0) >= MIN_PERIOD


def _rare_outcome(condition: Operand) -> bool | None:
    if _has_long_period(condition):
        return False
    if (node := _source(condition)) is None:
        return None
    if node.fn is np.logical_not:
        outcome = _rare_outcome(node.inputs[0])
        return None if outcome is None else not outcome
    is_test = node.fn in (np.equal, np.not_equal) and any(map(_has_long_period, node.inputs))
    return node.fn is np.equal if is_test else None


def rare_outcome(t: Tracer, condition: Operand) -> bool | None:
    """The value that a condition seldom has, as in `step % 1000 == 0`, if it may exit on that."""
    may_exit = t.entry.is_loop and t.loop_depth and t.frame.resumable and not t.gradient_depth
    return _rare_outcome(condition) if may_exit and type(condition) is Value else None


def needs_python(body: Sequence[Node]) -> bool:
    return any(node.op is Op.PYTHON and not node.removable for node in walk(body))


def exit_at(t: Tracer, index: int) -> bool:
    """End the path with an exit before this instruction, if CPython can take over there."""
    t.frame.index = index
    if (snapshot := snapshots.if_rebuildable(t)) is None:
        return False
    t.snapshot = snapshot
    t.exiting(Op.EXIT, (), why="a branch that is seldom taken runs in Python", expected=True)
    return True
