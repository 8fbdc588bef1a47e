"""The three ways to run the original functions untouched."""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Iterator


def flag_from_environment(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")


#: Not empty while the whole process is eager. A list, so that wrappers can hold it.
everywhere: list[bool] = [True] * flag_from_environment("TRACEJIT_EAGER")
locally: contextvars.ContextVar[bool] = contextvars.ContextVar("tracejit.eager", default=False)


def run_eagerly(flag: bool) -> None:
    """Switch the JIT off, or on again, in every thread."""
    if flag not in (True, False):
        raise TypeError(f"run_eagerly takes True or False, not {flag!r}")
    everywhere[:] = [True] * bool(flag)


@contextlib.contextmanager
def eager() -> Iterator[None]:
    """Switch the JIT off in this thread or task, for the length of the block."""
    token = locally.set(True)
    try:
        yield
    finally:
        locally.reset(token)
