"""The rules for complex operands.

A complex number counts as a pair of reals. Its tangent is `dx + 1j * dy`, and so is its adjoint.
So reverse mode multiplies by the conjugate of a slope, which is the slope at the conjugate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.ops import Fn
from tracejit.ir.originals import np
from tracejit.numpy_internals import LINALG
from tracejit.ops.derivatives.steps import flipped
from tracejit.ops.table import TANGENTS

#: The rules of these ops hold for complex numbers as they stand.
LIKE_REAL = frozenset({
    np.add, np.subtract, np.multiply, np.divide, np.negative, np.positive, np.square, np.reciprocal,
    np.conjugate, np.sqrt, np.exp, np.exp2, np.log, np.log2, np.log10, np.log1p, np.sin, np.cos,
    np.tan, np.sinh, np.cosh, np.tanh, np.matmul, Fn.CAST, Fn.REAL, Fn.WHERE, Fn.PYTHON_DIVIDE,
    LINALG["solve"], LINALG["solve1"], LINALG["inv"],
})  # fmt: skip


def _magnitude(d: Any, y: Any, z: Any) -> Any:
    length = np.where(y == 0, np.inf, y)
    return d.real * (z.real / length) + d.imag * (z.imag / length)


def _base(d: Any, y: Any, z: Any, p: Any) -> Any:
    return d * (p * np.power(z, np.where(p == 0, 1, p - 1)))


def _exponent(d: Any, y: Any, z: Any, p: Any) -> Any:
    return d * (y * np.log(np.where(z == 0, 1, z)))


RULES: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.absolute: (_magnitude,),
    np.power: (_base, _exponent),
    np.expm1: (lambda d, y, z: d * np.exp(z),),
    Fn.IMAG: (lambda d, y, z: (d * -1j).real,),
    LINALG["det"]: (lambda d, y, a: y * (flipped(np.linalg.inv(a)) * d).sum((-2, -1)),),
}
TANGENTS[Fn.COMPLEX] = (lambda d, y, a, b: d + 0j, lambda d, y, a, b: d * 1j)
