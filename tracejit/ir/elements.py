"""The element ops: one row for each, with all that the compiler knows of it but its machine code.

A ufunc with no row still compiles, through NumPy's own loop. It is taken to be slow and to raise
any flag, and has no derivative. To inline one, give it a row here and a lowering in
`backend/elements/`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.float_errors import DIVIDE, INVALID, OVERFLOW
from tracejit.ir import derivatives as d
from tracejit.ir.derivatives import LN2, LN10, Rule, over, times
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import math, np
from tracejit.ir.values import DType, integer_range, is_dynamic, type_of
from tracejit.numpy_internals import CLIP


class Speed(NamedTuple):
    """A class of ops that cost the same and may raise the same flags."""

    #: In simple vector instructions.
    cost: int
    float_flags: int
    integer_flags: int = 0
    #: Those that complex operands add to the floats'.
    complex_flags: int = 0


_ANY_FLAG = DIVIDE | OVERFLOW | INVALID
EXACT = Speed(1, 0)
ARITHMETIC = Speed(1, OVERFLOW | INVALID)
DIVISION = Speed(8, _ANY_FLAG, DIVIDE | OVERFLOW)
ROOT = Speed(8, INVALID)
FUNCTION = Speed(30, _ANY_FLAG)
ORDERING = EXACT._replace(complex_flags=INVALID)
MAGNITUDE = EXACT._replace(complex_flags=_ANY_FLAG)
RECIPROCAL = DIVISION._replace(integer_flags=_ANY_FLAG)  # NumPy casts 1.0 / x back.


class Row:
    """What is known of one element op. The derivative has a rule for each operand."""

    def __init__(
        self,
        speed: Speed,
        *derivative: Rule | None,
        is_step: bool = False,
        identity: float | None = None,
        masks: str = "",
        python: Callable[..., Any] | None = None,
    ) -> None:
        self.speed, self.derivative = speed, derivative
        #: The result is constant between steps, so no gradient passes.
        self.is_step = is_step
        #: Where a native reduction starts. An infinity stands for the end of a dtype's range.
        self.identity = identity
        #: The kinds of dtype for which `ops/masks.py` may run the op on elements that a mask
        #: skips. It must not warn there of any integer, or of a NaN.
        self.masks = masks
        #: The function on Python's floats that it also computes.
        self.python = python


_REAL, _ALL = "biuf", "biufc"

# In a rule, `g` is the gradient of the result `y`. See `derivatives.py`.
# fmt: off
ELEMENTS: dict[np.ufunc | Fn, Row] = {
    np.add: Row(ARITHMETIC, d.same, d.same, identity=0, masks=_ALL),
    np.subtract: Row(ARITHMETIC, d.same, d.negated, masks=_ALL),
    np.multiply: Row(ARITHMETIC, *d.PRODUCT, identity=1, masks=_ALL),
    np.square: Row(ARITHMETIC, lambda g, y, x: times(g, 2 * x), masks=_ALL),
    np.deg2rad: Row(ARITHMETIC, d.scaled(math.pi / 180)),
    np.radians: Row(ARITHMETIC, d.scaled(math.pi / 180)),
    np.rad2deg: Row(ARITHMETIC, d.scaled(180 / math.pi)),
    np.degrees: Row(ARITHMETIC, d.scaled(180 / math.pi)),
    np.divide: Row(DIVISION, *d.QUOTIENT, masks="f"),
    np.reciprocal: Row(RECIPROCAL, lambda g, y, x: -times(times(g, y), y)),
    np.floor_divide: Row(DIVISION, is_step=True),
    np.remainder: Row(DIVISION, d.same, d.modulus),
    np.fmod: Row(DIVISION, d.same, d.modulus, python=math.fmod),
    Fn.STRONG_MULTIPLY: Row(ARITHMETIC, *d.PRODUCT),
    Fn.STRONG_DIVIDE: Row(DIVISION, *d.QUOTIENT),
    Fn.PYTHON_DIVIDE: Row(FUNCTION, *d.QUOTIENT),

    np.negative: Row(EXACT, d.negated, masks=_ALL),
    np.positive: Row(EXACT, d.same),
    np.conjugate: Row(EXACT, d.same),
    np.absolute: Row(MAGNITUDE, d.magnitude, masks=_REAL),
    np.fabs: Row(EXACT, d.magnitude, python=math.fabs),
    np.copysign: Row(EXACT, d.copied_sign, None, python=math.copysign),
    np.sign: Row(EXACT, is_step=True),
    np.floor: Row(EXACT, is_step=True, python=math.floor),
    np.ceil: Row(EXACT, is_step=True, python=math.ceil),
    np.trunc: Row(EXACT, is_step=True, python=math.trunc),
    np.rint: Row(EXACT, is_step=True, python=round),
    np.heaviside: Row(FUNCTION, None, lambda g, y, a, b: np.where(a == 0, g, 0)),
    np.nextafter: Row(FUNCTION, d.same, None),
    np.spacing: Row(FUNCTION, is_step=True),

    np.maximum: Row(EXACT, *d.LARGER, identity=-math.inf, masks=_REAL),
    np.minimum: Row(EXACT, *d.SMALLER, identity=math.inf, masks=_REAL),
    np.fmax: Row(EXACT, *d.EITHER, identity=-math.inf),
    np.fmin: Row(EXACT, *d.EITHER, identity=math.inf),
    Fn.ARGMAX: Row(EXACT, identity=-math.inf),
    Fn.ARGMIN: Row(EXACT, identity=math.inf),
    CLIP: Row(EXACT, *d.CLIPPED, masks=_REAL),
    Fn.WHERE: Row(EXACT, *d.SELECTED, masks="biu"),
    Fn.CAST: Row(EXACT, masks=_REAL),  # Its flags and its derivative depend on the two dtypes.

    np.sqrt: Row(ROOT, lambda g, y, x: over(g, 2 * y), masks="f", python=math.sqrt),
    np.cbrt: Row(FUNCTION, lambda g, y, x: over(g, 3 * y * y), python=math.cbrt),
    np.hypot: Row(FUNCTION, *d.HYPOTENUSE, python=math.hypot),
    np.power: Row(FUNCTION, d.base, d.exponent, masks="f", python=math.pow),
    np.float_power: Row(FUNCTION, d.base, d.exponent),
    np.exp: Row(FUNCTION, lambda g, y, x: times(g, y), masks="f", python=math.exp),
    np.exp2: Row(FUNCTION, lambda g, y, x: times(g, y * LN2), python=math.exp2),
    np.expm1: Row(FUNCTION, d.expm1, python=math.expm1),
    np.log: Row(FUNCTION, lambda g, y, x: over(g, x), masks="f"),
    np.log2: Row(FUNCTION, lambda g, y, x: over(g, x * LN2), python=math.log2),
    np.log10: Row(FUNCTION, lambda g, y, x: over(g / LN10, x), masks="f", python=math.log10),
    np.log1p: Row(FUNCTION, lambda g, y, x: over(g, 1 + x), masks="f", python=math.log1p),
    np.logaddexp: Row(FUNCTION, *d.log_sum(np.exp)),
    np.logaddexp2: Row(FUNCTION, *d.log_sum(np.exp2)),
    Fn.LIBM_LOG: Row(FUNCTION),
    Fn.LIBM_ERF: Row(FUNCTION, python=math.erf),
    Fn.LIBM_ERFC: Row(FUNCTION, python=math.erfc),

    np.sin: Row(FUNCTION, lambda g, y, x: times(g, np.cos(x)), masks="f", python=math.sin),
    np.cos: Row(FUNCTION, lambda g, y, x: -times(g, np.sin(x)), masks="f", python=math.cos),
    np.tan: Row(FUNCTION, lambda g, y, x: times(g, 1 + y * y), python=math.tan),
    np.arcsin: Row(FUNCTION, d.arcsin, python=math.asin),
    np.arccos: Row(FUNCTION, lambda g, y, x: -d.arcsin(g, y, x), python=math.acos),
    np.arctan: Row(FUNCTION, d.arctan, python=math.atan),
    np.arctan2: Row(FUNCTION, *d.ANGLE, python=math.atan2),
    np.sinh: Row(FUNCTION, lambda g, y, x: times(g, np.cosh(x)), python=math.sinh),
    np.cosh: Row(FUNCTION, lambda g, y, x: times(g, np.sinh(x)), python=math.cosh),
    np.tanh: Row(FUNCTION, lambda g, y, x: times(g, 1 - y * y), masks="f", python=math.tanh),
    np.arcsinh: Row(FUNCTION, lambda g, y, x: over(g, np.hypot(x, 1)), python=math.asinh),
    np.arccosh: Row(FUNCTION, d.arccosh, python=math.acosh),
    np.arctanh: Row(FUNCTION, lambda g, y, x: over(g, (1 - x) * (1 + x)), python=math.atanh),

    np.equal: Row(EXACT, masks=_ALL),
    np.not_equal: Row(EXACT, masks=_ALL),
    np.less: Row(ORDERING, masks=_REAL),
    np.less_equal: Row(ORDERING, masks=_REAL),
    np.greater: Row(ORDERING, masks=_REAL),
    np.greater_equal: Row(ORDERING, masks=_REAL),
    np.isnan: Row(EXACT, python=math.isnan),
    np.isinf: Row(EXACT, python=math.isinf),
    np.isfinite: Row(EXACT, python=math.isfinite),
    np.signbit: Row(EXACT),

    np.logical_and: Row(EXACT, identity=True),
    np.logical_or: Row(EXACT, identity=False),
    np.logical_xor: Row(EXACT, identity=False),
    np.logical_not: Row(EXACT, masks="biu"),
    np.bitwise_and: Row(EXACT, identity=-1, masks="biu"),
    np.bitwise_or: Row(EXACT, identity=0, masks="biu"),
    np.bitwise_xor: Row(EXACT, identity=0, masks="biu"),
    np.invert: Row(EXACT, masks="biu"),
    np.left_shift: Row(EXACT),
    np.right_shift: Row(EXACT),
    np.bitwise_count: Row(FUNCTION),

    Fn.REAL: Row(EXACT),
    Fn.IMAG: Row(EXACT),
    Fn.COMPLEX: Row(EXACT),
    Fn.ADD_OVERFLOWS: Row(EXACT),
    Fn.SUBTRACT_OVERFLOWS: Row(EXACT),
    Fn.MULTIPLY_OVERFLOWS: Row(EXACT),
    Fn.WITHIN: Row(EXACT),
    Fn.CLAMP: Row(EXACT),
    Fn.TASK_COUNT: Row(FUNCTION),
    Fn.SHARE: Row(FUNCTION),
}
# fmt: on
_UNLISTED = Row(FUNCTION)

#: The C library's functions, by name, which a vector has to call lane by lane.
FROM_LIBM = {Fn.LIBM_ERF: "erf", Fn.LIBM_ERFC: "erfc", Fn.LIBM_LOG: "log"}
#: For an operation on integers, the op that tests it for overflow.
OVERFLOW_TESTS: dict[np.ufunc, Fn] = {
    np.add: Fn.ADD_OVERFLOWS,
    np.subtract: Fn.SUBTRACT_OVERFLOWS,
    np.multiply: Fn.MULTIPLY_OVERFLOWS,
}


def row_of(fn: np.ufunc | Fn) -> Row:
    return ELEMENTS.get(fn, _UNLISTED)


def identity(fn: np.ufunc | Fn, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    start = ELEMENTS[fn].identity
    assert start is not None, fn
    if math.isinf(start) and dtype.kind != "f":
        return dtype.type(integer_range(dtype)[start > 0])
    return np.array(np.nan if fn in (np.fmin, np.fmax) else start).astype(dtype)[()]


def cost(node: Node) -> int:
    """What a MAP costs for each element, in simple vector instructions."""
    fn, first, last = node.fn, node.inputs[0], node.inputs[-1]
    is_complex = type_of(first).dtype.kind == "c"
    if is_complex and fn is np.absolute:
        return 20  # It is a hypot.
    is_product = fn is np.power and not is_dynamic(last) and last in (2, 3)
    return (2 if is_product else row_of(fn).speed.cost) * (3 if is_complex else 1)


def flags_of(node: Node) -> int:
    """The floating-point errors that a node may signal."""
    if node.op is Op.SIGNAL:
        return OVERFLOW
    if not node.op.computes or node.fn is None:
        return 0
    fn, source = node.fn, type_of(node.value if node.op is Op.ACCUMULATE else node.inputs[0]).dtype
    if fn is Fn.CAST:
        target = node.result.type.dtype
        narrows = source.kind in "fc" or (target.itemsize == 2 and target.kind == "f")
        safe = np.can_cast(source, target) or target.kind == "b" or not narrows
        return 0 if safe else INVALID if target.kind in "iu" else OVERFLOW
    speed = ARITHMETIC if fn is np.matmul else row_of(fn).speed
    if source.kind in "biu":
        return speed.integer_flags
    return speed.float_flags | (speed.complex_flags if source.kind == "c" else 0)


def has_a_domain(node: Node) -> bool:
    """Whether ordinary numbers can make a MAP signal, as zero does a division."""
    return bool(flags_of(node) & DIVIDE) or node.fn is np.sqrt


def is_python(node: Node) -> bool:
    """Whether the node is arithmetic on Python's numbers, which never warns."""
    return node.op is Op.MAP and getattr(node.result.type, "weak", False)


def may_warn(node: Node) -> bool:
    return bool(flags_of(node)) and not is_python(node)
