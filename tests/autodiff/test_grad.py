import collections
import dataclasses
import functools
import logging
import pickle
import tracemalloc
import types
import warnings

import numpy as np
import pytest
import scipy.special
from autodiff.differences import check
from numpy.testing import assert_allclose

import tracejit
from bench.gradient_programs import wave
from tracejit import Variable, custom_gradient, grad, stop_gradient, value_and_grad

X = np.array([0.5, 1.0, 2.0])
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    bias: float


def cubes(x):
    return np.sum(x**3)


def test_containers(mode):
    def loss(p, scale=1.0):
        first, second = p["layers"]
        return scale * np.sum(first.weights * second.a) * first.bias + second.b * p["v"].sum()

    tree = {"layers": [Layer(X, 2.0), Pair(X + 1, np.float32(3))], "v": Variable(X), "none": None}
    found = mode(grad(loss))(tree, scale=2.0)
    first, second = found["layers"]
    assert (type(first), type(second), found["none"]) == (Layer, Pair, None)
    assert (type(first.bias), type(second.b)) == (float, np.float32)
    assert_allclose([first.weights, second.a, found["v"]], [4 * (X + 1), 4 * X, [3, 3, 3]])
    mode.check()


def test_argnums_and_aux(mode):
    def f(a, n, b):
        return np.sum(a * b) * n, {"largest": a.max()}

    (value, aux), (da, db) = mode(value_and_grad(f, (0, -1), has_aux=True))(X, 2, X + 1)
    assert (value, aux) == (2 * X @ (X + 1), {"largest": 2})
    assert_allclose([da, db], [2 * (X + 1), 2 * X])
    assert grad(f, has_aux=True)(X, 2, X)[1] == {"largest": 2}


def test_one_array_under_two_names(mode):
    assert_allclose(mode(grad(lambda x: np.sum(x * X)))(X), X)
    first, second = mode(grad(lambda a, b: np.sum(np.sin(a + b)), (0, 1)))(X, X)
    assert not np.shares_memory(first, second)


def test_a_variable_is_itself_under_any_name(mode):
    v, other = Variable(X), Variable(X + 1)
    gradient = mode(grad(lambda w: np.sum(w * v)))
    assert_allclose(gradient(v), 2 * X)
    assert_allclose(gradient(other), X)


def test_updates_inside_are_differentiated_and_happen_once(mode):
    v, count = Variable(X), Variable(0)

    def loss(w):
        count.assign_add(1)
        w.assign(w * w)
        return np.sum(w * w)

    assert_allclose(mode(grad(loss))(v), 4 * X**3)
    assert (v.tolist(), int(count)) == ((X * X).tolist(), 1)


def test_nesting(mode):
    assert mode(grad(grad(grad(lambda x: x**4 + np.sin(x)))))(1.0) == pytest.approx(24 - np.cos(1))
    assert mode(grad(lambda x: x * grad(lambda y: x + y)(x)))(3.0) == 1
    assert grad(grad(lambda x: 3 * x))(1.0) == 0
    mode.check()


def test_second_derivative_through_a_loop_with_stores():
    def simulate(u):
        for _ in range(5):
            u[1:] += 0.1 * np.sin(u[:-1]) * u[1:]
            if u[0] > 0:
                u[0] *= 0.9 * u[1]
        return np.sum(u * u)

    check(lambda u: grad(simulate)(u) @ X[::-1], X.copy())


def test_either_order_with_jit():
    inner = tracejit.jit(cubes)
    for _ in range(3):
        assert_allclose(grad(inner)(X), 3 * X**2)

    @tracejit.jit(hot=0, strict=True)
    def descend(x, steps):
        for _ in range(steps):
            x = x - 0.01 * grad(lambda y: inner(y) * steps)(x)
        return x

    assert_allclose(descend(X, 4), descend.__wrapped__(X, 4))
    assert descend.stats().trace_runs == 1


def test_new_sizes_and_closures_reuse_the_trace():
    jitted = tracejit.jit(lambda x, s: grad(lambda y: np.sum(y * y) * s)(x), hot=0)
    for n in range(2, 7):
        assert_allclose(jitted(np.ones(n), n / 2), np.full(n, n))
        assert_allclose(grad(lambda y, n=n: np.sum(y * y) * n)(np.ones(n)), np.full(n, 2 * n))
    assert jitted.stats().traces == 1


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
def test_long_loops_are_checkpointed():
    def simulate(u, steps):
        for _ in range(steps):
            u[1:] += 1e-4 * u[:-1] * u[1:]
        return u.sum()

    u = np.full(1000, 0.1)
    with tracejit.eager():  # Evaluated, every buffer is NumPy's and so can be counted.
        grad(simulate)(u, 2)
        tracemalloc.start()
        grad(simulate)(u, 2500)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 200 * u.nbytes


def test_printing_and_random_draws(mode, capsys):
    def loss(x, rng):
        total = 0.0
        for _ in range(3):
            total += np.sum(x * x * rng.random(3))
        print(total)
        return total * x[0]

    weights = np.random.default_rng(1).random((3, 3)).sum(0)
    expected = 2 * X * weights * X[0] + [X * X @ weights, 0, 0]
    assert_allclose(mode(grad(loss), strict=False)(X, np.random.default_rng(1)), expected)
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_python_code_off_the_path(mode):
    gradient = mode(grad(lambda x, y: np.sum(x * scipy.special.softmax(y))), strict=False)
    assert_allclose(gradient(X, X), scipy.special.softmax(X))


def test_stop_gradient(mode):
    assert_allclose(mode(grad(lambda x: np.sum(x * stop_gradient({"x": x})["x"])))(X), X)
    mode.check()


@custom_gradient
def clipped(x, limit):
    y = np.sin(x)
    return y, lambda g: (np.clip(g * y, -limit, limit), None)


@custom_gradient
def log_sum(x):
    return scipy.special.logsumexp(x), lambda g: g * scipy.special.softmax(x)


def test_custom_gradient(mode):
    def loss(x):
        total = 0.0
        for k in range(1, 3):
            total += np.sum(clipped(k * x, 0.8))
        return total

    assert_allclose(mode(clipped)(X, 0.8), np.sin(X))
    expected = sum(k * np.clip(np.sin(k * X), -0.8, 0.8) for k in (1, 2))
    assert_allclose(mode(grad(loss))(X), expected)
    mode.check()


def test_custom_gradient_around_python_code(mode):
    gradient = mode(grad(lambda x: 2 * log_sum(3 * x)), strict=False)
    for _ in range(3):
        assert_allclose(gradient(X), 6 * scipy.special.softmax(3 * X))


def test_it_pickles(mode):
    assert_allclose(mode(pickle.loads(pickle.dumps(grad(cubes))))(X), 3 * X**2)


def through_a_list(x):
    terms = []
    while len(terms) < x[2]:
        terms.append(x[: len(terms) + 1] ** 2)
        terms.reverse()
    return terms[0].sum() + x[0]


def capturing(x):
    return custom_gradient(lambda y: (y * x, lambda g: g))(x).sum()


@pytest.mark.any_path("the gradient is refused")
@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (cubes, np.arange(3), r"integer \(int64\)"),
        (cubes, 2, "integer"),
        (cubes, X + 0j, "complex"),
        (cubes, "text", "not str"),
        (lambda x: x * 2, X, r"(?s)must be a scalar.*test_grad.py:\d+"),
        (lambda x: np.argmax(x), X, "value to differentiate is integer"),
        (lambda x: np.exp(1j * x).sum(), X, "complex"),
        (lambda x: scipy.special.airy(x)[0].sum() + x[0], X, r"(?s)airy.*no gradient rule.*:\d+"),
        (lambda x: np.linalg.eigvals(np.diag(x)).sum().real, X, "eigvals"),
        (lambda v: 1.0, Variable(X), "never reads"),
        (through_a_list, X, "Python object"),
        (capturing, X, "not one of its arguments"),
    ],
)
def test_never_a_silent_zero(mode, function, argument, message):
    with pytest.raises(TypeError, match=message):
        mode(grad(function), strict=False)(argument)


def test_values_may_be_kept_on_objects(mode):
    layer, history = types.SimpleNamespace(weights=X + 1), []

    def loss(x):
        layer.output = x * x
        history.append(layer.output.sum())
        logging.info("%s", x)
        return np.sum(x * x * layer.weights)

    assert_allclose(mode(grad(loss), strict=False)(X), 2 * X * (X + 1))
    assert history == [X @ X]


@pytest.mark.any_path("the gradient is refused")
def test_python_code_may_see_what_was_stored():
    scratch, v, box = np.zeros(3), Variable(X), types.SimpleNamespace()

    def through(store, read):
        hidden = np.vectorize(read, cache=True)  # With a cache, NumPy makes the calls.
        return lambda x: (store(x), np.sum(hidden(np.arange(3)) * x))[1]

    for store, read, argument in [
        (lambda x: np.copyto(scratch, x), lambda k: scratch[k], X),
        (lambda x: setattr(box, "x", x), lambda k: box.x[k], X),
        (lambda x: None, lambda k: v[k], v),
    ]:
        with pytest.raises(TypeError, match=r"runs in Python|cannot follow"):
            grad(through(store, read))(argument)


@pytest.mark.any_path("the gradient is refused")
def test_a_scratch_array_under_two_names():
    def f(x, written, read):
        written[:] = x
        return np.sum(read * x)

    scratch = np.zeros(3)
    with pytest.raises(TypeError, match="another name"):
        grad(f)(X, scratch, scratch[::-1])


@pytest.mark.exits("CPython raises the exception")
def test_the_functions_own_errors_are_unchanged(mode, recwarn):
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        mode(grad(lambda x, i: x[i].sum()), strict=False)(X, np.array([5]))
    with pytest.raises(np.linalg.LinAlgError):
        mode(grad(lambda b: np.linalg.solve(np.zeros((3, 3)), b).sum()), strict=False)(X)
    assert not recwarn.list


@pytest.mark.exits("CPython raises the exception")
@pytest.mark.parametrize("routine", [np.linalg.inv, np.linalg.cholesky])
def test_a_singular_matrix_raises_without_a_warning(mode, routine):
    gradient = mode(grad(lambda a: routine(a * 2).sum()), strict=False)
    for _ in range(3):
        recording = warnings.catch_warnings(record=True, action="always")
        with recording as caught, pytest.raises(np.linalg.LinAlgError):
            gradient(np.zeros((3, 3)))
        assert not caught


@pytest.mark.exits("NumPy has to sum the terms that are not finite")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("odd", [np.inf, np.nan])
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: np.einsum("i,i", x, x), lambda x: 2 * x),
        (lambda x: np.vdot(x, x), lambda x: 2 * x),
        (lambda x: np.convolve(x, X[:2]).sum(), lambda x: [1.5, 1.5]),
    ],
)
def test_data_that_is_not_finite(mode, f, slope, odd):
    x, both = np.array([odd, 2.0]), mode(value_and_grad(f), strict=False)
    for _ in range(2):
        value, gradient = both(x)
        assert_allclose([value, *gradient], [f(x), *slope(x)])


@dataclasses.dataclass
class Scaled:
    weights: np.ndarray

    def __post_init__(self):
        self.scale = 2.0

    @functools.cached_property
    def total(self):
        return self.weights.sum()


def test_attributes_that_are_not_fields_are_constants(mode):
    def loss(p):
        return np.sum(p.weights * p.scale) * getattr(p, "extra", 1.0)

    p, gradient = Scaled(X), mode(grad(loss))
    assert_allclose(gradient(p).weights, [2, 2, 2])
    p.scale, p.extra = 3.0, 2.0
    assert_allclose(gradient(p).weights, [6, 6, 6])
    assert_allclose(mode(lambda x: grad(loss)(Scaled(x)).weights)(X), [2, 2, 2])
    with tracejit.GradientTape() as tape:
        p.total  # noqa: B018
        watched = tape.watch(p)
        y = loss(watched) + watched.total
    assert_allclose(tape.gradient(y, watched).weights, [7, 7, 7])


def test_a_gradient_has_the_options_of_its_jitted_function(monkeypatch):
    from tracejit.runtime import program

    seen, real = [], program.Program
    monkeypatch.setattr(
        program, "Program", lambda *args, **named: seen.append(args[1]) or real(*args, **named)
    )

    def f(x):
        return x * x * x

    jitted = tracejit.jit(f, cache=False, threads=1, fastmath=True)
    for gradient in (grad(jitted), grad(grad(jitted)), grad(f)):
        assert gradient(2.0) == gradient(2.0) == 12
    found = [(options.cache, options.threads, options.fastmath) for options in seen]
    assert found == [(False, 1, True), (False, 1, True), (True, None, False)]


@pytest.mark.no_jit_here("the options are refused")
@pytest.mark.parametrize(
    "call",
    [
        lambda: grad(3),
        lambda: grad(cubes, "x"),
        lambda: grad(cubes, 1)(X),
        lambda: grad(cubes, (0, 0))(X),
        lambda: grad(cubes, has_aux=True)(X),
    ],
)
def test_bad_options(call):
    with pytest.raises(TypeError):
        call()


def test_large_stencils_agree_with_a_directional_difference():
    rng = np.random.default_rng(0)
    speed, direction = rng.uniform(0.1, 0.2, (2, 78, 88))
    start = rng.normal(size=(80, 90))
    ahead, behind = (wave(speed + step * direction, start, 7) for step in (1e-6, -1e-6))
    gradient = tracejit.jit(grad(wave), hot=0, strict=True)(speed, start, 7)
    assert np.sum(gradient * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)
