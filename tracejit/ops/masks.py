"""Computing under a mask, in place of packing the elements that it picks.

`a[m] = f(b[m])` and `b[m].sum()` need no list of positions: `f` can run on all of `b`,
in vectors, and the mask chooses what to keep. Floats that the mask leaves out become
NaN, which passes through arithmetic without a warning.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from tracejit import tuning
from tracejit.ir.elements import cost, identity, row_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import (
    Array,
    DType,
    Operand,
    Value,
    is_array,
    is_dynamic,
    key_of,
    type_of,
    value_in,
)
from tracejit.ops import elementwise
from tracejit.ops.recorder import Recorder

#: The reductions for which a skipped element can be replaced by the identity.
_PADDED = (np.add, np.logical_or, np.logical_and, np.minimum, np.maximum)
_MAX_DEPTH = 4


@dataclass(frozen=True)
class Contents:
    """What an array holds now. Equal keys mean equal elements, until a source is written."""

    key: Hashable
    sources: tuple[Value, ...]


def contents(rec: Recorder, array: Value, depth: int = _MAX_DEPTH) -> Contents:
    """Identify an array's elements by the expression that computed them.

    People write a mask anew at each use, as in `a[a > 0] = f(a[a > 0])`. Both get the same key.
    """
    node = array.node
    if depth and node.op is Op.MAP and array in rec.made:
        arrays = list(filter(is_array, node.arguments))
        if rec.are_unchanged([array, *arrays], rec.made[array]):
            inner = {x: contents(rec, x, depth - 1) for x in arrays}
            keys = (inner[x].key if is_array(x) else key_of(x) for x in node.arguments)
            sources = tuple(source for found in inner.values() for source in found.sources)
            # An array operand fixes the shape, whichever way its sizes are spelt by now.
            shape = None if arrays else array.type.shape
            return Contents((node.fn, array.type.dtype, shape, *keys), sources)
    return Contents(array, (array,))


@dataclass(frozen=True)
class Pick:
    """`array[mask]`, for a mask of the array's own shape."""

    array: Value
    mask: Value
    chosen: Contents


@dataclass(frozen=True)
class _Map:
    fn: Any
    dtype: DType
    operands: list[Any]


class _NotElementwise(Exception):
    """The vector has to be packed after all."""


class _Tree:
    """Rewrites a packed vector as an expression over the arrays that it was picked from."""

    def __init__(self, rec: Recorder, mask: Value | None) -> None:
        self._rec, self._cost, self.mask = rec, 0, mask

    def parse(self, value: Operand, moment: int) -> Any:
        """The expression for what `value` held when `rec.written` had the length `moment`."""
        rec = self._rec
        if not is_array(value):
            return value
        if value not in rec.made:
            raise _NotElementwise
        if (last := rec.last_write(value, rec.made[value], moment)) is not None:
            write = rec.writes.get(last)
            # Only an unmasked assignment of an array will do: a scalar has no length.
            whole = write and write.op is Op.ASSIGN and [*map(is_array, write.inputs)] == [True] * 2
            if not (write and whole and write.array is value and write in rec.body):
                raise _NotElementwise
            return self.parse(write.value, last)
        if value in rec.picks:
            return self._pick(rec.picks[value], rec.made[value])
        node = value.node
        if node.op is not Op.MAP:
            raise _NotElementwise
        kind = type_of(node.arguments[0]).dtype.kind
        is_square = (
            node.fn is np.power and not is_dynamic(node.arguments[1]) and node.arguments[1] == 2
        )
        is_safe = kind in row_of(np.square if is_square else node.fn).masks
        self._cost += cost(node)
        result = value.type.dtype
        may_warn = result.kind in "iu" if kind == "f" else kind in "iu" and result == np.float16
        if self._cost > tuning.MAX_MASKED_WORK or may_warn or not is_safe:
            raise _NotElementwise
        operands = [self.parse(operand, rec.made[value]) for operand in node.arguments]
        if not any(isinstance(operand, Pick | _Map) for operand in operands):
            raise _NotElementwise
        return _Map(node.fn, value.type.dtype, operands)

    def _pick(self, pick: Pick, moment: int) -> Pick:
        rec, self.mask = self._rec, self.mask or pick.mask
        if not rec.are_unchanged([pick.array, pick.mask, *pick.chosen.sources], moment):
            raise _NotElementwise
        if contents(rec, self.mask).key != pick.chosen.key:
            raise _NotElementwise
        return pick

    def build(self, tree: Any) -> Operand:
        if isinstance(tree, Pick):
            return self._blanked(tree.array)
        if not isinstance(tree, _Map):
            # Even a scalar enters through the mask, which keeps NaN out of its gradient.
            return self._blanked(tree) if is_dynamic(tree) else tree
        operands = [self.build(operand) for operand in tree.operands]
        result = elementwise.combine(self._rec, tree.fn, operands, tree.dtype)
        return self._blanked(result) if tree.fn in (Fn.CAST, Fn.WHERE, np.power) else result

    def _blanked(self, array: Operand) -> Operand:
        dtype = type_of(array).dtype
        if dtype.kind not in "fc":
            return array
        nan = dtype.type(np.nan if dtype.kind == "f" else complex(np.nan, np.nan))
        return elementwise.combine(self._rec, Fn.WHERE, [value_in(self.mask), array, nan], dtype)


def unpacked(rec: Recorder, packed: Operand, mask: Value) -> Operand | None:
    """An array `full` such that `full[mask]` is `packed`, or None if there is no cheap one."""
    tree = _Tree(rec, mask)
    try:
        return tree.build(tree.parse(packed, len(rec.written)))
    except _NotElementwise:
        return None


def unpicked(rec: Recorder, *vectors: Value) -> tuple[Value, ...] | None:
    """`(m, a, b)` for the vectors `a[m]` and `b[m]`, if `a` is computed and so is read in full."""
    tree = _Tree(rec, None)
    try:
        picks = [tree.parse(vector, len(rec.written)) for vector in vectors]
    except _NotElementwise:
        return None
    if not all(isinstance(x, Pick) and x.array.type.ndim == 1 for x in picks):
        return None
    if picks[0].array.node.op is not Op.MAP or rec.gradient_depth or not rec.has_plain_function:
        return None
    return value_in(tree.mask), *(pick.array for pick in picks)


def padded(rec: Recorder, fn: Any, packed: Value) -> Value | None:
    """An array that reduces to what the vector `packed` does, but needs no packing."""
    kind: Array = packed.type
    if fn not in _PADDED or kind.ndim != 1:
        return None
    neutral, tree = identity(fn, kind.dtype), _Tree(rec, None)
    try:
        parsed = tree.parse(packed, len(rec.written))
        full = parsed.array if isinstance(parsed, Pick) else tree.build(parsed)
    except _NotElementwise:
        return None
    if not is_array(full):
        return None
    operands = [value_in(tree.mask), full, neutral]
    return value_in(elementwise.combine(rec, Fn.WHERE, operands, kind.dtype))
