"""Choosing the form in which a batch's loop runs. All the forms give the same results."""

from __future__ import annotations

from collections.abc import Callable

from tracejit import tuning
from tracejit.autodiff.annotations import annotation
from tracejit.autodiff.batching.cloning import NotRewritable, open_jumps
from tracejit.autodiff.batching.distribute import Distribution
from tracejit.autodiff.batching.scalarise import scalarise
from tracejit.autodiff.common import memory, routines
from tracejit.autodiff.context import context
from tracejit.frontend.model.state import Tracer
from tracejit.ir.nodes import Node, defined_in, walk
from tracejit.ir.ops import Op
from tracejit.ops import facts


def rewrite(t: Tracer, loop: Node) -> None:
    """Replace a loop in `t.body`, whose iterations are independent, by a faster form."""
    assert loop.trip_count is not None
    open_jumps(loop.body)
    if not _may_rewrite(t, loop) or not facts.assumed(t, loop.trip_count - 1):
        return
    spread = Distribution(t, loop)
    # A backward pass, or an outer batch, makes more of whole arrays than of a loop.
    is_transformed = t.gradient_depth or context(t).batch_depth
    if (spread.has_products or (is_transformed and spread.needs_no_loop)) and _replace(
        t, loop, spread.record
    ):
        return
    if _replace(t, loop, lambda: scalarise(t, loop)):
        return
    if spread.needs_no_loop and 1 < spread.largest <= tuning.SHORT_EXAMPLE:
        _replace(t, loop, spread.record)


def _may_rewrite(t: Tracer, loop: Node) -> bool:
    """Whether the loop is all arithmetic, and each array that it writes has one name at a time."""
    for node in walk(loop.body):
        if node.op.changes_object or (node.op.runs_python and not routines.routine_of(node)):
            return False
        if t.gradient_depth and annotation(node).rule:  # It names values that a copy would lack.
            return False
    if loop.body[-1].op is not Op.JUMP:
        return False
    return not list(memory.second_names(loop.body, (), defined_in(loop.body)))


def _replace(t: Tracer, loop: Node, record: Callable[[], None]) -> bool:
    holder, saved = Node(Op.BLOCK), (t.where, t.snapshot)
    t.snapshot = loop.snapshot
    try:
        with t.elsewhere(holder):
            record()
    except NotRewritable:
        return False
    finally:
        t.where, t.snapshot = saved
    place = t.body.index(loop)
    t.body[place : place + 1] = holder.body
    return True
