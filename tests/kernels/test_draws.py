"""Loops that draw random numbers stay native, and leave the streams as Python does."""

import _thread
import copy
import logging
import random
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from interrupts.alarms import waiting_thread
from numpy.random import MT19937, PCG64, SFC64, Generator, Philox, RandomState

import tracejit
from kernels.harness import assert_same, lowered, noise
from tracejit import numpy_internals
from tracejit.backend import samplers
from tracejit.backend.native import draws

SHARED = [
    "random()", "standard_normal()", "standard_exponential()", "uniform()", "uniform(-x, i)",
    "uniform(high=x)", "normal()", "normal(i, x)", "normal(scale=np.float32(x))", "exponential(x)",
    "poisson(x * i)", "choice(i + 1)", "choice([-1, 1])", "choice((x, 2))", "choice(table)",
    "choice(table[::-3])", "choice(range(4))", "choice([True, False])",
    "choice(3, p=[0.2, 0.0, 0.8])", "choice(table, p=table / np.cumsum(table)[-1])",
    "random(3).argmax()", "normal(1, x, (2, i % 3 + 1)).max()", "standard_normal(size=3)[i % 3]",
    "poisson(30, np.uint8(2)).sum()", "uniform(size=i % 2).size", "normal(size=None)",
]  # fmt: skip
INTEGERS = [
    "(2, 9, 5).sum()",
    "(7)",
    "(-i, np.uint8(9))",
    "(2**40)",
    "(high=2**63 - 1, low=-2**63)",
    "(4, 5)",
]
#: `randint` gives a C `long`, which has 32 bits on Windows.
LONGS = [x.replace("**40", "**30").replace("**63", "**31") for x in INTEGERS]
LONGS = LONGS if np.dtype("long").itemsize == 4 else INTEGERS
CALLS = [
    *((Generator, x) for x in [*SHARED, *("integers" + x for x in INTEGERS)]),
    *((Generator, x) for x in ["lognormal(1, x)", "gamma(x)", "beta(x, 1)", "binomial(i, 0.7)"]),
    (Generator, "binomial(900, 0.4, 3).sum()"),
    *((RandomState, x) for x in [*SHARED, *("randint" + x for x in LONGS)]),
    *((RandomState, x) for x in ["rand(2, 3).max()", "rand()", "randn()", "random_sample()"]),
]


def looping(*calls):
    lines = ["def f(rng, table, found):", " for i in range(len(table)):", "  x = table[i]"]
    exec("\n".join([*lines, *(f"  found.append(rng.{x})" for x in calls)]), scope := {"np": np})
    return scope["f"]


def outcome(function, args):
    """The result or the exception, the arguments, and what each generator gives next."""
    args = copy.deepcopy(args)
    try:
        result = function(*args)
    except (ValueError, TypeError, ArithmeticError, IndexError) as error:
        result = repr(error)
    args = [x.getstate() if type(x) is random.Random else x for x in args]
    return result, [x.standard_normal(3) if hasattr(x, "normal") else x for x in args]


def agree(function, *args, **options):
    jitted = tracejit.jit(function, hot=0, **options)
    assert_same(outcome(function, args), outcome(jitted, args))
    return jitted


def is_one_kernel(jitted, *args):
    report = jitted.explain(*args)
    return len(report.kernels) == 1 and "draw." in report.kernels[0].loops


@pytest.mark.parametrize("cls", [Generator, RandomState])
def test_each_draw_gives_numpys_number_and_type(cls):
    calls = [call for owner, call in CALLS if owner is cls]
    function, table = looping(*calls), noise(301)
    jitted = agree(function, cls(PCG64(1)), table, [], strict=True)
    for bits in (MT19937, Philox, SFC64):
        args = cls(bits(2)), table, []
        assert_same(outcome(function, args), outcome(jitted, args))
    assert (jitted.stats().trace_runs, jitted.stats().exits) == (4, 0)
    (kernel,) = jitted.explain(cls(PCG64(1)), table, []).kernels
    assert kernel.loops.count("draw.") == len(calls)


@pytest.mark.exits(
    "every call reaches a bad parameter",
    call=[
        "choice(3 - i)",
        "choice(table[i:2])",
        "binomial(2 - i, 0.5)",
        "random(2 - i)",
        "choice(2, p=[x, 0.5 + i / 4])",
        "choice(2 + i, p=[0.5, 0.5])",
    ],
)
@pytest.mark.parametrize("cls", [Generator, RandomState])
@pytest.mark.parametrize(
    "call",
    [
        "normal(0, x)", "exponential(x)", "uniform(0, x)", "uniform(-x, x)", "poisson(x)",
        "choice(3 - i)", "choice(table[i:2])", "binomial(2 - i, 0.5)", "binomial(3, x)",
        "beta(1, x)", "gamma(x, x)", "lognormal(x, x)", "normal(x, x)", "random(2 - i)",
        "choice(2, p=[x, 0.5 + i / 4])", "choice(2 + i, p=[0.5, 0.5])", "uniform(0, x, i)",
    ],
)  # fmt: skip
def test_odd_parameters_raise_where_numpy_does_and_never_warn(cls, call):
    function = looping(call)
    jitted = tracejit.jit(function, hot=0, strict=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for odd in (-1.0, -0.0, 0.0, np.nan, np.inf, 1.7e308, 2e18):
            args = cls(PCG64(3)), np.array([0.5, 0.25, odd, odd, 0.75]), []
            assert_same(outcome(function, args), outcome(jitted, args))
    assert (jitted.stats().trace_runs, caught) == (7, [])


@pytest.mark.exits(
    "NumPy raises", call=["random(2.0)", "normal(1, loc=2)", "gamma()", "choice([])"]
)
@pytest.mark.parametrize(
    "call",
    [
        "random(())", "random(2.0)", "normal(table[:2])", "integers(3, endpoint=True)",
        "integers(3, dtype=np.int8)", "integers(2**63)", "integers(2.5)", "choice(2, 3)",
        "choice(['a', 'b'])", "choice([[1, 2], [3, 4]])", "normal(1, loc=2)", "gamma()",
        "choice([])", "choice(True)", "choice(2, p=[0, 1])", "choice(2, p=np.float32([0.1, 0.9]))",
    ],
)  # fmt: skip
def test_other_forms_are_left_to_numpy(call):
    agree(looping(call), Generator(PCG64(4)), noise(5), [])


def test_each_of_pythons_draws_gives_its_number_and_type():
    calls = [
        "random()", "uniform(-1, i)", "uniform(float(x), 0.5)", "expovariate(-1 - i)",
        "randrange(i + 1)", "randrange(-i, 2**32 - i)", "randrange(-2**63, 2**63 - 1)",
        "randint(1, 6)", "randint(0, 2**32 - 2)", "randint(i, i << 40)", "choice([-1, 1, i])",
        "choice((x, -x))", "choice([True, False])", "choice(range(3))",
    ]  # fmt: skip
    args = random.Random(1), noise(700), []
    jitted = agree(looping(*calls), *args, strict=True)
    (kernel,) = jitted.explain(*args).kernels
    assert (kernel.loops.count("draw."), jitted.stats().exits) == (len(calls), 0)


@pytest.mark.exits(
    "it raises, or an integer outgrows 64 bits",
    call=[
        "randrange(3 - i)",
        "randint(i, 2)",
        "expovariate(i - 3)",
        "uniform(0, i + 1 << 59)",
        "choice([])",
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        "randrange(3 - i)", "randint(i, 2)", "expovariate(i - 3)", "uniform(0, i + 1 << 59)",
        "uniform(-1.7e308, 1.7e308)", "uniform(x, 2)", "randint(0, 2**63 - 1)", "choice([1, 2.5])",
        "choice([])", "choice(table)", "randrange(0, 9, 2)", "randrange(start=4)", "gauss(0, 1)",
    ],
)  # fmt: skip
def test_pythons_other_draws_and_errors_are_its_own(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        agree(looping(call), random.Random(2), noise(5), [])
    assert not caught


def test_pythons_methods_follow_a_replaced_source():
    def total(count):
        return np.sum([random.uniform(0, 4) for _ in range(count)])

    jitted = tracejit.jit(total, hot=0)
    random.seed(3)
    expected = total(50)
    random.seed(3)
    assert jitted(50) == pytest.approx(expected, rel=1e-14) and is_one_kernel(jitted, 50)
    for owner in (random.random.__self__, random.Random):
        with mock.patch.object(owner, "random", lambda *_: 0.25):
            assert jitted(50) == 50


@pytest.mark.parametrize("name", ["randrange", "_randbelow", "getrandbits"])
@pytest.mark.parametrize("on_class", [False, True])
def test_pythons_integers_follow_a_replaced_method(name, on_class):
    function, dice = looping("randint(1, 6)", "choice([1, 2, 3])"), random.Random()
    early = agree(function, dice, noise(9), [])
    with mock.patch.object(random.Random if on_class else dice, name, lambda *_: 0):
        results = []
        for each in (function, early, tracejit.jit(function, hot=0)):
            dice.seed(5)
            each(dice, noise(9), found := [])
            results.append(found)
    assert results[0] == results[1] == results[2]


@pytest.mark.usefixtures("recorded_polls")
def test_a_loop_that_holds_the_gil_lets_other_threads_in():
    @tracejit.jit(hot=0, strict=True)
    def wait(rng, level):
        while rng.random() > level:
            pass

    wait(rng := random.Random(4), 0.5)
    with pytest.raises(KeyboardInterrupt), waiting_thread(_thread.interrupt_main):
        wait(rng, -1.0)
    assert is_one_kernel(wait, rng, 0.5)


def lattice(spins, steps):
    for _ in range(steps):
        i = np.random.randint(len(spins))
        gain = 2 * spins[i] * (spins[i - 1] + spins[(i + 1) % len(spins)])
        if gain <= 0 or np.random.rand() * gain < 0.4 + 0.1 * np.random.randn():
            spins[i] *= -1
    return spins, np.random.randn()


def test_the_global_stream_follows_seeds_and_new_bit_generators():
    jitted, original = tracejit.jit(lattice, hot=0, strict=True), np.random.get_bit_generator()
    try:
        for bits in (MT19937, PCG64):
            results = []
            for function in (lattice, jitted):
                np.random.set_bit_generator(bits(5))
                np.random.randn()  # Its twin is now waiting.
                results.append(function(np.ones(20, int), 500))
            assert_same(*results)
        assert is_one_kernel(jitted, np.ones(20, int), 500)
    finally:
        np.random.set_bit_generator(original)


def fill(rng, out):
    for i in range(len(out)):
        rng.random()
        out[i] = rng.random() - rng.random()


def test_draws_are_not_dropped_merged_or_shared_among_lanes_and_threads():
    args = Generator(PCG64(6)), np.zeros(200_000)
    assert is_one_kernel(agree(fill, *args, strict=True), *args)
    loops = [node for node in lowered(fill, *args).body if node.body]
    assert [node.attrs.keys() & {"lanes", "threads"} for node in loops] == [set()]


@pytest.mark.exits("CPython raises the exception")
def test_an_exit_after_a_draw_does_not_draw_again():
    def hop(rng, table):
        at = 0
        while True:
            at += rng.integers(1, 4)
            table[at] += table[at + rng.integers(3)] * rng.normal()

    assert agree(hop, Generator(PCG64(7)), noise(500), strict=True).stats().exits == 1


def test_the_way_out_of_a_loop_may_draw():
    def first(rng, count):
        for i in range(count):
            if rng.random() > 0.99:
                return i + rng.normal()
        return -1.0

    args = Generator(PCG64(15)), 900
    assert is_one_kernel(agree(first, *args, strict=True), *args)


def test_a_generator_that_was_never_made_is_not_locked():
    def jitter(x, level):
        if level > 0:
            rng = np.random.default_rng(1)
        for i in range(len(x)):
            if level > 0:
                x[i] += rng.normal()

    jitted = tracejit.jit(jitter, hot=0)
    for level in (1.0, 1.0, 1.0, 0.0):
        jitted.stats(reset=True)
        assert_same(outcome(jitter, (noise(50), level)), outcome(jitted, (noise(50), level)))
    assert jitted.stats().trace_runs == 1


def test_work_beside_a_drawing_loop_keeps_its_errors_and_warnings():
    def beside(rng, x, size):
        total = 1e308
        for _ in range(len(x)):
            total *= 2 + rng.random()
        try:
            return np.ones((size, 1024)) * total, x * 1e308
        except Exception:
            return None

    jitted, rng = tracejit.jit(beside, hot=0), Generator(PCG64(16))
    with pytest.warns(RuntimeWarning, match="overflow"):
        jitted(rng, noise(40) + 2, 3)
    assert jitted(rng, noise(40) + 2, 2**40) is None  # More than any address space holds.
    assert (jitted.stats().traces, jitted.stats().trace_runs) == (1, 2)


@pytest.mark.falls_back("the loop would gain nothing")
def test_retries_inside_a_python_loop_do_not_repay_a_kernel(traces_only):
    def tally(rng, count):
        seen = set()
        for i in range(count):
            while rng.random() < 0.2:
                i += 1
            seen.add(i)
        return len(seen)

    jitted = tracejit.jit(tally)
    for _ in range(3):
        jitted.stats(reset=True)
        assert jitted(Generator(PCG64(17)), 5000) == tally(Generator(PCG64(17)), 5000)
    assert jitted.stats().fallbacks == 1


def test_each_drawn_array_is_a_new_one():
    def wander(rng, steps):
        older = old = x = np.zeros((4, 3))
        for _ in range(steps):
            kick = rng.normal(size=x.shape)
            kick *= 0.5
            older, old, x = old, kick, x + kick - older
        return older, old, x, older is old

    for steps in (1, 2, 60):
        jitted = agree(wander, Generator(PCG64(18)), steps, strict=True)
    assert any("draw." in x.loops for x in jitted.explain(Generator(PCG64(18)), 60).kernels)


def test_where_errors_must_raise_python_draws_and_strict_is_content():
    def total(rng, x):
        found = 0.0
        for i in range(len(x)):
            found += x[i] * rng.random()
        return found

    args = Generator(PCG64(19)), noise(50)
    jitted = agree(total, *args, strict=True)
    with np.errstate(over="raise"):
        assert_same(outcome(total, args), outcome(jitted, args))
    assert [row.kernels for row in jitted.stats().rows] == [1, 0]


def test_overlapping_arguments_and_generators_that_share_a_stream():
    def mix(left, right, a, b):
        for _ in range(50):
            a[::2] = b[:3] * left.random() + right.normal()

    jitted, results = tracejit.jit(mix, hot=0, strict=True), []
    for function in (mix, jitted):
        bits, memory = PCG64(8), noise(6)
        function(Generator(bits), RandomState(bits), memory, memory)
        results.append(memory)
    assert_same(*results)
    assert jitted.stats().trace_runs == 1


def test_threads_that_share_generators_lose_no_number():
    def take(left, right, out):
        for i in range(len(out)):
            out[i] = left.random(), right.random()

    jitted, pair = tracejit.jit(take, hot=0), (Generator(MT19937(9)), Generator(MT19937(10)))
    expected = [copy.deepcopy(rng).random(8 * 5000) for rng in pair]
    outs = np.zeros((8, 5000, 2))

    def work(k):
        (take if k == 3 else jitted)(*pair[:: -1 if k % 2 else 1], outs[k])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert_same(np.sort(expected, None), np.sort(outs, None))
    assert jitted.stats().trace_runs


@pytest.mark.parametrize("is_installed_by_call", [False, True])
@pytest.mark.usefixtures("recorded_polls")
def test_a_signal_handler_may_draw_from_the_generator_of_a_running_loop(is_installed_by_call):
    rng, drawn = Generator(PCG64(20)), []

    def handler(*_):
        # A draw that would wait for ever fails the test instead.
        is_free = rng.bit_generator.lock.acquire(blocking=False)
        if is_free:
            rng.bit_generator.lock.release()
            drawn.append(rng.random())
        raise TimeoutError

    @tracejit.jit(hot=0)
    def wait(level, install, *args):
        install(*args)
        while rng.random() > level:
            pass

    previous = signal.getsignal(signal.SIGTERM)
    try:
        wait(0.5, signal.signal, signal.SIGTERM, previous)
        if not is_installed_by_call:
            signal.signal(signal.SIGTERM, handler)
        interrupt = waiting_thread(lambda: _thread.interrupt_main(signal.SIGTERM))
        with pytest.raises(TimeoutError), interrupt:
            wait(-1.0, signal.signal, signal.SIGTERM, handler)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert len(drawn) == 1
    assert wait.stats().kernels


@pytest.mark.usefixtures("recorded_polls")
def test_an_interrupt_frees_the_generator():
    @tracejit.jit(hot=0, strict=True)
    def wait(rng, level):
        while rng.random() > level:
            pass

    wait(rng := Generator(PCG64(11)), 0.5)
    with pytest.raises(KeyboardInterrupt), waiting_thread(_thread.interrupt_main):
        wait(rng, -1.0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(rng.bit_generator.lock.acquire, blocking=False).result()


def test_a_loop_that_stays_in_python_draws_there():
    def named(rng, table):
        for i in range(40):
            table[str(rng.integers(5))] = i + rng.choice([0.5, 1.5])
        return list(table), list(table.values())

    args = Generator(PCG64(12)), {}
    jitted = agree(named, *args)
    assert_same(outcome(named, args), outcome(jitted, args))  # The first call exits at a guard.
    assert jitted.stats().trace_runs == 2


def test_a_gradient_sees_the_numbers_that_were_drawn():
    def scaled(x, rng):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * rng.normal() + x[rng.integers(len(x))]
        return total

    twin, expected = Generator(PCG64(13)), np.zeros(30)
    for i in range(30):
        expected[i] += twin.normal()
        expected[twin.integers(30)] += 1
    gradient = tracejit.jit(lambda x, rng: tracejit.grad(scaled)(x, rng), hot=0)
    for function in (gradient, tracejit.grad(scaled)):
        np.testing.assert_allclose(function(noise(30), Generator(PCG64(13))), expected)


def test_a_gradient_sees_the_arrays_that_were_drawn():
    def noisy(x, rng, steps):
        for _ in range(steps):
            x = x * rng.uniform(0.5, 1.5, len(x))
        return x.sum()

    expected = Generator(PCG64(20)).uniform(0.5, 1.5, (40, 6)).prod(axis=0)
    gradient = tracejit.jit(lambda *args: tracejit.grad(noisy)(*args), hot=0)
    for function in (gradient, tracejit.grad(noisy)):
        np.testing.assert_allclose(function(noise(6), Generator(PCG64(20)), 40), expected)


@pytest.mark.no_jit_here("it probes NumPy's samplers")
def test_every_sampler_passes_its_probe():
    assert all(map(samplers.is_available, draws.SAMPLERS))


@pytest.mark.parametrize("change", ["layout", "algorithm", "lock"])
def test_a_numpy_that_differs_keeps_its_draws(change, monkeypatch, caplog):
    if change == "layout":
        monkeypatch.setitem(draws.STATE, "Generator", draws.STATE["Generator"] + 8)
    elif change == "algorithm":
        other = samplers.machine.support_address("tj_draw.Generator.standard_normal")
        monkeypatch.setattr(samplers.machine, "support_address", lambda name: other)
    else:
        monkeypatch.setattr(numpy_internals, "bit_generator", lambda generator: None)
    monkeypatch.setattr(samplers, "is_available", samplers.is_available.__wrapped__)
    args = Generator(PCG64(14)), np.zeros(9)
    with caplog.at_level(logging.ERROR, "tracejit"):
        assert not agree(fill, *args, cache=False).stats().kernels
    assert not caplog.records
