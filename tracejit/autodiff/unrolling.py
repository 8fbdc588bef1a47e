"""Unrolling the loops through whose lists or attributes a derivative passes.

    for _ in range(n):
        x = step(x)
        path.append(x)

In a loop, `path` has to be a real list, and no derivative passes through one. Once the loop is
unrolled for this `n`, the tracer knows each item, and so it does each value of an attribute. This
is a last resort, since the trace grows with `n` and serves no other.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tracejit.frontend.model.state import Restart, Tracer
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.python.expressions import example_of
from tracejit.ops import facts

#: The iterations of one loop that may be unrolled, and the nodes that all copies may come to.
MAX_ITERATIONS, MAX_NODES = 1000, 8000


def _trip_count(t: Tracer, loop: Node) -> int | None:
    """The count in this call, if a guard can test it."""
    count = loop.trip_count
    if count is None or loop not in t.loop_sites:
        return None
    return example_of(count) if isinstance(count, int) or facts.guard_of(count) else None


def _size(nodes: Sequence[Node], counts: dict[Node, int]) -> int:
    """The nodes that compute something, once the loops in `counts` are unrolled."""
    return sum(x.op.is_pure + counts.get(x, 1) * _size(x.body, counts) for x in nodes)


def retry(t: Tracer, nodes: Sequence[Node], stores: Collection[Node]) -> None:
    """Trace again with the loops around `stores` unrolled, unless that cannot be done."""
    counts = {}
    for loop in (x for x in walk(nodes) if x.op is Op.LOOP):
        if any(node in stores for node in walk(loop.body)):
            if (count := _trip_count(t, loop)) is None or count > MAX_ITERATIONS:
                return
            counts[loop] = max(count, 0)
    sites = {t.loop_sites[loop] for loop in counts}
    if not sites <= t.profile.unrolled and _size(nodes, counts) - _size(nodes, {}) <= MAX_NODES:
        t.profile.unrolled |= sites
        t.profile.real.clear()  # Those that must still be real will be found again.
        raise Restart
