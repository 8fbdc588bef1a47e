"""Lists and tuples of numbers as arrays, so that a kernel can index them.

A real list is converted by the guard, on every call. That takes time in proportion to its length,
so it is done only where the loops around the read will visit a fair share of the items. Elsewhere
Python reads the items that are needed, one by one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.frontend.model.state import Tracer
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import INT_MAX, INT_MIN, is_dynamic, is_scalar, type_of
from tracejit.ops import facts


def table(items: Sequence[Any]) -> Any:
    """The items as an array, if they are constant numbers of one type."""
    if len(set(map(type, items))) != 1 or not is_scalar(items[0]) or is_dynamic(items[0]):
        return None
    if type(items[0]) is int and not INT_MIN <= min(items) <= max(items) <= INT_MAX:
        return None
    return np.array(items, type_of(items[0]).dtype)


def table_of(items: Sequence[Any], cls: type) -> Any:
    return table(items) if type(items[0]) is cls else None


def repays_converting(t: Tracer, length: Index) -> bool:
    """Whether a read at this point is repeated enough for a list of this length.

    The guard misses for a later call that would get the other answer.
    """
    if not t.has_plain_function:
        return True  # A gradient needs its loops native.
    reads: Index = tuning.ITEMS_PER_READ
    for depth, count in enumerate(t.trip_counts):
        if count is None:
            is_hot = t.entry.is_loop and not depth
            reads *= tuning.HOT_LOOP_READS if is_hot else tuning.UNBOUNDED_READS
        elif isinstance(count, Poly) and facts.guard_of(count) is not t.entry:
            reads *= _power_of_two(estimate(count, estimate(length)))
        else:
            reads *= count
    spare = reads + (tuning.SHORT_LIST_IN_LOOP if t.trip_counts else tuning.SHORT_LIST) - length
    if isinstance(spare, Poly) and facts.guard_of(spare) is None:
        return estimate(spare + 2) > 1
    return facts.assumed(t, spare) or not facts.assumed(t, -spare - 1)


def _power_of_two(count: int) -> int:
    """At least `count`, and rounded so that a stored trace does not give the example away."""
    return 1 << count.bit_length()
