"""Dependence analysis: which accesses may touch one element, and in which iterations.

    a[i] = a[i] + 1             # in step: the two meet only within one iteration
    a[i] = a[i - 1] + 1         # not in step: each iteration depends on the one before
    a[2 * i] = a[2 * i + 1]     # no conflict at all

Every answer is safe: "may meet" unless the indices prove otherwise.
"""

from __future__ import annotations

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
from tracejit.ir.values import AXES, Value, is_array


@dataclass(frozen=True, slots=True)
class ArrayAccess:
    """The elements of an array that a statement reads or writes."""

    array: Value
    #: None where it could be any element, and for an axis indexed by data.
    index: tuple[Index | None, ...] | None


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


class _Part(NamedTuple):
    """The elements that one node touches."""

    access: ArrayAccess
    #: How far each of `AXES` runs in the access's index.
    shape: tuple[Index, ...]


def _parts(node: Node) -> Iterator[tuple[_Part, bool]]:
    for k, array in enumerate(node.inputs if not node.op.is_view else ()):
        if is_array(array):
            index: list[Index] = [Poly.of(axis) for axis in AXES[: array.type.ndim]]
            if node.op.accesses_element:
                index = node.indices
            part = _Part(ArrayAccess(*through_views(array, index)), array.type.shape)
            yield part, k == 0 and node.op.writes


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


def _has_independent_memory(loop: Node, aliases: Aliases) -> bool:
    nodes = list(walk([loop]))
    made = defined_in([loop])
    if loop.results or escaping(loop) or any(x.op.changes_object for x in nodes):
        return False
    shared = [
        (part, writes)
        for node in nodes
        if not (node.op is Op.STORE and node.distinct)
        for part, writes in _parts(node)
        if not made.issuperset(aliases.origins(part.access.array))
    ]
    index = loop.index
    moving = made.union(AXES) - {index}

    def are_separate(write: _Part, other: _Part) -> bool:
        array = write.access.array
        if not aliases.may_alias(array, other.access.array):
            return True
        if in_step(write.access, other.access, index, moving):
            return True
        return array is other.access.array and array not in made and _never_meet(write, other, made)

    return all(
        are_separate(write, other)
        for write in dict.fromkeys(part for part, writes in shared if writes)
        for other in dict.fromkeys(part for part, _ in shared)
    )


def _never_meet(left: _Part, right: _Part, made: set[Value]) -> bool:
    """Whether, along some axis, all of one lies beyond all of the other in every iteration."""
    for upper, lower in ((left, right), (right, left)):
        for a, b in zip(upper.access.index or (), lower.access.index or (), strict=True):
            assert a is not None and b is not None
            low, minus_high = _least(a, upper.shape, made), _least(-b, lower.shape, made)
            if low is not None and minus_high is not None and interval(low + minus_high)[0] > 0:
                return True
    return False


def _least(index: Index, shape: tuple[Index, ...], made: set[Value]) -> Index | None:
    """A lower bound in terms of what is fixed outside the loop, if one can be found."""
    axes = dict(zip(AXES, shape, strict=False))
    # Each bound is in terms of older atoms, so this ends.
    while moving := [atom for atom in atoms(index) if atom in axes or atom in made]:
        atom = max(moving, key=lambda x: (x in axes, x.since))
        slope, rest = split(index, atom) or (None, 0)
        if not isinstance(slope, int):
            return None
        if atom in axes:
            index = rest + slope * (0 if slope > 0 else axes[atom] - 1)
        else:
            bounds = (*atom.below, atom.low) if slope > 0 else (*atom.above, atom.high)
            index = rest + slope * bounds[0]
    return index
