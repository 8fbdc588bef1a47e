"""Derivatives through lists that grow in loops, and through attributes that change in them."""

import itertools

import numpy as np
import pytest
from autodiff.differences import check, differences

import tracejit

X = np.array([0.3, 1.0, -0.7])
pytestmark = pytest.mark.any_path("most run in eager mode, and `check` has its own test")


def trajectory(x, n):
    path = [x]
    for _ in range(n):
        path.append(np.sin(path[-1]) + 0.1 * path[0])
    return (np.array(path) ** 2).sum() + np.stack(path)[:, 0].mean()


def terms(x, n):
    found = []
    for k in range(n):
        found.append(np.cos(x * k).sum())
    return np.sum(np.array(found) ** 2) + sum(found) + found[-1]


def comprehension(x, n):
    return np.concatenate([np.sin(x * k) for k in range(n)]).var()


def pairs(x, n):
    found = []
    for k in range(n):
        found.append((k, np.sin(x * k)))
    return sum(k * y[1] for k, y in found)


def one_array_many_times(x, n):
    path = []
    for _ in range(n):
        x[:] = np.sin(x)
        path.append(x)
    return np.array(path).sum()


class Model:
    def step(self):
        self.state = np.sin(self.state) + 0.1
        self.total += self.state[0] * self.state[1]


MODEL, TICKS = Model(), itertools.repeat(2.0)


def attributes(x, n):
    MODEL.state, MODEL.total = x, 0.0
    for _ in range(n):
        MODEL.step()
    return MODEL.state.sum() + MODEL.total


def with_an_untraced_call(x, n):
    return terms(x, n) * next(TICKS)


@pytest.mark.parametrize(
    "function",
    [
        trajectory,
        terms,
        comprehension,
        pairs,
        one_array_many_times,
        attributes,
        with_an_untraced_call,
    ],
)
def test_each_length(function):
    for n in (18, 3):
        check(function, X, n, compiled=False)


def test_compiled():
    check(terms, X, 3)


def test_side_effects_run_once():
    log = []

    def function(x, n):
        log.append(next(TICKS))
        return terms(x, n) * log[-1]

    found = tracejit.grad(function)(X, 18)
    assert log == [2.0]
    np.testing.assert_allclose(found, 2 * differences(terms, [X, 18], 0), 1e-5)


def until_it_settles(x, n):
    path, sizes = [x], []
    while abs(path[-1]).max() > 1 / n:
        path.append(0.9 * np.sin(path[-1]))
        if len(path) % 2:
            sizes.append(float(path[-2] @ path[0]))
    ends = np.stack(path[-2:], 1)[0].sum() + np.concatenate(path)[4] + np.vstack(path)[1, 1]
    return np.sum(np.array(path) ** 2) + sum(sizes) + max(sizes) + np.mean(sizes) + ends


def adaptive_steps(x, n):
    t, y, found = 0, x[0], [(0, x[1])]
    while t < n / 4:
        step = 0.05 + 0.01 * y * y
        t, y = t + step, y + step * (x[2] * y + x[1])
        found.append((t, y))
    found.pop()
    area = sum((b[0] - a[0]) * a[1] for a, b in zip(found[:-1], found[1:], strict=True))  # noqa: RUF007
    return area + np.array(found)[-1, 1]


def filtered(x, n):
    return np.prod([v + 2 for v in np.tile(x, n) if v > 0]) ** 0.1


def lists_in_a_loop(x, n):
    total = 0.0
    for k in range(n):
        terms = [x[0]]
        while len(terms) < 2 * k + x[1] + 0.5:
            terms.append(np.cos(terms[-1] * x[2]))
        total += np.std(terms)
    return total


OTHER, STATE, LEVEL = Model(), {"level": 0.0}, 0.0


def _settles(model):
    model.state, OTHER.state = model.state * 0.9, OTHER.state + MODEL.state
    model.total += model.state[0] * OTHER.state[1]


def attributes_in_a_while_loop(x, n, model=MODEL):
    model.state, model.total, OTHER.state = x, 0.0, x * x
    while abs(MODEL.state).max() > 1 / n:
        _settles(model)
    return MODEL.state.sum() + model.total


def globals_and_items(x, n):
    global LEVEL
    LEVEL = STATE["level"] = 0.1
    seen = []
    while n / 3 > LEVEL:
        LEVEL += x[0] + 0.1 * np.sin(STATE["level"])
        if LEVEL > 0.5:
            STATE["level"] += x[1] * LEVEL
        seen.append(STATE["level"])
    return LEVEL * np.sum(seen)


def ragged(x, n):
    path, blocks = [np.tile(x, 2 * n)], []
    while len(path[-1]) > 2 * n + x[0]:
        path.append(np.sin(path[-1][n:]))
        blocks.append(np.outer(path[-1], x))
    return np.sin(np.concatenate(path)).sum() + np.cos(np.vstack(blocks))[2:].sum() + path[-1][1]


def tuples_of_arrays(x, n):
    found, t = [], x[0]
    while t < n / 4:
        t = t + x[1] / 3
        y = np.sin(x * t)
        found.append((len(found) % 3, t, y[y > 0], np.flatnonzero(y > 0)))
    return sum(x[k] * t * (y @ x[where]) for k, t, y, where in found[1:])


def changed_in_place(x, n):
    path, rows = [0], []
    while len(path) < n * x[1] + 0.5:
        path.extend([path[-1] * x[2], path[-1] + x[0]])
        path[1] = path[1] * x[0] + 1
        rows.append([path[-1], path[1]])
    return np.sin(path).sum() + np.array(rows)[-1].prod()


LOG = ALSO_LOG = []


def outside_lists(x, n):
    LOG.clear()
    MODEL.path, STATE["path"], STATE["level"] = [x], [], 0.1
    while STATE["level"] < n / 3:
        STATE["level"] += x[1] * 0.3 + x[0] * 0.1
        LOG.append(STATE["level"] * MODEL.path[-1][0])
        MODEL.path.append(np.sin(MODEL.path[-1]))
        STATE["path"].append((LOG[-1], x[2]))
    return sum(LOG) + np.sum(np.array(MODEL.path) ** 2) + np.array(STATE["path"]).std()


@pytest.mark.parametrize("old", [[1.0, 2.0], [0.5] * 70, [X, 2 * X]])
def test_an_outside_list_keeps_its_old_items(old):
    def function(x, path):
        t = x[0]
        while t < 3:
            t = t + 0.07 * x[1]
            path.append(np.sin(t + 0.5 * path[-1]) + path[0])
        return np.sum(path)

    ours, theirs = list(old), list(old)
    value, gradient = tracejit.value_and_grad(function)(X, ours)
    np.testing.assert_allclose(value, function(X, theirs))
    np.testing.assert_allclose(ours, theirs)
    wanted = differences(lambda x: function(x, list(old)), [X], 0)
    np.testing.assert_allclose(gradient, wanted, 1e-4)


@pytest.mark.parametrize(
    "function",
    [
        ragged,
        tuples_of_arrays,
        changed_in_place,
        outside_lists,
        until_it_settles,
        adaptive_steps,
        filtered,
        lists_in_a_loop,
        attributes_in_a_while_loop,
        globals_and_items,
    ],
)
def test_loops_that_end_by_data(function):
    for n in (3, 20):
        check(function, X, n, compiled=False)


def test_one_compiled_trace_serves_every_length():
    gradient = tracejit.grad(tracejit.jit(terms, hot=0, cache=False))
    tracejit.stats(reset=True)
    for n in (20, 3000, 50):
        np.testing.assert_allclose(gradient(X, n), differences(terms, [X, n], 0, 1e-8), 1e-3)
    stats = tracejit.stats()
    assert (stats.calls, stats.compiled_calls, stats.exits) == (3, 3, 0)
    assert stats.traces <= 1


def test_a_counted_loop_never_fills_its_list():
    check(trajectory, X, 70)


def _squares(*arrays):
    return sum((x * x).sum() for x in arrays)


def test_a_list_as_starred_arguments():
    check(lambda x, n: _squares(*[x * k for k in range(n)], *[x] * n), X, 20, compiled=False)
    for function in lambda x: _squares(*x[x > 0]), lambda x: _squares(*[v for v in x if v > 0]):
        with pytest.raises(TypeError, match="number of arguments"):
            tracejit.grad(function)(X)


def test_a_list_that_fills_up_repeats_no_side_effect():
    log = []

    def function(x):
        path = [x[0]]
        while len(path) < 100:
            log.append(len(path))
            path.append(np.sin(path[-1]))
        return np.sum(path), path

    gradient, path = tracejit.grad(function, has_aux=True)(X)
    assert log == list(range(1, 100))
    assert type(path) is list
    np.testing.assert_allclose(path, function(X)[1])
    np.testing.assert_allclose(gradient, differences(lambda x: function(x)[0], [X], 0), 1e-5)


def test_an_attribute_starts_from_its_old_value_and_is_left_with_its_last():
    def function(x, model):
        while model.total < 3:
            model.total += x[0] * model.total
        return model.total

    model = Model()
    for start, steps in (1.0, 5), (2.0, 2):
        model.total = start
        value, gradient = tracejit.value_and_grad(function)(X, model)
        assert model.total == value == pytest.approx(start * 1.3**steps)
        assert gradient[0] == pytest.approx(steps * value / 1.3)


def _written_later(x):
    path = []
    while x[1] > 0.5:
        x[:] = np.sin(x)
        path.append(x)
    return np.array(path).sum()


def _item_written(x):
    path = [x * 2]
    while path[-1][1] > 0.5:
        path.append(np.sin(path[-1]))
    path[0][0] = 0
    return np.array(path).sum()


def _two_names(x):
    LOG.clear()
    while len(LOG) < 5 * x[1]:
        LOG.append(x[0])
        ALSO_LOG.append(x[2])
    return np.sum(LOG)


def _list_item_changed(x):
    path = []
    while len(path) < 5 * x[1]:
        path.append(row := [x[0], x[1]])
        row[0] = x[2]
    return np.sum(np.array(path))


def _changed_by_python(x):
    MODEL.total = x[0]
    while MODEL.total < 3:
        MODEL.total *= 2
        exec("MODEL.total += 1", globals())
    return MODEL.total


@pytest.mark.parametrize(
    "function", [_written_later, _item_written, _changed_by_python, _two_names, _list_item_changed]
)
def test_what_cannot_be_followed_is_refused(function):
    with pytest.raises(TypeError, match="the gradient passes through"):
        tracejit.grad(function)(X)
