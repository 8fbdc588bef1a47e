"""Polls and safepoints stay only where they are needed."""

from kernels.harness import noise

from passes.harness import around, count
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op


def test_a_short_loop_loses_its_poll():
    def f(x):
        for i in range(4):
            x += i

    assert around("place_polls", count(Op.POLL), f, (noise(50),)) == (1, 0)


def test_a_loop_of_any_length_keeps_its_poll():
    def f(x, n):
        for i in range(n):
            x += i

    assert around("place_polls", count(Op.POLL), f, (noise(50), 40)) == (1, 1)


def in_loops(body):
    return walk([node for node in walk(body) if node.op is Op.LOOP])


def test_a_kernel_needs_no_safepoint_for_scalar_work():
    def f(x):
        try:
            for i in range(len(x)):
                x[i] += 1
                x[i] *= 2
        finally:
            x[0] = 0

    before, after = around("safepoints", count(Op.SAFEPOINT, in_loops), f, (noise(50),))
    assert before > after == 0


def test_a_safepoint_stays_before_an_allocation_under_try():
    def f(x):
        try:
            for i in range(len(x)):
                x[i] += 1
                x[i] = (x * 2).max()
        finally:
            x[0] = 0

    assert around("safepoints", count(Op.SAFEPOINT, in_loops), f, (noise(50),))[1] > 0


def test_independent_iterations_lose_their_inner_poll():
    def f(x, n):
        for i in range(len(x)):
            for k in range(n):
                x[i] += k

    assert around("parallel_polls", count(Op.POLL), f, (noise(50), 40)) == (2, 1)


def test_dependent_iterations_keep_their_inner_poll():
    def f(x, n):
        for i in range(1, len(x)):
            for _ in range(n):
                x[i] += x[i - 1] / 64

    assert around("parallel_polls", count(Op.POLL), f, (noise(50), 40)) == (2, 2)
