"""Leaving only the user's frames in the traceback of a call that was handed over."""

from __future__ import annotations

import os
from types import CodeType, TracebackType

#: The file name of generated drivers.
DRIVER_FILE = "<tracejit driver>"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_MACHINERY = (DRIVER_FILE, *(os.path.join(_PACKAGE, part, "") for part in ("runtime", "frontend")))


def _place(code: CodeType) -> tuple[str, str]:
    return code.co_filename, code.co_name


def without_machinery(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    after_driver = False
    while entry is not None:
        code = entry.tb_frame.f_code
        # A driver calls out through a stub that poses as the frame since resumed.
        is_stub = after_driver and kept and _place(kept[-1].tb_frame.f_code) == _place(code)
        if not is_stub and not code.co_filename.startswith(_MACHINERY):
            kept.append(entry)
        after_driver, entry = code.co_filename == DRIVER_FILE, entry.tb_next
    head = None
    for entry in reversed(kept):
        # Some instructions have no line, and an interrupt can come at one of them.
        head = TracebackType(head, entry.tb_frame, entry.tb_lasti, entry.tb_lineno or -1)
    return head
