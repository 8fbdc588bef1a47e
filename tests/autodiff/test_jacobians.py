"""`jacobian` and `hessian`: their shapes, their modes, and SciPy's solvers as their callers."""

import numpy as np
import pytest
from autodiff.differences import in_mode
from autodiff.random_programs import program
from autodiff.test_forward import X, eagerly, refusal, relax

import tracejit
from tracejit import hessian, jacobian, jit
from tracejit.autodiff import columns

RNG = np.random.default_rng(0)
M, STACK = RNG.normal(size=(3, 3)) + 3 * np.eye(3), RNG.normal(size=(2, 3, 3)) + 3 * np.eye(3)
TALL = RNG.normal(size=(20, 3))


def differences(f, x, step=1e-6):
    units = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.array([(f(x + unit) - f(x - unit)) / (2 * step) for unit in units])
    return np.moveaxis(columns, 0, -1).reshape(columns.shape[1:] + x.shape)


def scattered(x):
    y = np.zeros((2, 3))
    np.add.at(y[0], np.array([1, 1, 2]), x[0] * x[1])
    y[1, np.array([0, 0])] = x[2, :2]
    y[y > 1] = x[0, 0]
    return y.view(float).reshape(3, 2) * x.T.reshape(-1)[:2]


_FUNCTIONS = {
    "stores": (relax, X),
    "scatters": (scattered, M),
    "matrix by vector": (lambda x: np.tanh(TALL @ x) @ TALL, X),
    "matrix by slice": (
        lambda x: np.sin(TALL[:, :2] @ x[1:]) @ TALL + x[:2] @ M[:2] + M @ x[::-1],
        X,
    ),
    "products": (lambda x: (TALL @ x) @ (TALL @ x).T @ TALL, M),
    "stacked contraction": (lambda x: (x[:, :, None] * STACK[:, None]).sum(-1), STACK),
    "solve": (lambda x: np.linalg.solve(x, x[0]) + np.linalg.solve(x, x.T * M), M),
    "stacked": (lambda x: np.linalg.solve(x, M) @ np.linalg.inv(x) * np.linalg.det(x)[0], STACK),
    "cholesky": (lambda x: np.linalg.cholesky(x @ x.swapaxes(1, 2)), STACK),
}


@pytest.mark.parametrize("layout", ["inner", "outer", "rows"])
@pytest.mark.parametrize("name", _FUNCTIONS)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.any_path("the slow cases are the compiled ones")
def test_each_mode_matches_differences(name, layout, compiled):
    f, x = _FUNCTIONS[name]
    derivative = jit(jacobian(f), hot=0, strict=True, cache=False)
    with in_mode(layout):
        if compiled:
            found = derivative(x)
        else:
            tracejit.autodiff.dispatch._dispatcher.cache_clear()
            with tracejit.eager():
                found = derivative(x)
    wanted = differences(f, x)
    assert found.shape == wanted.shape and found.flags.c_contiguous
    np.testing.assert_allclose(found, wanted, atol=1e-6 * abs(wanted).max())


@pytest.mark.slow
@pytest.mark.parametrize("seed", [24, 25, 26])
def test_random_programs_compile_in_each_mode(seed):
    f, (a, b, s, n), _ = program(seed)

    def both(a):
        y = f(a.copy(), b.copy(), s, n)
        return np.array([y, y * y])

    with in_mode(["inner", "outer", "rows"][seed % 3]):
        found = jit(jacobian(both), hot=0, strict=True, cache=False)(a)
    np.testing.assert_allclose(found, differences(both, a), atol=1e-5 * abs(found).max())


def test_the_shapes_pick_the_mode_and_one_kernel_does_it_all(monkeypatch):
    batches, add_tangents = [], columns.add_tangents
    monkeypatch.setattr(columns, "add_tangents", lambda *x: batches.append(x) or add_tangents(*x))
    derivative = jit(jacobian(lambda x, a: np.sin(a @ x)), hot=0, strict=True, cache=False)
    for shape, is_forward in [((2, 40), False), ((3, 50), False), ((40, 20), True)]:
        a, x = RNG.normal(size=shape), RNG.normal(size=shape[1])
        np.testing.assert_allclose(derivative(x, a), np.cos(a @ x)[:, None] * a)
        assert bool(batches) == is_forward
    assert (derivative.stats().traces, derivative.stats().kernels) == (2, 2)


@eagerly
@pytest.mark.parametrize("layout", ["outer", "rows"])
def test_containers(layout):
    def f(p, q):
        return {"a": p["x"] * q[0], "b": (q[1] * p["s"], 3)}

    tracejit.autodiff.dispatch._dispatcher.cache_clear()
    with in_mode(layout), tracejit.eager():
        found = jacobian(f, (0, 1))({"x": X, "s": 2.0}, [5.0, 7])
    np.testing.assert_array_equal(found["a"][0]["x"], 5 * np.eye(3))
    np.testing.assert_array_equal(found["a"][0]["s"], np.zeros(3))
    np.testing.assert_array_equal(found["a"][1], np.stack([X, 0 * X], 1))
    (by_p, by_q), count = found["b"]
    assert (by_p["s"], by_q.tolist(), by_p["x"].tolist(), count) == (7, [0, 2], [0, 0, 0], None)


@pytest.mark.any_path("short calls")
def test_scalars_empty_arrays_and_dtypes():
    assert jacobian(lambda x: x**3)(2.0) == 12.0 and hessian(lambda x: x**3)(2.0) == 12.0
    assert jacobian(lambda x: x * X)(2.0).tolist() == X.tolist()
    assert jacobian(np.sin)(np.zeros(0)).shape == (0, 0)
    assert jacobian(lambda x: x[:0])(X).shape == (0, 3)
    assert jacobian(lambda x: X)(X).tolist() == np.zeros((3, 3)).tolist()
    assert jacobian(np.sin)(np.array(0.0)) == 1
    assert hessian(np.sin)(X.astype("f")).dtype == np.float32
    assert hessian(np.sin)(X).shape == (3, 3, 3)


@pytest.mark.parametrize("size", [2, 9])
def test_hessian_through_a_loop(size):
    def f(x):
        return np.sum(relax(x) ** 2)

    x = np.linspace(-1, 1, size)
    found = jit(hessian(f), hot=0, strict=True)(x)
    with tracejit.eager():
        np.testing.assert_allclose(found, differences(tracejit.grad(f), x), atol=1e-7)


@pytest.mark.any_path("short calls")
def test_hessian_by_several_arguments_with_keywords():
    (xx, xs), (sx, ss) = hessian(lambda x, s, *, k: k * s**2 * x @ x, (0, 1))(X, 3.0, k=2)
    np.testing.assert_allclose(xx, 36 * np.eye(3))
    np.testing.assert_allclose([xs, sx], [24 * X] * 2)
    assert ss == pytest.approx(4 * X @ X)


@pytest.mark.any_path("short calls")
def test_hessian_of_a_function_that_stores_to_its_callers_array():
    def f(x, scratch, places):
        for k in places:
            scratch[k] = x[k] ** 2
        return scratch[places[0]] * x[1]

    found = hessian(f)(X, np.zeros(3), np.array([2, 0]))
    np.testing.assert_allclose(found, [[0, 0, 0], [0, 0, 2 * X[2]], [0, 2 * X[2], 2 * X[1]]])


@pytest.mark.any_path("short calls")
def test_a_matrix_times_the_second_of_two_arguments():
    by_s, by_x = jacobian(lambda s, x: s * (TALL @ x), (0, 1))(2.0, X)
    np.testing.assert_allclose(np.column_stack([by_s, by_x]), np.column_stack([TALL @ X, 2 * TALL]))


def test_statistics_name_each_derivative():
    def cubic(x):
        return np.sum(x**3)

    for _ in range(3):
        jacobian(jit(cubic, hot=0))(X), hessian(jit(cubic, hot=0))(X)
    text = str(tracejit.stats())
    assert text.count("jacobian(cubic)") == text.count("hessian(cubic)") == 1


def test_least_squares_and_minimize():
    optimize, t = pytest.importorskip("scipy.optimize"), np.linspace(0, 3, 30)

    def residuals(p, t, data, scale=1.0):
        return scale * (p[0] * np.exp(-p[1] * t) - data)

    def loss(p, t, data):
        return np.sum(residuals(p, t, data) ** 2)

    args = t, 2 * np.exp(-0.7 * t)
    for method in ("trf", "lm"):
        fit = optimize.least_squares(
            residuals, [1, 1], jacobian(residuals), method=method, args=args, kwargs={"scale": 3}
        )
        np.testing.assert_allclose(fit.x, [2, 0.7], rtol=1e-6)
    for method in ("trust-exact", "Newton-CG"):
        fit = optimize.minimize(loss, [1, 1], args, method, jacobian(loss), hessian(loss))
        np.testing.assert_allclose(fit.x, [2, 0.7], rtol=1e-4)


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_solve_ivp(form):
    integrate = pytest.importorskip("scipy.integrate")

    def oscillator(t, y, mu):
        position, speed, _ = y
        return form([speed, mu * (1 - position**2) * speed - position, 1.0])

    problem = {"fun": oscillator, "t_span": (0, 2), "y0": [2, 0, 0], "args": (50,), "rtol": 1e-7}
    wanted = integrate.solve_ivp(**problem).y[:, -1]
    for method in ("Radau", "BDF", "LSODA"):
        found = integrate.solve_ivp(**problem, method=method, jac=jacobian(oscillator, 1))
        assert found.njev > 0
        np.testing.assert_allclose(found.y[:, -1], wanted, atol=1e-4)


@refusal
@pytest.mark.parametrize("derivative", [jacobian, hessian])
def test_bad_input(derivative):
    for call, message in [
        (lambda: derivative(None), "needs a callable"),
        (lambda: derivative(np.sin, [0]), "argnums must be"),
        (lambda: derivative(np.sin, 1)(X), "argnums=1, but the call has 1"),
        (lambda: derivative(np.sin)(np.arange(3)), "is integer"),
        (lambda: derivative(np.sin)([1, 2]), "is integer"),
        (lambda: derivative(lambda x: x > 0)(X), "is boolean"),
        (lambda: derivative(lambda x: None)(X), "not NoneType"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
