"""The ops of a backward pass in which zero wins over infinity and NaN.

A gradient of zero means "this value was discarded", so it has to stay zero whatever the value
held. A derivative of zero likewise cancels the infinite slope of a square root, which gives a
norm the gradient zero at zero. These definitions are the evaluator's; kernels inline the same.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.ops import Fn
from tracejit.ir.originals import np


def strong_multiply(a: Any, b: Any) -> Any:
    """`a * b`, but zero where either is."""
    with np.errstate(all="ignore"):
        product = np.multiply(a, b)
    return _mended(product, a, b)


def strong_divide(a: Any, b: Any) -> Any:
    """`a / b`, but zero where `a` is. A division by zero gives infinity and does not warn."""
    with np.errstate(all="ignore"):
        quotient = np.divide(a, b)
    return _mended(quotient, a, a)


def strong_matmul(a: Any, b: Any) -> Any:
    """`a @ b`, but a whole column of zeros in `a` wins over its row of `b`, and the reverse.

    A NaN in a forward product spoils a whole row or column of it. So where that was discarded,
    the gradient is zero along the whole line.
    """
    with np.errstate(all="ignore"):
        product = np.matmul(a, b)
        if not np.isnan(product).any():
            return product
        is_used = (a != 0).any(axis=-2) & (b != 0).any(axis=-1)
        return np.matmul(np.where(is_used[..., None, :], a, 0), np.where(is_used[..., None], b, 0))


def _mended(result: Any, a: Any, b: Any) -> Any:
    if not np.isnan(result).any():
        return result
    return np.where((a == 0) | (b == 0), result.dtype.type(0), result)[()]


#: The function for each `fn` of a node.
OPS = {Fn.STRONG_MULTIPLY: strong_multiply, Fn.STRONG_DIVIDE: strong_divide}
