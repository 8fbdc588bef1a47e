"""Short calls that come often get a native driver, or else skip their guards."""

import copy
import cProfile
import functools
import gc
import itertools
import math
import pickle
import pstats
import sys
import types
import warnings
import weakref

import numpy as np
import pytest
from interrupts.alarms import on_alarm

import tracejit
from tracejit.backend.calls import front
from tracejit.runtime import policy
from tracejit.runtime.jitted import dispatcher_of
from tracejit.runtime.signals import MISS

#: Enough for a trace to be reviewed, replaced, and reviewed again.
WARM = 4 * policy.CALLS_BEFORE_REVIEW
STATE, GRAVITY = np.array([2.0, 1.0]), 9.81


def warmed(function, *args, **kwargs):
    jitted = tracejit.jit(function)
    for _ in range(WARM):
        jitted(*args, **kwargs)
    jitted.stats(reset=True)
    return jitted


def guards_run(jitted, calls):
    """How many of the calls that `calls()` makes get to a guard in Python."""
    count, entries = itertools.count(), dispatcher_of(jitted).traces

    def counted(run, args, kwargs):
        if (outcome := run(args, kwargs)) is not MISS:
            next(count)
        return outcome

    for entry in entries:
        entry.run = functools.partial(counted, entry.run)
    try:
        calls()
    finally:
        for entry in entries:
            if isinstance(entry.run, functools.partial):
                entry.run = entry.run.args[0]
    return next(count)


def skips_python(jitted, *args, **kwargs):
    """Whether calls from Python, and from C, get past the guards, but for a sample."""
    from_c = functools.partial(jitted, *args, **kwargs)
    return guards_run(jitted, lambda: [(jitted(*args, **kwargs), from_c()) for _ in range(9)]) <= 1


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif want is None or isinstance(want, str):
        assert got == want
    else:
        np.testing.assert_allclose(got, want, rtol=1e-14, strict=True)


def rates(t, y):
    return np.array([y[0] * (1.1 - 0.4 * y[1]), y[1] * (0.3 * y[0] - 0.9)])


def pendulum(t, y):
    angle, speed = y
    return speed, -GRAVITY * np.sin(angle)


def oscillator(damping):
    return lambda t, y: [y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]]


def forced(t, y):
    if t < 1:
        return [y[1], -y[0]]
    return [y[1], math.sin(t) - y[0]]


def with_table(t, y, p):
    return {"dx": p["a"] * y[0] - y[0] * y[1], "t": t, "name": "prey"}


def in_place(t, y, out):
    out[0], out[1] = y[1], -y[0] * y[1]
    return out


def density(x, scale=2.0, *, turns=3):
    if x < 0:
        return 0
    return math.exp(-scale * x) * math.cos(turns * x) / math.sqrt(x)


class Spring:
    stiffness = 2.0

    def __init__(self):
        self.mass = 1.5

    def force(self, x):
        return -self.stiffness * x

    def __call__(self, t, y):
        return np.array([y[1], self.force(y[0]) / self.mass])


@pytest.mark.parametrize(
    ("function", "args", "others"),
    [
        (rates, (0.1, STATE), [(0.2, np.arange(5.0))]),
        (pendulum, (0.1, STATE), []),
        (oscillator(2.0), (0.1, [2.0, 1.0]), []),
        (forced, (0.1, STATE), [(2.0, STATE)]),
        (with_table, (0.1, STATE, {"a": 1.5}), [(0.1, STATE, {1: 2, "b": 0, "a": 0.5})]),
        (in_place, (0.1, STATE, np.zeros(2)), []),
        (density, (0.3,), [(-1.0,)]),
        (Spring(), (0.1, STATE), []),
        (lambda x, n: (x * n + 1.0, n), (np.ones((2, 3)), 3), [(np.ones((40, 5)), -7)]),
    ],
)
def test_a_callback_runs_natively_and_leaks_nothing(function, args, others):
    jitted = warmed(function, *args)
    for given in args, *others:
        assert_same(jitted(*copy.deepcopy(given)), function(*copy.deepcopy(given)))
        assert skips_python(jitted, *given)
    stats = jitted.stats()
    assert stats.calls == stats.compiled_calls == 19 * (1 + len(others))
    gc.collect()
    before = sys.getallocatedblocks(), [*map(sys.getrefcount, args[1:])]
    for _ in range(5000):
        jitted(*args)
    assert sys.getallocatedblocks() - before[0] < 100
    assert [*map(sys.getrefcount, args[1:])] == before[1]


def test_an_explanation_shows_the_kernel_that_frequent_calls_have_earned():
    jitted = warmed(rates, 0.1, STATE)
    jitted(0.1, STATE)
    assert ": 1 kernel" in str(jitted.explain(0.1, STATE))


def test_keywords_are_told_apart():
    jitted = warmed(density, 0.3, scale=1.0, turns=2)
    assert skips_python(jitted, 0.3, scale=1.0, turns=2)
    for kwargs in {"scale": 0.5, "turns": 7}, {"turns": 2.0, "scale": 7}, {"scale": 0.5}, {}:
        assert_same(jitted(0.3, **kwargs), density(0.3, **kwargs))
    with pytest.raises(TypeError, match="unexpected keyword"):
        jitted(0.3, scale=1.0, turn=2)


@pytest.mark.parametrize(
    "y",
    [
        STATE.astype("f4"),
        STATE.astype(">f8"),
        np.arange(1.0, 5.0)[::2],
        np.ones((2, 3)),
        np.ma.array(STATE),
        pickle.loads(pickle.dumps(STATE)),
        [2.0, 1.0],
    ],
)
def test_another_kind_of_argument_misses(y):
    jitted = warmed(rates, 0.1, STATE)
    assert_same(jitted(0.1, y), rates(0.1, y))
    with pytest.raises(IndexError):
        jitted(0.1, STATE[:1])
    assert skips_python(jitted, 0.1, STATE)


def test_a_change_outside_is_seen_at_the_next_call(monkeypatch):
    spring, closure, module = Spring(), oscillator(2.0), sys.modules[__name__]
    changes = [
        (pendulum, module, "GRAVITY", 1.6),
        (pendulum, module, "GRAVITY", 2),
        (pendulum, np, "sin", np.cos),
        (pendulum, module, "np", types.SimpleNamespace(sin=abs)),
        (closure, closure.__closure__[0], "cell_contents", -1.0),
        (spring, spring, "mass", 4.0),
        (spring, Spring, "stiffness", 9.0),
        (spring, Spring, "force", lambda self, x: x),
        (spring, Spring, "__call__", lambda self, t, y: y * 2),
        (spring, spring, "force", abs),
        (forced, forced, "__code__", rates.__code__),
    ]
    jitted = {function: warmed(function, 0.1, STATE) for function, *_ in changes}
    for function, owner, name, value in changes:
        assert skips_python(jitted[function], 0.1, STATE) or name == "force"
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value, raising=False)
            got, want = jitted[function](0.1, STATE), function(0.1, STATE)
        assert_same(got, want)
        jitted[function](0.1, STATE)


def test_an_exit_raises_in_the_users_frame_and_is_counted_once():
    jitted = warmed(density, 0.3)
    with pytest.raises(ZeroDivisionError) as caught:
        jitted(0.0)
    assert [entry.name for entry in caught.traceback[1:]] == ["density"]
    jitted(0.3)
    assert (jitted.stats().calls, jitted.stats().exits) == (2, 1)


def test_a_loop_exits_with_its_stores_made():
    def tally(counts, keys, *, weight):
        for key in keys:
            counts[key] += weight
        return counts

    jitted, counts = warmed(tally, np.zeros(3), np.arange(3), weight=0.5), np.zeros(3)
    assert skips_python(jitted, np.zeros(3), np.arange(3), weight=0.5)

    def fail():
        with pytest.raises(IndexError) as caught:
            jitted(counts, np.array([0, 2, 2, 7, 1]), weight=0.5)
        assert [entry.name for entry in caught.traceback[1:]] == ["tally"]

    assert guards_run(jitted, fail) == 0
    assert counts.tolist() == [0.5, 0, 1]


def test_a_poll_sees_a_handlers_change(recorded_polls):
    def spin(state, limit):
        count = 0.0
        while state.running and count < limit:
            count += 1
        return count

    state = types.SimpleNamespace(running=True)
    jitted = warmed(spin, state, 3.0)
    assert skips_python(jitted, state, 3.0)
    with on_alarm(lambda: setattr(state, "running", False)):
        assert 0 < jitted(state, 1e15) < 1e15
    assert jitted.stats().exits == 1


@pytest.mark.any_path("the trace runs until its exits have been judged")
def test_a_trace_that_always_exits_loses_its_native_driver_and_settles():
    def cube(n):
        return n * n * n % 1000 + n // 3 - n % 7

    jitted = warmed(cube, 5)
    for _ in range(3000):
        assert jitted(2**30) == cube(2**30)
    assert jitted.stats().exits < 50
    assert skips_python(jitted, 2**30)


def test_floating_point_errors_follow_the_error_state():
    jitted, huge, tiny = warmed(rates, 0.1, STATE), np.full(2, 1e200), np.array([1.0, 1e-308])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jitted(0.1, huge)
    assert [(x.category, x.filename) for x in caught] == [(RuntimeWarning, __file__)]
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="scalar multiply"):
        jitted(0.1, huge)
    with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
        jitted(0.1, tiny)
    assert skips_python(jitted, 0.1, STATE)


def test_a_store_waits_for_a_filter_that_raises():
    jitted, out = warmed(in_place, 0.1, STATE, np.zeros(2)), np.zeros(2)
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("error")
        jitted(0.1, np.full(2, 1e200), out)
    assert out.tolist() == [0, 0]
    jitted(0.1, STATE, out)


def test_eager_mode_and_tools_pass_the_shortcuts_by():
    assert front.is_available()
    jitted, lines = warmed(rates, 0.1, STATE), []
    call = functools.partial(jitted, 0.1, STATE)
    with tracejit.eager():
        call()
    tracejit.run_eagerly(True)
    try:
        call()
    finally:
        tracejit.run_eagerly(False)
    sys.settrace(lambda frame, *_: lines.append(frame.f_code))
    try:
        call()
    finally:
        sys.settrace(None)
    assert rates.__code__ in lines
    if monitoring := getattr(sys, "monitoring", None):
        monitoring.use_tool_id(monitoring.COVERAGE_ID, "coverage")
        try:
            call()
        finally:
            monitoring.free_tool_id(monitoring.COVERAGE_ID)
    assert jitted.stats().compiled_calls == 0
    with cProfile.Profile() as profile:
        call()
    assert "rates" in pstats.Stats(profile).get_stats_profile().func_profiles
    assert skips_python(jitted, 0.1, STATE)


def test_clearing_the_cache_drops_the_shortcuts():
    jitted = warmed(rates, 0.1, STATE)
    jitted.clear_cache()
    for _ in range(3):
        jitted(0.1, STATE)
    assert jitted.stats().misses == 1


def test_a_function_with_shortcuts_is_freed_and_can_be_sent():
    jitted = warmed(oscillator(2.0), 0.1, STATE)
    sent = pickle.loads(pytest.importorskip("cloudpickle").dumps(jitted))
    for _ in range(WARM):
        assert_same(sent(0.1, STATE), jitted(0.1, STATE))
    assert skips_python(jitted, 0.1, STATE)
    assert guards_run(sent, lambda: [sent(0.1, STATE) for _ in range(9)]) <= 1
    alive = weakref.ref(dispatcher_of(jitted))
    del jitted
    gc.collect()
    assert alive() is None


def test_many_signatures_each_get_a_native_driver():
    def scaled(x, mode):
        return x * len(mode)

    jitted, modes = tracejit.jit(scaled), ["a", "bb", "ccc", "dddd"]
    for mode in modes * 2 * WARM:
        jitted(STATE, mode)
    for mode in modes:
        assert_same(jitted(STATE, mode), scaled(STATE, mode))
        assert skips_python(jitted, STATE, mode)


def first_few(items, count):
    found = 0.0
    for k in range(count):
        found += items[k]
    return found


def numbers(count):
    yield count


@pytest.mark.any_path("the trace runs until it has been judged")
@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (lambda a, b: a + b, (1, 2), {}),
        (lambda text: text.upper(), ("abc",), {}),
        (lambda a, *, by: a * by, (1.5,), {"by": 2}),
        (lambda self: self.mass, (Spring(),), {}),
        (lambda x: np.sort(x)[::-1], (STATE,), {}),
        (lambda count: next(numbers(count)), (3,), {}),
        (first_few, ([0.5] * 10_000, 3), {}),
    ],
)
def test_a_function_with_nothing_to_gain_skips_its_guards(function, args, kwargs):
    jitted = warmed(function, *args, **kwargs)
    assert_same(jitted(*args, **kwargs), function(*args, **kwargs))
    assert skips_python(jitted, *args, **kwargs)
    stats = jitted.stats()
    assert stats.calls == stats.fallbacks == stats.hits == 19


def test_a_settled_function_still_compiles_a_heavy_call():
    def double(x):
        return x + x

    def described(x, label):
        return label.title(), label.split(), label.strip(), x * 2

    large = np.ones(100_000)
    for function, light, heavy in (
        (double, (1.0,), (large,)),
        (described, (STATE, "a"), (large, "a")),
        (first_few, ([0.5] * 10_000, 3), ([0.5] * 10_000, 10_000)),
    ):
        jitted = warmed(function, *light)
        assert jitted.stats().rows[-1].state == "fallback" or function is described
        for _ in range(2):
            assert_same(jitted(*heavy), function(*heavy))
        assert jitted.stats().compiled_calls == 2
        assert skips_python(jitted, *light)


def test_a_sample_finds_work_that_the_arguments_hide():
    def energy(state):
        return state.x * state.x

    state = types.SimpleNamespace(x=2.0)
    jitted = warmed(energy, state)
    assert skips_python(jitted, state)
    state.x = np.ones(50_000)
    for _ in range(policy.CALLS_PER_SAMPLE + 1):
        jitted(state)
    jitted.stats(reset=True)
    jitted(state)
    assert jitted.stats().compiled_calls == 1


@pytest.mark.any_path("the trace runs until it has been judged")
def test_a_settled_function_is_unseen_and_may_recurse_deeply(capsys):
    def caller(items):
        tracejit.trace_print("traced")
        return sys._getframe(1).f_code.co_name, items[0]

    jitted = warmed(caller, [1])
    capsys.readouterr()
    assert skips_python(jitted, [1])
    assert jitted([1])[0] == sys._getframe().f_code.co_name
    assert capsys.readouterr().out == ""
    with pytest.raises(IndexError) as caught:
        jitted([])
    assert [entry.name for entry in caught.traceback[1:]] == ["caller"]

    @tracejit.jit
    def depth(node):
        return 0 if locals()["node"] is None else 1 + depth(node["next"])

    chain = None
    for _ in range(100):
        chain = {"next": chain}
    assert [depth(chain) for _ in range(12)] == [100] * 12


@pytest.mark.any_path("hot asks for the trace, which has no kernel")
def test_hot_keeps_a_function_from_settling():
    jitted = tracejit.jit(lambda a, b: (b, a), hot=0)
    for _ in range(WARM):
        assert jitted(1, "a") == ("a", 1)
    assert jitted.stats().trace_runs == WARM
    assert skips_python(jitted, 1, "a")
