"""Ufuncs and operators, with NumPy's promotion and broadcasting."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

from tracejit.ir.elements import OVERFLOW_TESTS
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.python.expressions import COMPARISONS
from tracejit.ir.values import (
    BOOL,
    DTYPES,
    FLOAT,
    INT,
    INT_MAX,
    Array,
    DType,
    Operand,
    Scalar,
    Value,
    index_in,
    integer_range,
    is_array,
    is_dynamic,
    is_numeric,
    shape_of,
    type_of,
)  # fmt: skip
from tracejit.numpy_internals import CLIP, raises
from tracejit.ops import creation, facts, numbers, stores, views
from tracejit.ops.layout import ufunc_order
from tracejit.ops.limits import limit_integers
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic, primitive
from tracejit.reasons import ProgramRaises, Reason, Unsupported

_NAMES = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power,
    "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "matmul": np.matmul,
}  # fmt: skip
#: Each augmented operator's plain form.
IN_PLACE = {getattr(operator, f"__i{n}__"): getattr(operator, f"__{n}__") for n in _NAMES}
OPERATORS: dict[Any, Any] = {getattr(operator, f"__{n}__"): fn for n, fn in _NAMES.items()} | {
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater,
    operator.ge: np.greater_equal, operator.eq: np.equal, operator.ne: np.not_equal,
    operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert,
    operator.abs: np.absolute, abs: np.absolute,
}  # fmt: skip
_BOOLEAN = Scalar(BOOL.dtype)
#: By the kind of the base, or "e" for float16, and the class of the exponent.
_SHORTCUTS: dict[Any, Any] = {
    ("b", int): (2, np.square),
    ("c", int): (-1, np.reciprocal),
    ("c", float): (0.5, np.sqrt),
    ("e", float): (0.5, np.sqrt),
}


#: From NumPy 2.1, `clip` needs no bound, and drops a Python int that lies beyond the dtype.
_CLIP_IS_LENIENT = not raises(OverflowError, np.clip, np.zeros(1, np.uint8), -1, 1)


def _operand(rec: Recorder, operand: Operand | list[Any] | tuple[Any, ...]) -> Operand:
    if isinstance(operand, list | tuple):
        return creation.array(rec, operand)
    if not is_numeric(operand):
        raise Unsupported(Reason.NUMPY, "an operand that is not a number or an array")
    if is_array(operand) and operand.type.ndim == 0:
        return numbers.element(rec, operand)
    return operand


def _promotes_as(operand: Operand) -> Any:
    kind = type_of(operand)
    return kind.cls if getattr(kind, "weak", False) and kind != BOOL else kind.dtype


def _loop(fn: np.ufunc, operands: Sequence[Operand], dtype: Any) -> tuple[DType, ...]:
    given = [_promotes_as(operand) for operand in operands]
    if fn.nin == 1 or all(kind is int for kind in given):
        limit_integers(*operands)
        given = [np.dtype(kind) for kind in given]
    signature = (*[None] * fn.nin, None if dtype is None else numbers.as_dtype(dtype))
    try:
        loop = fn.resolve_dtypes((*given, None), signature=signature)
    except TypeError:
        raise Unsupported(Reason.NUMPY, f"{fn.__name__} of these types") from None
    return tuple(map(numbers.as_dtype, loop))


def _cast(rec: Recorder, operand: Operand, dtype: DType) -> Operand:
    """Convert an operand to the dtype of a loop. A Python int has to fit."""
    if type_of(operand) == INT and dtype.kind in "iu":
        low, high = integer_range(dtype)
        limit = min(high, INT_MAX) if is_dynamic(operand) else high
        numbers.within(rec, index_in(operand), low, limit, "a Python int does not fit the dtype")
    elif type_of(operand) == INT and dtype.kind in "fc":
        operand = numbers.to_float(rec, operand)
    return creation.converted(rec, operand, dtype)


def _comparison_loop(rec: Recorder, operands: list[Operand]) -> tuple[DType, ...] | None:
    """A Python int compares by its value, even with an array that could not hold it."""
    for number, other in (operands, operands[::-1]):
        dtype = type_of(other).dtype
        if type_of(number) == INT and dtype.kind in "iu" and type_of(other) != INT:
            number, (low, high) = index_in(number), integer_range(dtype)
            if facts.assumed(rec, number - low) and facts.assumed(rec, high - number):
                return dtype, dtype, BOOL.dtype
            limit_integers(number)
            wide = dtype if dtype == np.uint64 else INT.dtype
            return *(INT.dtype if x is number else wide for x in operands), BOOL.dtype
    return None


def combine(
    rec: Recorder,
    fn: Any,
    operands: Sequence[Operand],
    dtype: DType,
    uncast: Sequence[Operand] = (),
    **attrs: Any,
) -> Operand:
    """Broadcast operands that are already cast, and apply an element op.

    A cast fills in an operand's repeated axes, so the result takes its order from the `uncast`.
    """
    if not any(map(is_array, operands)):
        return rec.map(Scalar(dtype), fn, operands, **attrs)
    shape = views.common_shape(rec, [shape_of(operand) for operand in operands])
    stretched = [views.stretch(rec, operand, shape) for operand in operands]
    models = stretched
    if any(is_array(x) and 0 in x.type.strides for x in uncast):
        models = [views.stretch(rec, operand, shape) for operand in uncast]
    order = ufunc_order([operand.type for operand in models if is_array(operand)])
    return rec.map(Array.dense(dtype, shape, order), fn, stretched)


def _checked_exponent(rec: Recorder, exponent: Operand, dtype: DType) -> Operand:
    if dtype.kind == "i":
        valid = apply(rec, np.greater_equal, [exponent, 0])
        valid = rec.call(np.all, valid) if is_array(valid) else valid
        rec.check(valid, "an integer has a negative power")
    elif dtype.kind == "f" and is_dynamic(exponent) and not is_array(exponent):
        # NumPy takes a square root for 0.5, which differs at -0.0 and -inf.
        half: np.generic = dtype.type(0.5)
        is_half = rec.map(_BOOLEAN, np.equal, [exponent, half])
        if facts.guard_of(is_half) is not None and facts.constant(rec, is_half, "an exponent"):
            return half
    return exponent


def apply(
    rec: Recorder, fn: np.ufunc, args: Sequence[Any], dtype: Any = None, scalar: bool = False
) -> Operand:
    """Call a ufunc of one output."""
    operands = uncast = [_operand(rec, arg) for arg in args]
    loop = _comparison_loop(rec, operands) if fn in COMPARISONS and dtype is None else None
    loop = loop or _loop(fn, operands, dtype)
    if fn in (np.logical_and, np.logical_or, np.logical_xor):
        operands = [numbers.truth(rec, x) if type_of(x) == INT else x for x in operands]
    operands = [_cast(rec, x, kind) for x, kind in zip(operands, loop, strict=False)]
    if not any(map(is_dynamic, operands)):
        try:
            with np.errstate(all="raise", under="ignore"):
                folded: np.generic = fn(*operands)
            return folded
        except (ArithmeticError, ValueError):
            raise Unsupported(Reason.NUMPY, "a constant that warns") from None
    if fn is np.power:
        operands[1] = _checked_exponent(rec, operands[1], loop[-1])
    if scalar and loop[-1].kind in "iu":
        _signal_overflow(rec, fn, operands, loop[-1])
    return combine(rec, fn, operands, loop[-1], uncast, scalar=scalar)


def _signal_overflow(rec: Recorder, fn: np.ufunc, operands: list[Operand], dtype: DType) -> None:
    """NumPy's integer scalars warn when they wrap, where its arrays do not."""
    if fn in OVERFLOW_TESTS:
        wraps = rec.map(BOOL, OVERFLOW_TESTS[fn], operands)
    elif fn is np.negative or (fn is np.absolute and dtype.kind == "i"):
        wraps = rec.map(BOOL, Fn.SUBTRACT_OVERFLOWS, [dtype.type(0), *operands])
    else:
        return
    rec.emit(Op.WARN, [wraps])


@intrinsic
def call_ufunc(
    rec: Recorder, fn: Any, /, *args: Any, out: Any = None, where: Any = True, dtype: Any = None
) -> Any:
    if fn is None:
        raise Unsupported(Reason.NUMPY, "this function")
    if fn is np.divmod and len(args) == 2 and out is None and where is True:
        return apply(rec, np.floor_divide, args, dtype), apply(rec, np.remainder, args, dtype)
    if len(args) == fn.nin + 1 and out is None:
        args, out = args[:-1], args[-1]
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if fn.nout != 1 or fn.signature or len(args) != fn.nin or (out is None and where is not True):
        raise Unsupported(Reason.NUMPY, f"this call of {fn.__name__}")
    if out is None:
        return apply(rec, fn, args, dtype)
    if where is True:
        return store_result(rec, out, apply(rec, fn, args, dtype))
    mask = _operand(rec, where)
    if type_of(mask).dtype != bool:
        raise Unsupported(Reason.NUMPY, "a mask that is not boolean")
    operands = [_operand(rec, arg) for arg in args]
    loop = _loop(fn, operands, dtype)
    operands = [
        select(rec, mask, _cast(rec, x, filler.dtype), filler)
        for x, filler in zip(operands, _fillers(fn, loop[:-1]), strict=True)
    ]
    return store_result(rec, out, apply(rec, fn, operands, dtype), mask)


def _fillers(fn: np.ufunc, dtypes: Sequence[DType]) -> list[Any]:
    """Operands for the elements that `where=` skips, chosen so that `fn` does not warn."""
    for real, other in ((np.nan, 1), (1, 0.5)):
        fillers = [x.type({"f": real, "c": other}.get(x.kind, 1)) for x in dtypes]
        with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
            fn(*fillers)
            return fillers
    raise Unsupported(Reason.NUMPY, f"{fn.__name__} under a mask")


@intrinsic
def store_result(rec: Recorder, out: Any, result: Operand, mask: Operand | None = None) -> Any:
    """Deliver a result as `out=` does."""
    kind = views.need_array(out).type
    if not np.can_cast(type_of(result).dtype, kind.dtype, "same_kind"):
        raise ProgramRaises("the result cannot be cast to the output's dtype")
    if len(shape_of(result)) > kind.ndim:
        raise ProgramRaises("the result does not fit the output")
    stores.assign(rec, out, creation.converted(rec, result, kind.dtype), mask)
    return out


def _one(operand: Operand) -> Any:
    kind = type_of(operand)
    if is_array(operand):
        return np.ones(min(kind.ndim, 1) * (1,), kind.dtype)
    return kind.cls(1) if is_dynamic(operand) else operand


def _ask(function: Any, args: Sequence[Operand]) -> Any:
    """Apply the operator to stand-ins, to learn the type that NumPy gives its result."""
    try:
        with np.errstate(all="ignore"):
            return function(*map(_one, args))
    except (TypeError, ValueError, ArithmeticError):
        raise ProgramRaises("an operator rejects its operands") from None


def _shortcut(rec: Recorder, base: Value, exponent: Any) -> np.ufunc | None:
    """The ufunc that NumPy's `**` calls in place of `np.power`, where their results differ."""
    if not is_numeric(exponent) or not _is_weak(exponent):
        return None
    kind = "e" if base.type.dtype == np.float16 else base.type.dtype.kind
    special, fn = _SHORTCUTS.get((kind, type_of(exponent).cls), (None, None))
    if fn is None or not is_dynamic(exponent):
        return fn if exponent == special else None
    differs = numbers.binary(rec, np.not_equal, exponent, special)
    if is_dynamic(differs) and facts.guard_of(differs) is None:
        rec.check(differs, f"`**` calls {fn.__name__}")
        return None
    return None if facts.constant(rec, differs, "an exponent") else fn


def operate(rec: Recorder, function: Any, args: Sequence[Any]) -> Any:
    """Apply one of `OPERATORS`, or its augmented form, to numbers and arrays."""
    if function is operator.imatmul and is_array(args[0]):
        if len(shape_of(other := _operand(rec, args[1]))) < 2:
            raise ProgramRaises("`@=` needs a matrix on its right")
        return rec.call(np.matmul, args[0], other, out=args[0])
    if function in IN_PLACE:
        result = operate(rec, IN_PLACE[function], args)
        return store_result(rec, args[0], result) if is_array(args[0]) else result
    fn = OPERATORS[function]
    if fn is np.matmul:
        return rec.call(fn, *(_operand(rec, x) if type(x) in (list, tuple) else x for x in args))
    if fn is np.power and is_array(args[0]) and (shortcut := _shortcut(rec, *args)):
        return apply(rec, shortcut, args[:1])
    if any(map(is_array, args)):
        result = apply(rec, fn, args)
        # Older versions of NumPy have more shortcuts, which may give another dtype.
        has_shortcuts = fn is np.power and all(map(is_numeric, args))
        if has_shortcuts and _ask(function, args).dtype != type_of(result).dtype:
            raise Unsupported(Reason.NUMPY, "this power")
        return result
    if not all(type_of(arg).weak for arg in args):
        # Python's complex takes a NumPy float for a float, and answers for itself.
        if type_of(args[0]).cls is not complex or not type_of(_ask(function, args)).weak:
            return apply(rec, fn, args, scalar=_is_scalar_arithmetic(args))
        args = [numbers.to_python(rec, arg) for arg in args]
    return (numbers.unary if len(args) == 1 else numbers.binary)(rec, fn, *args)


def _is_scalar_arithmetic(args: Sequence[Operand]) -> bool:
    """Whether an operator uses a NumPy scalar's own arithmetic, and not the ufunc.

    The first NumPy scalar among the operands decides, and `np.bool` always uses the ufunc. NumPy
    also uses the ufunc to promote to a dtype that neither operand has. That matters only for
    complex numbers, whose warnings then differ.
    """
    dtypes = [kind.dtype for kind in map(type_of, args) if not kind.weak]
    promoted = result_dtype(args)
    return dtypes[0].kind != "b" and (promoted.kind != "c" or promoted in dtypes)


def result_dtype(operands: Sequence[Operand]) -> DType:
    models = [type_of(x).cls(0) if _is_weak(x) else type_of(x).dtype for x in operands]
    return DTYPES[np.result_type(*models).type]


def _is_weak(operand: Operand) -> bool:
    return bool(getattr(type_of(operand), "weak", False))


def select(rec: Recorder, condition: Operand, yes: Operand, no: Operand) -> Operand:
    dtype = result_dtype([yes, no])
    operands = [creation.converted(rec, condition, BOOL.dtype)]
    operands += [_cast(rec, x, dtype) for x in (yes, no)]
    return combine(rec, Fn.WHERE, operands, dtype, [condition, yes, no])


@primitive(np.where)
def where(rec: Recorder, condition: Any, *options: Any) -> Any:
    if not options:
        return rec.call(np.nonzero, _operand(rec, condition))
    if len(options) != 2:
        raise ProgramRaises("where needs both options or neither")
    return creation.asarray(rec, select(rec, *(_operand(rec, x) for x in (condition, *options))))


@primitive(np.clip)
def clip_function(
    rec: Recorder,
    a: Any,
    a_min: Any = ...,
    a_max: Any = ...,
    out: Any = None,
    *,
    min: Any = ...,
    max: Any = ...,
) -> Any:
    if a_min is ... and a_max is ... and _CLIP_IS_LENIENT:
        return clip(rec, a, None if min is ... else min, None if max is ... else max, out)
    if a_min is ... or a_max is ... or min is not ... or max is not ...:
        raise Unsupported(Reason.NUMPY, "a call with these arguments")
    return clip(rec, a, a_min, a_max, out)


@primitive((np.ndarray, "clip"))
def clip(rec: Recorder, a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a = _operand(rec, a)
    dtype = type_of(a).dtype
    a = creation.converted(rec, a, dtype)
    low, high = min, max
    if low is None and high is None and not _CLIP_IS_LENIENT:
        raise ProgramRaises("clip is given no bound")
    if dtype.kind in "iu" and _CLIP_IS_LENIENT:
        least, most = integer_range(dtype)
        if type_of(low) == INT and facts.assumed(rec, least - low):
            low = None
        if type_of(high) == INT and facts.assumed(rec, high - most):
            high = None
    if low is None or high is None:
        limits = [limit for limit in (low, high) if limit is not None]
        fn = np.positive if not limits else np.minimum if low is None else np.maximum
        return call_ufunc(rec, fn, a, *limits, out=out)
    return call_ufunc(rec, CLIP, a, low, high, out=out)


def component(rec: Recorder, operand: Operand, name: str) -> Operand:
    """`.real` or `.imag`."""
    kind = type_of(operand)
    if kind.dtype.kind == "c":
        if is_array(operand):
            return views.part(rec, operand, Fn(name))
        half = FLOAT if kind.weak else Scalar(np.finfo(kind.dtype).dtype)
        return rec.map(half, Fn(name), [operand])
    if kind == BOOL or (name == "imag" and is_array(operand)):
        raise Unsupported(Reason.NUMPY, f".{name} of this type")
    return operand if name == "real" else kind.cls(0)
