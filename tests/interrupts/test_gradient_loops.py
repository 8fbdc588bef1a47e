"""A loop in a gradient cannot follow a change from outside, and says so."""

import functools
import threading
import types

import numpy as np
import pytest
from interrupts.alarms import ENDLESS, handler_at_first_poll, on_alarm
from interrupts.test_flags import CONDITIONS, World

import tracejit


def once_counting(counter, action):
    """An alarm that waits until the loop has begun."""
    return on_alarm(action, when=lambda: counter[0])


def decay_while(x, world, goes_on, counter):
    n = 0
    while goes_on(world, n):
        x = x * 0.5
        counter[0] = n = n + 1
    return np.sum(x)


@pytest.mark.any_path("no call finishes")
@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("attribute", r"<argument>\.running"),
        ("class attribute", "allowed"),
        ("global", "RUNNING"),
        ("cell", "going"),
        ("list", r"items\[0\]"),
        ("dict", r"table\['go'\]"),
        ("number", r"<argument>\.limit"),
        ("None", r"<argument>\.request"),
    ],
)
def test_a_change_raises_an_error_that_names_the_read(place, name):
    gradient = tracejit.grad(tracejit.jit(decay_while, hot=0))
    world, counter = World(), np.zeros(1)
    with pytest.raises(TypeError, match=f"{name} was changed"), once_counting(counter, world.stop):
        gradient(np.ones(3), world, CONDITIONS[place], counter)


def decay_under_lock(x, state, counter):
    with state.lock:
        x = x * state.advance(state)
        for n in range(state.steps):
            x = x * state.rate
            counter[0] = n
    return np.sum(x)


def new_state(steps):
    advance = functools.lru_cache(0)(lambda state: 2.0)  # Untraced, so reads are journaled.
    return types.SimpleNamespace(lock=threading.Lock(), rate=1.0, steps=steps, advance=advance)


@pytest.mark.any_path("the cold trace is tested too")
@pytest.mark.parametrize("hot", [0, 100])
def test_the_error_reaches_a_with_block(hot):
    gradient = tracejit.grad(tracejit.jit(decay_under_lock, hot=hot))
    state, counter = new_state(ENDLESS), np.zeros(1)
    change = once_counting(counter, lambda: setattr(state, "rate", 0.5))
    with pytest.raises(TypeError, match=r"\.rate was changed"), change:
        gradient(1.0, state, counter)
    assert not state.lock.locked()


@pytest.mark.usefixtures("recorded_polls")
def test_a_change_to_what_was_read_before_the_loop_is_no_error():
    def loss(x, state, counter):
        rate = state.rate
        for n in range(state.steps):
            x = x * rate
            counter[0] = n
        return x

    gradient = tracejit.grad(tracejit.jit(loss, hot=0))
    state, counter = new_state(200_000_000), np.zeros(1)
    with handler_at_first_poll(lambda: setattr(state, "rate", 0.5)):
        assert gradient(1.0, state, counter) == 1
    assert state.rate == 0.5


@pytest.mark.any_path("a replay runs in a cold trace")
def test_a_replay_does_not_take_the_call_s_own_store_for_a_change():
    def loss(x, state):
        for _ in range(state.steps):
            x = x * state.rate
        state.rate = 5.0
        return x * state.advance(state)

    state = new_state(3)
    state.rate = 3.0
    assert tracejit.grad(loss)(1.0, state) == 54
