"""Stepping into a running call from a signal handler or another thread."""

import contextlib
import signal
import threading

import tracejit

#: No call gets through so many iterations.
ENDLESS = 10**13
_TICK, _MOST_TICKS = 0.03, 700


class OutOfTime(Exception):
    pass


class NeverStopped(BaseException):
    pass


def compiled(function, *args, **options):
    """`function` jitted, and compiled for arguments like these."""
    jitted = tracejit.jit(function, hot=0, **options)
    jitted.compile(*args)
    return jitted


def ran_compiled(jitted):
    stats = jitted.stats()
    return stats.kernels > 0 and stats.trace_runs > 0 and not stats.plain_calls


@contextlib.contextmanager
def on_alarm(*actions, tick=_TICK):
    """Run each action in turn from a signal handler. A call that goes on for ever is stopped."""
    ticks = iter([*actions, *[None] * _MOST_TICKS])

    def handler(*_):
        action = next(ticks, NeverStopped)
        if isinstance(action, type):
            signal.setitimer(signal.ITIMER_REAL, _TICK)  # In case the exception is lost.
            raise action
        if action is not None:
            action()
        signal.setitimer(signal.ITIMER_REAL, tick if action else _TICK)

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, tick)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def on_another_thread(action):
    timer = threading.Timer(_TICK, action)
    with on_alarm():
        timer.start()
        yield
    timer.join()
