"""NumPy's floating-point error state, which says how a kernel must report the flags it raised."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.numpy_internals import ERROR_STATE

DIVIDE, OVERFLOW, INVALID = 1, 2, 8
#: Each flag's key in `np.geterr()`, and its name in a warning.
KINDS = {
    DIVIDE: ("divide", "divide by zero"),
    OVERFLOW: ("over", "overflow"),
    INVALID: ("invalid", "invalid value"),
}

# Reading NumPy's private context variable is fifty times quicker than `np.geterr`.
error_state: Callable[[], Any] = ERROR_STATE.get if ERROR_STATE is not None else object

# With context-aware warnings (Python 3.14), `catch_warnings` keeps its filters in a context
# variable, and only this private function finds them.
_IS_CONTEXT_AWARE = bool(getattr(sys.flags, "context_aware_warnings", False))


def _filters() -> Any:
    return warnings._get_filters() if _IS_CONTEXT_AWARE else warnings.filters  # type: ignore[attr-defined]


#: The state and filters last seen, whether they are quiet, and whether underflow is ignored.
_last: tuple[Any, list[Any], bool, bool] = (None, [], False, False)


def _raises_warnings() -> bool:
    for action, message, category, module, line in _filters():
        if issubclass(RuntimeWarning, category):
            if action == "error":
                return True
            if message is None and module is None and not line:
                return False
    return getattr(warnings, "defaultaction", "") == "error"


def _read_state() -> tuple[Any, list[Any], bool, bool]:
    global _last
    state, modes = error_state(), dict(np.geterr())
    untracked = modes.pop("under") == "ignore"
    allowed = {"ignore"} if _raises_warnings() else {"ignore", "warn"}
    _last = seen = (
        state,
        list(_filters()),
        untracked and set(modes.values()) <= allowed,
        untracked,
    )
    return seen


def are_quiet() -> bool:
    """Whether a floating-point error at most warns, so that it may be reported late."""
    last = _last
    filters = _filters() if _IS_CONTEXT_AWARE else warnings.filters  # Every call comes here.
    if last[0] is not error_state() or last[1] != filters:
        last = _read_state()
    return last[2]


def ignores_underflow() -> bool:
    """Whether NumPy is set to ignore underflow, which kernels do not track."""
    last = _last
    return (last if last[0] is error_state() else _read_state())[3]


def quick_test(condition: Callable[[], bool]) -> tuple[Any, ...] | None:
    """How machine code can tell that `are_quiet` or `ignores_underflow` holds, if it can.

    That is: the state's context variable, the scope and name of what was last seen, the position of
    the answer in that, and the scope of the warning filters if they count.
    """
    if ERROR_STATE is None or _IS_CONTEXT_AWARE:
        return None
    position, filters = (2, vars(warnings)) if condition is are_quiet else (3, None)
    return ERROR_STATE, globals(), "_last", position, filters


def describe() -> str:
    """Say, for the user, why `are_quiet` is false."""
    return _describe(error_state())


@functools.lru_cache(maxsize=1)  # Each call that falls back asks again.
def _describe(state: Any) -> str:
    loud = [
        f"{kind}={mode!r}"
        for kind, mode in np.geterr().items()
        if mode != "ignore" and (mode != "warn" or kind == "under")
    ]
    return f"np.errstate has {', '.join(loud)}" if loud else "RuntimeWarning is an error"
