"""If an array changes while a gradient's loop reads it, the gradient is right or is an error."""

import threading

import numpy as np
import pytest
from interrupts.alarms import (
    after_polls,
    handler_at_first_poll,
    on_alarm,
    on_another_thread,
    ran_compiled,
    thread_at_first_poll,
)
from scripts import python, write_script

import tracejit

pytestmark = pytest.mark.usefixtures("recorded_polls")

#: Enough iterations for several polls.
LONG = 100_000_000
CHANGED = "an array that the gradient reads was changed by a signal handler or another thread"

from_outside = pytest.mark.parametrize("stepping_in", [handler_at_first_poll, thread_at_first_poll])


@pytest.fixture(autouse=True)
def idle_thread():
    """With a second thread, the trace that warms a test up is the one that the write meets."""
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    yield
    done.set()


def gradient_of(function, is_jitted=False):
    if is_jitted:
        return tracejit.jit(tracejit.value_and_grad(function), hot=0)
    return tracejit.value_and_grad(tracejit.jit(function, hot=0))


def grow_until(x, flag):
    while not flag[0]:
        x = x * (1 + 1e-9)
    return x


def grow_and_clear(x, flag):
    x = grow_until(x, flag)
    flag[0] = 0
    return x


def grow_and_count(x, flag):
    for _ in range(10**13):
        x = x * (1 + 1e-9)
        flag[1] += 1
        if flag[0]:
            break
    return x


@pytest.mark.parametrize("stepping_in", [on_alarm, on_another_thread])
@pytest.mark.parametrize("is_jitted", [False, True])
@pytest.mark.parametrize("function", [grow_until, grow_and_clear, grow_and_count])
def test_a_flag_ends_the_loop_and_the_gradient_is_right(function, is_jitted, stepping_in):
    gradient, flag = gradient_of(function, is_jitted), np.zeros(2)
    gradient(1.0, np.ones(2))
    with stepping_in(lambda: flag.put(0, 1), when=after_polls(4)):  # Over 100,000 iterations.
        value, slope = gradient(1.0, flag)
    assert value > 1.0001
    assert slope == pytest.approx(value, rel=1e-7)
    assert not is_jitted or ran_compiled(gradient)


def scale(x, c, n):
    for _ in range(n):
        x = x * c[0]
    return x


def scale_arrays(x, c, n):
    y = x * np.ones(2)
    for _ in range(n):
        y = y * c
    return y[0]


def scale_and_clear(x, c, n):
    x = scale(x, c, n)
    c[0] = 0
    return x


def scale_then_wait(x, c, n):
    y = (x * c).sum()
    for _ in range(n):
        y = y * (1 + 1e-9)
    return y


@from_outside
@pytest.mark.parametrize("function", [scale, scale_arrays, scale_and_clear, scale_then_wait])
def test_an_overwritten_coefficient_is_an_error(function, stepping_in):
    gradient, c = gradient_of(function), np.ones(2)
    gradient(1.0, c.copy(), 3), gradient(1.0, c.copy(), 4)
    with pytest.raises(TypeError, match=CHANGED), stepping_in(lambda: c.fill(1 + 1e-9)):
        gradient(1.0, c, LONG // 10 if function is scale_arrays else LONG)


@from_outside
@pytest.mark.exits("the array has changed")
def test_a_jitted_caller_starts_the_gradient_again(stepping_in):
    gradient, c = gradient_of(scale, is_jitted=True), np.ones(2)
    gradient(1.0, c, 3), gradient(1.0, c, 4)
    with stepping_in(lambda: c.fill(1 + 1e-9)):
        value, slope = gradient(1.0, c, LONG)
    assert value == pytest.approx((1 + 1e-9) ** LONG) and slope == pytest.approx(value)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?", "c16"])
def test_swapping_two_elements_is_a_change_and_a_nan_is_none(dtype):
    def loss(x, table, n):
        for i in range(n):
            x = x * (1 + 1e-9 * float(abs(table[i & 1, 0])))
        return x

    gradient = gradient_of(loss)
    table = np.array([[1, 7, np.nan if dtype[0] in "fc" else 0], [0, 7, 1]], dtype)[:, ::2]
    gradient(1.0, table, 3)
    value, slope = gradient(1.0, table, 100_000)
    assert slope == pytest.approx(value, rel=1e-12)
    swap = handler_at_first_poll(lambda: np.copyto(table, table[::-1]))
    with pytest.raises(TypeError, match=CHANGED), swap:
        gradient(1.0, table, LONG)


def test_a_flag_that_a_nested_loop_reads_again_is_an_error():
    def loss(x, flag, n):
        for _ in range(n):
            x = grow_until(x, flag)
        return x

    gradient, flag = gradient_of(loss), np.zeros(2)
    gradient(1.0, np.ones(2), 20), gradient(1.0, np.ones(2), 21)
    with pytest.raises(TypeError, match=CHANGED), on_alarm(lambda: flag.fill(1)):
        gradient(1.0, flag, 20)


@pytest.mark.no_jit_here("it runs in a child process, which has one thread")
@pytest.mark.parametrize(
    "company",
    [
        "threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "signal.signal(signal.SIGTERM, print)",
    ],
)
def test_only_a_program_with_a_thread_or_a_handler_takes_checksums(company, tmp_path):
    source = f"""
        import signal, threading
        from unittest import mock
        from tracejit.autodiff.reverse import changes

        def scale(x, c, n):
            for _ in range(n):
                x = x * c[0]
            return x

        gradient = tracejit.jit(tracejit.grad(scale), hot=0, cache=False)
        with mock.patch.object(changes, "_hash", wraps=changes._hash) as checksum:
            assert gradient(1.0, np.full(1, 2.0), 30) == 2**30 and not checksum.called
            {company}
            assert gradient(1.0, np.full(1, 2.0), 30) == 2**30 and checksum.called
        assert gradient.stats().compiled_calls == 2
    """
    python(write_script(tmp_path, source))
