"""Dependence analysis: which accesses may touch one element, and in which iterations.

    a[i] = a[i] + 1             # in step: the two meet only within one iteration
    a[i] = a[i - 1] + 1         # not in step: each iteration depends on the one before
    a[2 * i] = a[2 * i + 1]     # no conflict at all

Every answer is safe: "may meet" unless the indices prove otherwise.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, Snapshot, defined_in, escaping, located_by, poll_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import math
from tracejit.ir.poly import (
    Index,
    Poly,
    atoms,
    constant_part,
    interval,
    split,
    substitute,
    terms_of,
)
from tracejit.ir.values import AXES, Value, index_in, is_array


class Wrap(NamedTuple):
    """Says that the index along an axis is `base + (index - shift) % length`, as for `np.roll`."""

    axis: int
    base: Index
    index: Index  # type: ignore[assignment]
    shift: Index
    length: Index


@dataclass(frozen=True, slots=True)
class ArrayAccess:
    """The elements of an array that a statement reads or writes."""

    array: Value
    #: None where it could be any element, and for an axis indexed by data.
    index: tuple[Index | None, ...] | None
    #: What is known of the axes that are indexed by data.
    wraps: tuple[Wrap, ...] = ()


def through_views(array: Value, index: Sequence[Index]) -> tuple[Value, tuple[Index, ...]]:
    """The same element, in the array that `array` is a view of."""
    if array.node.op is not Op.VIEW:
        return array, tuple(index)
    base, inner = array.node.array, array.node.indices
    values = dict(zip(AXES, index, strict=False))
    return base, tuple(substitute(part, values) for part in inner)


def may_conflict(
    aliases: Aliases, left: ArrayAccess, right: ArrayAccess, free: Iterable[Value]
) -> bool:
    """Whether two accesses may meet, for any two sets of values of the `free` variables."""
    if left.array is not right.array:
        return (
            is_array(left.array)
            and is_array(right.array)
            and aliases.may_alias(left.array, right.array)
        )
    if left.index is None or right.index is None:
        return True
    free = set(free)
    return not any(_apart(a, b, free) for a, b in zip(left.index, right.index, strict=True))


def _apart(left: Index | None, right: Index | None, free: set[Value]) -> bool:
    """Whether two indices always differ. The free variables are never negative."""
    if left is None or right is None:
        return False
    zero = dict.fromkeys(free, 0)
    starts = substitute(left, zero), substitute(right, zero)
    moves = left - starts[0], right - starts[1]
    gap = starts[0] - starts[1]
    low, high = interval(gap)
    rising = [all(len(m) == 1 and f > 0 for m, f in terms_of(move).items() if f) for move in moves]
    if (low > 0 and rising[0] and moves[1] == 0) or (high < 0 and rising[1] and moves[0] == 0):
        return True
    factors = [f for part in (*moves, gap - constant_part(gap)) for f in terms_of(part).values()]
    divisor = math.gcd(*factors)
    return divisor > 1 and constant_part(gap) % divisor != 0


def in_step(left: ArrayAccess, right: ArrayAccess, variable: Value, inner: Iterable[Value]) -> bool:
    """Whether two accesses can meet only within one iteration of the loop over `variable`."""
    if left.array is not right.array or left.index is None or right.index is None:
        return False
    moving = set(inner)
    if any(x is variable or x in moving for x in located_by(left.array)):
        return False
    for a, b in zip(left.index, right.index, strict=True):
        if a is not None and a == b and moving.isdisjoint(atoms(a)):
            slope, _ = split(a, variable) or (0, 0)
            low, high = interval(slope)
            if low > 0 or high < 0:
                return True
    return False


def _accesses(node: Node) -> Iterator[tuple[ArrayAccess, bool]]:
    """The elements that a node touches, in terms of `AXES`, and whether it writes them."""
    for k, array in enumerate(node.inputs if not node.op.is_view else ()):
        if is_array(array):
            whole: list[Index] = [Poly.of(axis) for axis in AXES[: array.type.ndim]]
            index = node.indices if node.op.accesses_element else whole
            yield ArrayAccess(*through_views(array, index)), k == 0 and node.op.writes


def is_independent(loop: Node, aliases: Aliases, ignore_polls: bool = False) -> bool:
    """Whether the iterations of a user's loop may run in any order, and be redone if one exits.

    Polls at the loop's own header never count, and with `ignore_polls` no others do.
    """
    own = poll_of(loop)
    header = own.snapshot if own is not None else None
    exits = (x for x in walk(loop.body) if x.can_exit and not _polls_at(x, header))
    return all(
        x.snapshot.serial <= loop.serial or (ignore_polls and x.op is Op.POLL) for x in exits
    ) and _has_independent_memory(loop, aliases)


def _polls_at(node: Node, snapshot: Snapshot | None) -> bool:
    return node.op is Op.POLL and node.snapshot is snapshot


def exits_in_mid_iteration(loop: Node) -> bool:
    """Whether an inner poll exits to the loop's header, which rules out threads."""
    own = poll_of(loop)
    if own is None or own.snapshot is None or own.snapshot.serial <= loop.serial:
        return False
    return any(_polls_at(x, own.snapshot) for x in walk(loop.body[1:]))


def has_only_last_values(loop: Node) -> bool:
    """Whether a loop carries nothing but the numbers that it has last assigned."""
    results = set(loop.results)
    groups = [group for group in loop.last_values if group[0] in results]
    is_whole = len(groups) == len(loop.last_values) and results.issubset(itertools.chain(*groups))
    return not results or (is_whole and not any(map(is_array, results)))


def has_closed_form(loop: Node) -> bool:
    """Whether all that a loop passes at its end follows from its index, as a `for` target does."""
    counts, moving = {group[0] for group in loop.last_values}, defined_in([loop]) - {loop.index}
    return has_only_last_values(loop) and all(
        x == Poly.of(result) + 1
        if result in counts
        else type(x) in (Poly, int) and moving.isdisjoint(atoms(index_in(x)))
        for result, x in zip(loop.results, loop.body[-1].passed, strict=True)
    )


def _has_independent_memory(loop: Node, aliases: Aliases) -> bool:
    nodes = list(walk([loop]))
    made = defined_in([loop])
    if not has_only_last_values(loop) or escaping(loop):
        return False
    if any(x.op.changes_object or x.needs_gil for x in nodes):
        return False
    shared = [
        (access, writes)
        for node in nodes
        if not (node.op is Op.STORE and node.distinct)
        for access, writes in _accesses(node)
        if not made.issuperset(aliases.origins(access.array))
    ]
    moving = made.union(AXES) - {loop.index}
    written = {access.array for access, writes in shared if writes}
    by_array: dict[Value, dict[ArrayAccess, bool]] = {}
    for access, writes in shared:
        accesses = by_array.setdefault(access.array, {})
        accesses[access] = writes or accesses.get(access, False)
    if any(x is not y and aliases.may_alias(x, y) for x in written for y in by_array):
        return False
    return all(
        in_step(write, other, loop.index, moving) or _never_meet(write, other, made)
        for array in written
        if not _all_in_step(list(by_array[array]), loop.index, moving)
        for write, writes in by_array[array].items()
        if writes
        for other in by_array[array]
    )


def _all_in_step(accesses: Sequence[ArrayAccess], variable: Value, inner: set[Value]) -> bool:
    """Whether one axis keeps all these accesses to an array in step, so no pair needs a test."""
    axes = zip(*(access.index or () for access in accesses), strict=True)
    common = ArrayAccess(accesses[0].array, tuple(x[0] for x in axes if len(set(x)) == 1))
    return in_step(common, common, variable, inner)


def _never_meet(left: ArrayAccess, right: ArrayAccess, made: set[Value]) -> bool:
    """Whether along some axis one access stays put, and the other keeps to one side of it.

    In a loop over `j`, that holds of `a[i, j]` and `a[i - 1, j - 1]`, or of `a[k + 1 + j]`
    and `a[k]`. `made` holds the values that the loop defines.
    """
    if left.array is not right.array or left.array in made:
        return False
    moving = made.union(AXES)
    for a, b in zip(left.index or (), right.index or (), strict=True):
        assert a is not None and b is not None
        low, high = interval(a - b)
        if (low > 0 or high < 0) and (moving.isdisjoint(atoms(a)) or moving.isdisjoint(atoms(b))):
            return True
    return False
