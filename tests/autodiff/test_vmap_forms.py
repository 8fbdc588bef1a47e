"""The forms that a batch's loop takes, and `vmap` with derivatives inside and outside it."""

import numpy as np
import pytest
from autodiff.batch_cases import CASES, copies, looped
from autodiff.random_programs import program

import tracejit
from tracejit import grad, vmap

RNG = np.random.default_rng(0)


def _explained(name):
    f, in_axes, args = CASES[name]
    return tracejit.jit(vmap(f, in_axes)).trace(*args)


@pytest.mark.no_jit_here("it only traces")
@pytest.mark.parametrize(
    ("name", "products", "loops"),
    [("network", 1, 0), ("recurrent", 1, 1), ("product_between_loops", 1, 3), ("bounce", 0, 2)],
)
def test_products_leave_the_loop(name, products, loops):
    text = str(_explained(name))
    assert (text.count("matmul("), text.count("again loop")) == (products, loops)


@pytest.mark.no_jit_here("it only traces")
@pytest.mark.parametrize("name", ["newton", "runge_kutta", "bounce", "filter_along_a_column"])
def test_each_example_gets_a_lane(name):
    f, in_axes, args = CASES[name]
    args = [x if k is None else np.repeat(x, 2000, k) for x, k in zip(args, in_axes, strict=True)]
    text = str(tracejit.jit(vmap(f, in_axes)).explain(*args).schedule)
    batch = next(line for line in text.splitlines() if "for loop" in line)
    assert "vectorise" in batch
    assert "threads" in batch


def _scalar(f):
    return lambda *args: np.sum(np.sin(f(*args)))


def _floats(args):
    return tuple(k for k, x in enumerate(args) if np.result_type(x).kind == "f")


def _some_are_slow(names, quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in names]


@pytest.mark.parametrize("name", _some_are_slow(CASES, ["network", "runge_kutta"]))
def test_gradients_of_each_example(name):
    f, in_axes, args = CASES[name]
    each = grad(_scalar(f), (0, len(args) - 1) if len(_floats(args)) == len(args) > 1 else (0,))
    found = tracejit.jit(vmap(each, in_axes), hot=0, strict=True)(*copies(args))
    for k, part in enumerate(found):
        with tracejit.eager():
            wanted = looped(lambda *given, k=k: each(*given)[k], in_axes)(*copies(args))
        np.testing.assert_allclose(part, wanted, rtol=1e-8, atol=1e-10)


@pytest.mark.any_path("the derivatives are evaluated in eager mode")
@pytest.mark.parametrize("name", CASES)
def test_derivatives_of_the_batch(name):
    f, in_axes, args = CASES[name]
    loss, plain, by = _scalar(vmap(f, in_axes)), _scalar(looped(f, in_axes)), _floats(args)
    steps = [RNG.normal(size=np.shape(x)) if k in by else None for k, x in enumerate(args)]
    low, high = (
        plain(*(x if d is None else x + h * d for x, d in zip(args, steps, strict=True)))
        for h in (-1e-7, 1e-7)
    )
    with tracejit.eager():
        gradients, (_, forward) = grad(loss, by)(*args), tracejit.jvp(loss, args, steps)
    backward = sum(np.sum(g * steps[k]) for k, g in zip(by, gradients, strict=True))
    np.testing.assert_allclose([forward, backward], (high - low) / 2e-7, rtol=1e-4)


def _field(x):
    return np.array([np.sin(x[0] * x[1]), x[2] ** 2 * x[0]])


def test_jacobians_inside_and_outside():
    x, identity = RNG.normal(size=(10, 3)), np.eye(10)[:, None, :, None]
    with tracejit.eager():
        each = looped(tracejit.jacobian(_field), (0,))(x)
        curvatures = looped(tracejit.hessian(_field), (0,))(x)
    for found, wanted in (
        (vmap(tracejit.jacobian(_field)), each),
        (vmap(tracejit.hessian(_field)), curvatures),
        (tracejit.jacobian(vmap(_field)), identity * each[:, :, None]),
        (vmap(lambda a: tracejit.jvp(_field, (a,), (a,))[1]), np.einsum("nij,nj->ni", each, x)),
        (lambda a: vmap(tracejit.vjp(_field, a[0])[1])(np.eye(2))[0], each[0]),
    ):
        np.testing.assert_allclose(tracejit.jit(found, hot=0, strict=True)(x), wanted, atol=1e-12)


@pytest.mark.any_path("the derivatives are evaluated in eager mode")
def test_rules_and_stops_survive_batching():
    @tracejit.custom_gradient
    def clipped(x):
        return x * 1.0, lambda g: np.minimum(g, 0.5)

    x = RNG.normal(size=(10, 3))
    with tracejit.eager():
        np.testing.assert_allclose(grad(lambda x: vmap(clipped)(x).sum())(x), 0.5)
        stopped = vmap(lambda a: a * tracejit.stop_gradient(a))
        np.testing.assert_allclose(grad(lambda x: stopped(x).sum())(x), x)
        spectra = vmap(lambda a: abs(np.fft.fft(a)) ** 2)
        np.testing.assert_allclose(grad(lambda x: spectra(x).sum())(x), 6 * x)


def test_variables_and_tapes(mode):
    w, x = tracejit.Variable(RNG.normal(size=3)), RNG.normal(size=(5, 3))

    def f(x):
        with tracejit.GradientTape() as tape:
            loss = np.sum(vmap(lambda v, row: np.sum(v * row) ** 2, (None, 0))(w, x))
        return tape.gradient(loss, w)

    np.testing.assert_allclose(mode(f)(x), 2 * (x @ w.numpy()) @ x)


@pytest.mark.parametrize("seed", _some_are_slow(range(8), [1, 2]))
def test_random_program(seed):
    f, (a, b, s, n), source = program(seed)
    print(source)
    args = [a + RNG.uniform(0, 0.3, (11, 5)), b + RNG.uniform(0, 0.3, (11, 5)), s, n]
    in_axes = 0, 0, None, None
    found = tracejit.jit(vmap(f, in_axes), hot=0, strict=True)(*copies(args))
    np.testing.assert_allclose(found, looped(f, in_axes)(*copies(args)), rtol=1e-9)
