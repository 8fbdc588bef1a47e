"""`vmap` against a Python loop: its results, its axes, its errors and its side effects."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
from autodiff.batch_cases import CASES, copies, looped

import tracejit
from tracejit import vmap

X = np.random.default_rng(0).normal(size=(6, 3, 4))
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Model:
    weights: object
    scale: object


def compiled(f, *args, **kwargs):
    """The result of a call that must run to its end in compiled code."""
    tracejit.stats(reset=True)
    result = f(*args, **kwargs)
    stats = tracejit.stats()
    assert (stats.calls, stats.trace_runs, stats.exits) == (1, 1, 0)
    return result


@pytest.fixture(params=[pytest.param("eager", marks=pytest.mark.any_path("no JIT")), "compiled"])
def call(request):
    def eagerly(f, *args, **kwargs):
        with tracejit.eager():
            return f(*args, **kwargs)

    return compiled if request.param == "compiled" else eagerly


@pytest.mark.parametrize("name", CASES)
def test_it_equals_a_loop(name, call):
    f, in_axes, args = CASES[name]
    ours, theirs = copies(args), copies(args)
    found, wanted = call(vmap(f, in_axes), *ours), looped(f, in_axes)(*theirs)
    assert (found.dtype, found.flags.c_contiguous) == (wanted.dtype, True)
    for a, b in zip([found, *ours], [wanted, *theirs], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-10, strict=True)


def test_axes_follow_containers(call):
    def f(model, data, *, shift):
        y = model.weights * data["x"] * model.scale + data["pair"].right + shift
        return {"y": y, "rest": [y.sum(), None, Pair(model.scale * 2, data["pair"].left)]}

    in_axes = Model(-1, None), {"pair": [0, None], "x": 1}
    out_axes = {"rest": [0, 0, (None, -1)], "y": 1}
    data = {"x": X[0], "pair": Pair(X[:4], 2.0)}
    found = call(vmap(f, in_axes, out_axes), Model(X[1], 3.0), data, shift=X[2, :, 0])
    y = X[1] * X[0] * 3 + 2 + X[2, :, :1]
    np.testing.assert_allclose(found["y"], y)
    total, nothing, pair = found["rest"]
    np.testing.assert_allclose(total, y.sum(0))
    assert (nothing, type(pair), type(pair.left), pair.left) == (None, Pair, float, 6.0)
    np.testing.assert_array_equal(pair.right, np.moveaxis(X[:4], 0, -1))


def test_results_are_new_arrays(call):
    same, shared = call(vmap(lambda x, y: (x, y), (0, None), (0, None)), X, X[0])
    np.testing.assert_array_equal(same, X)
    np.testing.assert_array_equal(shared, X[0])
    assert not np.shares_memory(same, X)
    assert not np.shares_memory(shared, X)


def test_dtypes(call):
    def f(x, k):
        return x if x > 0 else 0.0, k * 2, int(k), x > 0, x * 1j

    found = call(vmap(f), X[:, 0, 0].astype(np.float32), np.arange(6, dtype=np.int16))
    assert [x.dtype for x in found] == ["f4", "i2", "i8", "?", "c8"]


@pytest.mark.exits("no example gives a float")
def test_a_stack_is_no_wider_than_its_examples():
    assert vmap(lambda x: x if x > 9 else 0)(X[:, 0, 0]).dtype == np.int64


def test_an_empty_batch(call):
    total, part = call(vmap(lambda x: (x.sum(), x[1:].astype(np.float32)), 0, (0, 1)), X[:0])
    assert (total.shape, part.shape, part.dtype) == ((0,), (2, 0, 4), np.float32)


def test_closures_and_lengths_share_a_trace():
    def scaled(k):
        return vmap(lambda x: np.sin(k * x))

    tracejit.stats(reset=True)
    for k, n in (2.0, 100), (3.0, 37), (0.5, 1000):
        np.testing.assert_allclose(scaled(k)(np.ones(n)), np.sin(np.full(n, k)))
    assert (tracejit.stats().traces, tracejit.stats().trace_runs) == (1, 3)


def test_it_is_inlined_under_jit():
    @tracejit.jit(hot=0, strict=True)
    def f(x, y):
        for _ in range(3):
            x = x + vmap(lambda a, b: a * b.max(), (0, None))(x, y)
        return x

    np.testing.assert_allclose(compiled(f, X, X[0]), X * (1 + X[0].max()) ** 3)


def test_nested(call):
    distances = vmap(vmap(lambda a, b: np.sqrt(((a - b) ** 2).sum()), (None, 0)), (0, None))
    wanted = np.linalg.norm(X[:, 0, None] - X[0], axis=-1)
    np.testing.assert_allclose(call(distances, X[:, 0], X[0]), wanted)


def test_it_pickles():
    np.testing.assert_allclose(pickle.loads(pickle.dumps(vmap(np.sum, 1)))(X), X.sum((0, 2)))


def _stores(x, shared):
    shared[0] = x[0]
    return x


def _stores_to_a_field(x, model):
    model.scale = x
    return x


ERRORS = {
    r"unequal length: args\[0\] has 6, args\[1\]\['b'\] has 3": (lambda a, b: a, 0, X, {"b": X[0]}),
    r"stores to args\[1\], which all the examples share": (_stores, (0, None), X, X[0].copy()),
    "stores to a list": (_stores, (0, None), X, [1.0]),
    "stores to a Model": (_stores_to_a_field, (0, None), X, Model(1.0, 2.0)),
    r"stores to args\[1\],": (_stores, (0, None), X, tracejit.Variable(X[0])),
    "a sequence of 1 for args, which is a sequence of 2": (np.add, (0,), X, X),
    r"a dict of \['a'\] for args\[0\], which is no container": (abs, ({"a": 0},), X),
    r"axis 3 of args\[0\], which has 3 axes": (abs, 3, X),
    r"args\[1\] is of type float": (np.add, 0, X, 1.0),
    "needs a positional array": (abs, None, X),
    r"shape \(\d+,\) for example 0 and \(\d+,\) for example": (lambda x: x[x > 0], 0, X),
    "None for only some": (lambda x: x if x[0, 0] > 0 else None, 0, X),
}


@pytest.mark.any_path("the plain loop raises")
@pytest.mark.parametrize("message", ERRORS)
def test_errors(message):
    f, in_axes, *args = ERRORS[message]
    before = X.copy()
    for mapped in vmap(f, in_axes), tracejit.jit(vmap(f, in_axes), hot=0):
        with pytest.raises(ValueError, match=message):
            mapped(*args)
    np.testing.assert_array_equal(X, before)


@pytest.mark.any_path("the plain loop raises")
def test_other_errors():
    with pytest.raises(TypeError, match="needs a callable"):
        vmap(3)
    with pytest.raises(TypeError, match=r"in_axes takes ints, None and containers .* not 0\.5"):
        vmap(abs, (0, 0.5))
    with pytest.raises(ValueError, match="differs among examples"):
        vmap(np.sum, 0, None)(X)
    with pytest.raises(ValueError, match="empty batch"):
        vmap(lambda x: x[x > 0])(X[:0])
    with pytest.raises(ValueError, match="unequal length"):
        tracejit.grad(lambda x: vmap(np.add)(x, x[1:]).sum())(X)


@pytest.mark.exits("one example raises")
def test_an_exception_leaves_the_earlier_examples_stores():
    def f(x, k):
        x += 1
        return x[k]

    x = np.zeros((20, 3))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        vmap(f)(x, np.arange(20))
    assert x[:, 0].tolist() == [1] * 4 + [0] * 16


@pytest.mark.exits("the two arguments overlap")
def test_a_store_shows_under_another_name():
    def f(x, y):
        x += 1
        return y.sum()

    x = np.zeros((4, 3))
    assert vmap(f, (0, None))(x, x).tolist() == [3, 6, 9, 12]


@pytest.mark.any_path("with side effects, each example may be a call of its own")
def test_side_effects_keep_their_order():
    def run(mapper):
        log, total, rng = [], np.zeros(3), np.random.default_rng(1)

        def logs(x):
            log.append(float(x[0]))
            return x * len(log)

        def accumulates(x):
            total[:] += x
            return total

        def draws(x):
            return x * rng.normal() + rng.random(3)

        return [
            *(mapper(f, (0,))(X[:, :, 0]) for f in (logs, accumulates, draws)),
            log,
            rng.random(),
        ]

    for found, wanted in zip(run(vmap), run(looped), strict=True):
        np.testing.assert_allclose(found, wanted)


@pytest.mark.any_path("these run in Python")
def test_what_does_not_compile_still_runs():
    assert vmap(lambda x: f"{x:.0f}")(np.arange(3.0)).tolist() == ["0", "1", "2"]
    np.testing.assert_allclose(vmap(np.linalg.svd)(X).S, np.linalg.svd(X).S)
    np.testing.assert_allclose(vmap(lambda x: np.fft.rfft(x).real)(X), np.fft.rfft(X).real)
