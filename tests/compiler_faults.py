"""Noticing a fault of the compiler, which only logs it and lets the call run in Python."""

import contextlib
import logging
import traceback
from collections.abc import Iterator
from pathlib import Path


class _Faults(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.found: list[tuple[str, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        frames = traceback.extract_tb(error.__traceback__) if error else []
        place = f"{Path(frames[-1].filename).name}:{frames[-1].name}" if frames else ""
        text = "".join(traceback.format_exception(error, limit=-5)) if error else record.msg
        self.found.append((f"fault {type(error).__name__} {place}", text))


@contextlib.contextmanager
def logged_faults() -> Iterator[list[tuple[str, str]]]:
    logger, handler = logging.getLogger("tracejit"), _Faults()
    logger.addHandler(handler)
    try:
        yield handler.found
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def no_compiler_faults() -> Iterator[None]:
    with logged_faults() as faults:
        try:
            yield
        finally:
            assert not faults, "\n".join(faults[0])
