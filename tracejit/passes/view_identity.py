"""View identity: a view that reaches Python by two ways must be one object when it does.

    v = x[1:]                              v = x[1:]
    w = v if flag else y[1:]      ->       w = kernel(x, y, flag)      # an array, or else 0
    return v, w                            if w is the number 0: w = v
                                           return v, w

In a kernel a view is only an address, so Python would get a new object for `w`. The alias analysis
gives the *candidates* for such a result: the earlier values that may be the same view. The kernel
tracks which view the result holds (`backend/emit/view_ids.py`). If that is a candidate, it returns
the candidate's position. The driver then takes the object that it already has.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tracejit.analysis.alias import Aliases
from tracejit.ir import support
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Value


def loops_around(body: Sequence[Node], loop: Node | None = None) -> dict[Value, Node | None]:
    """For each view, the innermost loop that makes it anew in each iteration."""
    found = {}
    for node in body:
        if node.op.is_view:
            found[node.result] = loop
        found |= loops_around(node.body, node if node.op is Op.LOOP else loop)
    return found


def preserve_view_identity(region: list[Node], kernel: Node, needed: set[Value]) -> None:
    """Give `kernel` its candidates, and put the driver's lookups after it in `region`.

    `needed` holds the values that the driver reads, and gains the candidates.
    """
    held, candidates = Aliases(kernel.body).views_held(), {}
    lookups: dict[Node, list[Node]] = {}
    earlier: list[Value] = []
    for node in kernel.body:
        for result in node.results:
            if node.op.is_view:
                earlier.append(result)
            elif result in held and result in needed:
                own = set(held[result])
                if others := [x for x in earlier if not own.isdisjoint(held.get(x, [x]))]:
                    candidates[result] = others
                    lookups.setdefault(node, []).append(_lookup(result, others))
                    needed.update(others)
                earlier.append(result)
    kernel.view_candidates = candidates
    if candidates:
        # The kernel's views follow it, and one may be of a result that has to be looked up first.
        start, inside = region.index(kernel) + 1, set(kernel.body)
        views = {x: [x] for x in itertools.takewhile(inside.__contains__, region[start:])}
        steps = views | lookups
        region[start : start + len(views)] = [x for y in kernel.body for x in steps.get(y, ())]


def packed_results(kernel: Node) -> Node:
    """A Python expression for what the kernel returns, given the objects themselves."""
    candidates = kernel.view_candidates
    results = kernel.results
    place = py.Apply(support.place_among)
    parts = [
        place.of(*[py.COPY] * (1 + len(candidates[x]))) if x in candidates else py.COPY
        for x in results
    ]
    inputs = [value for x in results for value in (x, *candidates.get(x, ()))]
    return Node(Op.PYTHON, inputs, py.TUPLE.of(*parts) if len(parts) != 1 else parts[0])


def _lookup(result: Value, candidates: Sequence[Value]) -> Node:
    resolve = Basic.RESOLVE_VIEW.of(py.COPY, py.TUPLE.of_next(len(candidates)))
    return Node(Op.PYTHON, [result, *candidates], resolve)
