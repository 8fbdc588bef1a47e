"""Eager mode, which runs the original functions: by `eager`, `run_eagerly` or TRACEJIT_EAGER.

Pickled jitted functions read `everywhere` and `is_on_here`, so those names have to stay.
"""

from __future__ import annotations

import array
import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Any


def flag_from_environment(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")


everywhere = flag_from_environment("TRACEJIT_EAGER")
here: contextvars.ContextVar[bool] = contextvars.ContextVar("tracejit.eager", default=False)
is_on_here = here.get
#: For machine code to read: `everywhere`, and whether `here` has ever been set.
switch = array.array("q", [everywhere, False])
#: The dispatcher of each call that CPython is running because it is cold, fell back or exited.
left_to_python: list[Any] = []


def run_eagerly(flag: bool) -> None:
    """Switch the JIT off, or on again, in every thread."""
    from tracejit.ir.originals import np  # `--auto` reads this module before NumPy is imported.

    global everywhere
    if not isinstance(flag, int | np.bool_) or flag not in (True, False):
        raise TypeError(f"run_eagerly takes True or False, not {flag!r}")
    everywhere = switch[0] = bool(flag)


@contextlib.contextmanager
def eager() -> Iterator[None]:
    """Switch the JIT off in this thread or task, for the length of the block."""
    switch[1] = True
    token = here.set(True)
    try:
        yield
    finally:
        here.reset(token)
