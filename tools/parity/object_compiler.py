"""Running a test through the object compiler, which would otherwise see no gain in most."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

from tracejit.backend import compiler
from tracejit.runtime import held_signals
from tracejit.runtime.budget import Budget
from tracejit.runtime.object_tier import finishing, target, verdict
from tracejit.runtime.object_tier.calls import ObjectCalls
from tracejit.runtime.object_tier.tier import ObjectTier
from tracejit.runtime.options import Options


def by_objects(test: Any, counts: collections.Counter[str]) -> Callable[..., Any]:
    """The test, with the functions of its own file inlined. Its calls and exits are counted."""

    @functools.wraps(test)
    def call(*args: Any, **kwargs: Any) -> Any:
        compiler.load_numba()
        is_users = test.__code__.co_filename.__eq__
        budget = Budget(Options(strict=True))
        settings = target.Settings(
            budget.share, is_users, False, lambda **_: None, int, is_automatic=False
        )
        regions: Any = None  # Only a call that is run by `ObjectCalls` itself needs these.
        found = ObjectCalls(test, regions, ObjectTier(settings), int).find(args, kwargs)
        with mock.patch.object(verdict, "objection", return_value=None):
            is_ready = found is not None and found[0].prepare(found[1]) is not None
        outcome = found[0].run(found[1]) if found and is_ready else target.DECLINED
        if outcome is target.DECLINED:
            counts.update(calls=1, fallbacks=1)
            return test(*args, **kwargs)
        counts.update(calls=1, compiled_calls=1, exits=int(type(outcome) is target.Left))
        if type(outcome) is not target.Left:
            return outcome
        return held_signals.releasing(outcome.rest(finishing.unwatched))

    return call
