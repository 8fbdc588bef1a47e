"""A tracing JIT for unmodified NumPy functions."""

from __future__ import annotations

import functools
import logging
from typing import Any

from tracejit.reasons import TraceError
from tracejit.runtime.dispatcher import process_stats as stats
from tracejit.runtime.eager import eager, run_eagerly
from tracejit.runtime.options import Options
from tracejit.runtime.wrapper import wrap

__all__ = ["TraceError", "eager", "jit", "run_eagerly", "stats"]


def jit(function: Any = None, /, **options: Any) -> Any:
    if function is None:
        return functools.partial(wrap, options=Options(**options))
    return wrap(function, Options(**options))
