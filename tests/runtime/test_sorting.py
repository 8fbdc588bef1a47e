"""The native argsort gives NumPy's order, ties included, or leaves the call to NumPy."""

import numpy as np
import pytest

import tracejit
from tracejit.backend import ranking

RNG = np.random.default_rng(0)
N = 40_000
NORMAL = RNG.normal(size=N)
EXTREMES = [-np.inf, np.inf, 5e-324, -5e-324, 1e308, 0.0]
DISTINCT = {
    "normal": NORMAL,
    "negative": -np.exp(30 * NORMAL),
    "extremes": RNG.permutation(np.append(NORMAL, EXTREMES)),
    "strided": RNG.random((N, 3))[::-1, 1],
    "float32": RNG.permutation(N).astype(np.float32) - 99,
    "int32": RNG.permutation(N).astype(np.int32) - N // 2,
    "int64": RNG.integers(-(2**63), 2**63 - 1, N),
    "uint64": RNG.integers(0, 2**64 - 1, N, np.uint64),
    "three digits": RNG.random(600_000),
}
TIED = {
    "labels": RNG.integers(-3, 90, N),
    "rounded": NORMAL.round(2).astype(np.float32),
    "one pair": np.append(NORMAL, NORMAL[7]),
    "both zeros": np.concatenate([[0.0], NORMAL, [-0.0]]),
}
DECLINED = {
    "nan": np.append(NORMAL, np.nan),
    "sorted": np.sort(NORMAL),
    "clustered": np.append(1 + NORMAL * 1e-11, -1e300),
    "int16": RNG.integers(0, 999, N, np.int16),
    "complex": NORMAL * 1j,
}


@pytest.fixture
def ranked(monkeypatch):
    """Whether each try of the native sort gave a result."""
    results, argsort = [], ranking.argsort

    def noted(*args):
        results.append((order := argsort(*args)) is not None)
        return order

    monkeypatch.setattr(ranking, "argsort", noted)
    return results


def check(call, array, times=1):
    plain = eval(f"lambda a: {call}", {"np": np})
    jitted = tracejit.jit(plain, hot=0, strict=True)
    for _ in range(times):
        np.testing.assert_array_equal(jitted(array), plain(array), strict=True)


@pytest.mark.parametrize("name", DISTINCT)
def test_distinct_keys_are_ranked_natively(name, ranked):
    check("np.argsort(a)", DISTINCT[name])
    assert ranked == [True]


@pytest.mark.parametrize("name", TIED)
def test_ties_are_left_to_numpy_unless_the_sort_is_stable(name, ranked):
    for call in "a.argsort()", "a.argsort(kind='stable')", "np.argsort(a, stable=True)":
        check(call, TIED[name])
    assert ranked == [False, True, True]


@pytest.mark.parametrize("name", DECLINED)
def test_other_keys_are_left_to_numpy_and_seldom_tried_again(name, ranked):
    check("np.argsort(a, kind='stable')", DECLINED[name], times=12)
    assert ranked == [False, False]


def test_an_unknown_kind_is_numpys_error(ranked):
    with pytest.raises(ValueError, match="kind"):
        tracejit.jit(lambda a: np.argsort(a, kind="x"), hot=0)(NORMAL)
    assert not ranked
