"""Calls that are slow in Python count for much, so that a loop around them gets hot in time."""

import numpy as np
import pytest

from tracejit.frontend.bytecode.translate import listing
from tracejit.runtime.regions import work

pytestmark = pytest.mark.no_jit_here("it only estimates")


def estimate(source, **namespace):
    namespace |= {"np": np, "x": np.ones(10_000), "f": np.vectorize(abs)}
    code = eval(f"lambda: {source}").__code__
    return work.estimate(code, range(len(listing(code).instructions)), {}, namespace)


@pytest.mark.parametrize("source", ["f(x)", "np.vectorize(abs)(x)", "np.apply_along_axis(f, 0, x)"])
def test_a_call_for_each_element_outweighs_a_ufunc(source):
    assert estimate(source) > 5 * estimate("np.sqrt(x)")


def test_scipys_objects_count_for_more_than_an_array():
    stats, sparse = (pytest.importorskip(f"scipy.{name}") for name in ("stats", "sparse"))
    assert estimate("norm.cdf(0.5)", norm=stats.norm) > 5 * estimate("np.sqrt(0.5)")
    matrix = sparse.csr_array(np.ones((10, 10_000)))
    assert estimate("a @ x", a=matrix) > 5 * estimate("x @ x")
