"""Noting what a test's own verdict leaves out: the form of its values, and tracejit's log."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tools.parity.records import Result
from tracejit.reasons import Note

#: Private functions that NumPy's assertions go through, each with a way to find the actual value.
_ASSERTIONS: dict[str, Callable[[Any], Any]] = {
    "assert_array_compare": lambda args: args[1],
    "build_err_msg": lambda args: args[0][0],
}


class Observer(logging.Handler):
    """It writes to `result`, which the plugin replaces for each test."""

    def __init__(self) -> None:
        super().__init__()
        self.result = Result("")

    def install(self) -> None:
        logger = logging.getLogger("tracejit")
        logger.setLevel(logging.INFO)
        logger.propagate, logger.handlers = False, [self]
        module = sys.modules[np.testing.assert_equal.__module__]
        for name, pick in _ASSERTIONS.items():
            setattr(module, name, functools.partial(self._watch, getattr(module, name), pick))

    def emit(self, record: logging.LogRecord) -> None:
        subject = record.args[0] if isinstance(record.args, tuple) and record.args else None
        if record.levelno >= logging.ERROR:
            self.result.faults.append(self.format(record))
        elif isinstance(subject, Note):
            kind = "fallback" if subject.is_fallback else "break"
            self.result.causes.append(f"{kind}: {subject.cause}")

    def _watch(
        self, function: Any, pick: Callable[[Any], Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        self.result.asserted.append(_form(pick(args)))
        return function(*args, **kwargs)


def _form(value: Any) -> str:
    if type(value) is not np.ndarray:
        return type(value).__name__
    order = " in Fortran order" * value.flags.fnc
    return (
        f"{value.dtype.str}{list(value.shape)}{order}{', read-only' * (not value.flags.writeable)}"
    )
