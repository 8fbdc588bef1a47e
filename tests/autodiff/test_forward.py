"""`jvp` and `vjp`, and forward mode against reverse mode where derivatives are awkward."""

import copy
import dataclasses
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from autodiff.differences import in_mode
from autodiff.test_rules import UFUNCS

import tracejit
from tracejit import grad, jacobian, jit, jvp, vjp

X, V = np.array([0.3, -0.5, 0.8]), np.array([1.0, 2.0, -1.0])
AWKWARD = np.array([0.0, -0.0, 1.0, -1.0, 2.0, 0.5, np.inf, -np.inf, np.nan])
eagerly = pytest.mark.no_jit_here("the derivatives are evaluated in eager mode")
refusal = pytest.mark.any_path("the call is refused while it is traced")


def relax(x, steps=4):
    u = x.copy()
    for _ in range(steps):
        u[1:] += 0.3 * np.sin(u[:-1] * u[1:])
    return u


def slope(f, x, v, step=1e-6):
    return (f(x + step * v) - f(x - step * v)) / (2 * step)


def test_jvp_through_stores_branches_and_a_loop_that_ends_by_data(mode):
    def f(x):
        root = np.ones(3)
        while np.abs(root * root - 1 - x).max() > 1e-13:
            root = 0.5 * (root + (1 + x) / root)
        if root[0] > 1:
            root[2] = root[0] * root[1]
        return relax(root)

    value, tangent = mode(lambda x, v: jvp(f, (x,), (v,)))(X, V)
    mode.check()
    np.testing.assert_allclose(value, f(X))
    np.testing.assert_allclose(tangent, slope(f, X, V), rtol=1e-6)


def test_forward_mode_keeps_no_history():
    x = np.linspace(0, 1, 5000)
    with tracejit.eager():
        jvp(lambda x: x, (x,), (x,))
        tracemalloc.start()
        try:
            evaluated = jvp(lambda x: relax(x, 900), (x,), (x,))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 30 * x.nbytes  # Checkpoints would be 60 states.
    np.testing.assert_allclose(jvp(lambda x: relax(x, 900), (x,), (x,))[0], evaluated[0])


@pytest.mark.slow
def test_forward_mode_follows_what_reverse_mode_refuses():
    def f(x, rng):
        a, b = x * 2, x * 3
        either = a if x[0] > 0 else b
        either[0] = x[1] * x[2]
        while b.sum() < 9:
            b = np.append(b, (1 + rng.random()) * np.exp(x[0]))
        return a.sum() + (b * b).sum()

    def seeded(x):
        return f(x, np.random.default_rng(0))

    with pytest.raises(TypeError, match="two names"):
        vjp(seeded, X)
    found = grad(f)(X, np.random.default_rng(0))
    np.testing.assert_allclose(found @ V, slope(seeded, X, V), rtol=1e-6)
    with in_mode("rows"):  # Failing that, it takes columns.
        found = jacobian(f)(X, np.random.default_rng(0))
    np.testing.assert_allclose(found @ V, slope(seeded, X, V), rtol=1e-6)


def test_a_loop_may_carry_a_view_that_it_writes_through():
    def f(x):
        table = np.outer(x, x)
        row = table[0]
        for k in range(len(x)):
            row[0] = np.sin(row[1] * x[k])
            row = table[:, k]
        return table

    found = jit(jacobian(f), hot=0, strict=True)(X)
    np.testing.assert_allclose(found @ V, slope(f, X, V), atol=1e-8)


@dataclasses.dataclass
class Pair:
    left: np.ndarray
    right: float


def test_containers_constants_and_counts(mode):
    def f(pair, table, n):
        return {"y": pair.left * table["a"] * n, "z": (pair.right**2, n, None)}

    def both(x, v):
        return jvp(
            f, (Pair(x, 3.0), {"a": 2.0, "b": x}, 5), [Pair(v, 1), {"b": None, "a": 0.5}, None]
        )

    value, tangent = mode(both)(X, V)
    assert value["z"] == (9.0, 5, None) and tangent["z"] == (6.0, None, None)
    np.testing.assert_allclose(tangent["y"], 10 * V + 2.5 * X)


@pytest.mark.any_path("short calls")
def test_results_share_no_memory_and_arguments_are_left_alone():
    def f(x):
        x[0] *= 2
        return x, x, x[1:]

    x, v = X.copy(), V.copy()
    _, tangents = jvp(f, (x,), (v,))
    assert (x == X).all() and (v == V).all() and tangents[0].tolist() == [2, 2, -1]
    assert not any(np.shares_memory(tangents[0], other) for other in (*tangents[1:], v))
    assert jvp(np.sin, (X.astype("f"),), ([1, 0, 0],))[1].dtype == np.float32


@pytest.mark.any_path("short calls")
def test_variables_and_side_effects():
    w, log = tracejit.Variable(X), []

    def f(given):
        log.append(1)
        return given * w

    np.testing.assert_allclose(jvp(f, (w,), (V,))[1], 2 * X * V)
    np.testing.assert_allclose(jacobian(f)(w), np.diag(2 * X))
    _, pullback = vjp(f, w)
    w.assign_add(1.0)
    np.testing.assert_allclose(pullback(V)[0], 2 * X * V)
    assert len(log) == 3


@pytest.mark.parametrize("hot", [0, 1000])
@pytest.mark.any_path("one case is compiled and the other evaluated")
def test_a_pullback_keeps_what_it_needs(hot):
    weights, rng = np.array([1.0, 2.0, 3.0]), np.random.default_rng(0)

    @jit(hot=hot)
    def f(x, scale):
        return np.exp(relax(x * weights * rng.random(3))), scale * x.sum()

    x, noise = X.copy(), np.random.default_rng(0).random(3)
    wanted = jacobian(lambda x: np.exp(relax(x * weights * noise)))(X)
    (value, _), pullback = vjp(f, x, 2.0)
    x[:], weights[:], value[:] = 9, 9, 9
    for cotangent in (V, X, V):
        by_x, by_scale = pullback((cotangent, 1.0))
        np.testing.assert_allclose(by_x, cotangent @ wanted + 2)
        assert by_scale == pytest.approx(X.sum()) and type(by_scale) is float
    assert copy.deepcopy(pullback)((None, 1))[0].tolist() == [2, 2, 2]


def test_a_backward_pass_that_is_repeated_finds_its_random_draws_unchanged():
    def f(x, rng):
        for _ in range(4):
            noise = rng.normal(size=len(x))
            noise *= 0.3
            x = x + x * noise
        return x

    rng = np.random.default_rng(0)
    wanted = np.diag(f(np.ones(3), np.random.default_rng(0)))
    _, pullback = vjp(lambda x: f(x, rng), X)
    np.testing.assert_allclose([pullback(row)[0] for row in np.eye(3)], wanted)
    with in_mode("rows"):
        np.testing.assert_allclose(jacobian(f)(X, np.random.default_rng(0)), wanted)


def test_pullbacks_of_other_sizes_under_jit_and_in_a_loop():
    @jit(hot=0, strict=True)
    def power(x, v):
        _, pullback = vjp(relax, x)
        x[:] = 0
        for _ in range(len(v)):
            (v,) = pullback(v)
        return v

    for n in (3, 5):
        x = np.linspace(-1, 1, n)
        wanted = x @ np.linalg.matrix_power(jacobian(relax)(x), n)
        np.testing.assert_allclose(power(x.copy(), x), wanted)
        np.testing.assert_allclose(vjp(relax, x)[1](x)[0], x @ jacobian(relax)(x))
    assert power.stats().traces == 1


def test_every_nesting_gives_the_same_second_derivative():
    def f(x):
        return np.sum(relax(x) ** 2)

    wanted = slope(grad(f), X, V)
    ways = [
        lambda x: jvp(grad(f), (x,), (V,))[1],
        grad(lambda x: jvp(f, (x,), (V,))[1]),
        lambda x: vjp(grad(f), x)[1](V)[0],
        grad(lambda x: vjp(f, x)[1](1.0)[0] @ V),
        jacobian(lambda x: jvp(f, (x,), (V,))[1]),
        grad(lambda x: jacobian(f)(x) @ V),
    ]
    with tracejit.eager():
        for way in ways:
            np.testing.assert_allclose(way(X), wanted, rtol=1e-6)
    np.testing.assert_allclose(jit(ways[0], hot=0, strict=True)(X), wanted, rtol=1e-6)


@pytest.mark.any_path("short calls")
def test_nested_directions_are_not_confused():
    def outer(x):
        return x * jvp(lambda y: x + y, (1.0,), (1.0,))[1]

    assert jvp(outer, (1.0,), (1.0,)) == (1.0, 1.0)


@eagerly
@pytest.mark.parametrize("fn", UFUNCS, ids=lambda fn: fn.__name__)
def test_the_modes_agree_at_ties_poles_and_nan(fn):
    grids = tuple(x.ravel() for x in np.meshgrid(*[AWKWARD] * fn.nin))
    places, one = tuple(range(fn.nin)), np.ones(len(grids[0]))
    with np.errstate(all="ignore"), tracejit.eager():
        gradients = grad(lambda *x: np.sum(fn(*x)), places)(*grids)
        for k in places:  # A zero for each other operand must add nothing.
            tangent = jvp(fn, grids, [one * (j == k) for j in places])[1]
            np.testing.assert_allclose(tangent, gradients[k], rtol=1e-14)


_SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])
_CASES = {
    "tied maximum": (np.max, [1.0, 2.0, 2.0]),
    "tied minima of rows": (lambda x: x.min(1) @ X[:2], [[1.0, 1.0], [3.0, 2.0]]),
    "maximum with NaN": (np.nanmax, [1.0, np.nan, 1.0]),
    "product with a zero": (np.prod, [0.0, 2.0, 3.0]),
    "product with two zeros": (np.prod, [0.0, 0.0, 3.0]),
    "running product": (lambda x: np.cumprod(x).sum(), [2.0, 0.0, 3.0]),
    "norm at zero": (np.linalg.norm, [0.0, 0.0]),
    "deviation of equals": (np.std, [1.0, 1.0, 1.0]),
    "distances": (lambda x: np.sqrt((x[:, None] - x) ** 2).sum(), [0.0, 1.0, 1.0]),
    "entropy": (lambda x: np.where(x > 0, x * np.log(x), 0).sum(), [0.0, 0.5, -1.0]),
    "missing data": (lambda x: np.nansum(x * np.array([1.0, np.nan])), [1.0, 2.0]),
    "singular determinant": (np.linalg.det, _SINGULAR),
    "repeated index": (lambda x: (x[np.array([0, 0, 1])] ** 2).sum(), [1.0, 2.0]),
    "knots": (lambda x: np.interp(x, np.arange(3.0), X).sum(), [0.0, 1.0, 2.0, 5.0]),
    "empty": (lambda x: x[:0].sum() + x[1:].prod(), [1.0]),
}


@eagerly
@pytest.mark.parametrize("name", _CASES)
def test_the_modes_agree_at_singular_points(name):
    f, x = _CASES[name][0], np.array(_CASES[name][1])
    v = np.arange(1.0, x.size + 1).reshape(x.shape)
    with np.errstate(all="ignore"), tracejit.eager(), in_mode("inner"):
        wanted = grad(f)(x)
        np.testing.assert_allclose(jacobian(f)(x), wanted, atol=1e-12, equal_nan=False)
        np.testing.assert_allclose(jvp(f, (x,), (v,))[1], np.sum(wanted * v), atol=1e-12)


@pytest.mark.any_path("short calls")
def test_a_custom_gradient_serves_forward_mode():
    @tracejit.custom_gradient
    def shifted(x, scale):
        return x, lambda g: (scale * np.roll(g, 1), None)

    def f(x):
        return np.sin(shifted(x, 2.0)) + tracejit.stop_gradient(x)

    wanted = np.array([vjp(f, X)[1](row)[0] for row in np.eye(3)])
    np.testing.assert_allclose(jvp(f, (X,), (V,))[1], wanted @ V)
    np.testing.assert_allclose(jacobian(f)(X), wanted)


@refusal
def test_a_rule_that_is_not_linear_is_refused_in_forward_mode():
    clipped = tracejit.custom_gradient(lambda x: (x, lambda g: np.clip(g, -0.5, 0.5)))
    with pytest.raises(TypeError, match="linear"):
        jvp(clipped, (X,), (V,))
    np.testing.assert_array_equal(jacobian(clipped)(X), 0.5 * np.eye(3))


@refusal
def test_a_rule_that_runs_in_python_serves_only_a_first_derivative_in_reverse():
    def rule(x):
        return x * x, lambda g: np.array(json.loads(json.dumps((2 * x * g).tolist())))

    square = tracejit.custom_gradient(rule)
    np.testing.assert_allclose(jacobian(square)(X), np.diag(2 * X))
    for call in (lambda: jvp(square, (X,), (V,)), lambda: tracejit.hessian(square)(X)):
        with pytest.raises(TypeError, match=r"custom_gradient rule.*runs in Python"):
            call()


@refusal
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jvp(np.sin, X, V), "as tuples"),
        (lambda: jvp(np.sin, (X,), ()), "1 primals but 0 tangents"),
        (lambda: jvp(3, (X,), (V,)), "needs a callable"),
        (lambda: jvp(np.sin, (X,), (V[:1],)), r"shape \(1,\), but needs \(3,\)"),
        (lambda: jvp(np.sin, (X,), (1.0,)), r"shape \(\), but needs \(3,\)"),
        (lambda: jvp(np.sin, (X,), (V * 1j,)), "a tangent is complex"),
        (lambda: jvp(np.sin, (X,), ("v",)), "a tangent must be an array"),
        (lambda: jvp(np.sin, (1,), (1.0,)), "is integer"),
        (lambda: jvp(sum, ((X, X),), ((V,),)), "the same containers"),
        (lambda: vjp(np.sin, X)[1](V[:2]), r"shape \(2,\), but needs \(3,\)"),
        (lambda: pickle.dumps(vjp(np.sin, X)[1]), "cannot be pickled"),
        (lambda: vjp(np.sin, X)[1](V, V), "takes one cotangent, not 2"),
        (lambda: vjp(lambda x: (x, x), X)[1](V), "the same containers"),
    ],
)
def test_bad_input(call, message, mode):
    with pytest.raises(TypeError, match=message) as caught:
        mode(call, strict=False)()
    assert "tracejit/autodiff" not in str(caught.value)


@refusal
def test_errors_name_the_users_line():
    def f(x):
        return np.linalg.eigvals(np.diag(x)).real

    with pytest.raises(TypeError, match=r"(?s)through eigvals.*np\.linalg\.eigvals\("):
        jvp(f, (X,), (V,))
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        jvp(lambda x: x[7], (X,), (V,))
    with tracejit.GradientTape(), pytest.raises(TypeError, match="GradientTape is open"):
        jvp(np.sin, (X,), (V,))
