"""Judging programs whose loops poll at every iteration, and exit at some of those polls.

Nothing has really changed, so the frames that CPython is given, and the loops that it enters
again, must come to the plain function's result.
"""

from __future__ import annotations

import contextlib
import itertools
import random
from unittest import mock

from fuzz import oracle
from fuzz.programs import Program
from tracejit import tuning
from tracejit.backend.emit import control, polling
from tracejit.backend.native import poll
from tracejit.runtime import kernels
from tracejit.runtime.regions import thresholds

#: Each exit may compile another loop.
_MOST_EXITS, _LOOKS = 4, 24
_aim = poll.aim


def aim_overdue(lookout, callback, *, is_patient):
    _aim(lookout, callback, is_patient=False)
    lookout.fn.store(lookout.fn.const("i64", 1), poll._word(lookout, poll._NEXT_LOOK))


def judge(program: Program) -> oracle.Verdict:
    rng, looks = random.Random(program.source), itertools.count()
    exits = set(rng.sample(range(_LOOKS), _MOST_EXITS))
    true_watcher = kernels.watcher

    def watcher(kernel, node):
        holds = true_watcher(kernel, node)

        def look(*args):
            if (number := next(looks)) >= _LOOKS or not node.can_exit:
                return True
            assert holds(*args), "a poll found a change that nobody made"
            return number not in exits

        return look

    patches = [
        mock.patch.object(kernels, "watcher", watcher),
        mock.patch.object(poll, "aim", aim_overdue),
        mock.patch.object(polling, "POLL_INTERVAL", 0),
        mock.patch.object(control, "POLL_INTERVAL", 64),
        mock.patch.multiple(tuning, FEW_TRIPS=1, FEW_SCALAR_TRIPS=1, POLL_BLOCK_WORK=1),
        mock.patch.object(tuning, "LONG_ITERATION", rng.choice([500, 2**31])),
        mock.patch.multiple(thresholds, HOT=0, SHORTEST_LOOP=0, LONG=0),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        return oracle.judge_kernels(program)
