"""The policy's decisions, asked directly, and the states that a cached trace goes through."""

import zlib

import numpy as np
import pytest

import tracejit
from tracejit.autodiff.dispatch import GradientOptions
from tracejit.runtime import policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.jitted import dispatcher_of
from tracejit.runtime.options import Options
from tracejit.runtime.policy import ExitVerdict
from tracejit.runtime.states import TRANSITIONS, TraceEvent, TraceState

pytestmark = pytest.mark.no_jit_here("the policy is a set of pure functions")
X = np.arange(1.0, 7.0)


@pytest.mark.parametrize(
    ("options", "may_decline", "is_automatic"),
    [
        (Options(), True, True),
        (Options(hot=0), True, False),
        (Options(strict=True), False, False),
        (GradientOptions(), False, False),
    ],
)
def test_what_the_options_leave_to_the_policy(options, may_decline, is_automatic):
    assert policy.may_decline(options) is may_decline
    assert policy.is_automatic(options) is is_automatic
    assert Budget(options).is_bounded is may_decline


@pytest.mark.parametrize(
    ("hot", "facts", "cold_calls"),
    [
        (None, {}, 1),
        (None, {"is_heavy": True}, 0),
        (None, {"is_cheap_to_compile": True}, 0),
        (3, {"is_heavy": True, "is_cheap_to_compile": True}, 3),
        (3, {"is_replacement": True}, 0),
    ],
)
def test_the_calls_that_run_before_a_trace_is_hot(hot, facts, cold_calls):
    answers = [policy.is_hot(Options(hot=hot), calls, **facts) for calls in range(5)]
    assert answers == [calls >= cold_calls for calls in range(5)]


def test_tracing_backs_off_twice_as_long_each_time_up_to_a_limit():
    assert [policy.misses_to_skip(made, 0) for made in (0, 128, 129, 130)] == [0, 0, 16, 32]
    assert [policy.misses_to_skip(9, fallbacks) for fallbacks in (7, 8, 9)] == [0, 16, 32]
    assert policy.misses_to_skip(10**6, 0) == 2**27
    assert (policy.may_replace(11), policy.may_replace(12)) == (True, False)


@pytest.mark.parametrize(
    ("calls", "is_heavy", "starts_afresh", "verdict"),
    [
        (80, False, False, ExitVerdict.RARE),
        (79, False, False, ExitVerdict.WASTEFUL),
        (13, True, True, ExitVerdict.RARE),
        (12, True, True, ExitVerdict.WASTEFUL),
        (12, True, False, ExitVerdict.TOLERATED),
    ],
)
def test_ten_exits_are_judged_by_the_calls_among_them(calls, is_heavy, starts_afresh, verdict):
    assert policy.judge_exits(10, calls, is_heavy, starts_afresh) is verdict


def test_rests_grow():
    assert [policy.rest_length(rests) for rests in range(3)] == [256, 512, 1024]


def test_every_state_and_event_is_used_and_a_fallback_is_final():
    reached = {TraceState.COLD}
    for _ in TraceState:
        reached |= {after for (before, _), after in TRANSITIONS.items() if before in reached}
    assert reached == set(TraceState)
    assert {event for _, event in TRANSITIONS} == set(TraceEvent)
    onward = {after for (before, _), after in TRANSITIONS.items() if before is TraceState.FALLBACK}
    assert onward == {TraceState.FALLBACK}


def states_after(jitted, calls):
    """The name of the one trace's state after each call. Results are compared too."""
    names = []
    for args in calls:
        assert jitted(*args) == jitted.__wrapped__(*args)
        (entry,) = dispatcher_of(jitted).traces
        names.append(entry.state.name)
    return names


def cube(x, n):
    return (x * 2).sum(), n * n * n


@pytest.mark.exits("the trace's exits are the subject")
def test_a_trace_is_cold_then_active_and_rests_for_longer_each_time():
    jitted = tracejit.jit(cube, hot=2)
    expected = ["COLD"] * 2
    for rest in (256, 512):  # Every compiled call exits, and the ninth exit begins a rest.
        expected += ["ACTIVE"] * 8 + ["RESTING"] * (1 + rest)
    expected += ["ACTIVE"]
    assert states_after(jitted, [(X, 2**39)] * len(expected)) == expected


def test_a_trace_compiled_ahead_is_ready_until_its_first_call():
    jitted = tracejit.jit(cube, hot=5)
    jitted.compile(X, 2)
    assert dispatcher_of(jitted).current.state is TraceState.READY
    assert states_after(jitted, [(X, 2)]) == ["ACTIVE"]


@pytest.mark.falls_back("the loop would gain nothing")
def test_a_trace_that_gains_nothing_is_never_compiled():
    def alternate(slots, steps):
        total = 0
        for k in range(steps):
            slots[k % 2] = k
            if slots[0] < 0:
                total += zlib.crc32(b"never")
        return total

    jitted = tracejit.jit(alternate)
    assert states_after(jitted, [([0, 0], 20_000)] * 3) == ["FALLBACK"] * 3
    assert jitted([0, 0], 20_000) == 0
    assert (jitted.stats().trace_runs, jitted.stats().kernels) == (0, 0)
