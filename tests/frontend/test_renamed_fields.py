"""The names of a dtype's fields are the one part of it that can be changed."""

import numpy as np
import pytest

import tracejit


def of_its_own(_):
    dtype = np.dtype("f8, i8")
    before = dtype.names
    dtype.names = "p", "q"
    return before, dtype.names


def of_an_argument(dtype):
    before = dtype.names
    dtype.names = "p", "q"
    return before, dtype.names


@pytest.mark.falls_back("assigning to a dtype's names is not traced")
@pytest.mark.parametrize("plain", [of_its_own, of_an_argument])
def test_renaming_is_seen_by_that_call_alone(plain):
    jitted = tracejit.jit(plain, hot=0)
    for _ in range(2):
        ours, theirs = np.dtype("f8, i8"), np.dtype("f8, i8")
        assert jitted(ours) == plain(theirs)
        assert ours.names == theirs.names
