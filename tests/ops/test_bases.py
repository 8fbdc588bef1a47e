"""A view that the driver makes has the `.base` that NumPy would give it."""

import numpy as np
import pytest

import tracejit

BLOCK = np.arange(48.0).reshape(2, 4, 6)
VECTORS = {
    "owner": BLOCK.flatten(),
    "backwards": BLOCK.flatten()[::-2],
    "of a Fortran array": np.asfortranarray(BLOCK)[1, 1],
    "of a permuted array": BLOCK.transpose(1, 0, 2).copy("K")[1, 1],
    "of other elements": np.zeros(6, "f8, f8")["f1"],
    "read-only": np.broadcast_to(BLOCK[0, 0], 6),
    "empty": np.zeros(0),
}


@pytest.mark.parametrize("name", VECTORS)
def test_a_reshaped_vector_keeps_its_base(name):
    def plain(x):
        return x.reshape(-1, 3), x.reshape(-1, 2).T[::-1]

    jitted, x = tracejit.jit(plain, hot=0, strict=True), VECTORS[name]
    for got, want in zip(jitted(x), plain(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert got.base is want.base
        assert got.flags.writeable == want.flags.writeable
    assert jitted.stats().trace_runs == 1
