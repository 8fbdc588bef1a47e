"""What guards ask of the objects of NumPy and SciPy whose methods are compiled."""

from __future__ import annotations

from typing import Any

from tracejit.frontend.model.examples import GLOBAL_RNGS
from tracejit.ir.originals import np


def has_support(distribution: Any, low: float, high: float | None) -> bool:
    """Whether a distribution has these ends, and gives NaN for parameters that are not valid."""
    bad = distribution.badvalue
    return bool(distribution.a == low and (high is None or distribution.b == high) and bad != bad)


def is_unseeded(distribution: Any) -> bool:
    """Whether a distribution, and any that is frozen from it, draws from `np.random`."""
    is_global = distribution._random_state is GLOBAL_RNGS[1]
    return is_global and distribution._ctor_param.get("seed") is None


def vectorize_options(vectorized: Any) -> tuple[Any, ...]:
    """The `otypes`, `excluded`, `cache` and `signature` of an `np.vectorize`, as constants."""
    otypes, excluded = vectorized.otypes, vectorized.excluded
    if otypes is not None and type(otypes) is not str:
        otypes = "".join([np.dtype(otype).char for otype in otypes])
    excluded = tuple(sorted(excluded, key=repr)) if excluded else ()
    return otypes, excluded, bool(vectorized.cache), vectorized.signature
