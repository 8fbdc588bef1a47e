"""Tapes and custom rules whose outside state changes before the gradient is taken."""

import types

import numpy as np
import pytest

import tracejit


def vec():
    return np.array([0.7, 1.3, 0.4, 1.9, 1.1])


def mat():
    return np.array([[1.7, 2.3, 0.4], [0.3, 0.2, 0.5], [3.1, 1.2, 2.6]])


@pytest.mark.no_jit_here("the tape records plain Python")
def test_custom_gradient_with_a_draw_under_a_python_tape():
    rng = np.random.default_rng(0)

    @tracejit.custom_gradient
    def dropout(x):
        mask = (rng.random(40) > 0.5) * 1.0
        return x * mask, lambda g: g * mask

    with tracejit.GradientTape() as tape:
        x = tape.watch(np.ones(40))
        kept = dropout(x)
        y = np.sum(kept)
    assert np.allclose(tape.gradient(y, x), np.asarray(kept))


@pytest.mark.no_jit_here("the tape records plain Python")
def test_custom_gradient_closure_changes_under_a_python_tape():
    config = types.SimpleNamespace(scale=2.0)

    @tracejit.custom_gradient
    def scaled(x):
        scale = config.scale
        return x * scale, lambda g: g * scale

    with tracejit.GradientTape() as tape:
        x = tape.watch(vec())
        y = np.sum(scaled(x))
        config.scale = 5.0
        y = y + np.sum(scaled(x))
    assert np.allclose(tape.gradient(y, x), 7.0)


def test_rule_reads_the_loop_index():
    @tracejit.custom_gradient
    def weighted(x, k):
        return x * 1.0, lambda g: (g * k, None)

    def f(x, n):
        total = 0.0
        for k in range(n):
            total += np.sum(weighted(x, k))
        return total

    for _ in range(3):
        assert np.allclose(tracejit.grad(f)(vec(), 5), 10.0)


def test_rule_reads_a_row_by_the_loop_index():
    table = np.arange(20.0).reshape(4, 5)

    @tracejit.custom_gradient
    def times_row(x, k):
        return x * table[k], lambda g: (g * table[k], None)

    def f(x):
        total = 0.0
        for k in range(len(table)):
            total += np.sum(times_row(x, k))
        return total

    for _ in range(3):
        assert np.allclose(tracejit.grad(f)(vec()), table.sum(0))


@pytest.mark.no_jit_here("the tape records plain Python")
def test_tape_opened_twice():
    v, tape = tracejit.Variable(vec()), tracejit.GradientTape()
    with tape:
        first = np.sum(v * v)
    with tape:
        y = first + np.sum(3.0 * v)
    assert np.allclose(tape.gradient(y, v), 2 * vec() + 3)


@pytest.mark.no_jit_here("the tape records plain Python")
def test_store_through_a_variables_view_under_a_tape():
    v = tracejit.Variable(mat())
    with tracejit.GradientTape():
        v[0][1] = 9.0
    assert v.numpy()[0, 1] == 9.0


@pytest.mark.no_jit_here("the tape records plain Python")
def test_view_follows_a_variable_under_a_tape():
    v = tracejit.Variable(vec())
    with tracejit.GradientTape() as tape:
        tail = v[1:]
        v.assign(v * 2.0)
        y = np.sum(tail)
    assert np.isclose(float(y), 2 * vec()[1:].sum())
    assert np.allclose(tape.gradient(y, v), [0, 2, 2, 2, 2])


@pytest.mark.exits("the tape runs in Python, and a guard fails after it")
def test_view_taken_before_the_tape_agrees_under_jit():
    v = tracejit.Variable(mat())

    def step():
        tied = v.T
        with tracejit.GradientTape() as tape:
            y = np.sum(v @ tied)
        return tape.gradient(y, v)

    assert np.allclose(step(), tracejit.jit(step, hot=0)())


@pytest.mark.no_jit_here("the tape records plain Python")
def test_a_plain_copy_may_change_after_the_tape_is_closed():
    with tracejit.GradientTape() as tape:
        x = tape.watch(vec())
        h = x * 2.0
        y = np.sum(h * h)
    shown = np.asarray(h)
    shown /= shown.max()
    assert np.allclose(tape.gradient(y, x), 8 * vec())


@pytest.mark.parametrize(
    "model", [np.exp, np.sqrt, np.log, lambda x: x**4, lambda x: 2.0**x, lambda x: 3 / x]
)
def test_curvature_of_an_exact_fit(model, mode):
    x, h = np.float64(1.5), 1e-6
    slope = (model(x + h) - model(x - h)) / (2 * h)
    curvature = mode(tracejit.grad(tracejit.grad(lambda x, y: (model(x) - y) ** 2)))(x, model(x))
    assert np.isclose(curvature, 2 * slope**2)


@pytest.mark.exits("the tape runs in Python, and a guard fails after it")
def test_a_gradient_is_a_constant_to_the_tape_that_gave_it():
    w = tracejit.Variable(vec())

    def penalised():
        with tracejit.GradientTape() as tape:
            loss = np.sum(w**3)
            total = loss + np.sum(tape.gradient(loss, w) ** 2)
        return tape.gradient(total, w)

    assert np.allclose(penalised(), 3 * vec() ** 2)
    assert np.allclose(tracejit.jit(penalised, hot=0)(), 3 * vec() ** 2)


KEYS = np.array([3, 1, 1, 2, 3, 4, 0, 2])


def by_size_of_a_result(x):
    total = 0.0
    for i in range(1, 8):
        total += (x * np.unique(KEYS[:i]).sum()).sum()
    return total


def by_size_in_nested_loops(x):
    total = 0.0
    for j in range(2):
        for i in range(1, 8):
            total += (x * np.setdiff1d(KEYS, KEYS[: i + j])[::-1].sum()).sum()
    return total


def by_size_of_a_draw(x):
    rng, total = np.random.default_rng(1), 0.0
    for i in range(7):
        total += (x * rng.random(i % 3 + 1).sum()).sum()
    return total


@pytest.mark.parametrize("f", [by_size_of_a_result, by_size_in_nested_loops, by_size_of_a_draw])
def test_an_array_from_python_has_its_own_size_in_each_iteration(f):
    for gradient in (tracejit.grad(f), tracejit.jit(lambda x: tracejit.grad(f)(x), hot=0)):
        np.testing.assert_allclose(gradient(vec()), [f(unit) for unit in np.eye(5)])
