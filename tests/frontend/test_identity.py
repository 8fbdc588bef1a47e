"""An argument that is handed back untouched is the same object."""

import collections
import types

import numpy as np
import pytest
from frontend.differential import vector

import tracejit

Pair = collections.namedtuple("Pair", "left right")


class Owner:
    def method(self):
        pass


MAKERS = {
    "tuple": lambda: (vector(), float("2.5")),
    "tuple of constants": lambda: tuple(["name", None]),  # noqa: C409
    "named tuple": lambda: Pair(1.5, (vector(),)),
    "float": lambda: float("2.5"),
    "complex": lambda: complex("2j"),
    "int": lambda: int("100000"),
    "big int": lambda: int("9" * 30),
    "NumPy scalar": lambda: np.float32(2),
    "string": lambda: "".join(["ab", "cd"]),
    "bytes": lambda: bytes([1, 2]),
    "slice": lambda: slice(1, None),
    "range": lambda: range(1000),
    "bound method": lambda: Owner().method,
    "builtin method": lambda: [].append,
    "iterator": lambda: iter([1, 2]),
    "dtype": lambda: np.dtype(float, copy=True),
}


def _returned(x, value, holder):
    x += 1
    return value


def _everywhere(x, value, holder):
    y = x * 2
    holder.item = value
    holder.items.append(value)
    holder.table["key"] = (y, value)
    for _ in range(len(x)):
        y = y + 1
    return value, [value], {"key": value}, y


def _after_an_exit(x, value, holder):
    x[0] = 1
    try:
        return x[int(x[3])]
    except IndexError:
        return value


def _on_one_path(x, value, holder):
    if x.sum() < 0:
        return holder.pair
    return value


@pytest.mark.exits("an index is out of bounds", function=[_after_an_exit])
@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("function", [_returned, _everywhere, _after_an_exit, _on_one_path])
def test_an_argument_keeps_its_identity(function, kind):
    jitted = tracejit.jit(function, hot=0)
    for _ in range(2):
        value, holder = (
            MAKERS[kind](),
            types.SimpleNamespace(items=[], table={}, pair=(vector(), 1.0)),
        )
        found = [jitted(vector(), value, holder)]
        if function is _everywhere:
            alone, listed, keyed, _ = found[0]
            stored = holder.item, *holder.items, holder.table["key"][1]
            found = [alone, *listed, *keyed.values(), *stored]
        assert [x is value for x in found] == [True] * len(found)
    assert jitted.stats().trace_runs == 2


def test_a_size_that_a_guard_has_matched_keeps_its_identity():
    jitted = tracejit.jit(lambda x, n: (x + np.arange(n), n), hot=0)
    n = int("1000")
    assert jitted(np.ones(1000), n)[1] is n


def test_the_items_of_a_tuple_keep_theirs():
    jitted = tracejit.jit(lambda x, pair: (x * 2, pair[1], pair[0]), hot=0)
    for _ in range(2):
        pair = MAKERS["tuple"](), MAKERS["string"]()
        _, second, first = jitted(vector(), pair)
        assert (first is pair[0], second is pair[1]) == (True, True)


@pytest.mark.parametrize("kind", ["tuple", "named tuple"])
def test_a_tuple_that_is_read_in_mid_call_keeps_its_identity(kind):
    def gather(x, items, found):
        for item in sorted(items, key=id):
            found.append([item])
        return x * 2

    jitted = tracejit.jit(gather, hot=0)
    for _ in range(3):
        items = sorted((MAKERS[kind]() for _ in range(100)), key=id)
        jitted(vector(), items, found := [])
        assert all(x is y for (x,), y in zip(found, items, strict=True))
