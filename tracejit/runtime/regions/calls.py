"""A call of a jitted function that runs watched, because no trace serves the whole of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tracejit import origins
from tracejit.hidden_frames import calls_unseen
from tracejit.runtime import policy
from tracejit.runtime.object_tier import choice
from tracejit.runtime.regions import thresholds
from tracejit.runtime.regions.spots import SpotState
from tracejit.runtime.regions.watch import Regions

if TYPE_CHECKING:
    from tracejit.runtime.budget import Budget
    from tracejit.runtime.counters import FunctionCounts
    from tracejit.runtime.object_tier.tier import ObjectTier
    from tracejit.runtime.options import Options


def regions_of(
    target: Any,
    options: Options,
    jit: Callable[[Any, Regions], Any],
    budget: Budget,
    counts: FunctionCounts,
) -> Regions:
    """The regions of a jitted function. They reach the user's code, and that of its own package."""
    function = origins.function_behind(target)
    own = [origins.package_of(origins.file_of_function(function))] if function else []

    def is_users(callee: FunctionType) -> bool:
        return origins.is_users(origins.file_of_function(callee), own)

    def new_object_tier() -> ObjectTier:
        from tracejit.runtime.object_tier.target import Settings
        from tracejit.runtime.object_tier.tier import ObjectTier

        reaches = functools.partial(origins.is_users, own=own)
        counters = counts.add, counts.object_regions.increment
        is_automatic = policy.is_automatic(options)
        return ObjectTier(Settings(budget.share, reaches, options.cache, *counters, is_automatic))

    regions = Regions(policy.options_for_region(options), jit, is_users, new_object_tier)
    regions.budget = budget
    return regions


def watched_target(regions: Regions, target: Any) -> Any:
    """`target`, watched. It has been traced whole, so it is a spot only if it may be recursive."""
    try:
        watched = regions.watched(target)
    except RecursionError:  # The user's code may need less of the stack than ours.
        return target
    if watched is not target:
        function = origins.function_behind(watched)
        watch = regions.watch_of(function.__code__) if function else None
        if watch is not None and watch.function is not None and not watch.function.is_settled:
            watch.function.is_traceable = False
            if not choice.names_itself(watch.code):
                watch.function.give_up(SpotState.REFUSED)
    return watched


class WatchedCall:
    """The rest of a call, for the jitted function to `finish`."""

    entry = None

    def __init__(
        self, regions: Regions, rest: Callable[[], Any], then: Callable[[bool], None]
    ) -> None:
        """`then` is told whether a region has run compiled."""
        self._regions, self._rest, self._then = regions, [rest], then
        regions.calls += 1

    @calls_unseen("_rest")
    def finish(self) -> Any:
        before = self._regions.compiled_runs()
        try:
            return self._rest.pop()()
        finally:
            self._then(self._regions.compiled_runs() != before)


class Probation:
    """Tells when the watched calls of one signature do too little to pay for being watched."""

    def __init__(self) -> None:
        self._calls = self._counted = 0
        #: How many verdicts in a row have gone against it.
        self.failures = 0

    def has_failed(self, regions: Regions) -> bool:
        """Count a call. True if the calls since the last verdict did too little."""
        self._calls += 1
        if self._calls == 1:
            self._counted = regions.counted()
        if self._calls <= thresholds.JITTED_CALLS_PER_VERDICT:
            return False
        least = thresholds.WATCHED_JITTED_CALL * thresholds.JITTED_CALLS_PER_VERDICT
        has_failed, self._calls = regions.counted() - self._counted < least, 0
        self.failures = self.failures + 1 if has_failed else 0
        return has_failed
