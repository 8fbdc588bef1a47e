"""Check motion clears checks from between array operations, and keeps errors in order."""

from unittest import mock

import numpy as np
from kernels.harness import noise

from passes.harness import around, exiting
from tracejit import tuning
from tracejit.analysis.costs import is_array_work
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op


def layout(body):
    """A letter for each piece of array work (w) and each check (c), in order."""
    return "".join(
        "c" if x.op is Op.CHECK else "w" for x in walk(body) if x.op is Op.CHECK or is_array_work(x)
    )


def layouts(function):
    calls = [(noise(50), np.array([k] * 50)) for k in (3, 50)]
    return around("check_motion", layout, function, *calls, run=exiting)


def test_an_independent_check_goes_first():
    def f(x, at):
        t = x * 2
        return t + x[at[0]]

    assert layouts(f) == ("wcw", "cww")


def test_an_exit_from_a_check_that_passed_a_write_still_makes_the_write():
    def f(x, at):
        k = at[0]
        x *= 2
        return x + x[k]

    assert layouts(f) == ("wwcw", "cwww")


def test_a_check_of_what_the_run_computes_stays():
    def f(x, at):
        return x + x[at.max()]

    assert layouts(f) == ("wcw", "wcw")


def test_a_deferred_check_goes_last():
    def f(x, at):
        return x[at] * 2 + 1

    before, after = layouts(f)
    assert not before.endswith("c")
    assert after.endswith("wwc")


def test_a_deferred_check_stops_at_a_visible_write():
    def f(x, at):
        x[:] = x[at] * 2

    assert layouts(f)[1].endswith("cw")


def test_a_check_stays_where_no_snapshot_holds_before_the_run():
    def f(x, at):
        k, unused = at[0], np.exp(x)
        x[0] = 1
        x *= 2  # The snapshot here names `unused`, and goes when that is dropped.
        unused.sum()
        del unused
        x += 1
        return x + x[k]

    assert layouts(f) == ("wwwwcw", "wwwwcw")


def test_a_deferred_check_does_not_come_between_a_large_array_and_its_write():
    def f(x, at):
        picked = x[at]
        x += np.sqrt(np.abs(x)) * 2
        return picked

    calls = [(noise(50), np.array([k] * 3)) for k in (3, 50)]
    assert around("check_motion", layout, f, *calls, run=exiting)[1].endswith("wcw")
    with mock.patch.object(tuning, "MIN_FUSED_ELEMENTS", 20):
        assert around("check_motion", layout, f, *calls, run=exiting)[1].endswith("cwwwwww")
