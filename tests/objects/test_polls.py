"""Signal handlers and other threads run while machine code loops, and may change its objects."""

import signal
import threading

import pytest
from objects import harness
from objects.cases import NO_JIT

pytestmark = NO_JIT
is_running = True


class State:
    def __init__(self):
        self.goes_on, self.turns, self.rows = True, 0, [[1.5]]


class Other(State):
    goes_on = property(lambda self: False)


def spin(state):
    """It ends by itself only if nothing ever runs beside it."""
    row = state.rows[0]
    while state.goes_on and is_running and state.turns < 10**10:
        state.turns += 1
    return row[0], state.turns < 10**10


def _descend(state, depth):
    state.turns += 1
    if depth and state.goes_on and is_running and state.turns < 10**10:
        _descend(state, depth - 1)
        _descend(state, depth - 1)


def recurse(state):
    row = state.rows[0]
    _descend(state, 50)
    return row[0], state.turns < 10**10


def _free_the_row(state):
    state.rows.clear()
    state.rows = [[-1.0] for _ in range(99)]  # These would take its memory.
    state.goes_on = False


CHANGES = {
    "attribute": _free_the_row,
    "global": lambda state: globals().update(is_running=False),
    "class": lambda state: setattr(state, "__class__", Other),
    "dict": lambda state: setattr(state, "__dict__", vars(state) | {"goes_on": False}),
}


def _beside(function, act):
    """Call the compiled function, and have another thread `act` once it is under way."""
    state, has_ended = State(), threading.Event()

    def wait():
        while not has_ended.wait(0.001):
            if state.turns > 1000:
                return act(state)

    (thread := threading.Thread(target=wait)).start()
    try:
        with harness.unlimited():
            return harness.Compiled(function)(state)
    finally:
        has_ended.set()
        thread.join()
        globals().update(is_running=True)


@pytest.mark.parametrize("function", [spin, recurse])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_by_another_thread_is_seen(function, change):
    assert _beside(function, CHANGES[change]) == (1.5, True)


@pytest.mark.parametrize("function", [spin, recurse])
def test_an_interrupt_is_raised_in_the_users_frame(function):
    with pytest.raises(KeyboardInterrupt) as raised:
        _beside(function, lambda state: signal.raise_signal(signal.SIGINT))
    assert function.__name__ in [entry.name for entry in raised.traceback]
