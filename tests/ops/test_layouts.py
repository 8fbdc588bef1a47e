"""Results have NumPy's memory order and flags, for operands that are permuted or broadcast."""

import functools

import numpy as np
import pytest
from ops.comparison import accepted, faults

CALLS = """
    np.isclose(t, t) ## np.isclose(t[0], u[0], equal_nan=True) ## np.nancumsum(t, 1)
    np.nansum(t, 1) ## np.nanprod(t, -1) ## np.nanmean(t, 1) ## np.nanstd(t, 1, keepdims=True)
    np.ravel_multi_index((j, j[0]), (5, 7)) ## np.ravel_multi_index((j[:, :1], j), (5, 7))
    np.einsum("ij,kj", t[0].T, u[..., 0]) ## np.einsum("ijk,ljk", t, u)
    np.einsum("ijk,ilk->lji", t, u) ## np.tile(t[0, 0, 1:1], (2, 1)) ## np.tile(t[:, :0], 2)
    np.zeros(0).reshape(len(t), 0)
"""
SOURCES = [case.strip() for line in CALLS.strip().splitlines() for case in line.split(" ## ")]


def _operands(seed, shape):
    rng = np.random.default_rng(seed)

    def laid_out(array):
        axes = rng.permutation(array.ndim)
        array = array.transpose(axes).copy().transpose(np.argsort(axes))
        repeated = rng.integers(array.ndim + 1)
        if repeated == array.ndim:
            return array
        return np.broadcast_to(array[(*[slice(None)] * repeated, slice(1))], shape)

    dtypes = {"t": np.float64, "u": np.float64, "j": np.int32}
    return {name: laid_out(rng.integers(1, 5, shape).astype(x)) for name, x in dtypes.items()}


@pytest.mark.parametrize("shape", [(4, 3, 4), (4, 1, 4)], ids=str)
@pytest.mark.parametrize("seed", range(8))
def test_evaluated_calls_match_numpy(seed, shape, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    make = functools.partial(_operands, seed, shape)
    assert faults(accepted(SOURCES, make), make, lowered=False) == []


def test_the_calls_compile_whole():
    sources = [source for source in SOURCES if "tile" not in source]
    assert faults(sources, functools.partial(_operands, 0, (4, 3, 4))) == []
