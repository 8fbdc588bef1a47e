"""Leaving only the user's frames in the traceback of a call that was handed over."""

from __future__ import annotations

import os
from types import TracebackType

from tracejit.hidden_frames import is_stand_in

#: The file name of generated drivers, until they take the user's.
DRIVER_FILE = "<tracejit driver>"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_MACHINERY = (
    DRIVER_FILE,
    *(os.path.join(_PACKAGE, part, "") for part in ("runtime", "frontend", "objects")),
)


def hide_machinery(error: BaseException) -> None:
    # An assignment would fail for an exception that is a frozen dataclass.
    BaseException.with_traceback(error, without_machinery(error.__traceback__))


def without_machinery(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    is_ours = False
    while entry is not None:
        code = entry.tb_frame.f_code
        # The driver and its stubs stand for the frames that have since been resumed.
        is_ours = code.co_filename.startswith(_MACHINERY) or (is_ours and is_stand_in(code))
        if not is_ours:
            kept.append(entry)
        entry = entry.tb_next
    head = None
    for entry in reversed(kept):
        # Some instructions have no line, and an interrupt can come at one of them.
        head = TracebackType(head, entry.tb_frame, entry.tb_lasti, entry.tb_lineno or -1)
    return head
