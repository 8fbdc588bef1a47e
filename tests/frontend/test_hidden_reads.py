"""Reads that look constant and are not: NumPy's own constants, and a dict at a constant key."""

import numpy as np
import pytest

import tracejit

X = np.ones(3)


@pytest.mark.parametrize(
    ("plain", "owner", "name", "value"),
    [
        (lambda x: x * np.finfo(float).eps, np.finfo(float), "eps", 0.5),
        (lambda x: x * np.finfo(x.dtype).max, np.finfo(float), "max", np.float64(7)),
        (lambda x: x * np.iinfo(np.int8).max, np.iinfo, "max", 3),
        (lambda x: x * np.s_.maketuple, np.s_, "maketuple", True),
        (lambda x: x * getattr(np.finfo(float), "scale", 2), np.finfo(float), "scale", 5),
    ],
)
def test_a_patch_to_a_constant_is_seen(plain, owner, name, value):
    jitted = tracejit.jit(plain, hot=0)
    before = jitted(X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, value, raising=False)
        assert jitted(X).tolist() == plain(X).tolist() != before.tolist()
    assert jitted(X).tolist() == plain(X).tolist()
    assert jitted.stats().compiled_calls == 3


def test_renamed_fields_of_a_dtype_are_seen():
    def plain(x, dtype):
        return x * len(dtype.names[0])

    jitted, dtype = tracejit.jit(plain, hot=0), np.dtype([("a", float)])
    jitted(X, dtype)
    dtype.names = ("abc",)
    assert jitted(X, dtype).tolist() == [3, 3, 3] and jitted.stats().compiled_calls == 2
