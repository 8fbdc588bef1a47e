"""An exception from a signal handler leaves none of our locks held."""

import contextlib
import signal
import time

import pytest
from interrupts.alarms import OutOfTime

import tracejit
from tracejit.backend import machine
from tracejit.runtime import counters

pytestmark = pytest.mark.no_jit_here("it takes the locks by hand")

LOCKS = {
    "dispatcher": lambda: tracejit.jit(lambda: None).stats.__self__.lock,
    "machine": lambda: machine._lock,
    "counters": lambda: counters._lock,
}


def take_until_interrupted(lock):
    signal.setitimer(signal.ITIMER_REAL, 1e-4)
    for _ in range(100_000):  # CPython is slow to see a signal that lands on another thread.
        with lock:
            pass
    while True:
        time.sleep(0)


@pytest.mark.parametrize("name", LOCKS)
def test_a_signal_that_comes_as_a_lock_is_taken(name):
    def interrupt(*_):
        raise OutOfTime

    lock, previous = LOCKS[name](), signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(300):
            with contextlib.suppress(OutOfTime):
                take_until_interrupted(lock)
            with pytest.raises(RuntimeError, match="un-acquired"):
                lock.release()
    finally:
        signal.signal(signal.SIGALRM, previous)
