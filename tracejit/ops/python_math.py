"""The `math` module, and the builtins that work on one number."""

from __future__ import annotations

import operator
import sys
from typing import Any

from tracejit.ir.elements import ELEMENTS, EXACT
from tracejit.ir.ops import Fn
from tracejit.ir.originals import math, np
from tracejit.ir.values import BOOL, COMPLEX, FLOAT, INT, Operand, index_in, is_scalar, type_of
from tracejit.ops import numbers
from tracejit.ops.intrinsics import as_int, decline, fixed, item, listed, numeric, set_item
from tracejit.ops.numbers import to_float, to_int
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import PRIMITIVES, composite, intrinsic, primitive
from tracejit.reasons import Reason, Unsupported

_PREDICATES = (np.isnan, np.isinf, np.isfinite)
#: `math.hypot` and `math.dist` take so many coordinates. The error grows with their number.
_MAX_COORDINATES = 8
#: Partial sums that share no bit cover at most the 2098 bits of a double's range.
_MAX_PARTIALS = 2100

as_float = intrinsic(to_float)


def _lowering(function: Any, fn: Any) -> Any:
    def lower(rec: Recorder, *args: Operand) -> Operand:
        if fn is np.hypot and len(args) != 2:
            length: Operand = rec.call(_length, tuple(to_float(rec, arg) for arg in args))
            return length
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


@primitive(math.remainder)
def remainder(rec: Recorder, x: Operand, y: Operand, /) -> Operand:
    return numbers.finite(rec, Fn.LIBM_REMAINDER, math.remainder, *_floats(rec, x, y))


@primitive(math.nextafter)
def nextafter(rec: Recorder, x: Operand, y: Operand, /) -> Operand:
    return numbers.finite(rec, np.nextafter, math.nextafter, *_floats(rec, x, y))


@primitive(math.ldexp)
def ldexp(rec: Recorder, x: Operand, i: Operand, /) -> Operand:
    if type_of(i) != INT:
        raise Unsupported(Reason.NUMPY, "math.ldexp of this type")
    numbers.within(rec, index_in(i), -(2**30), 2**30, "an exponent is out of range")
    return numbers.finite(rec, np.ldexp, math.ldexp, to_float(rec, x), i)


if sys.version_info >= (3, 13):

    @primitive(math.fma)
    def fma(rec: Recorder, x: Operand, y: Operand, z: Operand, /) -> Operand:
        return numbers.finite(rec, Fn.LIBM_FMA, math.fma, *_floats(rec, x, y, z))


def _floats(rec: Recorder, *operands: Operand) -> list[Operand]:
    return [to_float(rec, operand) for operand in operands]


@composite(math.frexp)
def frexp(x: Any, /) -> tuple[float, int]:
    x = as_float(x)
    if x == 0 or not math.isfinite(x):
        return x, 0
    # The rounded logarithm may be off by one near a power of two.
    exponent = math.floor(math.log2(abs(x))) + 1
    size = math.ldexp(abs(x), -exponent)
    exponent += (size >= 1) - (size < 0.5)
    return math.ldexp(x, -exponent), exponent


@composite(math.modf)
def modf(x: Any, /) -> tuple[float, float]:
    fraction = math.fmod(x, 1.0)
    return fraction, math.copysign(as_float(x) - fraction, x)


@composite(math.ulp)
def ulp(x: Any, /) -> float:
    return math.nextafter(math.fabs(x), math.inf) - math.fabs(x)


def is_close(a: Any, b: Any, rel_tol: Any, abs_tol: Any) -> Any:
    """For two floats or two complex numbers."""
    rel_tol, abs_tol = as_float(rel_tol), as_float(abs_tol)
    assert not (rel_tol < 0 or abs_tol < 0)
    if a == b:
        return True
    if not (np.isfinite(a) and np.isfinite(b)):
        return False
    gap = abs(b - a)
    return (gap <= rel_tol * abs(b)) | (gap <= rel_tol * abs(a)) | (gap <= abs_tol)


@composite(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    return is_close(as_float(a), as_float(b), rel_tol, abs_tol)


def _length(coordinates: Any) -> float:
    """The Euclidean norm, unless a square overflows or underflows."""
    if len(coordinates) > _MAX_COORDINATES:
        decline()
    squares, is_zero = 0.0, True
    for x in coordinates:
        squares, is_zero = squares + x * x, is_zero & (x == 0)
    assert is_zero | ((squares > 1e-290) & (squares < 1e290))
    return math.sqrt(squares)


def _point(p: Any) -> Any:
    if not isinstance(p, np.ndarray):
        return [as_float(x) for x in listed(p)]
    if p.ndim != 1 or fixed(len(p)) > _MAX_COORDINATES:
        decline()
    return [as_float(item(p, k)) for k in tuple(range(len(p)))]


@composite(math.dist)
def dist(p: Any, q: Any, /) -> float:
    p, q = _point(p), _point(q)
    assert len(p) == len(q)
    return _length([a - b for a, b in zip(p, q, strict=True)])


@intrinsic
def _is_differentiated(rec: Recorder) -> bool:
    return bool(rec.gradient_depth)


@composite(math.fsum)
def fsum(seq: Any, /) -> float:
    """Shewchuk's method: the sum so far is kept exactly, in partial sums that share no bit."""
    values = numeric(seq)
    # A partial sum of zero is dropped, and would take its derivative with it.
    if values.ndim != 1 or values.dtype.kind == "c" or _is_differentiated():
        decline()
    partials, count = np.empty(_MAX_PARTIALS), 0
    for value in values:
        x, kept = float(value), 0
        for k in range(count):
            x, lost = _two_sum(x, float(item(partials, k)))
            set_item(partials, kept, lost)
            kept += lost != 0
        assert math.isfinite(x)
        set_item(partials, kept, x)
        count = kept + (x != 0)
    total, lost = 0.0, 0.0
    while count > 0 and lost == 0:
        count -= 1
        total, lost = _two_sum(total, float(item(partials, count)))
    # A tie is broken by the sign of what remains.
    is_pulled = count > 0 and (lost > 0) == (item(partials, count - 1) > 0)
    if is_pulled and (total + 2 * lost) - total == 2 * lost:
        total += 2 * lost
    assert math.isfinite(total)
    return total


def _two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    return total, (b - (total - a) if abs(a) >= abs(b) else a - (total - b))


@composite(math.gcd)
def gcd(*integers: Any) -> int:
    a = 0
    for integer in integers:
        b = abs(as_int(integer))
        while a:
            a, b = b % a, a
        a = b
    return a


@composite(math.lcm)
def lcm(*integers: Any) -> int:
    a = 1
    for integer in integers:
        b = abs(as_int(integer))
        a = a // max(gcd(a, b), 1) * b
    return a


@composite(math.perm)
def perm(n: Any, k: Any = None, /) -> int:
    n = as_int(n)
    k = n if k is None else as_int(k)
    assert (n >= 0) & (k >= 0)
    product = int(k <= n)
    for step in range(k * product):
        product *= n - step
    return product


@composite(math.factorial)
def factorial(n: Any, /) -> int:
    return perm(n)


@composite(math.comb)
def comb(n: Any, k: Any, /) -> int:
    n, k = as_int(n), as_int(k)
    assert (n >= 0) & (k >= 0)
    ways = int(k <= n)
    for step in range(min(k, n - k)):
        ways = ways * (n - step) // (step + 1)
    return ways


@composite(math.isqrt)
def isqrt(n: int, /) -> int:
    n = operator.index(n)
    root = int(math.sqrt(n))
    if root * root > n:
        return root - 1
    return root + 1 if (root + 1) * (root + 1) <= n else root
