"""Array contraction: a temporary loses each axis along which only one element is live.

    for i:                                       for i:
        for j: t[i, j] = exp(x[i, j])    ->          for j: t[j] = exp(x[i, j])
        for j: y[i, j] = t[i, j] / s[i]              for j: y[i, j] = t[j] / s[i]

Every access to the array is inside the loop and has the loop's variable as its index on that
axis, so no iteration sees an element of another.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit.analysis.dependence import ArrayAccess
from tracejit.ir.poly import Poly
from tracejit.ir.values import LEVELS, Value
from tracejit.lowering.loop_tree import Level, Private, accesses_in


def contract(top: Level, local: Sequence[Value]) -> dict[Value, Private]:
    """Contract those of the `local` arrays that allow it. Nothing outside the nest touches them."""
    return _contract(top, {array: list(range(array.type.ndim)) for array in local})


def _contract(level: Level, candidates: dict[Value, list[int]]) -> dict[Value, Private]:
    found: dict[Value, list[ArrayAccess]] = collections.defaultdict(list)
    for access in accesses_in(level):
        found[access.array].append(access)
    variable, here = Poly.of(LEVELS[level.depth]), {}
    for array, axes in candidates.items():
        indices = [access.index for access in found[array]]
        axis = next((k for k in axes if all(x and x[k] == variable for x in indices)), None)
        if indices and axis is not None:
            here[array] = Private(level, [k for k in axes if k != axis])
    private = dict(here)
    for inner in level.inner if here else ():
        counts = collections.Counter(access.array for access in accesses_in(inner))
        inside = {x: here[x].axes for x in here if counts[x] == len(found[x])}
        private |= _contract(inner, inside)
    return private
