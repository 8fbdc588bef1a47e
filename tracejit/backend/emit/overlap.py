"""A kernel's test on entry that the arrays which it writes overlap none of its other inputs."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit import tuning
from tracejit.backend.builder import Function, Reg

#: An array's lowest address, and the one past its highest.
Extent = tuple[Reg, Reg]


def any_overlap(fn: Function, extents: Sequence[Extent], written: int) -> Reg:
    """Whether one of the first `written` extents overlaps any other."""
    if sum(len(extents) - 1 - k for k in range(written)) > tuning.MAX_OVERLAP_TESTS:
        return _by_loop(fn, extents, written)
    found = fn.const("i1", 0)
    for k, extent in enumerate(extents[:written]):
        for other in extents[k + 1 :]:
            found |= _overlap(extent, other)
    return found


def _overlap(first: Extent, second: Extent) -> Reg:
    fn = first[0].fn
    return fn.icmp("ult", first[0], second[1]) & fn.icmp("ult", second[0], first[1])


def _by_loop(fn: Function, extents: Sequence[Extent], written: int) -> Reg:
    tables = [fn.alloca("i64", count=len(extents)) for _ in range(2)]
    for k, extent in enumerate(extents):
        for bound, table in zip(extent, tables, strict=True):
            fn.store(bound, fn.offset(table, k, "i64"))

    def extent_at(k: Reg) -> Extent:
        low, high = (fn.load(fn.offset(table, k, "i64"), "i64") for table in tables)
        return low, high

    found, zero = fn.variable(fn.const("i1", 0)), fn.const("i64", 0)
    with fn.count(zero, zero.like(written)) as first:
        own = extent_at(first)
        with fn.count(first + 1, zero.like(len(extents))) as second:
            fn.store(fn.load(found, "i1") | _overlap(own, extent_at(second)), found)
    return fn.load(found, "i1")
