"""The trace cache: when it compiles, what it counts, and when it leaves a call to Python."""

import contextlib
import gc
import json
import logging
import pickle
import sys
import threading
import traceback
import types
import warnings
import weakref

import numpy as np
import pytest

import tracejit
from tracejit.backend import array_test, emit
from tracejit.runtime import kernels, program, tracing
from tracejit.runtime.wrapper import dispatcher_of

X = np.arange(1.0, 7.0)


def affine(x, y=1.0):
    return x * 2 + y


def pick(x, i):
    return x[i] * x


def counts(function, *names):
    return tuple(getattr(function.stats(), name) for name in names)


@pytest.mark.parametrize(("hot", "plain_calls"), [(None, 1), (0, 0), (3, 3)])
def test_hot_counts_eager_runs(hot, plain_calls):
    jitted = tracejit.jit(affine, hot=hot, cache=False)
    for _ in range(5):
        np.testing.assert_array_equal(jitted(X), affine(X))
    found = counts(jitted, "calls", "plain_calls", "hits", "misses", "traces", "fallbacks")
    assert found == (5, plain_calls, 4, 1, 1, 0)


def test_large_arrays_loops_and_earlier_compiles_are_hot_at_once(monkeypatch, tmp_path):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))

    def total(x):
        result = 0.0
        for value in x:
            result += value
        return result

    def unusual(x):
        return x * 17.25 - 3

    tracejit.jit(unusual).compile(X)
    for function, argument in [(affine, np.ones(100_000)), (total, X), (unusual, X)]:
        jitted = tracejit.jit(function)
        np.testing.assert_array_equal(jitted(argument), function(argument))
        assert counts(jitted, "trace_runs") == (1,)


def test_a_trace_that_learns_from_a_run_stays_hot():
    jitted = tracejit.jit(lambda x: x * json.loads("2.5"), hot=2)
    for _ in range(6):
        np.testing.assert_array_equal(jitted(X), X * 2.5)
    assert counts(jitted, "plain_calls", "traces") == (2, 2)


def test_compile_runs_nothing_and_clear_cache_forgets():
    def bump(x):
        x += 1

    jitted, x = tracejit.jit(bump, hot=5), X.copy()
    jitted.compile(x)
    assert counts(jitted, "calls", "misses", "kernels") == (0, 0, 1)
    jitted(x)
    np.testing.assert_array_equal(x, X + 1)
    assert counts(jitted, "trace_runs", "hits") == (1, 1)
    jitted.clear_cache()
    assert counts(jitted, "calls", "rows") == (1, ())


def test_the_least_recently_used_trace_goes():
    jitted = tracejit.jit(lambda *args: len(args), hot=0)
    for n in [*range(32), 0, 32, 0, 2]:
        assert jitted(*[None] * n) == n
    assert counts(jitted, "traces", "evictions", "hits") == (33, 1, 3)
    jitted(None)
    assert counts(jitted, "traces", "calls") == (34, 37)
    assert len(jitted.stats().rows) == 32


def test_a_function_that_never_reuses_a_trace_backs_off():
    jitted = tracejit.jit(lambda **kwargs: len(kwargs), hot=0)
    assert all(jitted(**{f"k{n}": n}) == 1 for n in range(1000))
    assert jitted.stats().traces < 150
    assert counts(jitted, "calls", "misses") == (1000, 1000)


def test_counts_are_exact_while_threads_trace_compile_and_call():
    jitted, wrong = tracejit.jit(affine, hot=0), []
    arrays = [X, X.astype("f4"), X.astype("i8")]
    barrier = threading.Barrier(6)

    def work():
        barrier.wait()
        for x in arrays * 300:
            if not np.array_equal(jitted(x), affine(x)):
                wrong.append(x)
            jitted.stats()

    threads = [threading.Thread(target=work) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong
    assert counts(jitted, "trace_runs", "hits", "misses", "kernels") == (5400, 5397, 3, 3)


def test_statistics_convert_add_reset_and_outlive_their_function():
    tracejit.stats(reset=True)
    jitted = tracejit.jit(affine, hot=0)
    jitted(X), jitted(X)
    stats = jitted.stats()
    assert json.loads(stats.to_json())["rows"][0]["signature"] == "float64[:]"
    assert (stats.hit_rate, (stats + stats).calls) == (0.5, 4)
    assert "affine(float64[:])  compiled" in str(stats)
    assert jitted.stats(reset=True).calls == 2
    jitted(X)
    assert counts(jitted, "calls", "hits", "traces") == (1, 1, 0)
    del jitted
    gc.collect()
    assert tracejit.stats().calls == 1


@pytest.mark.falls_back("the function is still cold")
@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((X.astype("f4"), X), {}, "x was float64[:], now float32[:]"),
        ((X[::-1], X), {}, "x was float64[:], now float64[:] strided"),
        ((X, 2), {}, "y was float64[:], now int"),
        ((X, X[:1]), {}, "y.shape[0] was 6, now 1"),
        ((X,), {}, "positional arguments was 2, now 1"),
    ],
)
def test_a_retrace_names_its_guard(args, kwargs, cause):
    jitted = tracejit.jit(affine, hot=9)
    jitted(X, X), jitted(*args, **kwargs)
    assert cause in jitted.stats().rows[-1].retraced_because


def test_the_native_array_test_is_used_and_tells_arrays_apart():
    jitted = tracejit.jit(affine, hot=0)
    jitted(X)
    assert array_test.load(True) in dispatcher_of(jitted).current.run.__globals__.values()
    jitted(pickle.loads(pickle.dumps(X)))  # Its dtype is equal, but another object.
    assert counts(jitted, "traces") == (1,)
    others = [X.astype("f4"), X.reshape(2, 3), X[::2], X.view(np.recarray), 2.5]
    for other in others:
        assert repr(jitted(other)) == repr(affine(other))
    assert counts(jitted, "misses") == (1 + len(others),)


@pytest.mark.falls_back("the function is still cold")
def test_a_retrace_names_a_changed_setting():
    settings = types.SimpleNamespace(mode="up", step=np.sin)
    jitted = tracejit.jit(lambda x: settings.step(x) if settings.mode == "up" else x, hot=9)
    jitted(X)
    settings.step = np.cos
    jitted(X)
    settings.mode = "down"
    jitted(X)
    assert [row.retraced_because for row in jitted.stats().rows][1:] == [
        "settings.step was sin, now cos",
        "settings.mode was 'up', now 'down'",
    ]


@pytest.mark.no_jit_here("each call is refused")
def test_strict_refuses_a_break_before_anything_runs():
    def noisy(x):
        x += 1
        logging.getLogger("quiet").debug("here")

    jitted, x = tracejit.jit(noisy, strict=True), X.copy()
    for call in (jitted, jitted, jitted.compile):
        with pytest.raises(tracejit.TraceError, match="Graph break"):
            call(x)
    np.testing.assert_array_equal(x, X)


def test_an_error_state_that_forces_a_call_eager_is_a_fallback():
    def divide(x):
        x /= 3

    lenient, strict = (tracejit.jit(divide, hot=0, strict=flag) for flag in (False, True))
    with np.errstate(all="raise"):
        lenient(X.copy())
        with pytest.raises(tracejit.TraceError, match="divide='raise'"):
            strict(X.copy())
    lenient(X.copy())
    assert counts(lenient, "fallbacks", "trace_runs") == (1, 1)


def test_a_kernel_that_must_be_redone_finds_every_live_variable():
    def late(x):
        table = load()
        return 1 / x + table.ndim

    def load():
        loads.append(1)
        return eval("X.copy()")

    jitted, loads, seen = tracejit.jit(late, hot=0), [], []
    jitted(X), jitted(X)
    with np.errstate(divide="call", call=lambda *args: seen.append(args)):
        np.testing.assert_array_equal(jitted(X - 1), late(X - 1))
    assert (len(seen), len(loads)) == (2, 4)


def test_what_a_call_gives_is_freed_after_its_last_use():
    def make(log):
        weakref.finalize(array := eval("X.copy()"), log.append, "freed")
        return array

    def use(log):
        total = make(log).sum()
        log.append("after")
        return total

    jitted = tracejit.jit(use, hot=0)
    for _ in range(3):
        assert jitted(log := []) == X.sum()
        assert log == ["freed", "after"]
    assert counts(jitted, "trace_runs") == (3,)


def test_strict_lets_the_programs_own_exceptions_through():
    jitted = tracejit.jit(pick, hot=0, strict=True)
    jitted(X, 1)
    for _ in range(100):
        with pytest.raises(IndexError):
            jitted(X, 9)
    np.testing.assert_array_equal(jitted(X, 2), pick(X, 2))
    assert counts(jitted, "plain_calls") == (0,)


def cube(x, n):
    return (x * 2).sum(), n * n * n


def test_a_trace_that_keeps_exiting_rests_and_then_gets_another_chance():
    jitted = tracejit.jit(cube, hot=0)
    for _ in range(200):
        assert jitted(X, 2**39) == cube(X, 2**39)
    assert jitted.stats().exits < 20
    assert "kept handing over" in str(jitted.stats())
    for _ in range(1000):
        assert jitted(X, 2) == cube(X, 2)
    assert jitted.stats().trace_runs > 900


@pytest.mark.exits("exits are the subject")
def test_strict_refuses_a_trace_that_keeps_exiting():
    jitted = tracejit.jit(cube, hot=0, strict=True)
    with pytest.raises(tracejit.TraceError, match="kept handing over"):
        for _ in range(50):
            jitted(X, 2**39)


def fail(*args, **kwargs):
    raise RuntimeError("planted")


@pytest.mark.falls_back("a fault is planted in the compiler")
@pytest.mark.parametrize(
    ("owner", "stage"),
    [
        (tracing, "trace_call"),
        (program, "optimise"),
        (kernels, "lower"),
        (emit, "emit_kernel"),
        (kernels.machine, "load_all"),
    ],
)
def test_a_fault_in_any_stage_is_logged_once_and_falls_back(owner, stage, monkeypatch, caplog):
    def step(x, log):
        x *= 2
        log.append(1)

    monkeypatch.setattr(owner, stage, fail)
    jitted, x, log = tracejit.jit(step, hot=0), X.copy(), []
    with warnings.catch_warnings(record=True) as caught:
        jitted(x, log), jitted(x, log)
    np.testing.assert_array_equal(x, X * 4)
    assert (log, caught, counts(jitted, "fallbacks")) == ([1, 1], [], (2,))
    assert [(x.name, x.levelname) for x in caplog.records] == [("tracejit", "ERROR")]
    with pytest.raises(tracejit.TraceError, match="planted"):
        tracejit.jit(step, hot=0, strict=True)(x, log)


def test_a_fault_in_the_variant_for_overlap_is_survived(monkeypatch, caplog):
    def shift(log, target, source, i):
        log.append(1)
        target[:] = source * 2
        return target.sum() + source[i]

    jitted = tracejit.jit(shift, hot=0)
    jitted([], X.copy(), X.copy(), 0)
    monkeypatch.setattr(kernels, "lower", fail)
    ours, theirs, log = X.copy(), X.copy(), []
    assert jitted(log, ours[1:], ours[:-1], 1) == shift([], theirs[1:], theirs[:-1], 1)
    for function, x in ((jitted, ours), (shift, theirs)):
        with pytest.raises(IndexError):
            function(log, x[1:], x[:-1], 9)
    np.testing.assert_array_equal(ours, theirs)
    assert (len(log), len(caplog.records), jitted.stats().trace_runs) == (3, 1, 3)


def test_overlapping_vectors_of_unequal_stride_are_copied_as_numpy_does():
    def assign(target, source):
        target[:] = source

    ours, theirs = np.arange(10.0), np.arange(10.0)
    assign(theirs[::2], theirs[:5])
    tracejit.jit(assign, hot=0, strict=True)(ours[::2], ours[:5])
    np.testing.assert_array_equal(ours, theirs)


def test_an_interrupted_compile_is_tried_again(monkeypatch):
    jitted = tracejit.jit(affine, hot=0, strict=True, cache=False)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(kernels, "lower", lambda *args, **kwargs: sys.exit())
        jitted(X)
    np.testing.assert_array_equal(jitted(X), affine(X))


def stores_then_picks(x, i):
    x[0] = 1
    return pick(x, i)


def stores_then_parses(x, text):
    x += 1
    return json.loads(text)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [(pick, 1, 9), (stores_then_picks, 1, 9), (stores_then_parses, "1", "{")],
)
def test_exceptions_look_as_they_do_in_plain_python(function, good, bad):
    def outcome(call):
        try:
            call(X.copy(), bad)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            return repr(error), repr(error.__context__), [(x.name, x.lineno) for x in frames]

    jitted = tracejit.jit(function, hot=0)
    for _ in range(10):  # Until strings are no longer constants, and results are learnt.
        jitted(X.copy(), good if good == 1 else good + " " * _)
    assert outcome(jitted) == outcome(function)
    assert jitted.stats().plain_calls == 0


@pytest.mark.parametrize("index", [1, 9])
def test_no_argument_outlives_its_call(index):
    jitted = tracejit.jit(stores_then_picks, hot=0)
    jitted(X.copy(), 1)
    gc.disable()
    try:
        x = X.copy()
        alive = weakref.ref(x)
        with contextlib.suppress(IndexError):
            jitted(x, index)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_a_million_calls_leak_nothing():
    jitted = tracejit.jit(affine, hot=0)
    for _ in range(1000):  # A call that is made often gets a native driver, once.
        jitted(X)
    gc.collect()
    blocks, references = sys.getallocatedblocks(), (sys.getrefcount(X), sys.getrefcount(X.dtype))
    for _ in range(1_000_000):
        jitted(X)
    assert sys.getallocatedblocks() - blocks < 100
    assert (sys.getrefcount(X), sys.getrefcount(X.dtype)) == references
    assert jitted.stats().trace_runs == 1_001_000


def test_short_lived_closures_leak_nothing():
    def use(count):
        for _ in range(count):
            weights = X.copy()
            tracejit.jit(lambda x, weights=weights: x * weights, hot=0)(X)
        gc.collect()
        tracejit.stats()
        sys._clear_type_cache()
        return sys.getallocatedblocks()

    before = tracejit.stats().trace_runs
    blocks = use(50)
    assert use(250) - blocks < 100
    assert tracejit.stats().trace_runs == before + 300
