"""Generators under `auto`. The statements between their yields run as watched functions.

`frontend/bytecode/stretches.py` makes those functions. A call of one costs about a microsecond, so
a stretch is kept only while it does enough work and may yet be compiled.
"""

from __future__ import annotations

import sys
from types import CellType, CodeType, FunctionType
from typing import Any

from tracejit.frontend.bytecode import stretches
from tracejit.frontend.bytecode.hooks import Hook, with_nested
from tracejit.runtime import hooks
from tracejit.runtime.regions import thresholds
from tracejit.runtime.regions.watch import Regions, Watch


def instrument(regions: Regions, code: CodeType, constants: tuple[Any, ...]) -> CodeType:
    """A copy of a generator's or a coroutine's code. `constants` has its nested code, watched."""
    is_candidate = code.co_name != "<genexpr>" and stretches.has_arithmetic(code)
    found = stretches.find(code) if is_candidate else []
    if not found:
        return with_nested(code, constants)
    return stretches.hooked_copy(code, constants, {x: _Offer(regions, code, x).hook for x in found})


def is_observed() -> bool:
    """Whether a debugger, a coverage tool or a profiler would see one more call than there is."""
    return sys.getprofile() is not None or sys.is_finalizing() or hooks.are_watching_lines()


class _Offer:
    """Decides, each time that a generator reaches a stretch, whether to run it as a function."""

    def __init__(self, regions: Regions, code: CodeType, stretch: stretches.Stretch) -> None:
        self._regions, self._code, self._stretch = regions, code, stretch
        self.hook = Hook(self._function, is_on=True)
        self._watch: Watch | None = None
        self._calls = 0

    def _function(self, *cells: CellType) -> FunctionType | None:
        if is_observed():
            return None
        try:
            if not self._calls:
                self._watch = self._regions.watch(
                    stretches.function_code(self._code, self._stretch)
                )
            self._calls += 1
            is_judged = not self._calls % thresholds.CALLS_PER_VERDICT
            if self._watch is None or (is_judged and not self._is_worthwhile(self._watch)):
                self.hook.switch(False)
                return None
            return FunctionType(self._watch.copy, sys._getframe(1).f_globals, closure=cells)
        except RecursionError:  # The user's code may need less of the stack than ours.
            return None

    def _is_worthwhile(self, watch: Watch) -> bool:
        work = sum(spot.counted() for spot in watch.spots)
        return not watch.is_idle and work >= self._calls * thresholds.SHORTEST_STRETCH
