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

from tracejit.analysis.costs import is_array_work
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.state import Tracer
from tracejit.ir.nodes import Node, is_computed, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import Operand, Value, values_in

#: An exit and the next entry cost what a kernel saves in about half so many iterations: of a few
#: steps on numbers, and of a loop with array statements or inner loops.
MIN_PERIOD, MIN_BULK_PERIOD = 1000, 200


def _source(operand: Operand) -> Node | None:
    """The element op that gives an operand, looking through casts."""
    values = values_in(operand)
    if len(values) != 1 or operand != values[0].operand or not is_computed(values[0]):
        return None
    node: Node = values[0].node
    return _source(node.inputs[0]) if node.fn is Fn.CAST else node


def _period(operand: Operand) -> float:
    """The divisor in the traced call, if this is a remainder, and otherwise 0."""
    node = _source(operand)
    return (example_of(node.inputs[1]) or 0) if node and node.fn is np.remainder else 0


def _periodic_outcome(condition: Operand) -> tuple[bool, float]:
    """The value that a condition has once in each period, and that period."""
    node = _source(condition)
    if node is not None and node.fn is np.logical_not:
        outcome, period = _periodic_outcome(node.inputs[0])
        return not outcome, period
    if node is not None and node.fn in (np.equal, np.not_equal):
        return node.fn is np.equal, max(map(_period, node.inputs))
    return False, _period(condition)


def rare_outcome(t: Tracer, condition: Operand) -> bool | None:
    """The value that a condition seldom has, as in `step % 1000 == 0`, if it may exit on that."""
    may_exit = t.entry.is_loop and t.loop_depth and t.frame.resumable and not t.gradient_depth
    if not may_exit or type(condition) is not Value:
        return None
    outcome, period = _periodic_outcome(condition)
    if period < MIN_BULK_PERIOD:
        return None
    is_bulk = any(is_array_work(node) or node.op is Op.LOOP for node in walk(t.body))
    return outcome if is_bulk or period >= MIN_PERIOD else None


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
