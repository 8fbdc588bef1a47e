import copy
import pickle
import tracemalloc
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tracejit import Variable

M = np.arange(6.0).reshape(3, 2)
GLOBAL = Variable(M)


def test_it_works_where_an_array_does(mode):
    def uses(v, x):
        out = np.zeros((3, 2))
        out[...] = v
        out += v
        total = 0.0
        for row in v:
            total += row[0]
        return (
            x.T @ v, 2 - v, -v, v**2 > x, np.tanh(v), v.sum(axis=0), np.mean(v), v.T, v[1:, 0],
            np.concatenate([v, x]), v.reshape(-1), len(v), v.shape, out, np.where(x > 2, v, 0),
            total, x.dot(v.T), abs(v), v.astype(np.float32), v.size, v.ndim,
        )  # fmt: skip

    for found, expected in zip(mode(uses)(Variable(M), M + 1), uses(M, M + 1), strict=True):
        assert type(found) is type(expected)
        assert_allclose(found, expected)
    mode.check()


def test_global_cell_and_attribute(mode):
    cell, model = Variable(1.0), types.SimpleNamespace(weights=Variable([1.0, 2.0]))

    @mode
    def step():
        cell.assign_add(1)
        model.weights.assign_sub(cell)
        return GLOBAL @ model.weights

    assert_array_equal(step(), M @ [-1, 0])
    assert_array_equal(step(), M @ [-4, -3])
    mode.check(traces=1)


def test_updates_run_in_order_used_or_not(mode):
    @mode
    def run(v, alias):
        before = v.read_value()
        v.assign(v * 2)
        middle = alias + 0
        v.assign_add(1)
        v *= 2
        v[0] = -1
        return before, middle, alias.numpy()

    v = Variable([1.0, 2.0])
    assert [x.tolist() for x in run(v, v)] == [[1, 2], [2, 4], [-1, 10]]
    assert v.tolist() == [-1, 10]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("update", [5, 4, 3]), ("add", [11, 4, 7]), ("sub", [-3, 4, 1]),
        ("mul", [40, 4, 12]), ("min", [2, 4, 3]), ("max", [5, 4, 4]),
    ],
)  # fmt: skip
def test_scatter_with_duplicates(mode, name, expected):
    v = Variable(np.full((3, 2), 4.0))
    scatter = mode(lambda v, rows, updates: getattr(v, "scatter_" + name)(rows, updates))
    assert scatter(v, np.array([0, -1, 0]), np.array([[2.0], [3.0], [5.0]])) is v
    assert v.tolist() == [[x, x] for x in expected]
    mode.check()


def test_sparse_updates_touch_only_their_rows(mode):
    v, rows = Variable(np.zeros((200_000, 8))), np.array([5, 7])
    step = mode(lambda: v.scatter_add(rows, v[rows] + 1))
    step()
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert v[5, 0] == 3


def test_shape_changes_without_retracing(mode):
    v = Variable(np.ones((1, 2)), validate_shape=False)

    @mode
    def grow(count):
        total = 0.0
        for _ in range(count):
            v.assign(np.concatenate([v, v[-1:] + 1]))
            total += v.sum()
        return total, v.shape

    assert grow(2) == (18, (3, 2))
    for count in range(3, 12):
        rows = len(v) + count
        assert grow(count)[1] == (rows, 2)
    assert v[:, 0].tolist() == list(range(1, len(v) + 1))
    mode.check(traces=3)


def test_one_assign_may_change_the_shape(mode):
    @mode
    def resize(v, n):
        v.assign(np.arange(n), validate_shape=False)
        return v.sum()

    v = Variable([1.0])
    assert [resize(v, n) for n in (3, 4, 5, 6)] == [3, 6, 10, 15]
    assert v.dtype == float
    mode.check(traces=2)


@pytest.mark.any_path("the update is refused, while tracing or after an exit")
@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (lambda v: v.assign(np.ones(4, int)), ValueError, r"\(4,\).*\(3,\).*validate_shape"),
        (lambda v: v.assign_add(np.ones((2, 3), int)), ValueError, r"\(3,\).*\(2, 3\)"),
        (lambda v: v.assign(np.ones(3)), TypeError, "float64.*'counts'.*int64"),
        (lambda v: v.assign_sub(0.5), TypeError, "float64"),
        (lambda v: v.scatter_add(np.array([0, 3]), 1), IndexError, "3"),
        (lambda v: v.scatter_update(np.array([0, -4]), 9), IndexError, "-4"),
        (lambda v: v.scatter_add(np.array([0.0]), 1), IndexError, "integers"),
        (lambda v: v.scatter_mul(np.array([0, 1]), v), ValueError, "do not fit"),
    ],
)
def test_failed_update_leaves_the_value_whole(mode, update, error, message):
    v = Variable([1, 2, 3], name="counts")
    with pytest.raises(error, match=message):
        mode(update, strict=False)(v)
    assert v.tolist() == [1, 2, 3]


@pytest.mark.no_jit_here("a variable alone, with no function")
def test_it_owns_its_memory():
    start = np.ones(2)
    v = Variable(start, validate_shape=False)
    start[0] = 5
    snapshots = v.read_value(), v.numpy()
    v.assign_add(1)
    assert [type(x) for x in snapshots] == [np.ndarray] * 2
    assert [x.tolist() for x in snapshots] == [[1, 1]] * 2
    v.assign(start).assign_add(1)
    assert start.tolist() == [5, 1]


@pytest.mark.no_jit_here("a variable alone, with no function")
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_it_pickles(clone):
    v = Variable([1, 2], np.float32, "w", validate_shape=False)
    other = clone(v)
    v.assign_add(1)
    assert repr(other) == "Variable([1., 2.], dtype=float32, name='w')"
    assert other.validate_shape is False


def test_subclasses_and_conversions(mode):
    class Rate(Variable):
        pass

    assert mode(lambda v, n: float(v) * int(n) + np.sqrt(v))(Rate(4.0), Variable(2)) == 10
    mode.check()


@pytest.mark.no_jit_here("a variable alone, with no function")
def test_it_holds_only_numbers():
    with pytest.raises(TypeError, match="numbers"):
        Variable(["a"])
