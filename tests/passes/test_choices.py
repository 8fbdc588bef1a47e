"""The choices that wait until all the uses of a value are known."""

import numpy as np
from kernels.harness import noise

from passes.harness import around, count, exiting
from tracejit.ir.nodes import walk


def ops_behind_count(body):
    """What the count of hits is taken from: both candidates, or the one that was picked."""
    return [[x.node.fn for x in node.reads()] for node in walk(body) if node.either]


def test_a_count_is_a_by_product_of_the_positions():
    def f(x):
        return np.flatnonzero(x > 1)

    (both,), picked = around("choices", ops_behind_count, f, (noise(500),))
    assert picked == [both[:1]]


def test_a_count_alone_finds_no_positions():
    def f(x):
        return len(np.flatnonzero(x > 1))

    assert around("dce", count(np.bitwise_count), f, (noise(500),))[1] == 0


def copy_checks(body):
    checks = {node.check for node in walk(body)}
    return sum(node in checks for node in walk(body))


def test_a_flattening_that_is_only_read_needs_no_check():
    def f(x):
        return x[x[:, 0] > 1].T.reshape(-1).max()

    assert around("copy_checks", copy_checks, f, (noise(40, 3),)) == (1, 0)


def test_a_flattening_that_is_written_keeps_its_check():
    def f(x):
        rows = x[x[:, 0] > 1]
        rows.T.reshape(-1)[:] = 0
        return rows

    one_row = noise(40, 3) / 2
    one_row[5] = 2
    calls = (noise(40, 3),), (one_row,)
    assert around("copy_checks", copy_checks, f, *calls, run=exiting) == (1, 1)
