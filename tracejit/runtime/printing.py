"""`trace_print`, as it is called outside tracing."""

from __future__ import annotations

import sys
from types import FrameType

from tracejit.runtime import eager, wrapper


def trace_print(*values: object, sep: str | None = " ", end: str | None = "\n") -> None:
    """Print once, when the function is traced, with run-time values shown as tensors.

    In eager mode, and outside jitted functions, this is the builtin `print`.
    """
    if eager.everywhere or eager.is_on_here() or not _is_in_jitted_call():
        print(*values, sep=sep, end=end)


def _is_in_jitted_call() -> bool:
    """CPython runs calls that are not yet hot, and the ends of those that exit."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code != wrapper.CODE:
        frame = frame.f_back
    return frame is not None
