"""Recognising an index array that goes round an axis, as the one in `np.roll` does.

    rows = np.arange(n) - shift                 # 0 <= shift <= n
    rows = np.where(rows < 0, rows + n, rows)

Such a gather reads each row at a fixed distance, but for the few that wrap. So it is a stencil.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import Operand, Value, is_array
from tracejit.lowering.materialise import Plan


def shift_of(array: Value, length: Index, plan: Plan) -> Index | None:
    """The shift, if `array[i]` is `(i - shift) % length` for each `i`."""

    def operands(value: Operand, fn: Any) -> list[Operand]:
        if is_array(value) and value.node.op is Op.MAP and value.node.fn is fn:
            return [] if plan.is_written(value) else list(value.node.arguments)
        return []

    if not (choice := operands(array, Fn.WHERE)):
        return None
    test, wrapped, rows = choice
    match operands(test, np.less), operands(wrapped, np.add), operands(rows, np.subtract):
        case [tested, zero], [added, size], [Value() as counter, shift]:
            counts = counter.node.op is Op.IOTA and not plan.is_written(counter)
            sizes = _as_index(zero), _as_index(size), counter.type.shape
            if counts and tested is added is rows and sizes == (0, length, (length,)):
                return _as_index(shift)
    return None


def _as_index(number: Operand) -> Index | None:
    if isinstance(number, np.integer):
        return int(number)
    if type(number) is Value and number.node.op is Op.MAP and number.node.fn is Fn.CAST:
        return source if type(source := number.node.arguments[0]) is Poly else None
    return None
