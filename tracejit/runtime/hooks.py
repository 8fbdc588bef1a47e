"""Debuggers, coverage tools and profilers.

Compiled code runs none of the user's bytecode, so breakpoints would not stop in it and its lines
would count as missed. While such a tool is on, calls with default options run eagerly.
"""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

from tracejit.runtime.eager import flag_from_environment

logger = logging.getLogger("tracejit")

#: The ids that `sys.monitoring` sets aside for these tools.
_DEBUGGER, _COVERAGE = 0, 1
#: Gives the name of the tool that has an id. None before Python 3.12.
tool: Callable[[int], str | None] | None = getattr(
    getattr(sys, "monitoring", None), "get_tool", None
)
#: A profiler is told of calls of builtins, but not of calls of partials.
set_profiler = functools.partial(sys.setprofile)

#: True while `tracejit run --profile` samples stacks, on which each driver then needs a frame.
is_sampling = False
#: The module that a frame claims to be in, if it then stands for the object compiler's code.
OBJECT_CODE = "<object code>"

_reported: set[int | str] = set()


def is_any_on() -> bool:
    """Whether this thread has a trace function or a profile function."""
    return sys.gettrace() is not None or sys.getprofile() is not None


def are_watching_lines() -> bool:
    """Whether a debugger or a coverage tool is on in this thread. Each is logged once."""
    hook = sys.gettrace()
    name = tool and (tool(_DEBUGGER) or tool(_COVERAGE))
    # An interpreted trace is there to be stepped through.
    if (hook is None and not name) or flag_from_environment("TRACEJIT_INTERPRET"):
        return False
    key = name or id(getattr(hook, "__self__", hook))
    if key not in _reported:
        _reported.add(key)
        logger.info(
            "A debugger or coverage tool is on (%s), so jitted functions run eagerly. "
            "Those with `hot` or `strict` are still compiled.",
            name or "sys.settrace",
        )
    return True


def python_profiler() -> Any:
    """The hook of the `profile` module, if that is on, and otherwise None.

    Unlike `cProfile`, it fails if a frame that has started is missing from the stack. So it is
    suspended during a jitted call, and times that as a whole.
    """
    profiler, module = sys.getprofile(), sys.modules.get("profile")
    is_python = isinstance(getattr(profiler, "__self__", None), getattr(module, "Profile", ()))
    return profiler if is_python else None
