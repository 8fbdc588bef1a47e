"""A function that compiled code would slow down is left to Python."""

import random

import numpy as np
import pytest
from kernels.harness import noise

import tracejit
from tracejit.frontend.model.profile import Profile


def test_a_scalar_loop_that_needs_python_is_left_to_it(traces_only):
    def walk(rng, steps):
        position = 0.0
        for _ in range(steps):
            position += np.tanh(rng.getrandbits(3))
        return position

    want = walk(random.Random(0), 500)
    free, strict = tracejit.jit(walk), tracejit.jit(walk, strict=True)
    assert free(random.Random(0), 500) == strict(random.Random(0), 500) == want
    assert (free.stats().fallbacks, strict.stats().trace_runs) == (1, 1)
    assert str(free.explain(random.Random(0), 500)).count("needs Python") == 1


def test_a_work_list_outweighs_a_small_kernel_but_a_short_loop_does_not():
    def flood(x):
        seen, pending = x > 1.45, [0]
        while pending:
            if not seen[at := pending.pop()]:
                seen[at] = True
                pending.extend([at - 1, (at + 1) % len(x)])
        return seen

    def tally(x):
        seen = set()
        for k in range(100):
            seen.add(k % 7)
        return np.sqrt(x) * len(seen)

    for function, fallbacks in ((flood, 1), (tally, 0)):
        jitted = tracejit.jit(function)
        for _ in range(3):
            jitted.stats(reset=True)
            np.testing.assert_array_equal(jitted(noise(60_000)), function(noise(60_000)))
        assert jitted.stats().fallbacks == fallbacks


@pytest.mark.falls_back("the counts are reset before the last call, which is long")
def test_a_short_first_call_does_not_commit_long_ones(traces_only):
    def count(rng, steps):
        inside = 0
        for _ in range(steps):
            inside += rng.getrandbits(8) ** 2 < 5000
        return inside

    jitted = tracejit.jit(count)
    for steps, compiled in ((3, 1), (50_000, 0), (60_000, 0)):
        jitted.stats(reset=True)
        assert jitted(random.Random(0), steps) == count(random.Random(0), steps)
        assert jitted.stats().trace_runs == compiled


def test_a_long_first_run_learns_from_samples(monkeypatch):
    def total(count):
        dice, found = random.Random(0), 0
        for _ in range(count):
            found += dice.randint(1, 6)
        return found

    seen, learn = [], Profile.learn
    monkeypatch.setattr(Profile, "learn", lambda *args: seen.append(args[2]) or learn(*args))
    jitted = tracejit.jit(total, hot=0, cache=False)
    assert [jitted(5000) for _ in range(3)] == [total(5000)] * 3
    assert len(seen) < 1000
    assert jitted.stats().kernels == 1


@pytest.mark.falls_back("the loop gains nothing")
def test_a_run_that_only_learns_hands_a_long_loop_to_python(traces_only):
    def roots(count, log):
        parent = list(range(count))
        for k in range(1, count):
            parent[k] = parent[k // 2] + k % 2
            log.append(parent[k])
        return parent

    jitted = tracejit.jit(roots, cache=False)
    for _ in range(6):
        got = []
        assert jitted(30_000, got) == roots(30_000, want := [])
        assert got == want
    stats = jitted.stats()
    assert (stats.kernels, stats.trace_runs) == (0, 0)
    assert stats.rows[-1].state == "fallback"
