"""Stepping into a running call from a signal handler or another thread.

No delay proves that a loop has begun, since the process may be paused at any point. So an action
waits for a condition, `when`, and the timer only says how often that is tested. By default the
condition is that a kernel has polled, which needs the fixture `recorded_polls`.
"""

import contextlib
import signal
import threading
import time

import pytest

import tracejit
from tracejit.runtime import kernels

#: No call gets through so many iterations.
ENDLESS = 10**13
_TICK, _MOST_SECONDS = 0.01, 120

#: The node of each poll that kernels have made, and what to do at the next one.
_polls, _at_next_poll = [], []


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


def recording_watcher(kernel, poll, watcher=kernels.watcher):
    """In the place of `kernels.watcher`, this records the polls of kernels loaded afterwards."""
    is_unchanged = watcher(kernel, poll)

    def watch(*args):
        _polls.append(poll)
        while _at_next_poll:
            _at_next_poll.pop()()
        return is_unchanged(*args)

    return watch


@pytest.fixture
def recorded_polls(monkeypatch):
    monkeypatch.setattr(kernels, "watcher", recording_watcher)
    yield
    _polls.clear()


def after_polls(count=1, *, between_blocks=False):
    """The condition that kernels have made `count` more polls.

    With `between_blocks`, a poll does not count if an exit there would undo a parallel loop's work.
    """
    start = len(_polls)
    return lambda: sum(not (between_blocks and x.patient) for x in _polls[start:]) >= count


@contextlib.contextmanager
def on_alarm(*actions, when=None, repeats=False):
    """Run each action in turn from a signal handler, at ticks at which `when()` is true.

    An action is a function, or a class of exception to raise. If `repeats`, the last one is run
    until the block ends. A call that goes on for ever is stopped.
    """
    pending, when = list(actions), when or after_polls()
    deadline, is_open = time.monotonic() + _MOST_SECONDS, True

    def handler(*_):
        try:
            if time.monotonic() > deadline:
                raise NeverStopped
            if is_open and pending and when():
                action = pending[0] if repeats and len(pending) == 1 else pending.pop(0)
                if isinstance(action, type):
                    raise action
                action()
        finally:
            if is_open:  # Otherwise the next alarm would find no handler, and end the process.
                signal.setitimer(signal.ITIMER_REAL, _TICK)

    previous = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, _TICK)
        yield
    finally:
        is_open = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def waiting_thread(action, when=None):
    """Run `action` on another thread as soon as `when()` is true. No signal handler is set."""
    when, is_over = when or after_polls(), threading.Event()

    def wait():
        while not is_over.wait(_TICK):
            if when():
                return action()

    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextlib.contextmanager
def on_another_thread(action, when=None):
    """Like `waiting_thread`, but a call that goes on for ever is stopped."""
    with on_alarm(), waiting_thread(action, when):
        yield


# A loop that ends by itself could end before any tick. So these are set off by its first poll.


@contextlib.contextmanager
def _at_first_poll(start):
    _at_next_poll.append(start)
    try:
        yield
    finally:
        _at_next_poll.clear()


@contextlib.contextmanager
def handler_at_first_poll(action):
    previous = signal.signal(signal.SIGALRM, lambda *_: action())
    try:
        with _at_first_poll(lambda: signal.raise_signal(signal.SIGALRM)):
            yield
    finally:
        signal.signal(signal.SIGALRM, previous)


def thread_at_first_poll(action):
    thread = threading.Thread(target=action, daemon=True)
    return _at_first_poll(lambda: (thread.start(), thread.join()))
