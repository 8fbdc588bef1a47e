"""Whether the iterations of a user's loop touch memory that no other iteration writes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tracejit.analysis.alias import Access, Aliases, in_step, through_views
from tracejit.ir.nodes import (
    EFFECTS,
    VIEWS,
    WRITES,
    Node,
    Op,
    Snapshot,
    defined_in,
    escaping,
    poll_of,
    walk,
)
from tracejit.ir.poly import Index, Poly, atoms, interval, split
from tracejit.ir.values import AXES, Value, is_array


class _Part(NamedTuple):
    """The elements that one node touches."""

    access: Access
    #: How far each of `AXES` runs in the access's index.
    shape: tuple[Index, ...]


def _parts(node: Node) -> Iterator[tuple[_Part, bool]]:
    for k, array in enumerate(node.inputs if node.op not in VIEWS else ()):
        if is_array(array):
            index = [Poly.of(axis) for axis in AXES[: array.type.ndim]]
            if node.op in (Op.LOAD, Op.STORE):
                index = node.inputs[1 + (node.op is Op.STORE) :]
            part = _Part(Access(*through_views(array, index)), array.type.shape)
            yield part, k == 0 and node.op in WRITES


def is_independent(loop: Node, aliases: Aliases) -> bool:
    """Whether iterations may run in any order, and all be redone if one exits."""
    own = poll_of(loop)
    header = own.snapshot if own is not None else None
    exits = (x for x in walk(loop.body) if x.can_exit and not _polls_at(x, header))
    return all(x.snapshot.serial <= loop.serial for x in exits) and has_independent_memory(
        loop, aliases
    )


def _polls_at(node: Node, snapshot: Snapshot | None) -> bool:
    return node.op is Op.POLL and node.snapshot is snapshot


def stops_in_mid_turn(loop: Node) -> bool:
    """Whether an inner poll exits to the loop's header, which rules out threads."""
    own = poll_of(loop)
    if own is None or own.snapshot is None or own.snapshot.serial <= loop.serial:
        return False
    return any(_polls_at(x, own.snapshot) for x in walk(loop.body[1:]))


def has_independent_memory(loop: Node, aliases: Aliases) -> bool:
    nodes = list(walk([loop]))
    made = defined_in([loop])
    if loop.results or escaping(loop) or any(x.op in EFFECTS for x in nodes):
        return False
    shared = [
        (part, writes)
        for node in nodes
        if not (node.op is Op.STORE and node.attrs.get("distinct"))
        for part, writes in _parts(node)
        if not made.issuperset(aliases.origins(part.access.array))
    ]
    index = loop.attrs["index"]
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
