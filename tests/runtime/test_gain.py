"""A function that compiled code would slow down is left to Python."""

import numpy as np
from kernels.harness import noise

import tracejit


def test_a_scalar_loop_that_needs_python_is_left_to_it():
    def walk(rng, steps):
        position = 0.0
        for _ in range(steps):
            position += np.tanh(rng.normal())
        return position

    want = walk(np.random.default_rng(0), 500)
    free, strict = tracejit.jit(walk), tracejit.jit(walk, strict=True)
    assert free(np.random.default_rng(0), 500) == strict(np.random.default_rng(0), 500) == want
    assert (free.stats().fallbacks, strict.stats().compiled_calls) == (1, 1)
    assert str(free.explain(np.random.default_rng(0), 500)).count("needs Python") == 1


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
