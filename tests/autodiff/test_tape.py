import threading

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tracejit
from tracejit import GradientTape, Variable, custom_gradient, grad, stop_gradient

X = np.array([0.5, 1.0, 2.0])


def test_variables_through_lambdas_closures_and_jitted_calls(mode):
    w, b = Variable(X), Variable(2.0)
    squared = tracejit.jit(lambda x: (x * w) ** 2, hot=0)
    squared(X)

    def twice(f):
        return lambda x: f(x) + f(x)

    @mode
    def step(x):
        with GradientTape() as tape:
            loss = np.sum(twice(lambda y: squared(y) * b)(x))
        return tape.gradient(loss, {"w": w, "b": [b]})

    found = step(X + 1)
    assert type(found["w"]) is np.ndarray
    assert_allclose(found["w"], 8 * X * (X + 1) ** 2)
    assert_allclose(found["b"], [2 * np.sum((X * (X + 1)) ** 2)])
    mode.check()


def in_place(x):
    y = np.zeros_like(x)
    tail = y[1:]
    for k in range(3):
        y[1:] += np.sin(x[:-1]) * k
        y[0] = tail.max() if x[0] > 0 else 0.0
        y *= x
    np.add.at(y, np.array([0, 0]), x[1:])
    first, rest = np.split(y, [1])
    return (np.linalg.solve(np.eye(3) + np.outer(x, x), y) @ y + first.sum() * rest.mean()) / 2


def test_it_agrees_with_grad(mode):
    @mode
    def taped(x):
        with GradientTape() as tape:
            x = tape.watch(x)
            y = in_place(x)
        return tape.gradient(y, x)

    assert_allclose(taped(X), grad(in_place)(X))
    mode.check()


def test_training_loop(mode):
    w = Variable(np.zeros(3))

    @mode
    def train(steps):
        for _ in range(steps):
            with GradientTape() as tape:
                loss = np.sum((w - X) ** 2)
            w.assign_sub(0.25 * tape.gradient(loss, w))

    train(4)
    assert_allclose(w, X * (1 - 0.5**4))
    mode.check()


def test_nested_tapes(mode):
    @mode
    def second(x):
        with GradientTape() as outer:
            x = outer.watch(x)
            with GradientTape() as inner:
                z = inner.watch(x)
                y = z * z * np.sin(z)
            first = inner.gradient(y, z) + grad(lambda u: u * x * x)(x)
        return outer.gradient(first, x)

    assert second(1.0) == pytest.approx(np.sin(1) + 4 * np.cos(1) + 2)
    mode.check()


@pytest.mark.exits("the tape runs in Python, and a guard fails after it")
def test_updates_during_and_after_the_tape(mode):
    v = Variable(X)

    def run():
        with GradientTape() as tape:
            v.assign_add(v * v)
            y = np.sum(v * v)
        v.assign(X)
        return tape.gradient(y, v), tape.gradient(y, [v])[0]

    run = mode(run, strict=False)
    for _ in range(4):
        assert_allclose(run(), [2 * (X + X * X) * (1 + 2 * X)] * 2)


@pytest.mark.exits("the tape runs in Python, and a guard fails after it")
def test_an_exit_does_not_lose_the_tape(capsys):
    v = Variable(X)

    @tracejit.jit(hot=0)
    def run(x):
        with GradientTape() as tape:
            y = np.sum(v * x)
            if x[0] > 1:
                print("large")
            y = y * y
        return tape.gradient(y, v)

    for x in (X, X + 1, X, X + 1):
        assert_allclose(run(x), 2 * (X @ x) * x)
    assert capsys.readouterr().out.split() == ["large"] * 2


def test_stop_gradient_and_custom_gradient(mode):
    v = Variable(X)
    doubled = custom_gradient(lambda x: (x * 1, lambda g: 2 * g))

    @mode
    def run():
        with GradientTape() as tape:
            y = np.sum(doubled(v) * stop_gradient(v))
        return tape.gradient(y, v)

    assert_allclose(run(), 2 * X)


@pytest.mark.no_jit_here("the tape records plain Python")
def test_plain_arrays_may_change_after_their_use():
    v, x = Variable(X), X.copy()
    with GradientTape() as tape:
        y = v @ x
    x[:] = 0
    assert_allclose(tape.gradient(y, v), X)
    assert (float(y), f"{y:.1f}", type(y + 1)) == (5.25, "5.2", np.float64)


@pytest.mark.no_jit_here("the tape records plain Python")
def test_a_tape_belongs_to_its_thread():
    v, seen = Variable(X), []
    with GradientTape():
        thread = threading.Thread(target=lambda: seen.append(v * 2))
        thread.start()
        thread.join()
    assert type(seen[0]) is np.ndarray


def _stored(v):
    out = np.zeros(3)
    out[:] = v * 2
    return out.sum()


@pytest.mark.any_path("the gradient is refused")
@pytest.mark.parametrize(
    ("compute", "source", "message"),
    [
        (lambda v: np.sum(v * X), X, "not watched"),
        (lambda v: np.sum(v * X), Variable(X), "not watched"),
        (lambda v: np.sum(v * X), Variable([1]), "integer"),
        (lambda v: v * X, None, "must be a scalar"),
        (lambda v: np.sum(stop_gradient(v * X)), None, "not computed from"),
        (lambda v: scipy.special.dawsn(v).sum(), None, r"(?s)dawsn.*test_tape.py:\d+"),
        (lambda v: scipy.special.factorial(v).sum(), None, "lose its gradient"),
    ],
)
def test_never_a_silent_zero(mode, compute, source, message):
    v = Variable(X)

    def run():
        with GradientTape() as tape:
            y = compute(v)
        return tape.gradient(y, v if source is None else source)

    with pytest.raises(TypeError, match=message):
        mode(run, strict=False)()


@pytest.mark.no_jit_here("the tape records plain Python")
def test_a_store_into_a_plain_array_is_refused():
    with GradientTape(), pytest.raises(TypeError, match="zeros_like"):
        _stored(Variable(X))


@pytest.mark.no_jit_here("the tape records plain Python")
@pytest.mark.parametrize(
    "change",
    [
        lambda y: np.clip(y, 0, 1.5, y),
        lambda y: y.clip(0, 1.5, y),
        lambda y: np.cumsum(y * y, 0, None, y),
        lambda y: np.take(y, [1, 1, 0], None, y, "clip"),
        lambda y: np.multiply(y, y, y),
    ],
)
def test_an_output_that_is_passed_by_position(change):
    def f(x):
        y = x * 2
        change(y)
        return y.sum()

    point = np.array([-1.0, 0.5, 3.0])
    with GradientTape() as tape:
        x = tape.watch(point)
        total = f(x)
    slopes = [(f(point + step) - f(point - step)) / 2e-6 for step in np.eye(3) * 1e-6]
    assert float(total) == f(point)
    assert_allclose(tape.gradient(total, x), slopes, atol=1e-6)


@pytest.mark.no_jit_here("the tape records plain Python")
def test_other_writes_to_a_recorded_value_are_refused():
    with GradientTape() as tape:
        y = tape.watch(np.array([np.nan, 1.0])) * 2
        view = y.reshape(2, 1)
        with pytest.raises(TypeError, match="writes to an argument"):
            np.nan_to_num(y, copy=False)
    assert np.asarray(view).flags.writeable


@pytest.mark.no_jit_here("the tape records plain Python")
def test_a_tape_opened_again_follows_a_variable_that_has_changed():
    w, tape = tracejit.Variable([1.0, 2.0]), tracejit.GradientTape()
    with tape:
        early = np.sum(w * w)
    w.assign([3.0, 4.0])
    with tape:
        late = np.sum(w * w)
        both = early + late
    assert [tape.gradient(y, w).tolist() for y in (early, late, both)] == [[2, 4], [6, 8], [8, 12]]
