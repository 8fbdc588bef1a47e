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
    #: The flags that complex operands may raise besides `float_flags`.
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


class Spec:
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

# In a rule, `g` is the cotangent of the result `y`. See `derivatives.py`.
# fmt: off
ELEMENTS: dict[np.ufunc | Fn, Spec] = {
    np.add: Spec(ARITHMETIC, d.same, d.same, identity=0, masks=_ALL),
    np.subtract: Spec(ARITHMETIC, d.same, d.negated, masks=_ALL),
    np.multiply: Spec(ARITHMETIC, *d.PRODUCT, identity=1, masks=_ALL),
    np.square: Spec(ARITHMETIC, lambda g, y, x: times(g, 2 * x), masks=_ALL),
    np.deg2rad: Spec(ARITHMETIC, d.scaled(math.pi / 180)),
    np.radians: Spec(ARITHMETIC, d.scaled(math.pi / 180)),
    np.rad2deg: Spec(ARITHMETIC, d.scaled(180 / math.pi)),
    np.degrees: Spec(ARITHMETIC, d.scaled(180 / math.pi)),
    np.divide: Spec(DIVISION, *d.QUOTIENT, masks="f"),
    np.reciprocal: Spec(RECIPROCAL, lambda g, y, x: -times(times(g, y), y)),
    np.floor_divide: Spec(DIVISION, is_step=True),
    np.remainder: Spec(DIVISION, d.same, d.modulus),
    np.fmod: Spec(DIVISION, d.same, d.modulus, python=math.fmod),
    Fn.STRONG_MULTIPLY: Spec(ARITHMETIC, *d.PRODUCT),
    Fn.STRONG_DIVIDE: Spec(DIVISION, *d.QUOTIENT),
    Fn.PYTHON_DIVIDE: Spec(FUNCTION, *d.QUOTIENT),

    np.negative: Spec(EXACT, d.negated, masks=_ALL),
    np.positive: Spec(EXACT, d.same),
    np.conjugate: Spec(EXACT, lambda g, y, x: np.conjugate(g)),
    np.absolute: Spec(MAGNITUDE, d.magnitude, masks=_REAL),
    np.fabs: Spec(EXACT, d.magnitude, python=math.fabs),
    np.copysign: Spec(EXACT, d.copied_sign, None, python=math.copysign),
    np.sign: Spec(EXACT, is_step=True),
    np.floor: Spec(EXACT, is_step=True, python=math.floor),
    np.ceil: Spec(EXACT, is_step=True, python=math.ceil),
    np.trunc: Spec(EXACT, is_step=True, python=math.trunc),
    np.rint: Spec(EXACT, is_step=True, python=round),
    np.heaviside: Spec(FUNCTION, None, lambda g, y, a, b: np.where(a == 0, g, 0)),
    np.nextafter: Spec(FUNCTION, d.same, None),
    np.spacing: Spec(FUNCTION, is_step=True),

    np.maximum: Spec(EXACT, *d.LARGER, identity=-math.inf, masks=_REAL),
    np.minimum: Spec(EXACT, *d.SMALLER, identity=math.inf, masks=_REAL),
    np.fmax: Spec(EXACT, *d.EITHER, identity=-math.inf),
    np.fmin: Spec(EXACT, *d.EITHER, identity=math.inf),
    Fn.ARGMAX: Spec(EXACT, identity=-math.inf),
    Fn.ARGMIN: Spec(EXACT, identity=math.inf),
    CLIP: Spec(EXACT, *d.CLIPPED, masks=_REAL),
    Fn.WHERE: Spec(EXACT, *d.SELECTED, masks="biu"),
    Fn.CAST: Spec(EXACT, masks=_REAL),  # Its flags and its derivative depend on the two dtypes.

    np.sqrt: Spec(ROOT, lambda g, y, x: over(g, 2 * y), masks="f", python=math.sqrt),
    np.cbrt: Spec(FUNCTION, lambda g, y, x: over(g, 3 * y * y), python=math.cbrt),
    np.hypot: Spec(FUNCTION, *d.HYPOTENUSE, python=math.hypot),
    np.power: Spec(FUNCTION, d.base, d.exponent, masks="f", python=math.pow),
    np.float_power: Spec(FUNCTION, d.base, d.exponent),
    np.exp: Spec(FUNCTION, lambda g, y, x: times(g, y), masks="f", python=math.exp),
    np.exp2: Spec(FUNCTION, lambda g, y, x: times(g, y * LN2), python=math.exp2),
    np.expm1: Spec(FUNCTION, d.expm1, python=math.expm1),
    np.log: Spec(FUNCTION, lambda g, y, x: over(g, x), masks="f"),
    np.log2: Spec(FUNCTION, lambda g, y, x: over(g, x * LN2), python=math.log2),
    np.log10: Spec(FUNCTION, lambda g, y, x: over(g / LN10, x), masks="f", python=math.log10),
    np.log1p: Spec(FUNCTION, lambda g, y, x: over(g, 1 + x), masks="f", python=math.log1p),
    np.logaddexp: Spec(FUNCTION, *d.log_sum(np.exp)),
    np.logaddexp2: Spec(FUNCTION, *d.log_sum(np.exp2)),
    Fn.LIBM_LOG: Spec(FUNCTION),
    Fn.LIBM_ERF: Spec(FUNCTION, python=math.erf),
    Fn.LIBM_ERFC: Spec(FUNCTION, python=math.erfc),
    Fn.LIBM_REMAINDER: Spec(FUNCTION),
    Fn.LIBM_FMA: Spec(FUNCTION),
    Fn.GAMMA: Spec(FUNCTION, python=math.gamma),
    Fn.LGAMMA: Spec(FUNCTION, python=math.lgamma),

    np.sin: Spec(FUNCTION, lambda g, y, x: times(g, np.cos(x)), masks="f", python=math.sin),
    np.cos: Spec(FUNCTION, lambda g, y, x: -times(g, np.sin(x)), masks="f", python=math.cos),
    np.tan: Spec(FUNCTION, lambda g, y, x: times(g, 1 + y * y), python=math.tan),
    np.arcsin: Spec(FUNCTION, d.arcsin, python=math.asin),
    np.arccos: Spec(FUNCTION, lambda g, y, x: -d.arcsin(g, y, x), python=math.acos),
    np.arctan: Spec(FUNCTION, d.arctan, python=math.atan),
    np.arctan2: Spec(FUNCTION, *d.ANGLE, python=math.atan2),
    np.sinh: Spec(FUNCTION, lambda g, y, x: times(g, np.cosh(x)), python=math.sinh),
    np.cosh: Spec(FUNCTION, lambda g, y, x: times(g, np.sinh(x)), python=math.cosh),
    np.tanh: Spec(FUNCTION, lambda g, y, x: times(g, 1 - y * y), masks="f", python=math.tanh),
    np.arcsinh: Spec(FUNCTION, lambda g, y, x: over(g, np.hypot(x, 1)), python=math.asinh),
    np.arccosh: Spec(FUNCTION, d.arccosh, python=math.acosh),
    np.arctanh: Spec(FUNCTION, lambda g, y, x: over(g, (1 - x) * (1 + x)), python=math.atanh),

    np.equal: Spec(EXACT, masks=_ALL),
    np.not_equal: Spec(EXACT, masks=_ALL),
    np.less: Spec(ORDERING, masks=_REAL),
    np.less_equal: Spec(ORDERING, masks=_REAL),
    np.greater: Spec(ORDERING, masks=_REAL),
    np.greater_equal: Spec(ORDERING, masks=_REAL),
    np.isnan: Spec(EXACT, python=math.isnan),
    np.isinf: Spec(EXACT, python=math.isinf),
    np.isfinite: Spec(EXACT, python=math.isfinite),
    np.signbit: Spec(EXACT),

    np.logical_and: Spec(EXACT, identity=True),
    np.logical_or: Spec(EXACT, identity=False),
    np.logical_xor: Spec(EXACT, identity=False),
    np.logical_not: Spec(EXACT, masks="biu"),
    np.bitwise_and: Spec(EXACT, identity=-1, masks="biu"),
    np.bitwise_or: Spec(EXACT, identity=0, masks="biu"),
    np.bitwise_xor: Spec(EXACT, identity=0, masks="biu"),
    np.invert: Spec(EXACT, masks="biu"),
    np.left_shift: Spec(EXACT),
    np.right_shift: Spec(EXACT),
    np.bitwise_count: Spec(FUNCTION),

    Fn.REAL: Spec(EXACT),
    Fn.IMAG: Spec(EXACT),
    Fn.COMPLEX: Spec(EXACT),
    Fn.ADD_OVERFLOWS: Spec(EXACT),
    Fn.SUBTRACT_OVERFLOWS: Spec(EXACT),
    Fn.MULTIPLY_OVERFLOWS: Spec(EXACT),
    Fn.WITHIN: Spec(EXACT),
    Fn.CLAMP: Spec(EXACT),
    Fn.TASK_COUNT: Spec(FUNCTION),
    Fn.SHARE: Spec(FUNCTION),
}
# fmt: on
_UNLISTED = Spec(FUNCTION)

#: The C library's functions, by name.
FROM_LIBM = {fn: fn.removeprefix("libm.") for fn in Fn if fn.startswith("libm.")}
#: The ops for which a vector has to call a function lane by lane.
BY_LANE = frozenset({*FROM_LIBM, Fn.GAMMA, Fn.LGAMMA})
#: For an operation on integers, the op that tests it for overflow.
OVERFLOW_TESTS: dict[np.ufunc, Fn] = {
    np.add: Fn.ADD_OVERFLOWS,
    np.subtract: Fn.SUBTRACT_OVERFLOWS,
    np.multiply: Fn.MULTIPLY_OVERFLOWS,
}


def row_of(fn: np.ufunc | Fn) -> Spec:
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
    if node.op is Op.WARN:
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
    """Whether the node is arithmetic on Python's numbers, and so does not warn."""
    return node.op is Op.MAP and getattr(node.result.type, "weak", False) and not node.reported


def may_warn(node: Node) -> bool:
    return bool(flags_of(node)) and not is_python(node)
