"""Python's numbers: ints that never wrap, and floats that raise.

They are held in 64 bits, and the trace exits where that would change the answer.
"""

from __future__ import annotations

import operator
import sys
from typing import Any, cast

from tracejit.ir.elements import OVERFLOW_TESTS
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import math, np
from tracejit.ir.poly import Index, Poly, constant_part, divide, interval
from tracejit.ir.python.expressions import COMPARISONS
from tracejit.ir.values import (
    BOOL,
    COMPLEX,
    DTYPES,
    FLOAT,
    INT,
    INT_MAX,
    INT_MIN,
    Constant,
    DType,
    Operand,
    OperandT,
    Scalar,
    Value,
    index_in,
    integer_range,
    is_array,
    is_dynamic,
    is_scalar,
    number_in,
    type_of,
    values_in,
)  # fmt: skip
from tracejit.ops import facts
from tracejit.ops.limits import is_plain_dtype, limit_integers
from tracejit.ops.recorder import Recorder
from tracejit.reasons import INTEGER_OVERFLOW, ProgramRaises, Reason, Unsupported

#: Every integer up to this is a float64.
EXACT = 2**53
_RING: dict[Any, Any] = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
INVERTED_BOOL_WARNS = sys.version_info >= (3, 12)
#: From 3.14 a real operand is not made complex first, so it adds no zero to the imaginary part.
_KEEPS_REALS = math.copysign(1, (complex(0, -0.0) + 1.0).imag) < 0


def as_dtype(spec: Any) -> DType:
    try:
        dtype = np.dtype(spec)
    except Exception:  # NumPy raises many classes, and will do so again when it takes the call.
        raise Unsupported(Reason.NUMPY, "this dtype") from None
    if not is_plain_dtype(dtype):
        raise Unsupported(Reason.NUMPY, f"the dtype {dtype}")
    return DTYPES[dtype.type]


def range_of(operand: Operand) -> tuple[int, int]:
    if isinstance(operand, Poly):
        return interval(operand)
    return (
        (operand.low, operand.high)
        if isinstance(operand, Value)
        else (int(number_in(operand)),) * 2
    )


def convert(rec: Recorder, operand: Operand, kind: Scalar) -> Operand:
    """Cast a scalar as C does."""
    source = type_of(operand)
    if source == kind:
        return operand
    if not is_dynamic(operand):
        try:
            with np.errstate(all="raise", under="ignore"):
                direct = source.weak and source.dtype.kind == "i" and kind.dtype.kind not in "iu"
                number: Any = np.array(float(number_in(operand)) if direct else operand).astype(
                    kind.dtype
                )[()]
        except ArithmeticError:
            raise Unsupported(Reason.NUMPY, "a constant that does not fit its dtype") from None
        constant: Constant = number.item() if kind.weak else number
        return constant
    # NumPy may cast a float that does not fit one way by itself, and another way in an array.
    may_not_fit = type_of(operand).dtype.kind in "fc" and kind.dtype.kind in "iu" and not kind.weak
    result = rec.map(kind, Fn.CAST, [operand], scalar=may_not_fit)
    if kind.dtype.kind in "iu" and source.dtype.kind in "biu":
        (low, high), (least, most) = range_of(operand), integer_range(kind.dtype)
        if least <= low and high <= most:
            (atom,) = values_in(result)
            atom.low, atom.high = low, high
    return result


def within(rec: Recorder, number: Index, low: int, high: int, why: str) -> None:
    if not (facts.assumed(rec, number - low) and facts.assumed(rec, high - number)):
        for fn, limit in ((np.greater_equal, low), (np.less_equal, high)):
            rec.check(facts.compare(rec, fn, number, limit), why)


def element(rec: Recorder, operand: Operand) -> Operand:
    """A scalar, or the one element of an array."""
    if not is_array(operand):
        return operand
    facts.ensure_equal(rec, operand.type.size, 1, "an array does not have one element")
    return rec.value(Scalar(operand.type.dtype), Op.LOAD, [operand, *[0] * operand.type.ndim])


def _number(rec: Recorder, operand: Operand, kinds: str) -> Operand:
    if is_array(operand) and operand.type.ndim == 0:
        operand = element(rec, operand)
    if not is_scalar(operand) or type_of(operand).dtype.kind not in kinds:
        raise Unsupported(Reason.NUMPY, "an argument of this type")
    return operand


def as_index(rec: Recorder, operand: Any) -> Index:
    """`operator.index`. Anything but an integer is refused."""
    result = to_int(rec, _number(rec, operand, "biu" if type_of(operand) == BOOL else "iu"))
    limit_integers(result)
    return result


def to_int(rec: Recorder, operand: Operand) -> Index:
    operand = _number(rec, operand, "biuf")
    if not is_dynamic(operand):
        if not math.isfinite(number_in(operand) if type(operand) is not int else 0):
            raise ProgramRaises("an infinity or NaN is not an integer")
        return int(number_in(operand))
    dtype = type_of(operand).dtype
    if dtype.kind == "f":
        size = rec.map(FLOAT, np.absolute, [convert(rec, operand, FLOAT)], scalar=True)
        rec.check(test(rec, np.less, size, 2.0**63), "a float is no 64-bit integer")
    elif dtype == np.uint64:
        fits = rec.map(Scalar(BOOL.dtype), np.less_equal, [operand, np.uint64(INT_MAX)])
        rec.check(fits, INTEGER_OVERFLOW)
    return index_in(convert(rec, operand, INT))


def to_float(rec: Recorder, operand: Operand) -> Operand:
    return convert(rec, _number(rec, operand, "biuf"), FLOAT)


def to_complex(rec: Recorder, operand: Operand) -> Operand:
    return convert(rec, _number(rec, operand, "biufc"), COMPLEX)


def to_python(rec: Recorder, operand: Operand) -> Operand:
    """`.item()` of a scalar."""
    converters = {"b": truth, "f": to_float, "c": to_complex}
    return converters.get(type_of(operand).dtype.kind, to_int)(rec, operand)


def truth(rec: Recorder, operand: Operand) -> Operand:
    operand = element(rec, operand)
    if type(operand) is Poly:
        return facts.compare(rec, np.not_equal, operand, 0)
    return convert(rec, operand, BOOL) if is_dynamic(operand) else bool(operand)


def test(rec: Recorder, fn: Any, *operands: Operand) -> Operand:
    if not any(map(is_dynamic, operands)):
        return bool(fn(*operands))
    return rec.map(BOOL, fn, operands, scalar=True)


def select(rec: Recorder, condition: Operand, yes: OperandT, no: OperandT) -> OperandT:
    """Choose between scalars of one type."""
    if not is_dynamic(condition):
        return yes if condition else no
    result = rec.map(type_of(yes), Fn.WHERE, [condition, yes, no])
    if type(result) is Poly:
        (low, high), (other_low, other_high) = range_of(yes), range_of(no)
        facts.bounded(result, min(low, other_low), max(high, other_high))
    return cast(OperandT, result)


def unary(rec: Recorder, fn: np.ufunc, operand: Operand) -> Operand:
    kind: Scalar = type_of(operand)
    if kind == BOOL and fn is np.invert and INVERTED_BOOL_WARNS:
        raise Unsupported(Reason.NUMPY, "`~` on a bool, which is deprecated")
    if kind in (BOOL, INT):
        number = to_int(rec, operand)
        if fn is np.positive:
            return number
        negated = _ring(rec, np.subtract, -1 if fn is np.invert else 0, number)
        if fn is not np.absolute:
            return negated
        size = facts.maximum(rec, number, negated)
        return size if size in (number, negated) else facts.bounded(size, 0, INT_MAX)
    if fn is np.invert:
        raise ProgramRaises("a float has no bits to invert")
    if fn is np.absolute and kind == COMPLEX:
        return finite(rec, fn, abs, operand)
    return rec.map(kind, fn, [operand], scalar=True)


def finite(rec: Recorder, fn: Any, python: Any, *operands: Operand) -> Operand:
    """Apply a function that raises in Python wherever it might not be finite."""
    result = rec.map(FLOAT, fn, operands, scalar=True, python=python)
    rec.check(rec.map(BOOL, np.isfinite, [result]), "a result is not finite")
    return result


def binary(rec: Recorder, fn: np.ufunc, left: Operand, right: Operand) -> Operand:
    kinds = {type_of(left), type_of(right)}
    limit_integers(left, right)
    if kinds == {BOOL} and fn in _BITWISE:
        return rec.map(BOOL, fn, [left, right], scalar=True)
    if kinds <= {BOOL, INT}:
        return _integer(rec, fn, to_int(rec, left), to_int(rec, right))
    if fn in COMPARISONS:
        for operand in (left, right):
            if type_of(operand) == INT:
                why = "an int is too large to compare as a float"
                within(rec, index_in(operand), -EXACT, EXACT, why)
    if COMPLEX in kinds:
        return _complex(rec, fn, left, right)
    return _real(rec, fn, to_float(rec, left), to_float(rec, right))


def _real(rec: Recorder, fn: np.ufunc, left: Operand, right: Operand) -> Operand:
    if fn in COMPARISONS:
        return test(rec, fn, left, right)
    if fn is np.power:
        return finite(rec, fn, operator.pow, left, right)
    if fn in (np.divide, np.floor_divide, np.remainder):
        rec.check(test(rec, np.not_equal, right, 0.0), "division by zero")
    elif fn not in _RING:
        raise ProgramRaises("floats do not have this operator")
    return rec.map(FLOAT, fn, [left, right], scalar=True)


def _complex(rec: Recorder, fn: np.ufunc, left: Operand, right: Operand) -> Operand:
    if fn is np.power and type(right) is int and 2 <= right <= 3:
        square = _complex(rec, np.multiply, left, left)
        # CPython starts from one, which shows in the signs of zeros.
        odd = 1 + 0j if right == 2 else _complex(rec, np.multiply, 1 + 0j, left)
        result = _complex(rec, np.multiply, odd, square)
    elif fn in (np.equal, np.not_equal):
        return test(rec, fn, to_complex(rec, left), to_complex(rec, right))
    elif fn in _RING or fn is np.divide:
        operands = [to_complex(rec, left), to_complex(rec, right)]
        if fn is np.divide:
            rec.check(test(rec, np.not_equal, operands[1], 0j), "division by zero")
        if _KEEPS_REALS and type_of(left) != type_of(right):
            result = rec.map(COMPLEX, Fn.COMPLEX, _mixed(rec, fn, left, right))
        else:
            name = Fn.PYTHON_DIVIDE if fn is np.divide else fn
            result = rec.map(COMPLEX, name, operands, scalar=True)
    else:
        raise Unsupported(Reason.NUMPY, "this operator on a Python complex")
    # Versions of Python differ on infinities and NaN.
    rec.check(rec.map(BOOL, np.isfinite, [result]), "a result is not finite")
    return result


def _mixed(rec: Recorder, fn: np.ufunc, left: Operand, right: Operand) -> list[Operand]:
    """The real and imaginary parts of arithmetic on a real and a complex number, as in C99."""

    def op(ufunc: np.ufunc, *operands: Operand) -> Operand:
        return rec.map(FLOAT, ufunc, operands, scalar=True)

    is_real_first = type_of(right) == COMPLEX
    x, z = (to_float(rec, left), right) if is_real_first else (to_float(rec, right), left)
    real, imag = (
        rec.map(FLOAT, part, [z]) if is_dynamic(z) else getattr(z, part)
        for part in (Fn.REAL, Fn.IMAG)
    )
    if is_real_first and fn is np.subtract:
        return [op(fn, x, real), op(np.negative, imag)]
    if is_real_first and fn is np.divide:  # Smith's method
        is_wide = test(rec, np.greater_equal, op(np.absolute, real), op(np.absolute, imag))
        larger, smaller = select(rec, is_wide, real, imag), select(rec, is_wide, imag, real)
        rec.check(test(rec, np.not_equal, larger, 0.0), "a divisor is NaN")
        ratio = op(np.divide, smaller, larger)
        scaled = op(np.multiply, x, ratio)
        tops = select(rec, is_wide, x, scaled), op(np.negative, select(rec, is_wide, scaled, x))
        bottom = op(np.add, larger, op(np.multiply, smaller, ratio))
        return [op(np.divide, top, bottom) for top in tops]
    return [op(fn, real, x), imag if fn in (np.add, np.subtract) else op(fn, imag, x)]


def _ring(rec: Recorder, fn: np.ufunc, left: Index, right: Index) -> Index:
    """Add, subtract or multiply Python ints, as a polynomial if it is small and cannot overflow."""
    exact: Index = rec.canonical(_RING[fn](left, right))
    if not isinstance(exact, Poly):
        return exact
    fits = facts.assumed(rec, INT_MAX - exact) and facts.assumed(rec, exact - INT_MIN)
    if fits and len(exact.terms) <= 8 and all(abs(f) < 2**62 for f in exact.terms.values()):
        return exact
    if not fits:
        overflows = rec.map(BOOL, OVERFLOW_TESTS[fn], [left, right])
        rec.check(test(rec, np.logical_not, overflows), INTEGER_OVERFLOW)
    return facts.bounded(rec.integer(fn, [left, right], scalar=True), *interval(exact))


def _given(rec: Recorder, fn: np.ufunc, left: Index, right: Index, premises: list[Index]) -> Poly:
    """Apply `fn`, for a result that the caller will bound because no premise is negative.

    A bound belongs to the result's atom, wherever that is used. So if the premises hold only on
    this path, the result gets a new atom, and does not share that of an equal earlier op.
    """
    if all(facts.holds_on_every_path(rec, premise) for premise in premises):
        return rec.integer(fn, [left, right], scalar=True)
    return rec.integer(fn, [left, right], scalar=True, on_this_path=True)


def floor_divide(rec: Recorder, left: Index, right: Index) -> Index:
    """For a divisor that is known not to be zero."""
    if not isinstance(left, Poly) and not isinstance(right, Poly):
        return left // right
    exact = divide(left, right)
    if exact is not None and facts.proved(rec, right - 1):
        return exact
    if isinstance(right, int) and right > 0:
        whole = divide(left - constant_part(left), right)
        if whole is not None:
            return whole + constant_part(left) // right
    is_natural = facts.proved(rec, left) and facts.proved(rec, right - 1)
    result = _given(rec, np.floor_divide, left, right, [left, right - 1] * is_natural)
    (low, high), (least, _) = interval(left), interval(right)
    if least > 0:
        facts.bounded(result, min(low // least, 0), max(high // least, 0))
        if is_natural and result.atom is not None and result.atom.guard is None:
            facts.bounded(result, 0, INT_MAX)
            result.atom.above = (left,)
    return result


def _integer(rec: Recorder, fn: np.ufunc, left: Index, right: Index) -> Operand:
    if fn in COMPARISONS:
        return facts.compare(rec, fn, left, right)
    if fn in _RING:
        return _ring(rec, fn, left, right)
    if fn in _BITWISE:
        return _bitwise(rec, fn, left, right)
    if fn in (np.left_shift, np.right_shift):
        return _shift(rec, fn, left, right)
    if fn is np.power:
        return _power(rec, left, right)
    rec.check(facts.compare(rec, np.not_equal, right, 0), "division by zero")
    if fn is np.divide:
        for operand in (left, right):
            within(rec, operand, -EXACT, EXACT, "an int is too large to divide as a float")
        return rec.map(FLOAT, fn, [to_float(rec, left), to_float(rec, right)], scalar=True)
    positive = facts.assumed(rec, right - 1)
    if not positive:
        facts.ensure(rec, left + INT_MAX, INTEGER_OVERFLOW)
    if fn is np.floor_divide:
        return floor_divide(rec, left, right)
    result = _given(rec, fn, left, right, [right - 1] * positive)
    if positive and result.atom is not None:
        facts.bounded(result, 0, interval(right)[1] - 1)
        result.atom.above = (right - 1,)
    return result


def _bitwise(rec: Recorder, fn: np.ufunc, left: Index, right: Index) -> Index:
    result: Index = rec.integer(fn, [left, right], scalar=True)
    tops = [high for low, high in (interval(left), interval(right)) if low >= 0]
    if fn is np.bitwise_and and tops:
        return facts.bounded(result, 0, min(tops))
    if len(tops) == 2:
        return facts.bounded(result, 0, (1 << max(tops).bit_length()) - 1)
    return result


def _shift(rec: Recorder, fn: np.ufunc, left: Index, count: Index) -> Index:
    facts.ensure(rec, count, "a shift count is negative")
    low, high = interval(left)
    if fn is np.right_shift:
        least = min(max(interval(count)[0], 0), 64)
        result = rec.integer(fn, [left, count], scalar=True)
        return facts.bounded(result, min(low >> least, 0), max(high >> least, 0))
    facts.ensure(rec, 62 - count, INTEGER_OVERFLOW)
    if not isinstance(count, Poly):
        return _ring(rec, np.multiply, left, 1 << count)
    power = rec.integer(fn, [1, count], scalar=True)
    return _ring(rec, np.multiply, left, facts.bounded(power, 1, 1 << min(interval(count)[1], 62)))


def _power(rec: Recorder, base: Index, exponent: Index) -> Operand:
    if isinstance(exponent, int) and 0 <= exponent <= 8:
        result: Index = 1
        for _ in range(exponent):
            result = _ring(rec, np.multiply, result, base)
        return result
    negative = not facts.assumed(rec, exponent) and facts.assumed(rec, -exponent - 1)
    if not negative:
        facts.ensure(rec, exponent, "a negative power of an int is a float")
    rough = _real(rec, np.power, to_float(rec, base), to_float(rec, exponent))
    if negative:
        return rough
    size = rec.map(FLOAT, np.absolute, [rough], scalar=True)
    rec.check(test(rec, np.less, size, 0.99 * 2.0**63), INTEGER_OVERFLOW)
    power = rec.integer(np.power, [base, exponent], scalar=True)
    values_in(power)[0].guard = None  # A guard would compute it before the check of its size.
    return power
