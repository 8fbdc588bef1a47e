"""The `math` module, and the builtins that work on one number."""

from __future__ import annotations

import operator
from typing import Any

from tracejit.ir.elements import ELEMENTS, EXACT
from tracejit.ir.ops import Fn
from tracejit.ir.originals import math, np
from tracejit.ir.values import BOOL, COMPLEX, FLOAT, Operand, is_scalar, type_of
from tracejit.ops import numbers
from tracejit.ops.numbers import to_float, to_int
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import PRIMITIVES, composite, primitive
from tracejit.reasons import Reason, Unsupported

_PREDICATES = (np.isnan, np.isinf, np.isfinite)


def _lowering(function: Any, fn: Any) -> Any:
    def lower(rec: Recorder, *args: Operand) -> Operand:
        if len(args) != getattr(fn, "nin", 1):
            raise Unsupported(Reason.NUMPY, f"this call of {function.__name__}")
        if ELEMENTS[fn].is_step:
            return _rounded(rec, function, fn, args[0])
        floats = [to_float(rec, arg) for arg in args]
        if ELEMENTS[fn].speed is EXACT:
            return rec.map(BOOL if fn in _PREDICATES else FLOAT, fn, floats)
        return numbers.finite(rec, fn, function, *floats)

    return lower


def _rounded(rec: Recorder, function: Any, fn: np.ufunc, number: Operand) -> Operand:
    kind = type_of(number)
    if not is_scalar(number) or (kind.dtype.kind == "b" and not kind.weak):
        raise Unsupported(Reason.NUMPY, f"{function.__name__} of this type")
    if kind.weak or kind.dtype == float or function is round:
        if kind.dtype.kind in "biu":
            return to_int(rec, number)
    elif function is math.trunc:
        raise Unsupported(Reason.NUMPY, "math.trunc of this type")
    return to_int(rec, rec.map(FLOAT, fn, [to_float(rec, number)]))


# These are inlined, so that a loop that calls them can be vectorised.
PRIMITIVES.update({x.python: _lowering(x.python, fn) for fn, x in ELEMENTS.items() if x.python})
PRIMITIVES[int] = to_int
PRIMITIVES[float] = to_float
PRIMITIVES[operator.index] = numbers.as_index


@primitive(math.log)
def log(rec: Recorder, x: Operand, base: Any = ..., /) -> Operand:
    if base is ...:
        return numbers.finite(rec, np.log, math.log, to_float(rec, x))
    # People truncate this quotient, so it has to be Python's to the last bit.
    logs = [numbers.finite(rec, Fn.LIBM_LOG, math.log, to_float(rec, v)) for v in (x, base)]
    return numbers.binary(rec, np.divide, *logs)


def _scaled(factor: float, rec: Recorder, x: Operand) -> Operand:
    return numbers.binary(rec, np.multiply, to_float(rec, x), factor)


@primitive(math.radians)
def radians(rec: Recorder, x: Operand, /) -> Operand:
    return _scaled(math.pi / 180, rec, x)


@primitive(math.degrees)
def degrees(rec: Recorder, x: Operand, /) -> Operand:
    return _scaled(180 / math.pi, rec, x)


@primitive(complex)
def make_complex(rec: Recorder, real: Operand, imag: Any = ...) -> Operand:
    if imag is ...:
        return numbers.to_complex(rec, real)
    return rec.map(COMPLEX, Fn.COMPLEX, [to_float(rec, real), to_float(rec, imag)])


@composite(math.gcd)
def gcd(a: int, b: int, /) -> int:
    a, b = abs(operator.index(a)), abs(operator.index(b))
    while b:
        a, b = b, a % b
    return a


@composite(math.isqrt)
def isqrt(n: int, /) -> int:
    n = operator.index(n)
    root = int(math.sqrt(n))
    if root * root > n:
        return root - 1
    return root + 1 if (root + 1) * (root + 1) <= n else root
