"""The functions of `scipy.special` that are written in Python."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import decline, fixed, numeric, stretched
from tracejit.ops.scipy_library.steps import choose, need_our_formulas
from tracejit.ops.table import composite_by_name


def _scores(a: Any) -> Any:
    a = numeric(a)
    if a.ndim == 0 or (a.dtype.char not in "fd" and a.dtype != np.int64):
        decline()
    return a


def _reduced(kept: Any, axis: Any, keepdims: Any) -> Any:
    if fixed(keepdims):
        return kept
    result = np.squeeze(kept, axis) if axis is not None else kept[(0,) * kept.ndim]
    return result[()] if result.ndim == 0 and axis is not None else result


@composite_by_name("scipy.special", "logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    """The largest terms are kept out of the sum, so that `log1p` loses nothing of the others."""
    need_our_formulas()
    a = _scores(a)
    a = a.astype(np.float64) if a.dtype.kind == "i" else a
    if b is not None:
        return _reduced(_weighted_logsumexp(a, axis, numeric(b)), axis, keepdims)
    top = a.max(axis, keepdims=True)
    is_finite = np.isfinite(top)
    gaps = a - choose(is_finite, top, np.nan)
    ties = (gaps == 0).sum(axis, a.dtype, keepdims=True)
    rest = choose(gaps == 0, 0.0, np.exp(gaps)).sum(axis, keepdims=True)
    ties = choose(is_finite, ties, 1.0)
    found = np.log1p(rest / ties) + np.log(ties) + top
    return _reduced(choose(is_finite, found, top), axis, keepdims)


def _weighted_logsumexp(a: Any, axis: Any, b: Any) -> Any:
    if b.dtype != a.dtype:
        decline()
    a, b = stretched(a, b)
    a = choose(b == 0, -np.inf, a)
    top = a.max(axis, keepdims=True)
    assert np.isfinite(top).all() & ((b >= 0) & (b < np.inf)).all()
    ties = choose(a == top, b, 0.0).sum(axis, keepdims=True)
    rest = choose(a == top, 0.0, b * np.exp(a - top)).sum(axis, keepdims=True)
    return np.log1p(rest / ties) + np.log(ties) + top


@composite_by_name("scipy.special", "softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = _scores(x)
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


@composite_by_name("scipy.special", "log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _scores(x)
    top = x.max(axis, keepdims=True)
    shifted = x - choose(np.isfinite(top), top, 0)
    total = np.exp(shifted).sum(axis, keepdims=True)
    return shifted - choose(total == 0, -np.inf, np.log(choose(total == 0, 1.0, total)))
