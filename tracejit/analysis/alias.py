"""Which arrays of a kernel may share memory, and which accesses may touch one element."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tracejit.ir.nodes import Node, Op, located_by, passed, root_of, walk
from tracejit.ir.originals import math
from tracejit.ir.poly import Index, atoms, constant_part, interval, split, substitute, terms_of
from tracejit.ir.values import AXES, Value, is_array


@dataclass(frozen=True, slots=True)
class Access:
    array: Value
    #: None where it could be any element, and for an axis indexed by data.
    index: tuple[Index | None, ...] | None


def through_views(array: Value, index: Sequence[Index]) -> tuple[Value, tuple[Index, ...]]:
    """The same element, in the array that `array` is a view of."""
    if array.node.op is not Op.VIEW:
        return array, tuple(index)
    base, *inner = array.node.inputs
    values = dict(zip(AXES, index, strict=False))
    return base, tuple(substitute(part, values) for part in inner)


class Aliases:
    def __init__(self, body: Sequence[Node], inputs_overlap: bool) -> None:
        self.inputs_overlap = inputs_overlap
        self._inner: set[Value] = set()
        #: For each result of a region, what each jump to it passes.
        self.passed: dict[Value, list[Value | None]] = collections.defaultdict(list)
        self._known: dict[tuple[Value, Value], bool] = {}
        for node in walk(body):
            self._inner.update(node.results)
            for result, operand in passed(node):
                if is_array(result):
                    self.passed[result].append(None if operand is None else root_of(operand))

    def add(self, array: Value) -> None:
        self._inner.add(array)

    def origins(self, array: Value) -> list[Value]:
        """The inputs and new arrays whose memory `array` may be."""
        seen = [root_of(array)]
        for value in seen:
            seen += [x for x in dict.fromkeys(self.passed.get(value, ())) if x and x not in seen]
        return [value for value in seen if value not in self.passed]

    def may_be_input(self, array: Value) -> bool:
        """If so, a signal handler or another thread may write to it at a poll."""
        return not self._inner.issuperset(self.origins(array))

    def may_alias(self, left: Value, right: Value) -> bool:
        pair = root_of(left), root_of(right)
        if pair not in self._known:
            self._known[pair] = self._search(pair)
        return self._known[pair]

    def _search(self, first: tuple[Value, Value]) -> bool:
        """Follow both back together, so that swapped buffers are seen to stay apart."""
        pending, seen = [first], {first}
        while pending:
            older, newer = sorted(pending.pop(), key=lambda x: (x in self._inner, x.since))
            if older is newer or (self.inputs_overlap and newer not in self._inner):
                return True
            if newer not in self.passed:
                continue
            sources = self.passed[newer]
            together = older in self.passed and older.node is newer.node
            others = self.passed[older] if together else [older] * len(sources)
            for left, right in zip(others, sources, strict=True):
                if left and right and (left, right) not in seen:
                    seen.add((left, right))
                    pending.append((left, right))
        return False

    def conflict(self, left: Access, right: Access, free: Iterable[Value]) -> bool:
        """Whether two accesses may meet, for any two sets of values of the `free` variables."""
        if left.array is not right.array:
            return (
                is_array(left.array)
                and is_array(right.array)
                and self.may_alias(left.array, right.array)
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


def in_step(left: Access, right: Access, variable: Value, inner: Iterable[Value]) -> bool:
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


def may_be_absent(array: Value) -> bool:
    """Whether it stands for None or an unbound variable on some path.

    It keeps its shape there, so it must not be read ahead of its place.
    """
    seen: list[Value | None] = [root_of(array)]
    for value in seen:
        if value is None:
            return True
        if value.node is not None and value.node.op in (Op.BLOCK, Op.LOOP):
            given = (x for node in walk([value.node]) for to, x in passed(node) if to is value)
            seen += {x and root_of(x) for x in given}.difference(seen)
    return False


def copies_between_strides(body: Sequence[Node]) -> bool:
    """Whether it copies one existing vector to another, with strides that may differ.

    If they overlap, NumPy goes element by element and may read what it has written.
    """
    return any(
        node.op is Op.ASSIGN
        and is_array(source := node.inputs[1])
        and source.type.ndim == 1
        and root_of(source).node.op in (Op.PYTHON, Op.BLOCK, Op.LOOP)
        and source.type.strides != node.inputs[0].type.strides
        for node in walk(body)
    )
