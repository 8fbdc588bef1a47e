"""The derivatives of routines, each written once for forward and reverse mode.

A routine has a rule for each operand, or None where it has no derivative. A rule takes that
operand's tangent `d`, the result `y` and all the operands, and gives its share of the result's
tangent. For a node with several results, `y` is a tuple, and so is what the rule gives.

A rule must be linear in `d`, and must not test it. Forward mode applies the rule, and reverse mode
its transpose (`autodiff/common/linear.py`). It may use whatever has a derivative itself, but may
apply to `d` only what does not lead back to the same rule. Matrices may come in stacks. Checks are
dropped, since the routine has already succeeded on these operands.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.numpy_internals import LINALG
from tracejit.ops.table import TANGENTS


def _flipped(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def inv(d: Any, y: Any, a: Any) -> Any:
    return -(y @ d @ y)


def cholesky(d: Any, y: Any, a: Any) -> Any:
    undo = np.linalg.inv(y)
    symmetric = np.tril(d) + _flipped(np.tril(d, -1))  # Only the lower triangle is read.
    inner = undo @ symmetric @ _flipped(undo)
    return y @ (0.5 * (np.tril(inner) + np.tril(inner, -1)))


TANGENTS[LINALG["inv"]] = (inv,)
TANGENTS[LINALG["cholesky_lo"]] = (cholesky,)
