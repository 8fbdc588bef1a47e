"""Judging programs that run watched, with their loops and callees compiled one by one.

The whole function is never traced. Each spot is hot from a random early iteration or call on.
"""

from __future__ import annotations

import contextlib
import random
from unittest import mock

from fuzz import oracle
from fuzz.programs import Program
from tracejit.frontend.model import region_entries
from tracejit.frontend.tracer import empty_trace
from tracejit.reasons import Note, Reason
from tracejit.runtime import tracing
from tracejit.runtime.program import Program as Compiled
from tracejit.runtime.regions import spots, thresholds

_trace_call = tracing.trace_call


def _only_regions(function, *rest):
    if region_entries.ATTRIBUTE in vars(function):
        return _trace_call(function, *rest)
    return empty_trace(function.__name__, Note(Reason.NO_GAIN, is_fallback=True))


@contextlib.contextmanager
def always_hot(rng=None):
    """Every spot is entered, however little it does, after the first few counts if given `rng`."""
    begin = spots.Spot.__init__

    def begin_asleep(spot, *args):
        begin(spot, *args)
        spot.sleep(rng.choice([0, 0, 1, 2, 3]) if rng else 0)

    limits = dict.fromkeys(("HOT", "COMPILE", "SHORTEST_LOOP", "SHORTEST_FUNCTION", "EXIT"), 0)
    with (
        mock.patch.multiple(thresholds, **limits, LONG=rng.choice([0, 10**6]) if rng else 0),
        mock.patch.object(spots.Spot, "__init__", begin_asleep),
        mock.patch.object(Compiled, "no_gain", lambda *_: None),
        mock.patch.object(tracing, "trace_call", _only_regions),
    ):
        yield


def judge(program: Program) -> oracle.Verdict:
    with always_hot(random.Random(program.source)):
        return oracle.judge_kernels(program)
