"""Dropping from a strip the elements that no iteration of a block would pick. See `totals.py`.

    mask = (low[k] <= r) & (r < high[k])    ->      kept = ~(r < low.min()) & ~(r > high.max())
                                                    x, r = x[kept], r[kept]

With 1,000 bins, a block of 32 then has a thirtieth of the elements to go through. That is sound
where each total adds its identity for an element whose comparison is false. A NaN among the bounds
keeps every element.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.ir.elements import identity
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.substitution import replaced
from tracejit.ir.values import BOOL, INT, Array, Operand, Scalar, Value, is_array, is_dynamic
from tracejit.passes.blocking.writing import ArrayWriter, Rows

_BELOW, _ABOVE = (np.less, np.minimum), (np.greater, np.maximum)
#: For `array OP number`: each test that rules an element out, and the extreme number to test with.
_RULES: dict[Any, list[tuple[np.ufunc, np.ufunc]]] = {
    np.greater: [_BELOW], np.greater_equal: [_BELOW], np.less: [_ABOVE], np.less_equal: [_ABOVE],
    np.equal: [_BELOW, _ABOVE],
}  # fmt: skip


class Sieve:
    """For totals with these maps behind them. `tables` has the scalars of each iteration."""

    def __init__(
        self, totals: Sequence[Node], maps: Sequence[Node], tables: Mapping[Value, Value]
    ) -> None:
        self._totals, self._maps, self._tables = totals, maps, tables
        #: The maps that are the same in every iteration.
        self._fixed: list[Node] = []
        for node in maps:
            if not any(x in tables or self._varies(x) for x in node.reads()):
                self._fixed.append(node)
        arrays = [x for node in (*maps, *totals) for x in node.inputs if is_array(x)]
        self._leaves = list(dict.fromkeys(x for x in arrays if x.node not in maps))
        common = set.intersection(*map(self._conditions_of, totals))
        is_direct = not any(root_of(x).node in maps for x in self._leaves)
        self._rules = [x for node in maps if is_direct and node in common for x in self._of(node)]

    def is_bounded(self) -> bool:
        """Whether it drops elements on both sides, and so may keep only a small share."""
        return len({test for _, _, test, _ in self._rules}) == 2

    def _varies(self, array: Value) -> bool:
        return root_of(array).node in self._maps and root_of(array).node not in self._fixed

    def _conditions_of(self, total: Node) -> set[Node]:
        """The masks that must all hold of an element for it to count."""
        term, neutral = total.array, identity(total.fn, total.array.type.dtype)
        node, masks = term.node, list[Any]()
        if node.fn is Fn.WHERE:
            other = node.inputs[2]
            masks = node.inputs[:1] if not is_dynamic(other) and other == neutral else []
        elif neutral == 0:
            masks = node.inputs[:1] if node.fn is Fn.CAST else [term]
        found = set()
        for mask in masks:
            if is_array(mask) and mask.type.dtype == bool and mask.node in self._maps:
                found.add(mask.node)
                masks += (
                    mask.node.inputs if mask.node.fn in (np.logical_and, np.bitwise_and) else ()
                )
        return found

    def _of(self, node: Node) -> list[tuple[Value, Value, np.ufunc, np.ufunc]]:
        """The rules that a comparison gives, each after its array and its number."""
        if node.fn not in _RULES:
            return []
        is_mirrored = not is_array(node.inputs[0])
        array, number = node.inputs[:: -1 if is_mirrored else 1]
        if type(number) is not Value or number not in self._tables or not is_array(array):
            return []
        dtype = array.type.dtype
        if self._varies(array) or dtype != number.type.dtype or dtype.kind not in "iuf":
            return []
        rules = [(_ABOVE if x is _BELOW else _BELOW) if is_mirrored else x for x in _RULES[node.fn]]
        return [(array, number, *rule) for rule in rules]

    def find_bounds(self, writer: ArrayWriter, count: Index) -> None:
        self._bounds = [
            writer.emit(
                Op.REDUCE, [writer.rows(self._tables[number], 0, count)], extreme, axes=(0,)
            ).define(Scalar(number.type.dtype))
            for _, number, _, extreme in self._rules
        ]

    def sift(self, writer: ArrayWriter, start: Index, length: Index) -> None:
        """Pack what some iteration may pick from these rows."""
        rows = Rows(writer, self._fixed, start, length)
        for node in self._fixed:
            rows.copy(node)
        shape = [length, *self._leaves[0].type.shape[1:]]

        def mask(fn: np.ufunc, *operands: Operand) -> Value:
            return writer.emit(Op.MAP, operands, fn).define(Array.dense(BOOL.dtype, shape))

        pairs = zip(self._rules, self._bounds, strict=True)
        dropped, *others = (mask(test, rows.of(x), bound) for (x, _, test, _), bound in pairs)
        for other in others:
            dropped = mask(np.logical_or, dropped, other)
        kept, sources = mask(np.logical_not, dropped), [*map(rows.of, self._leaves)]
        packed = [writer.allocate(Array.dense(x.type.dtype, [product(shape)])) for x in sources]
        self._size = _pack(writer, kept, sources, packed)
        self._packed = {
            x: writer.rows(y, 0, self._size) for x, y in zip(self._leaves, packed, strict=True)
        }

    def copy_totals(self, writer: ArrayWriter, scalars: dict[Value, Operand]) -> dict[Node, Value]:
        """One iteration's totals over the packed elements."""
        known: dict[Value, Operand] = {**scalars, **self._packed}
        for node in self._maps:
            kind = Array.dense(node.result.type.dtype, [self._size])
            known[node.result] = writer.like(node, [replaced(x, known) for x in node.inputs], kind)
        copies = {x: writer.like(x, [known[x.array]], x.result.type) for x in self._totals}
        for copy in copies.values():
            copy.node.axes = (0,)
        return copies


def _pack(writer: ArrayWriter, kept: Value, sources: list[Value], packed: list[Value]) -> Index:
    """Store every element, and move on only after those that are kept. Returns their number."""
    loops: list[Node] = []
    with contextlib.ExitStack() as stack:
        size: Index = 0
        for extent in kept.type.shape:
            loops.append(loop := writer.emit(Op.LOOP, [extent, size], atomic=True))
            loop.index, size = Value(INT, loop), Poly.of(loop.define(INT))
            stack.enter_context(writer.inside(loop))
        index = [Poly.of(loop.index) for loop in loops]
        for source, target in zip(sources, packed, strict=True):
            writer.store(target, [size], writer.load(source, index))
        size += writer.integer(Fn.CAST, writer.load(kept, index))
        for loop in reversed(loops):
            loop.body.append(Node(Op.JUMP, [size], target=loop))
            size = Poly.of(loop.result)
    return writer.size(Fn.CAST, size, likely=estimate(kept.type.size) // 8)
