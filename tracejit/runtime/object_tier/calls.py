"""A whole call of a jitted function, served by the object compiler. This module is light."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from tracejit.hidden_frames import calls_unseen
from tracejit.ir.originals import np
from tracejit.runtime import held_signals
from tracejit.runtime.options import Options
from tracejit.runtime.regions import thresholds
from tracejit.runtime.signals import Arguments, Keywords

if TYPE_CHECKING:
    from tracejit.runtime.object_tier.target import Target
    from tracejit.runtime.regions.watch import Regions

#: A first call is compiled at once if an argument is, or has, about this many.
_LARGE = 200


def _is_large(value: Any) -> bool:
    cls = type(value)
    if cls in (list, tuple, dict, set, str, bytes):
        return len(value) >= _LARGE
    return abs(value) >= _LARGE if cls is int else cls is np.ndarray and value.size >= _LARGE


def _is_hot(regions: Regions, options: Options, args: Arguments, kwargs: Keywords) -> bool:
    if options.hot is not None:
        return regions.calls >= options.hot
    if regions.object_runs or any(map(_is_large, (*args, *kwargs.values()))):
        return True
    return regions.counted() >= thresholds.COMPILE // thresholds.GROWTH


class ObjectCall:
    """The call, for the jitted function to `finish`."""

    def __init__(self, regions: Regions, target: Target, values: list[Any], plain: Any) -> None:
        self._regions, self._target, self._values, self._plain = regions, target, values, [plain]

    @staticmethod
    def offer(
        regions: Regions, callee: Any, options: Options, args: Arguments, kwargs: Keywords
    ) -> ObjectCall | None:
        if not _is_hot(regions, options, args, kwargs) or (tier := regions.object_tier) is None:
            return None
        found = tier.target_for_call(callee, args, kwargs)
        if found is None or not tier.is_ready(*found):
            return None
        regions.object_runs += 1
        return ObjectCall(regions, *found, functools.partial(callee, *args, **kwargs))

    @calls_unseen("run", "_plain", "releasing")
    def finish(self) -> Any:
        from tracejit.runtime.object_tier.target import DECLINED, Left
        from tracejit.runtime.regions.frames import run_frame

        tier: Any = self._regions.object_tier
        outcome = tier.run(self._target, self._values)
        self._values.clear()
        if outcome is DECLINED:
            return self._plain.pop()()
        self._plain.clear()
        if type(outcome) is not Left:
            return outcome
        self._regions.calls += 1
        return held_signals.releasing(
            outcome.rest(functools.partial(run_frame, self._regions, False, None))
        )
