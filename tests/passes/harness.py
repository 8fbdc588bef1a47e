"""Measuring the IR on both sides of one pass, while a function is compared with plain Python."""

import copy
from unittest import mock

from kernels.harness import assert_same, compare

import tracejit
from tracejit.ir.nodes import walk
from tracejit.passes import pipeline


def around(name, measure, function, *calls, run=compare, **options):
    """`measure(trace.body)` before and after the named pass, for the last trace compiled."""
    found = {}

    def observe(stage, trace):
        found[stage] = measure(trace.body)

    with mock.patch.object(pipeline, "OBSERVERS", [*pipeline.OBSERVERS, observe]):
        run(function, *calls, cache=False, **options)
    stages = list(found)
    return found[stages[stages.index(name) - 1]], found[name]


def count(kind, nodes=walk):
    """A measure: how many nodes have this op, or apply this function."""
    return lambda body: sum(kind is node.op or kind is node.fn for node in nodes(body))


def exiting(function, *calls, **options):
    """Like `compare`, for calls of which the last leaves compiled code, and may raise."""
    jitted = tracejit.jit(function, hot=0, **options)
    for args in calls:
        assert_same(_outcome(function, args), _outcome(jitted, args))
    stats = jitted.stats()
    assert (stats.trace_runs, stats.plain_calls, stats.exits) == (len(calls), 0, 1)


def _outcome(function, args):
    args = copy.deepcopy(args)
    try:
        return function(*args), args
    except (ArithmeticError, IndexError) as error:
        return repr(error), args
