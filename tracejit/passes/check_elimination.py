"""Check elimination: dropping the overflow and bounds checks that integer ranges make needless.

    k = np.int32(pixels[i])            k = np.int32(pixels[i])      # uint8, so 0 <= k <= 255
    warn if k * 3 overflows     ->     m = k * 3
    m = k * 3

A forward range analysis gives each integer an interval that holds on every path. A check goes
only if its condition is true over the whole interval, so it could never have failed.

A Python int that a loop carries has no useful range. Where that pays, one new check at the top of
the iteration bounds it to 60 bits, and so replaces the checks on the sums that use it. If the
new check fails, CPython carries on from there with the exact value.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.ir.elements import OVERFLOW_TESTS
from tracejit.ir.nodes import Node, poll_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Poly, terms_of
from tracejit.ir.values import BOOL, INT, Operand, Scalar, Value, integer_range, type_of
from tracejit.ops.numbers import range_of

#: The least and the greatest value.
Interval = tuple[int, int]

#: A carried int is checked once against this bound, and the sums that use it then need no check.
_CARRIED_LIMIT = 2**60
_TRUE, _FALSE, _EITHER = (1, 1), (0, 0), (0, 1)
#: Ops whose least and greatest results come from the ends of their operands' ranges.
_CORNERS: dict[Any, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.minimum: min,
    np.maximum: max,
}
_OVERFLOWS = {test: fn for fn, test in OVERFLOW_TESTS.items()}


def eliminate_checks(body: list[Node]) -> None:
    for loop in [node for node in walk(body) if node.op is Op.LOOP]:
        _bound_carried(loop)
    _Ranges().drop_needless(body)


def _is_integer(operand: Operand) -> bool:
    kind = type_of(operand)
    return isinstance(kind, Scalar) and kind.dtype.kind in "biu"


def _bound_carried(loop: Node) -> None:
    """Check the size of the carried Python ints at the top of each iteration, if that pays."""
    carried = [x for x in loop.results if x.type == INT and max(-x.low, x.high) > _CARRIED_LIMIT]
    carried = [x for x in carried if not any(x in group for group in loop.last_values)]
    top = int(poll_of(loop) is not None)
    snapshot = loop.body[top].snapshot
    if not carried or snapshot is None or any(node.op is Op.LOOP for node in walk(loop.body)):
        return
    bounded = {x: (max(x.low, -_CARRIED_LIMIT), min(x.high, _CARRIED_LIMIT)) for x in carried}
    saved = _Ranges(bounded).count_needless(loop.body) - _Ranges().count_needless(loop.body)
    if saved < tuning.MIN_CHECKS_SAVED * len(carried) / 2 + 1:
        return
    tests: list[Node] = []
    for value in carried:
        for fn, limit in ((np.greater_equal, -_CARRIED_LIMIT), (np.less_equal, _CARRIED_LIMIT)):
            tests.append(Node(Op.MAP, [value.operand, limit], fn, scalar=True, data=True))
            why = "an integer needs more than 60 bits"
            tests.append(Node(Op.CHECK, [tests[-1].define(BOOL)], why=why, deferred=False))
    for node in tests:
        node.where, node.snapshot = loop.where, snapshot
    tests[-1].proves = bounded
    loop.body[top:top] = tests


def _corners(function: Any, left: Interval, right: Interval) -> Interval:
    values = [function(a, b) for a in left for b in right]
    return min(values), max(values)


def _union(spans: Sequence[Interval]) -> Interval:
    return min(low for low, _ in spans), max(high for _, high in spans)


class _Ranges:
    """Range analysis in one pass forwards. A loop's variables keep the tracer's ranges."""

    def __init__(self, known: dict[Value, Interval] | None = None) -> None:
        self._known = dict(known or {})
        self._passed: dict[Value, list[Interval]] = {}

    def of(self, operand: Operand) -> Interval:
        if type(operand) is Value:
            return self._known.get(operand, (operand.low, operand.high))
        if type(operand) is not Poly:
            return range_of(operand)
        total = 0, 0
        for monomial, factor in terms_of(operand).items():
            term = factor, factor
            for atom in monomial:
                term = _corners(operator.mul, term, self.of(atom))
            total = _corners(operator.add, total, term)
        return total

    def count_needless(self, body: Sequence[Node]) -> int:
        """How many checks always pass."""
        return sum(map(self._step, body))

    def drop_needless(self, body: list[Node]) -> None:
        body[:] = [node for node in body if not self._step(node, edit=True)]

    def _step(self, node: Node, edit: bool = False) -> int:
        """Learn the ranges of the node's results. Returns how many checks always pass.

        With `edit`, those inside the node are dropped, and only the node itself is counted.
        """
        count, before = 0, dict(self._known) if node.op is Op.LOOP else None
        if edit:
            self.drop_needless(node.body)
        else:
            count = self.count_needless(node.body)
        # Forget what the loop's checks proved: they never saw its variables' final values.
        if before is not None:
            self._known = before
        if node.op is Op.JUMP and node.target.op is Op.BLOCK:
            for result, operand in zip(node.target.results, node.inputs, strict=True):
                if _is_integer(result):
                    span = (0, 0) if operand is None else self.of(operand)
                    self._passed.setdefault(result, []).append(span)
        elif node.op is Op.BLOCK:
            self._known.update(
                {x: _union(self._passed[x]) for x in node.results if x in self._passed}
            )
        elif node.op is Op.MAP and _is_integer(node.result):
            self._learn(node)
        elif node.op in (Op.CHECK, Op.WARN):
            settled = self.of(node.condition) == (_TRUE if node.op is Op.CHECK else _FALSE)
            self._known.update(node.proves)
            return settled
        return count

    def _learn(self, node: Node) -> None:
        result = node.result
        span = self._span(node) if all(map(_is_integer, node.inputs)) else None
        least, most = integer_range(result.type.dtype)
        if span is not None and least <= span[0] and span[1] <= most:
            self._known[result] = max(span[0], result.low), min(span[1], result.high)

    def _span(self, node: Node) -> Interval | None:
        """The range of the exact result, before any wrapping."""
        fn, spans = node.fn, [self.of(operand) for operand in node.inputs]
        is_bool = node.result.type.dtype.kind == "b"
        if fn in _OVERFLOWS:
            least, most = integer_range(type_of(node.inputs[0]).dtype)
            low, high = _corners(_CORNERS[_OVERFLOWS[fn]], *spans)
            return _FALSE if least <= low and high <= most else _EITHER
        if fn in (np.less, np.less_equal, np.greater, np.greater_equal):
            small, large = spans if fn in (np.less, np.less_equal) else spans[::-1]
            return _TRUE if small[1] + (fn in (np.less, np.greater)) <= large[0] else _EITHER
        if fn is np.logical_not:
            return _TRUE if spans[0] == _FALSE else _EITHER
        if fn is Fn.WHERE:
            return _union(spans[1:])
        if is_bool:
            return None
        if fn in _CORNERS:
            return _corners(_CORNERS[fn], *spans)
        if fn is np.right_shift and spans[1][0] >= 0:
            return _corners(lambda number, count: number >> min(count, 64), *spans)
        if fn in (np.bitwise_or, np.bitwise_xor) and _union(spans)[0] >= 0:
            return 0, (1 << _union(spans)[1].bit_length()) - 1
        return spans[0] if fn in (Fn.CAST, np.positive) else None
