"""Tracing and compiling one function stay within a budget of counted work."""

import numpy as np
import pytest
from frontend.differential import X, agree
from frontend.test_limits import defined, reasons

import tracejit
from tracejit import tuning
from tracejit.frontend import tracer
from tracejit.runtime import policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.jitted import dispatcher_of
from tracejit.runtime.options import Options

KINDS = [np.ones((2,) * ndim, dtype) for ndim in (1, 2, 3) for dtype in "fdil"]


def budget_of(function):
    return dispatcher_of(function).budget


def nearly_spent(function, milliseconds):
    budget = budget_of(function)
    budget.spend(int(budget.left) - milliseconds * tuning.MILLISECOND)
    return function


@pytest.fixture
def attempts(monkeypatch):
    """The tracer of each attempt at a whole trace."""
    made, run = [], tracer._run
    monkeypatch.setattr(tracer, "_run", lambda t, *args: made.append(t) or run(t, *args))
    return made


def test_new_signatures_wait_until_calls_in_python_have_paid_for_them():
    function = nearly_spent(tracejit.jit(lambda x: x * 2, hot=0, cache=False), 100)
    for x in KINDS:
        np.testing.assert_array_equal(function(x), x * 2)
    stats = function.stats(reset=True)
    assert 0 < stats.compiled_calls < len(KINDS) and budget_of(function).left >= 0
    assert "budget" in reasons(stats)
    large = np.ones((1000, 1000), np.int8)
    for _ in range(15):
        function(large)
    assert 0 < function.stats().compiled_calls < 15


def test_an_explicit_compile_is_always_paid_for():
    function = nearly_spent(tracejit.jit(lambda x: x * 2, hot=0, cache=False), 0)
    function(X)
    assert not function.stats().traces
    function.compile(X)
    function(X)
    assert function.stats().compiled_calls == 1


def test_strict_has_no_budget(monkeypatch):
    monkeypatch.setattr(policy, "MAX_TRACING", 1)
    monkeypatch.setattr(policy, "MIN_TRACING", 1)
    assert agree(lambda x: x * 2, (X,), strict=True).compiled_calls == 3


def test_a_hot_loop_is_compiled_from_the_reserve():
    def total(n):
        s = 0.0
        for i in range(n):
            s += i * 0.5
        return s

    function = nearly_spent(tracejit.jit(total, cache=False), 0)
    before = budget_of(function).spent
    assert function(200_000) == total(200_000)
    assert function.stats().compiled_calls == 1 and budget_of(function).spent > before


@pytest.mark.falls_back("it is beyond the budget")
def test_restarts_share_one_allowance_and_failures_shrink_it(attempts, monkeypatch):
    monkeypatch.setattr(policy, "MAX_TRACING", 100 * tuning.MILLISECOND)
    monkeypatch.setattr(policy, "MAX_WASTE", 100 * tuning.MILLISECOND)
    monkeypatch.setattr(policy, "MIN_TRACING", 10 * tuning.MILLISECOND)
    monkeypatch.setattr(policy, "PATIENCE_IF_ASKED", 1)
    lines = "".join(f"    kept.append([x, {k}])\n" for k in range(90))
    function = tracejit.jit(defined(f"def f(x, kept):\n{lines}"), hot=0, cache=False)
    for x in KINDS[:3]:
        function(x, kept := [])
        assert len(kept) == 90
    assert 3 < len(attempts) < 40 and function.stats().traces == 3
    assert 100 < budget_of(function).spent / tuning.MILLISECOND < 130


@pytest.mark.falls_back("it is beyond the budget")
def test_a_short_trace_with_too_much_native_code_is_not_compiled(monkeypatch):
    monkeypatch.setattr(policy, "MAX_COMPILING", 100 * tuning.MILLISECOND)
    lines = "".join(f"    if x[0] == {k}:\n        return x * {k}\n" for k in range(20))
    function = tracejit.jit(defined(f"def f(x):\n{lines}"), hot=0, cache=False)
    np.testing.assert_array_equal(function(X), function.__wrapped__(X))
    assert "native instructions" in reasons(function.stats())


@pytest.mark.no_jit_here("it keeps accounts")
def test_waste_anywhere_shrinks_a_regions_allowance_unless_it_has_long_to_run():
    whole = Budget(Options())
    first, second = whole.for_region(), whole.for_region()
    first.spend_on_trace(policy.MAX_WASTE)
    assert second.allowance_for_tracing() == policy.MAX_TRACING
    first.conclude(is_compiled=False)
    assert second.allowance_for_tracing() == policy.MIN_REGION_TRACING
    assert whole.allowance_for_tracing() == policy.MIN_TRACING
    second.forgive(policy.MAX_WASTE)
    assert second.allowance_for_tracing() == policy.MAX_TRACING


def test_a_lesson_retraces_only_the_call_that_it_changes(attempts):
    helper = "def keep(x, kept):\n    kept.append([x.ndim])\n"
    function = defined(f"{helper}def f(x, kept):\n" + "    keep(x, kept)\n" * 30 + "    return -x")
    agree(function, (X, []))
    assert len(attempts) == 1


def test_a_retry_leaves_no_guard_on_an_int_that_is_no_longer_needed():
    def tally(first, x):
        counts = {first: 1}  # While the dict is symbolic, its key has to be a constant.
        counts[int(x[0])] = 2
        return len(counts)

    stats = agree(lambda k, x: -x * tally(k, x), *((k, X) for k in range(5)), strict=False)
    assert stats.traces == 1


class Magnet:
    def __init__(self, x):
        self.x, self.load = x, 0.0


def test_nested_loops_over_dozens_of_objects_are_not_unrolled(attempts):
    def interact(magnets):
        for a in magnets:
            for b in magnets:
                a.load += (a.x - b.x) / ((a.x - b.x) ** 2 + 0.1) ** 1.5

    stats = agree(interact, ([Magnet(k / 7) for k in range(40)],), strict=False)
    assert not stats.fallbacks and sum(t.node_count for t in attempts) < 1000


def test_a_cheap_loop_over_dozens_of_objects_keeps_the_loop_around_it_native():
    def field(magnets, x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            for magnet in magnets:
                out[i] += magnet.x
        return out

    function, magnets = tracejit.jit(field, cache=False), [Magnet(k / 8) for k in range(24)]
    np.testing.assert_array_equal(function(magnets, X), field(magnets, X))
    assert function.stats().compiled_calls == function.stats().kernels == 1


def test_no_level_of_a_recursion_that_data_steers_is_inlined(attempts):
    def halve(x):
        return x if x.max() < 0.1 else halve(x / 2)

    stats = agree(lambda x: halve(x + 1), (X,), strict=False)
    assert "recursion in halve()" in reasons(stats) and halve.__code__ not in attempts[-1].inlined


@pytest.mark.parametrize(
    "function",
    [
        lambda history, table: table[history] * 2,
        lambda history, table: table[range(len(history))] * 2,
        lambda history, table: np.array(history) * table[0],
        lambda history, table: table * len([*history]),
    ],
)
def test_a_growing_list_stops_causing_traces(function):
    calls = [(list(range(n)), np.arange(40.0)) for n in range(3, 30)]
    assert agree(function, *calls, strict=False).traces <= 5
