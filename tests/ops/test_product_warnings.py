"""A product warns of an overflow only if the installed NumPy's does."""

import warnings

import numpy as np
import pytest

import tracejit

PRODUCTS = {
    "dot of vectors": lambda m, out: np.dot(m[0], m[1]),
    "dot with a vector": lambda m, out: m.dot(m[0]),
    "dot of matrices": lambda m, out: np.dot(m, m),
    "dot with an output": lambda m, out: np.dot(m, m, out=out),
    "inner": lambda m, out: np.inner(m, m),
    "tensordot": lambda m, out: np.tensordot(m, m),
    "vdot": lambda m, out: np.vdot(m, m),
    "einsum": lambda m, out: np.einsum("ij,jk", m, m),
    "norm": lambda m, out: np.linalg.norm(m),
    "norm of rows": lambda m, out: np.linalg.norm(m, axis=1),
    "matmul": lambda m, out: m @ m,
}


def outcome(function, value):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(np.full((3, 3), value), np.zeros((3, 3)))
    return result.tolist(), {str(x.message).partition(" encountered")[0] for x in caught}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_warns_as_numpy_does(name):
    def plain(m, out):
        return PRODUCTS[name](m + 1.0, out)  # The sum could take the blame for a stray flag.

    jitted = tracejit.jit(plain)
    for value in 3.0, 3.0, 1e200:
        assert outcome(jitted, value) == outcome(plain, value)
