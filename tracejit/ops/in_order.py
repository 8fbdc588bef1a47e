"""`ufunc.at` as a loop over its elements, for a derivative.

    np.maximum.at(a, i, v)      ->      for k in range(len(i)):
                                            a[i[k]] = np.maximum(a[i[k]], v[k])

A scatter that adds is linear, and has a rule of its own. With any other function, each update
depends on those before it. As a loop it needs only the function's own rule, at zeros and ties too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.ir.ops import Fn, Op
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import INT, SIZE_MAX, Array, Operand, Scalar, Value, index_in, is_array
from tracejit.ops import facts, numbers
from tracejit.ops.recorder import Recorder


def scatter(rec: Recorder, fn: Any, array: Value, value: Operand, indices: Sequence[Value]) -> None:
    """Record what a SCATTER with these operands does."""
    count = indices[0].type.size

    def flat_copy(operand: Value) -> Value:
        dtype = operand.type.dtype
        copy = rec.map(Array.dense(dtype, operand.type.shape), Fn.CAST, [operand])
        return rec.value(Array.dense(dtype, [count]), Op.ALIAS, [copy], Fn.RESHAPE)

    def load(source: Value, *place: Index) -> Operand:
        return rec.value(Scalar(source.type.dtype), Op.LOAD, [source, *place])

    places, values = [flat_copy(x) for x in indices], flat_copy(value) if is_array(value) else None
    loop = rec.emit(Op.LOOP, [count], atomic=True)
    index = loop.index = Value(INT, loop)
    index.low, index.high, index.above = 0, SIZE_MAX, (count - 1,)
    with rec.inside(loop):
        k = Poly.of(index)
        # The check of the indices may have been deferred, so they are clamped as a SCATTER's are.
        given = (index_in(numbers.convert(rec, load(x, k), INT)) for x in places)
        place = [
            facts.minimum(rec, facts.maximum(rec, x, 0), size - 1)
            for x, size in zip(given, array.type.shape, strict=True)
        ]
        operands = [load(array, *place), value if values is None else load(values, k)]
        rec.write(Op.STORE, [array, rec.map(Scalar(array.type.dtype), fn, operands), *place])
        rec.emit(Op.JUMP, target=loop)
