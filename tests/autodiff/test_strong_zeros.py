"""What is discarded adds nothing to a gradient, and kinks and singular points add no NaN."""

import itertools
import math
import warnings

import numpy as np
import pytest
from autodiff.differences import differences
from numpy.linalg import cholesky, det, inv, norm, solve
from numpy.testing import assert_allclose, assert_array_equal

import tracejit
from tracejit import grad
from tracejit.ir.elements import ELEMENTS

W = np.array([0.5, 0.1, 0.25])
SEEN = np.array([1.0, np.nan, 3.0])
VAST = np.array([1.0, np.inf, 3.0])
KEEP = np.isfinite(SEEN)
SQUARE = np.array([[2.0, 0.5, 0.1], [0.5, 3.0, 0.2], [0.1, 0.2, 4.0]])
ROWS = SQUARE * SEEN[:, None]
STACK = SQUARE * SEEN[:, None, None]
POINTS = np.array([[0.0, 0.0], [3.0, 4.0], [1.0, -1.0]])


def by_branch(w):
    terms, total = np.sin(w * SEEN), 0.0
    for k in range(len(w)):
        if KEEP[k]:
            total += terms[k]
    return total


def by_store(w):
    terms = np.tanh(w * SEEN)
    terms[~KEEP] = 0
    return terms.sum()


def pair_distances(points):
    return norm(points[:, None] - points, axis=-1).sum()


def pair_hypots(points):
    gaps = points[:, None] - points
    return np.hypot(gaps[..., 0], gaps[..., 1]).sum()


DISCARDING = {
    "where": lambda w: np.where(w > 0.2, w * np.log(w - 0.2), 0).sum(),
    "mask": lambda w: np.cos(w * VAST)[KEEP].sum(),
    "index": lambda w: (w * w * SEEN)[np.array([0, 2])].sum(),
    "slice": lambda w: np.arctan(w * SEEN)[::2].sum(),
    "minimum": lambda w: np.minimum(w * w * VAST, 2).sum(),
    "clip": lambda w: np.clip(np.exp(w * VAST), 0, 5).sum(),
    "saturation": lambda w: np.exp(-w * VAST).sum(),
    "nansum": lambda w: np.nansum(w * w * SEEN),
    "nanprod": lambda w: np.nanprod(w * SEEN),
    "nanstd": lambda w: np.nanstd(w * SEEN),
    "nanmax": lambda w: np.nanmax(w * w * SEEN),
    "where argument": lambda w: np.mean(w * w * SEEN, where=KEEP),
    "row maximum": lambda w: (ROWS * w * w).max(axis=1)[KEEP].sum(),
    "row product": lambda w: (SQUARE * VAST[:, None] * w).prod(axis=1)[KEEP].sum(),
    "vector product": lambda w: np.nansum((ROWS @ w) ** 2),
    "matrix product": lambda w: np.nansum(np.tanh(np.tile(ROWS, (3, 1)) @ (SQUARE * w))),
    "infinite columns": lambda w: ((SQUARE * w * w) @ np.tile(SQUARE * VAST, 3))[:, ::3].sum(),
    "solve columns": lambda w: np.nansum(solve(SQUARE + w, ROWS.T * w)),
    "solve stack": lambda w: np.nansum(solve(STACK + w, w * w)),
    "inverse stack": lambda w: np.nansum(inv(STACK + w)),
    "det stack": lambda w: np.nansum(det(STACK * w)),
    "store": by_store,
    "branch": by_branch,
}
#: These have rules of their own in a kernel, or a branch in their backward pass.
COMPILED = ("where", "row product", "infinite columns")


def by_tape(f):
    def gradient(x):
        with tracejit.GradientTape() as tape:
            x = tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return gradient


def warned(function, *args):
    """The result, and the kinds of floating-point error that were reported."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*args)
    return result, {str(x.message).partition(" encountered")[0] for x in caught}


def check(f, x, gradient):
    """The gradient is right, and warns of nothing that `f` does not."""
    found, kinds = warned(gradient, x)
    assert kinds <= warned(f, x)[1]
    with np.errstate(all="ignore"):
        assert_allclose(found, differences(f, [x], 0), rtol=1e-5, atol=1e-6, equal_nan=False)


def check_compiled(f, x):
    jitted = tracejit.jit(grad(f), hot=0)
    check(f, x, jitted)
    assert (jitted.stats().trace_runs, jitted.stats().exits) == (1, 0)


def slope_of(f):
    return lambda x: np.sum(grad(f)(x) * np.arange(1.0, x.size + 1).reshape(x.shape))


@pytest.fixture
def evaluated():
    with tracejit.eager():
        yield


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize("name", DISCARDING)
def test_what_is_discarded_adds_nothing(name, evaluated):
    check(DISCARDING[name], W, grad(DISCARDING[name]))
    check(DISCARDING[name], W, by_tape(DISCARDING[name]))


@pytest.mark.parametrize(
    "name", [x if x in COMPILED else pytest.param(x, marks=pytest.mark.slow) for x in DISCARDING]
)
def test_what_is_discarded_adds_nothing_in_kernels(name):
    f = DISCARDING[name]
    for _ in range(2):
        check(f, W, grad(f))
    if name in COMPILED:
        check_compiled(f, W)


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize(
    "name",
    [x if x in COMPILED else pytest.param(x, marks=pytest.mark.slow) for x in DISCARDING],
)
def test_nor_to_second_derivatives(name, evaluated):
    check(slope_of(DISCARDING[name]), W, grad(slope_of(DISCARDING[name])))


@pytest.mark.no_jit_here("the tape records plain Python")
def test_nested_tapes_discard_too():
    f = DISCARDING["nansum"]
    assert_allclose(by_tape(lambda w: by_tape(f)(w).sum())(W), [2, 0, 6])


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize(
    "f",
    [lambda w: np.sum(w * SEEN), lambda w: np.max(w * SEEN), lambda w: np.sum(np.sin(ROWS @ w))],
)
def test_a_nan_that_is_used_still_shows(f, evaluated):
    assert np.isnan(grad(f)(W)[1])


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize(
    "f",
    [
        norm,
        np.std,
        np.nanstd,
        lambda x: norm(x, 3),
        lambda x: norm(x, 1.5),
        lambda x: norm(np.outer(x, W), "fro"),
        lambda x: np.hypot(x[0], x[1]),
        lambda x: np.sqrt(x @ SQUARE @ x),
        lambda x: np.sqrt(np.mean(W * x**2)),
        lambda x: np.sum(x * x) ** 0.5,
    ],
)
def test_a_norm_at_zero(f, evaluated):
    for gradient in (grad(f), by_tape(f)):
        found, kinds = warned(gradient, np.zeros(3))
        assert (found.tolist(), kinds) == ([0, 0, 0], set())


def test_a_norm_of_python_floats_at_zero(mode):
    def f(x, y):
        return math.sqrt(x * x + y**2) + math.hypot(x, y)

    assert warned(mode(grad(f, (0, 1))), 0.0, 0.0) == ((0, 0), set())


def test_work_that_a_backward_pass_has_done_still_warns_when_the_function_repeats_it(mode):
    def f(x, w):
        negated = tracejit.custom_gradient(lambda v: (-v, lambda g: g + np.log(w)))
        return grad(lambda v: negated(v).max())(x), np.log(w).min()

    assert warned(mode(f), np.arange(3.0), np.array([1.0, 0.0, 2.0]))[1] == {"divide by zero"}
    mode.check()


def test_a_root_alone_is_infinitely_steep(mode):
    assert warned(mode(grad(np.sqrt)), 0.0) == (np.inf, set())


@pytest.mark.parametrize("f", [pair_distances, pair_hypots])
def test_each_point_is_at_no_distance_from_itself(f):
    check_compiled(f, POINTS)
    with tracejit.eager():
        check(slope_of(f), POINTS, grad(slope_of(f)))


SINGULAR = [
    np.zeros((1, 1)),
    np.zeros((2, 2)),
    np.array([[1.0, 2], [2, 4]]),
    np.ones((3, 3)),
    np.arange(1.0, 10).reshape(3, 3),
    np.stack([SQUARE, np.tri(3, k=-1)]),
]


def total_det(a):
    return np.sum(det(a))


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize("a", SINGULAR, ids=lambda a: str(a.ravel()[:4]))
def test_det_of_a_singular_matrix(a, evaluated):
    check(total_det, a, grad(total_det))
    check(total_det, a, by_tape(total_det))
    check(slope := slope_of(total_det), a, grad(slope))


def test_det_of_a_large_singular_matrix_in_a_kernel():
    a = np.eye(10) + np.tri(10)[::-1] / 10
    a[3] = 0
    check_compiled(total_det, a)


@pytest.mark.exits("CPython raises the exception")
def test_a_factorisation_that_fails_still_raises(mode):
    for f in (cholesky, inv, lambda a: solve(a, ROWS.T)):
        with pytest.raises(np.linalg.LinAlgError):
            mode(grad(lambda a, f=f: np.nansum(f(a))), strict=False)(np.zeros((3, 3)))


SMOOTH = [fn for fn, row in ELEMENTS.items() if row.derivative]
UFUNCS = sorted((fn for fn in SMOOTH if isinstance(fn, np.ufunc)), key=repr)
SPECIAL = [0.0, 1.0, -1.0, 0.5, -2.5, 1e30, np.inf, -np.inf, np.nan]


@pytest.mark.slow
@pytest.mark.parametrize("fn", UFUNCS, ids=lambda fn: fn.__name__)
def test_every_rule_keeps_zero_and_invents_no_warning(fn):
    def f(keep, *args):
        return np.where(keep, fn(*args), 0)[0]

    gradient = tracejit.jit(grad(f, tuple(range(1, fn.nin + 1))), hot=0)
    for values in itertools.product(SPECIAL, repeat=fn.nin):
        args = [np.full(2, value) for value in values]
        for keep in (np.ones(2, bool), np.zeros(2, bool)):
            found, kinds = warned(gradient, keep, *args)
            assert kinds <= warned(fn, *args)[1], values
        assert_array_equal(found, 0)
    assert gradient.stats().plain_calls == 0
