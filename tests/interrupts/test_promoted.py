"""What signal handlers and other threads see of a loop that keeps attributes in variables."""

import threading
import types

import numpy as np
import pytest
from interrupts.alarms import (
    ENDLESS,
    OutOfTime,
    after_polls,
    compiled,
    on_alarm,
    on_another_thread,
    ran_compiled,
)

import tracejit
from tracejit.runtime import pending_stores

pytestmark = [
    pytest.mark.usefixtures("recorded_polls"),
    pytest.mark.exits("only a handler or a thread ends these loops"),
]


def simulation():
    return types.SimpleNamespace(step=0, running=True, u=np.zeros(50), counts=np.zeros(50))


def advance(sim, n):
    for _ in range(n):
        if not sim.running:
            break
        sim.u = sim.u + 1
        sim.counts += 1
        sim.step += 1
        sim.last = sim.step
        if sim.step < 0:
            sim.running = False


def is_consistent(sim):
    return sim.step == sim.last == sim.u[0] == sim.counts[0] > 0


def test_a_handler_sees_every_store_so_far_and_may_keep_the_arrays():
    sim, seen = simulation(), []
    jitted = compiled(advance, sim, ENDLESS)

    def look():
        seen.append((is_consistent(sim), sim.step, sim.u))

    with pytest.raises(OutOfTime), on_alarm(look, look, look, OutOfTime):
        jitted(sim, ENDLESS)
    assert all(was_right and (u == step).all() for was_right, step, u in seen)
    assert seen[0][1] < seen[-1][1] <= sim.step
    assert is_consistent(sim) and ran_compiled(jitted)
    assert jitted.stats().exits == 1


@pytest.mark.parametrize("stepping_in", [on_alarm, on_another_thread])
def test_a_write_from_outside_is_seen_and_stays(stepping_in):
    sim = simulation()
    jitted = compiled(advance, sim, ENDLESS)
    with stepping_in(lambda: setattr(sim, "running", False), when=after_polls(2)):
        jitted(sim, ENDLESS)
    assert not sim.running and is_consistent(sim) and ran_compiled(jitted)


def test_a_thread_sees_progress():
    sim = simulation()
    jitted = compiled(advance, sim, ENDLESS)
    with on_another_thread(lambda: setattr(sim, "running", False), when=lambda: sim.step > 0):
        jitted(sim, ENDLESS)
    assert is_consistent(sim) and ran_compiled(jitted)


def test_the_loop_goes_on_from_what_a_handler_writes():
    def count(sim, n):
        while sim.step < n:
            sim.step += 1
            sim.last = sim.step

    sim = simulation()
    jitted = compiled(count, sim, ENDLESS)
    with on_alarm(lambda: setattr(sim, "step", ENDLESS - 2.5)):
        jitted(sim, ENDLESS)
    assert sim.step == sim.last == ENDLESS + 0.5


def test_a_later_loop_watches_what_an_earlier_one_stored():
    def twice(sim, n):
        for _ in range(n):
            sim.running = sim.running and sim.step < 10**6
            sim.step += 1
        while sim.running:
            sim.counts += 1

    sim = simulation()
    jitted = compiled(twice, sim, 1000)
    with on_alarm(lambda: setattr(sim, "running", False)):
        jitted(sim, 1000)
    assert sim.step == 1000 and ran_compiled(jitted)


def test_a_handler_sees_the_latest_value_of_a_temporary_array():
    def grow(sim, n):
        for _ in range(n):
            sim.before = sim.u * 2
            sim.u = sim.before / 2 + 1

    sim, gaps = simulation(), []
    jitted = compiled(grow, sim, ENDLESS)

    def look():
        gaps.append(sim.u[0] - sim.before[0] / 2)

    with pytest.raises(OutOfTime), on_alarm(look, look, OutOfTime):
        jitted(sim, ENDLESS)
    look()
    assert gaps == [1, 1, 1] and ran_compiled(jitted)


@pytest.mark.any_path("a loop that is not promoted may gain nothing, and stay in Python")
def test_two_threads_that_update_one_attribute_lose_no_count():
    def count(sim, n):
        for _ in range(n):
            sim.step += 1

    def work():
        together.wait()
        jitted(sim, 300_000)
        together.wait()

    sim, together = simulation(), threading.Barrier(2)
    jitted = tracejit.jit(count)
    jitted(sim, 1000)
    assert jitted.stats().compiled_calls == 1
    (worker := threading.Thread(target=work)).start()
    work()
    worker.join()
    assert (sim.step, jitted.stats().compiled_calls) == (601_000, 1)


def test_a_thread_waits_out_a_parallel_block_and_then_stops_it(monkeypatch):
    def escape(sim, starts, cap):
        for _ in range(1000):
            sim.step += 1
            counts = np.zeros(len(starts), int)
            for i in range(len(starts)):
                z, k = 0.0, 0
                while k < cap and z < 4 and sim.running:
                    z, k = z * z / 2 + starts[i], k + 1
                counts[i] = k
            sim.last = counts.sum()

    def stop():
        sim.step += 1
        sim.running = False

    monkeypatch.setattr(pending_stores, "_MOST_SKIPPED_LOOKS", 2)
    sim, starts = simulation(), np.full(64, 0.1)
    jitted = compiled(escape, sim, starts, 2**39)
    with on_another_thread(stop, when=lambda: jitted.stats().exits):
        jitted(sim, starts, 2**39)
    assert (sim.step, sim.last) == (1001, 0)
