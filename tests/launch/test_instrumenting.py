"""Dormant functions and the stretches of generators act like the code that they were made from."""

import asyncio
import contextlib
import itertools
import sys
import traceback
import types
import weakref

import numpy as np
import pytest
from frontend.bytecode_corpus import library_code

import tracejit
from tracejit.frontend.bytecode import dormant, original, stretches
from tracejit.launch import instrumenting
from tracejit.launch.instrumenting import instrument
from tracejit.runtime.regions import thresholds

pytestmark = pytest.mark.no_jit_here("most of these loops stay cold")


def instrumented(function):
    code = instrument(function.__code__.replace())
    copy = types.FunctionType(code, globals(), None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def outcome(run):
    items = []
    try:
        items.extend(run())
    except Exception as error:
        places = [(x.name, x.lineno, x.colno) for x in traceback.extract_tb(error.__traceback__)]
        items.append((repr(error), places))
    return items


def _adds_in_a_loop(x):
    for _ in range(3):
        x += 700
    return x, sys._getframe().f_code.co_name


def _adds(x):
    return x + 700, sys._getframe().f_code.co_name


@pytest.mark.parametrize("plain", [_adds_in_a_loop, _adds])
def test_edits_to_a_dormant_function_outlast_its_waking(plain):
    found = []
    for function in types.FunctionType(plain.__code__, globals()), instrumented(plain):
        code = function.__code__
        constants = tuple(900 if x == 700 else x for x in code.co_consts)
        function.__code__ = code.replace(co_name="renamed", co_consts=constants)
        found.append({function(0) for _ in range(2 * thresholds.DORMANT_CALLS)})
    assert found[0] == found[1] and len(found[0]) == 1
    assert not any(isinstance(x, dormant.Waker) for x in function.__code__.co_consts)


def test_unedited_copies_lead_back_to_the_very_code():
    for code in itertools.islice(library_code(), 300):
        assert original(instrument(code)) is code
        assert original(instrumenting.regions.instrument(code)) is code


def test_a_function_with_a_loop_wakes_at_its_first_call():
    outside = 5

    def f(a, b=2, /, *rest, c, d=4, **more):
        for _ in range(2):
            a += (lambda: b + outside)()
        return a, rest, c, d, more, sys._getframe(1).f_code.co_name

    def g(a, *rest, c, **more):
        while a < 5:
            a += (lambda: c + outside)()
        return a, rest, more

    for function in (f, g):
        copy = instrumented(function)
        asleep = copy.__code__
        for _ in range(2):
            assert copy(1, 7, 8, c=3, a_=0) == function(1, 7, 8, c=3, a_=0)
            assert copy.__code__ is not asleep


def test_a_function_without_one_wakes_later():
    copy = instrumented(lambda x: x + 1)
    asleep = copy.__code__
    assert list(map(copy, range(thresholds.DORMANT_CALLS))) and copy.__code__ is asleep
    assert copy(1) == 2 and copy.__code__ is not asleep
    assert original(copy.__code__) is original(asleep)


def test_the_first_call_does_not_hold_on_to_its_arguments():
    def f(x):
        watcher = weakref.ref(x)
        for _ in range(1):
            del x
        return watcher()

    freed = instrumented(f)(set())
    assert freed is None


def test_a_frame_knows_its_function():
    def f():
        return dormant.function_of(sys._getframe())

    assert f() is f


def smoothed(blocks, gain=0.5):
    level = 0.0
    for block in blocks:
        scaled = [x * gain for x in block]
        for x in scaled:
            if x > 40:
                break
            level = 0.9 * level + 1 / x
        else:
            level += 1
        if level > 3:
            yield -level
            continue
        yield level, x


def shared(blocks):
    count = 0

    def bump():
        nonlocal count
        count += 1

    for block in blocks:
        k = len(block) * 2 - 1
        while k > 0:
            k -= 1 + count % 2
            bump()
            if count == 9:
                return
        yield k, count


def managed(blocks):
    total = 0
    with contextlib.suppress(ZeroDivisionError):
        for block in blocks:
            mean = sum(block) / len(block) + 1
            ratio = mean / block[0] * 2
            yield ratio
            total += ratio * 2 / block[-1]
            yield total
    yield total


def hidden(blocks):
    x = 7
    for block in blocks:
        doubled = [x * 2 + 1 for x in block]
        y = x * len(doubled) - 1
        yield x, y


def exhausted(blocks):
    rest = iter(blocks)
    while True:
        size = len(next(rest)) * 2 + 1
        yield size


def keeping(blocks):
    for block in blocks:
        kept = {len(block) * 2 + 1}
        watcher = weakref.ref(kept)
        yield watcher() is None
        yield watcher() is None


def awaited(blocks):
    async def total():
        found = 0
        for block in blocks:
            for x in block:
                found += x * x
            await asyncio.sleep(0)
        return found

    return [asyncio.run(total())]


@pytest.mark.parametrize(
    "function", [smoothed, shared, managed, hidden, exhausted, keeping, awaited]
)
@pytest.mark.parametrize(
    "blocks", [[], [[]], [[1, 2], [90, 3], [1] * 5], [[3], [4, 0], [0], [5]], [[2.0]] * 300]
)
def test_a_generator_gives_the_same_items_and_errors(function, blocks):
    copy = instrumented(function)
    assert function is awaited or stretches.find(function.__code__)
    runs = [outcome(lambda f=f: f(blocks)) for f in (function, copy)]
    assert runs[0] == runs[1]


def filtered(x):
    level = 0.0
    for row in x:
        for k in range(len(row)):
            level = 0.9 * level + row[k]
        yield level


def stepped(x):
    u = x[0]
    for _ in x:
        u = u + 0.1 * (np.roll(u, 1) - 2 * u + np.roll(u, -1))
        yield u[0]


@pytest.mark.parametrize("function", [filtered, stepped])
def test_the_work_between_yields_is_compiled(function, monkeypatch):
    monkeypatch.setattr(thresholds, "COMPILE", 200_000)
    x, before = np.arange(60_000.0).reshape(200, 300), tracejit.stats().compiled_calls
    assert list(instrumented(function)(x)) == list(function(x))
    assert tracejit.stats().compiled_calls > before + 100


def test_the_standard_librarys_code_can_be_instrumented():
    for code in library_code()[::8]:
        assert instrument(code).co_varnames == code.co_varnames
