"""Unrolling a short loop over parts of large arrays, so that its statements fuse.

    for k in range(3):
        out += w[k] * a[k : k + n]      ->      out += w[0] * a[:n]; out += w[1] * a[1 : n + 1]; ...

As a loop it takes `out` through memory three times, and nothing after it can start until it ends.
Unrolled, it is one stencil. The trace then serves only this trip count.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tracejit import tuning
from tracejit.analysis.costs import is_array_work
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Site
from tracejit.ir.nodes import Node, defined_in, escaping, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, atoms
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import AXES, Value, is_array, values_in
from tracejit.ops import facts


def unroll_if_it_gains(t: Tracer, site: Site, since: int, count: Index) -> None:
    """Restart, if the loop that has been traced since that serial is better unrolled."""
    recent = itertools.takewhile(lambda x: x.serial > since, reversed(t.body))
    loop = next((x for x in recent if x.op is Op.LOOP), None)
    if loop is not None and site not in t.profile.unrolled and _gains(t, loop, count):
        t.profile.unrolled.add(site)
        raise Restart(since)


def _gains(t: Tracer, loop: Node, count: Index) -> bool:
    trips = example_of(count) if isinstance(count, int) or facts.guard_of(count) else None
    if trips is None or not 0 < trips <= tuning.MAX_FUSED_TRIPS or t.gradient_depth:
        return False
    made = defined_in([loop])
    nodes = list(walk(loop.body))
    large = [x for x in nodes if is_array_work(x) and _largest(x) >= tuning.MIN_FUSED_ELEMENTS]
    if not large or trips * len(large) > tuning.MAX_FUSED_OPERATIONS:
        return False
    inner = [x for x in nodes if x.op is Op.LOOP and x.serial > _last_factor(loop).serial]
    if inner or escaping(loop) or any(x.effect or x.op is Op.ROUTINE for x in nodes):
        return False
    if t.profile.spent + t.work + 2 * trips * len(nodes) * tuning.TRACED_NODE > t.profile.allowance:
        return False
    views = [x for x in nodes if x.op is Op.VIEW and _largest(x) >= tuning.MIN_FUSED_ELEMENTS]
    return any(_shares_memory(view, made, is_repeated=t.loop_depth > 0) for view in views)


def _last_factor(loop: Node) -> Node:
    """The innermost of the loops that one loop over a product has become."""
    same = [x for x in walk([loop]) if x.op is Op.LOOP and x.where == loop.where and not x.atomic]
    return same[-1] if same else loop


def _largest(node: Node) -> int:
    arrays: Sequence[Value] = node.results or [x for x in node.inputs if is_array(x)]
    return max((estimate(x.type.size) for x in arrays if is_array(x)), default=0)


def _shares_memory(view: Node, made: set[Value], *, is_repeated: bool) -> bool:
    """Whether a view moves with the loop, over cache lines that other work is about to use."""
    kind = view.array.type
    for axis, index in enumerate(view.indices):
        if not made.isdisjoint(values_in(index)):
            is_window = any(x in AXES for x in atoms(index))
            if is_window or axis != kind.order[0] or is_repeated:
                return True
    return False
