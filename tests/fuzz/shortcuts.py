"""Judging programs whose scalar steps all get kernels, and whose first call is made natively."""

from __future__ import annotations

import functools
from unittest import mock

import tracejit
from fuzz import oracle
from fuzz.programs import Program
from tracejit import tuning
from tracejit.hidden_frames import calls_unseen
from tracejit.runtime import policy, tracing
from tracejit.runtime.jitted import dispatcher_of

_jit, _trace_call = tracejit.jit, tracing.trace_call


def _called_often(*args):
    trace = _trace_call(*args)
    trace.is_called_often = True
    return trace


def reviewed_at_once(function, **options):
    """Like `jit`, but each call is compiled and reviewed before it is made."""
    jitted = _jit(function, **{"hot": 0} | options)

    @functools.wraps(jitted)
    @calls_unseen("jitted")
    def call(*args, **kwargs):
        with (
            mock.patch.object(tracing, "trace_call", _called_often),
            mock.patch.object(policy, "RUNS_BEFORE_VERDICT", 0),
            mock.patch.multiple(tuning, KERNEL_CALL=0, LONG_CALL=2**99),
        ):
            jitted.compile(*args, **kwargs)
            dispatcher_of(jitted).current.activate()
            jitted.clear_cache.__self__.review(args, kwargs)
        return jitted(*args, **kwargs)

    return call


def judge(program: Program) -> oracle.Verdict:
    with mock.patch.object(tracejit, "jit", reviewed_at_once):
        return oracle.judge_kernels(program)
