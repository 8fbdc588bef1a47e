"""Running nests as stages of one wavefront, and tiling loops over time."""

import signal
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from fuzz.stencils import tiny_tiles
from kernels.harness import assert_same, compare, lowered, nodes, noise
from passes.harness import exiting

import tracejit
from lowering.harness import on_levels, on_user_loops
from tracejit import tuning
from tracejit.ir.ops import Op
from tracejit.lowering.schedule import Transform


def swept(function, *arguments, heights=(97, 64, 9), rtol=0.0):
    """The kernel in tiny tiles. It must give NumPy's bits at each height, even with no band."""
    calls = [
        [noise(height, 19) + k if x is None else x for k, x in enumerate(arguments)]
        for height in heights
    ]
    with tiny_tiles():
        compare(function, *calls, threads=3, cache=False, rtol=rtol)
        return lowered(function, *calls[0], cores=3)


def swapped(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, v = v, u
    return u


def copied_with_periodic_ends(u, v, steps):
    for _ in range(steps):
        old = u.copy()
        u[1:-1] = 0.5 * (old[2:] + old[:-2]) - v[1:-1]
        u[0], u[-1] = u[-2], u[1]
        u[:, 0] = u[:, 1]


def rolled_anew(u, v, steps):
    for _ in range(steps):
        u = 0.3 * (np.roll(u, 1, 0) + np.roll(u, -2, 0) + np.roll(u, 1, 1)) - v
    return u


def with_source_and_receiver(u, v, steps):
    record, time, middle = np.zeros(steps), 0.0, len(u) // 2
    for step in range(steps):
        time += 0.5
        v[1:] += 0.5 * (u[1:] - u[:-1])
        u[:-1] += 0.5 * (v[1:] - v[:-1])
        u[middle, 3] += time
        record[step] = v[middle - 2, 4]
    return record, time


def red_black(u, v, steps):
    n = len(u)
    for _ in range(steps):
        u[1 : n - 1 : 2] = 0.5 * (u[0 : n - 2 : 2] + u[2:n:2])
        u[2 : n - 1 : 2] = 0.5 * (u[1 : n - 2 : 2] + u[3:n:2])


def leapfrog(u, v, steps):
    for _ in range(steps):
        new = np.zeros_like(u)
        new[1:-1] = u[2:] + u[:-2] - v[1:-1]
        v, u = u, new
    return u, v


def stopped_before_the_update(u, v, steps):
    for step in range(steps):
        new = np.roll(u, 1, 0) - 0.5 * u
        if step == 5:
            break
        u = new
    return u


def with_diagnostics(u, v, steps):
    peaks, frames, time, step = np.zeros(steps), np.zeros((steps, *u.shape)), 0.0, 0
    while time < steps / 2:
        old = u.copy()
        u[1:-1] = (old[2:] + old[:-2]) * (1 / (2 + time))
        peaks[step] = u.max()
        if step % 4 == 1:
            frames[step] = u - old
        time, step = time + 0.5, step + 1
    return peaks, frames


@pytest.mark.parametrize(
    "function",
    [
        swapped, copied_with_periodic_ends, rolled_anew, with_source_and_receiver, red_black,
        leapfrog, stopped_before_the_update, with_diagnostics,
    ],
)  # fmt: skip
def test_a_loop_of_stencils_is_tiled_over_time(function):
    kernel = swept(function, None, None, 8)
    ((_, tile),) = on_user_loops(kernel, Transform.TILE_OVER_TIME)
    assert tile.sweep.steps == 3


class Wave:
    def __init__(self):
        self.u, self.v, self.time = noise(97, 19), noise(97, 19) + 1, 0.0

    def run(self, steps):
        for _ in range(steps):
            self.u[1:-1] += 0.1 * (self.v[2:] - self.v[:-2])
            self.v[1:] -= 0.1 * (self.u[1:] + self.v[:-1])
            self.time += 0.1
        return self.u, self.v, self.time


def test_a_loop_that_keeps_its_state_in_an_object_is_tiled():
    with tiny_tiles():
        jitted = tracejit.jit(Wave.run, hot=0, cache=False)
        assert "tile over time" in jitted.explain(Wave(), 8).schedule
        assert_same(Wave().run(8), jitted(Wave(), 8))


def fading(u, steps):
    for step in range(steps):
        u[1:-1] = (u[2:] + u[:-2]) * (1 / (7 - step))


@pytest.mark.exits("a step divides by zero")
def test_a_check_that_fails_ends_its_tile_after_the_step_before():
    with tiny_tiles():
        exiting(fading, (noise(97, 19), 7), (noise(97, 19), 12), cache=False)
        assert on_user_loops(lowered(fading, noise(97, 19), 7), Transform.TILE_OVER_TIME)


def mirrored(u, v, steps):
    for _ in range(steps):
        v[1:] = u[:-1] + u[:0:-1]
        u[:-1] = 0.5 * v[1:]


def by_the_first_row(u, v, steps):
    for _ in range(steps):
        v[1:] = u[:-1] - u[0]
        u[:-1] = 0.5 * v[1:]


def by_a_total(u, v, steps):
    for _ in range(steps):
        v[1:] = u[:-1] + u[1:]
        u[:] = v / v.max()


def with_a_break(u, v, steps):
    for _ in range(steps):
        u[1:-1] = u[2:] + u[:-2]
        if u[3, 3] > 20:
            break


@pytest.mark.parametrize("function", [mirrored, by_the_first_row, by_a_total, with_a_break])
def test_a_step_that_needs_distant_rows_is_not_tiled(function):
    kernel = swept(function, None, None, 8, heights=[97])
    assert not on_user_loops(kernel, Transform.TILE_OVER_TIME)


@pytest.mark.no_jit_here("only lowered")
def test_a_grid_that_fits_in_cache_is_not_tiled():
    kernel = lowered(swapped, noise(64, 64), noise(64, 64), 100)
    assert not on_user_loops(kernel, Transform.TILE_OVER_TIME)


@pytest.mark.no_jit_here("only lowered")
@pytest.mark.parametrize(("size", "is_tiled"), [(128, True), (600, False), (2400, True)])
def test_on_many_cores_a_tile_keeps_as_many_busy_as_a_step_would(size, is_tiled):
    grid = np.empty((size, 2400 if size > 128 else size))
    kernel = lowered(copied_with_periodic_ends, grid, np.empty_like(grid), 100, cores=128)
    assert bool(on_user_loops(kernel, Transform.TILE_OVER_TIME)) is is_tiled


def edges(image):
    padded = np.pad(image, 1, mode="edge")
    smooth = np.sqrt(np.abs(padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:]) / 3)
    slope = smooth[2:] - smooth[:-2] + smooth[1:-1]
    return slope, slope.sum(), slope.argmax()


def test_temporaries_become_rolling_buffers():
    kernel = swept(edges, None, rtol=1e-13)
    (sweep,) = kernel.schedule.sweeps.values()
    assert len(sweep.rolling) == 2
    assert on_levels(kernel, Transform.EDGE)


def test_a_sum_in_a_sweep_does_not_depend_on_the_threads():
    with tiny_tiles():
        jitted = [tracejit.jit(edges, hot=0, threads=n, cache=False) for n in (1, 3)]
        one, three = (f(noise(301, 37))[1] for f in jitted)
    assert one == three


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])


def test_copying_back_takes_a_small_part_of_the_memory():
    u, jitted = noise(2100, 1024), tracejit.jit(diffuse, hot=0, threads=2)
    jitted(u, 4)
    tracemalloc.start()
    try:
        jitted(u, 4)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < u.nbytes / 4


def count_steps(u, rates, steps):
    for _ in range(steps):
        rate = rates.max()
        u[1:-1] = np.maximum(u[2:], u[:-2]) + rate
        u[0] += rate
        u[-1] += rate


class Enough(Exception):
    pass


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.exits("the handler raises")
def test_a_signal_handler_sees_whole_steps_and_can_change_an_input():
    u, rates, seen = np.zeros((200, 16)), np.ones(4), []

    def look(*_):
        seen.append((u.min(), u.max()))
        if len(seen) == 3:
            rates[:] = 0
        if len(seen) >= 5:
            raise Enough
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)

    with tiny_tiles():
        jitted = tracejit.jit(count_steps, hot=0, cache=False)
        assert "tile over time" in jitted.explain(u, rates, 50).schedule
        jitted(u, rates, 50)
    previous = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(Enough):
            jitted(u, rates, 10**12)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert all(low == high for low, high in seen[:3])
    assert 50 < seen[2][0] == seen[4][0]


def box_sum(a, size):
    height, width = a.shape[0] - size + 1, a.shape[1] - size + 1
    total = np.zeros((height, width))
    for i in range(size):
        total += sum(a[i : i + height, j : j + width] for j in range(size))
    return total


def test_short_loops_over_windows_become_one_stencil():
    with mock.patch.object(tuning, "MIN_FUSED_ELEMENTS", 100):
        compare(box_sum, (noise(30, 20), 3), (noise(30, 20), 2), cache=False)
        kernel = lowered(box_sum, noise(30, 20), 3)
    assert all(loop.nest for loop in nodes(kernel, Op.LOOP))


@pytest.mark.no_jit_here("only lowered")
@pytest.mark.parametrize("least", [100, 10**6], ids=["time loop", "small arrays"])
def test_other_short_loops_stay(least):
    function = diffuse if least == 100 else add_windows
    with mock.patch.object(tuning, "MIN_FUSED_ELEMENTS", least):
        kernel = lowered(function, noise(30, 20), 3)
    assert not all(loop.nest for loop in nodes(kernel, Op.LOOP))


def add_windows(a, size):
    total = np.zeros((len(a) - size, a.shape[1]))
    for i in range(size):
        total += a[i : i + len(total)]
    return total
