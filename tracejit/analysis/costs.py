"""What element ops cost, in simple vector instructions, and which can warn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.float_errors import DIVIDE, INVALID, OVERFLOW
from tracejit.ir.nodes import Node, Op, walk
from tracejit.ir.originals import np
from tracejit.ir.poly import product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import is_array, is_dynamic, type_of
from tracejit.numpy_internals import CLIP
from tracejit.openblas import THREADED_FROM

MEMORY = 2
GATHER = 12
#: What a scalar op costs, against one on a lane of a vector.
SCALAR_PENALTY = 6
#: A loop shorter than this is not worth vectorising where an outer one can be.
SHORT_LOOP = 16
#: An array with this many elements repays compiling on the first call.
_LARGE = 50_000
#: The trips that a loop is taken to make, where the example does not tell.
_WHILE_TRIPS, _UNKNOWN_TRIPS = 8, 32

_QUIET = frozenset({
    np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.negative,
    np.positive, np.absolute, np.fabs, np.copysign, np.sign, np.signbit, np.minimum, np.maximum,
    np.fmin, np.fmax, np.floor, np.ceil, np.trunc, np.rint, np.isnan, np.isinf, np.isfinite,
    np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.conjugate, np.invert,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift,
    "where", "real", "imag", "complex", "clamp", "within", "add_overflows", "subtract_overflows",
    "multiply_overflows", "argmin", "argmax",
})  # fmt: skip
_ARITHMETIC = frozenset(
    {np.add, np.subtract, np.multiply, np.square, np.deg2rad, np.rad2deg, np.radians, np.degrees}
) | {"strong_multiply"}
_DIVISIONS = frozenset(
    {np.divide, np.floor_divide, np.remainder, np.fmod, np.reciprocal, "strong_divide"}
)


def cost(node: Node) -> int:
    fn, dtype = node.fn, type_of(node.inputs[0]).dtype
    parts = 3 if dtype.kind == "c" else 1
    if fn in _QUIET or fn in _ARITHMETIC or fn == "cast" or fn is CLIP:
        return 20 if dtype.kind == "c" and fn is np.absolute else parts
    if fn is np.power and not is_dynamic(node.inputs[1]) and node.inputs[1] in (2, 3):
        return 2 * parts
    return (8 if fn in _DIVISIONS or fn is np.sqrt else 30) * parts


def likely_trips(loop: Node) -> int:
    count = loop.inputs[0]
    return _WHILE_TRIPS if count is None else estimate(count, _UNKNOWN_TRIPS)


def flags_of(node: Node) -> int:
    """The floating-point errors that a node may signal."""
    if node.op is Op.SIGNAL:
        return OVERFLOW
    if node.op not in (Op.MAP, Op.REDUCE, Op.SCATTER, Op.ROUTINE, Op.ACCUMULATE) or node.fn is None:
        return 0
    fn: Any = node.fn
    source = type_of(node.inputs[node.op is Op.ACCUMULATE]).dtype
    if fn == "cast":
        target = node.result.type.dtype
        narrows = source.kind in "fc" or (target.itemsize == 2 and target.kind == "f")
        safe = np.can_cast(source, target) or target.kind == "b" or not narrows
        return 0 if safe else INVALID if target.kind in "iu" else OVERFLOW
    if fn is CLIP or (fn in _QUIET and not (source.kind == "c" and fn is np.absolute)):
        return 0
    if source.kind in "biu":
        return DIVIDE | OVERFLOW if fn in _DIVISIONS else 0
    if fn in _ARITHMETIC or fn is np.matmul:
        return OVERFLOW | INVALID
    return INVALID if fn is np.sqrt else DIVIDE | OVERFLOW | INVALID


def has_a_domain(node: Node) -> bool:
    """Whether ordinary numbers can make a map signal, as zero does a division."""
    return bool(flags_of(node) & DIVIDE) or node.fn is np.sqrt


def is_python(node: Node) -> bool:
    """Whether it is arithmetic on Python's numbers, which never warns."""
    return node.op is Op.MAP and getattr(node.result.type, "weak", False)


def may_warn(node: Node) -> bool:
    return bool(flags_of(node)) and not is_python(node)


def is_large_product(node: Node) -> bool:
    """Whether it is a matrix product, or a LAPACK call, that OpenBLAS would share out."""
    if node.op is not Op.ROUTINE and not node.attrs.get("product"):
        return False
    first = node.inputs[0].type
    sizes = [*first.shape[-2:], *(node.result.type.shape[-1:] if node.op is Op.ROUTINE else ())]
    return (
        len(sizes) > 1 and first.dtype.char in "fdFD" and estimate(product(sizes)) >= THREADED_FROM
    )


def is_heavy(body: Sequence[Node]) -> bool:
    """Whether running it is likely to take long, compared with our overheads."""
    return any(
        node.op is Op.LOOP
        or any(is_array(x) and estimate(x.type.size) >= _LARGE for x in node.results)
        for node in walk(body)
    )
