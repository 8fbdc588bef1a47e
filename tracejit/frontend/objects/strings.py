"""The string fields of records, which kernels compare for equality and store, but do not read.

    p["side"] == b"BUY"       ->      word0 == 0x595542

NumPy pads a string with zeros to its field's size. So two are equal just if their words are
(`ops/records.py`).
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.frontend.model.wrapped import Strings, Text, slot_at
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.values import DType, Operand, Scalar, Value, is_array
from tracejit.ops import elementwise, numbers, records
from tracejit.ops.dates.ticks import ask
from tracejit.reasons import Reason, Unsupported


def _columns(t: Tracer, array: Value, path: bytes) -> list[Value]:
    dtype, start = slot_at(array.type.dtype, path)
    return [records.field(t, array, word, start + at) for word, at in records.words(dtype)]


def load(t: Tracer, array: Value, path: bytes, index: Sequence[Index]) -> Text:
    columns = _columns(t, array, path)
    words = tuple(t.value(Scalar(x.type.dtype), Op.LOAD, [x, *index]) for x in columns)
    return Text(words, slot_at(array.type.dtype, path)[0].str)


def _dtype_of(value: Sym) -> DType | None:
    if type(value) is Strings:
        return slot_at(value.array.type.dtype, value.path)[0]
    return np.dtype(value.code) if type(value) is Text else None


def words_of(t: Tracer, value: Sym, dtype: DType) -> Sequence[Operand]:
    """The words that a field of this dtype holds once it has been assigned `value`."""
    if type(value) in (str, bytes):
        raw = ask(np.array, value, dtype).tobytes()
        return [np.frombuffer(raw, word, 1, at)[0] for word, at in records.words(dtype)]
    if type(value) is Text and _dtype_of(value) == dtype:
        return value.words
    if type(value) is Strings and _dtype_of(value) == dtype:
        return _columns(t, value.array, value.path)
    raise Unsupported(Reason.NUMPY, "a string of another type")


def compare(t: Tracer, function: Any, args: Sequence[Sym]) -> Operand:
    """`==` or `!=`, of two operands of which one at least is `Strings` or `Text`."""
    dtype = next(found for found in map(_dtype_of, args) if found is not None)
    for constant in (x for x in args if type(x) in (str, bytes)):
        if ask(np.array, constant, dtype).item() != constant:
            raise Unsupported(Reason.NUMPY, "a string that the field cannot hold")
    pairs = zip(*(words_of(t, x, dtype) for x in args), strict=True)
    same = [elementwise.apply(t, np.equal, pair) for pair in pairs]
    result = functools.reduce(lambda *both: elementwise.apply(t, np.bitwise_and, both), same)
    if function is operator.ne:
        result = elementwise.apply(t, np.invert, [result])
    return result if is_array(result) else numbers.truth(t, result)
