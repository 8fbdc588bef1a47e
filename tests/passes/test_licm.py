"""Loop-invariant code motion hoists costly array work, if the loop cannot change it."""

import numpy as np
import pytest
from kernels.harness import noise

from passes.harness import around, count
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op


def in_loops(body):
    return walk([node for node in walk(body) if node.op is Op.LOOP])


def roots_in_loop(function, *calls):
    return around("licm", count(np.sqrt, in_loops), function, *calls)


def test_an_invariant_array_is_computed_before_the_loop():
    def f(w):
        x = np.zeros(len(w))
        for i in range(5):
            x += np.sqrt(w + 1) * i
        return x

    assert roots_in_loop(f, (noise(50),)) == (1, 0)


def test_what_depends_on_the_index_stays():
    def f(w):
        x = np.zeros(len(w))
        for i in range(5):
            x += np.sqrt(w + i)
        return x

    assert roots_in_loop(f, (noise(50),)) == (1, 1)


def test_a_write_to_an_input_that_may_overlap_holds_it_back():
    def f(w, x):
        for _ in range(5):
            x += np.sqrt(w)

    w = noise(50)
    assert roots_in_loop(f, (w, noise(50)), (w, w)) == (1, 1)


def test_an_array_that_the_iteration_writes_is_made_anew():
    def f(w):
        x = np.zeros(len(w))
        for _ in range(5):
            t = np.sqrt(w)
            t[::2] += 1
            x += t
        return x

    assert roots_in_loop(f, (noise(50),)) == (1, 1)


@pytest.mark.filterwarnings("error")
def test_work_that_could_warn_stays_in_a_loop_that_may_not_run():
    def f(w, trips):
        x = np.zeros(len(w))
        for _ in range(trips[0]):
            x += np.sqrt(w)
        return x

    assert roots_in_loop(f, (noise(50), np.array([5])), (-noise(50), np.array([0]))) == (1, 1)
