"""A gradient runs its function's side effects once, however many traces the call needs."""

import collections
import contextvars
import itertools
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from autodiff.differences import differences
from numpy.testing import assert_allclose, assert_equal

import tracejit
from tracejit import Variable, grad, value_and_grad

X = np.array([0.5, 1.0, 2.0])
CALLS = 4


def batches():
    return (np.arange(3.0) + k for k in itertools.count(1))


def once(build):
    """`build` returns a function with state of its own, and a function that shows that state."""

    def expected(earlier_calls):
        def after_them(x):
            f = build()[0]
            for _ in range(earlier_calls):
                f(X.copy())
            return f(x)

        return differences(after_them, [X], 0)

    def test():
        (plain, plain_state), (f, state) = build(), build()
        both = value_and_grad(f)
        for k in range(CALLS):
            value, gradient = both(X)
            assert_allclose(value, plain(X.copy()), rtol=1e-6)
            assert_equal(state(), plain_state())
            assert_allclose(gradient, expected(k), rtol=1e-5, atol=1e-6)

    return test


@once
def test_updates_before_and_between_unknown_results():
    source, step, seen = batches(), Variable(0.0), []
    model = types.SimpleNamespace(count=0, sums=np.zeros(3))

    def f(x):
        step.assign_add(1.0)
        model.count += 1
        seen.append(model.count)
        first = next(source)
        model.sums += first
        model.count *= 2
        return np.sum(x * x * model.sums * next(source)) * step * model.count

    return f, lambda: (step.numpy(), seen, vars(model))


@once
def test_a_number_whose_type_changes_with_each_call():
    source, log = itertools.cycle([2, 0.5, np.float32(3)]), []

    def f(x):
        log.append("begun")
        return np.sum(np.sin(x * next(source)))

    return f, lambda: log


@once
def test_a_number_whose_type_changes_within_a_loop():
    source, turns = itertools.cycle([2, 0.5, 3]), Variable(0)

    def f(x):
        total = 0.0
        for _ in range(len(x) + 2):
            turns.assign_add(1)
            total += np.sum(np.sin(x * next(source)))
        return total

    return f, turns.numpy


@once
def test_an_array_whose_dtype_and_rank_change():
    arrays = [np.ones(3, np.float32), np.arange(6).reshape(2, 3), np.arange(6.0)[::2]]
    source, counts = itertools.cycle(arrays), {}

    def f(x):
        counts["calls"] = counts.get("calls", 0) + 1
        return np.sum(x * x * next(source)) * counts["calls"]

    return f, lambda: counts


@once
def test_a_branch_on_what_the_function_has_since_changed():
    source, queue = batches(), [1.0, 2.0, 3.0, 4.0, 5.0]
    model = types.SimpleNamespace(is_first=True, mode="warm")

    def f(x):
        scale = queue.pop() * (7.0 if model.is_first else 1.0)
        model.is_first = False
        if not hasattr(model, "calls"):
            model.calls, scale = 0, scale + 100
        model.calls += 1
        return np.sum(x * x * next(source) * next(source)) * scale * model.calls

    return f, lambda: (vars(model), queue)


class Slotted:
    __slots__ = ("cache",)


SERIALS = itertools.count()
untraced = contextvars.Context().run


def with_a_cache(holder, has, add, state):
    """A function whose untraced code makes a cache before it meets results of unknown types."""
    source = batches()

    def f(x):
        scale = 1.0
        if not has(holder):
            untraced(add, holder)
            scale = 100.0
        return np.sum(x * x * next(source) * next(source)) * scale

    f.__code__ = f.__code__.replace(co_name=f"f{next(SERIALS)}")  # It shares no earlier traces.
    return f, lambda: state(holder)


def has_cache(model):
    return hasattr(model, "cache")


def add_cache(model):
    model.cache = 1.0


@once
def test_an_attribute_that_untraced_code_adds():
    def add(model):
        model.cache, model.later = 1.0, 2.0

    return with_a_cache(types.SimpleNamespace(), has_cache, add, lambda x: list(vars(x).items()))


@once
def test_a_slot_that_untraced_code_fills():
    return with_a_cache(Slotted(), has_cache, add_cache, has_cache)


@once
def test_a_class_attribute_that_untraced_code_adds():
    return with_a_cache(type("Model", (), {})(), has_cache, lambda x: add_cache(type(x)), has_cache)


@once
def test_a_default_for_an_attribute_that_untraced_code_adds():
    return with_a_cache(types.SimpleNamespace(), lambda x: getattr(x, "cache", 0), add_cache, vars)


@once
def test_an_attribute_that_untraced_code_removes():
    model = types.SimpleNamespace(cache=1.0)
    return with_a_cache(model, lambda x: not has_cache(x), lambda x: delattr(x, "cache"), vars)


@once
def test_a_key_that_untraced_code_adds():
    return with_a_cache({}, lambda x: "cache" in x, lambda x: x.update(cache=1.0), dict)


@once
def test_the_keys_of_a_dict_that_untraced_code_changes():
    def swap(table):
        table["cache"] = table.pop("seed")

    return with_a_cache({"seed": 1.0}, lambda x: any(k == "cache" for k in x), swap, dict)


class Loader:
    """It fills one buffer, counts in an array that the function also writes, and is not traced."""

    def __init__(self):
        self.position, self.buffer, self.tally = 0, np.zeros(3), np.zeros(2)
        self.batches = self._run()

    def _run(self):
        while True:
            self.position += 1
            self.buffer[:] = X * self.position
            self.tally[0] += 10
            yield self.buffer


@once
def test_what_untraced_code_changes():
    loader = Loader()

    def f(x):
        start = loader.position
        loader.tally += 1
        first = np.sum(x * x * next(loader.batches))
        second = np.sum(x * next(loader.batches))
        return first * (start + 1) + second * next(loader.batches)[0]

    return f, lambda: (loader.position, loader.buffer, loader.tally)


@once
def test_draws_and_a_shuffle():
    rng, source = np.random.default_rng(0), batches()

    def f(x):
        order, noise = np.arange(3), rng.normal(size=3)
        noise *= 0.5
        rng.shuffle(order)
        return np.sum((x[order] + noise) ** 2 * next(source))

    return f, lambda: rng.bit_generator.state


@once
def test_an_array_that_is_stored_and_then_filled():
    source, history = batches(), collections.deque()
    model = types.SimpleNamespace(last=None)

    def f(x):
        model.last = last = np.zeros(3)
        history.append(1)
        last += next(source)
        return np.sum(x * x)

    def g(x):
        return f(x) * next(source)[0]

    return g, lambda: (model.last, len(history))


@once
def test_a_lock_is_taken_and_released_once():
    source, lock = batches(), threading.Lock()

    def f(x):
        with lock, np.errstate(all="ignore"):
            return np.sum(x * x * next(source))

    return f, lambda: (lock.locked(), np.geterr())


def test_it_prints_once_in_every_mode(mode, capsys):
    source = batches()

    def f(x):
        print("begun")
        return np.sum(x * next(source))

    assert_allclose(mode(grad(f), strict=False)(X), [1, 2, 3])
    with tracejit.eager():
        assert_allclose(grad(f)(X), [2, 3, 4])
    assert capsys.readouterr().out == "begun\n" * 2


@pytest.mark.any_path("the gradient raises")
def test_a_call_that_raises_has_had_its_effects_once():
    source, log = batches(), []

    def bad_index(x):
        log.append("index")
        return np.sum(x * next(source)) + x[int(x[2]) + 5]

    def not_a_scalar(x):
        log.append("begun")
        y = x * next(source)
        log.append("ended")
        return y

    with pytest.raises(IndexError):
        grad(bad_index)(X)
    with pytest.raises(TypeError, match="must be a scalar"):
        grad(not_a_scalar)(X)
    assert (log, next(source)[0]) == (["index", "begun", "ended"], 3)


def test_statistics_count_each_call_once_and_alternating_types_settle():
    source = itertools.cycle([2, 0.5])

    def alternating(x):
        return np.sum(x * x) * next(source)

    before = tracejit.stats()
    for k in range(12):
        assert_allclose(grad(alternating)(X), 2 * X * (0.5 if k % 2 else 2))
    after = tracejit.stats()
    rows = [row for row in after.rows if row.function == "grad(alternating)"]
    assert [(row.state, row.signature) for row in rows] == [("compiled", "float64[:]")] * 2
    assert (after.calls - before.calls, after.traces - before.traces) == (12, 3)
    assert after.trace_runs - before.trace_runs >= 10


@pytest.mark.filterwarnings("error")
def test_errors_that_must_raise_are_exact_after_compiling():
    gradient = grad(lambda x: np.sum(np.log(x)))
    for _ in range(3):
        assert_allclose(gradient(X), 1 / X)
    with pytest.raises(RuntimeWarning, match="divide by zero encountered in log"):
        gradient(X - 0.5)


def test_a_warning_names_the_caller_and_comes_once():
    source = batches()

    def f(x):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return np.sum(x * next(source))

    for _ in range(3):
        with pytest.warns(DeprecationWarning) as caught:
            line, _ = sys._getframe().f_lineno, grad(f)(X)
        assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
def test_threads_learn_different_types_at_once():
    def f(x, source, log):
        log.append("begun")
        return np.sum(x * next(source)) * next(source)

    def work(numbers):
        source, log = itertools.cycle(numbers), []
        with tracejit.eager():
            return [grad(f)(X, source, log)[0] for _ in range(3)], len(log)

    numbers = [(2, 0.5, np.float32(4)), (0.5, np.int8(2), 4), (np.float32(2), 0.5, 4.0)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, numbers)) == [([1, 8, 2], 3), ([1, 2, 8], 3), ([1, 8, 2], 3)]
