"""`trace_print`. For what it does while tracing, see `symbolic_printing.py`."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from tracejit.declarations import declare
from tracejit.hidden_frames import is_stand_in
from tracejit.runtime import eager
from tracejit.runtime.shortcuts import chain


def trace_print(*values: object, sep: str | None = " ", end: str | None = "\n") -> None:
    """Print once, when the function is traced, with run-time values shown as tensors.

    In eager mode, and outside jitted functions, this is the builtin `print`.
    """
    if eager.everywhere or eager.is_on_here() or not _is_in_jitted_call():
        print(*values, sep=sep, end=end)


def _trace(*args: Any, **kwargs: Any) -> None:
    from tracejit.runtime import symbolic_printing  # Eager mode must not import the tracer.

    symbolic_printing.record(*args, **kwargs)


declare(trace_print, call=_trace)


def _is_in_jitted_call() -> bool:
    """Whether CPython is running part of a jitted call: a graph break, a cold call or an exit."""
    settled = [x.dispatcher for x in list(chain.live) if x.running[0]]
    starts = (dispatcher.tracing.location for dispatcher in [*eager.left_to_python, *settled])
    functions = {(start.file, start.line) for start in starts}
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(is_stand_in(x) or (x.co_filename, x.co_firstlineno) in functions for x in codes)
