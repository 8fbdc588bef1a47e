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
    assert jitted.stats().trace_runs == 3


def test_renamed_fields_of_a_dtype_are_seen():
    def plain(x, dtype):
        return x * len(dtype.names[0])

    jitted, dtype = tracejit.jit(plain, hot=0), np.dtype([("a", float)])
    jitted(X, dtype)
    dtype.names = ("abc",)
    assert jitted(X, dtype).tolist() == [3, 3, 3] and jitted.stats().trace_runs == 2


class Counting:
    """A key that collides with "k", and counts its comparisons."""

    def __init__(self):
        self.count = 0

    def __hash__(self):
        return hash("k")

    def __eq__(self, other):
        self.count += 1
        return False


def store(table):
    table["k"] = 2.0
    return table["k"]


@pytest.mark.parametrize("is_traced_without_it", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        lambda table: table["k"] + table["k"],
        lambda table: ("k" in table) + ("k" in table),
        lambda table: table.get("k", 0.0),
        lambda table: table.pop("k", 0.0),
        store,
    ],
)
def test_the_side_effects_of_a_key_that_collides(use, is_traced_without_it):
    def plain(x, table, key):
        return x * key.count + use(table) + 10 * key.count

    def outcome(function):
        table = {(key := Counting()): 0.0, "k": 1.0}
        key.count = 0
        return function(X, table, key).tolist(), key.count

    jitted = tracejit.jit(plain, hot=0)
    if is_traced_without_it:
        jitted(X, {"other": 0.0, "k": 1.0}, Counting())
    assert [outcome(jitted) for _ in range(3)] == [outcome(plain)] * 3
    assert not jitted.stats().plain_calls
