"""The backward pass never reads an array that Python code has resized."""

import numpy as np
import pytest

import tracejit
from tracejit.autodiff.errors import GradientError


def test_an_array_that_a_later_call_resizes_is_refused():
    state = {"weights": np.arange(5000.0)}

    def steps(size):
        yield state["weights"].resize(size, refcheck=False)

    def loss(x, steps):
        total = (x * state["weights"]).sum()
        next(steps)
        return total

    gradient = tracejit.grad(loss)
    for _ in range(2):
        np.testing.assert_array_equal(gradient(np.ones(5000), steps(5000)), np.arange(5000.0))
    with pytest.raises(GradientError, match="changed the shape or dtype"):
        gradient(np.ones(5000), steps(2))
