"""The simulation of `make demo` compiles whole, and gives plain Python's result."""

import numpy as np

import tracejit
from examples.demo import Pond, rain


def test_the_pond_is_one_kernel():
    fast = tracejit.jit(rain)
    pond, expected = Pond(32), Pond(32)
    energies = fast(pond, 100, np.random.default_rng(0))
    np.testing.assert_allclose(energies, rain(expected, 100, np.random.default_rng(0)), rtol=1e-9)
    assert pond.drops == expected.drops > 0
    stats = fast.stats()
    assert (stats.kernels, stats.breaks, stats.exits) == (1, 0, 0)
