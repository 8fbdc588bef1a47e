"""Having CPython finish the frames that an object program has left."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from tracejit.frontend.bytecode import resume
from tracejit.hidden_frames import calls_unseen
from tracejit.objects.composites.registry import DONE
from tracejit.objects.core.exits import Moment
from tracejit.objects.rebuilding import Handling, Resumption
from tracejit.runtime import held_signals, late_errors

Thunk = Callable[[], Any]
#: Runs one frame. It is like `resume.resume`, after the frame's depth.
Runner = Callable[..., Any]


@calls_unseen("resume")
def unwatched(depth: int, *state: Any, **more: Any) -> Any:
    return resume.resume(*state, **more)


def _give(outcome: list[Any], is_error: bool) -> Any:
    """The list gives up the value, so that it lives no longer than in CPython."""
    held_signals.release()
    if is_error:
        raise outcome.pop()
    return outcome.pop()


@calls_unseen("run")
def _initialise(run: Thunk, instance: list[Any]) -> Any:
    if (result := run()) is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance.pop()


@calls_unseen("run")
def _step(run: Thunk) -> Any:
    if (item := run()) is DONE:
        raise StopIteration
    return item


_set_handled = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyErr_SetHandledException", ctypes.pythonapi)
)


@calls_unseen("run")
def _handle(run: Thunk, stack: list[Any], position: int) -> Any:
    """Run a frame that is inside an `except`. It puts the earlier exception back as it leaves."""
    earlier = sys.exception()
    _set_handled(stack[position].error)
    stack[position] = earlier
    return run()


@calls_unseen("generator")
def _advance(generator: list[Any]) -> Any:
    """The list gives it up, so that it is closed as soon as its loop drops it."""
    return next(generator.pop())


def rest_of(
    frames: list[Resumption], moment: Moment, result: Any, error: Any, runner: Runner
) -> Thunk:
    """What runs the frames, each inside its caller. With BEFORE, an `error` is a signal's."""
    pending: Thunk | None = None
    prelude = held_signals.then_release(None if error is None else late_errors.at_once(error))
    if moment is not Moment.BEFORE:
        is_error = moment is Moment.RAISED
        pending = functools.partial(_give, [error if is_error else result], is_error)
    for depth, frame in reversed(list(enumerate(frames))):
        if len(frame.owner) == 2:
            generator, state = frame.owner
            state += [*frame.locals.values(), pending or prelude, *reversed(frame.stack)]
            pending = functools.partial(_advance, [generator])
            continue
        place = frame.code, frame.globals, frame.index, frame.locals, frame.stack
        pending = functools.partial(runner, depth, *place, pending, prelude=prelude)
        for position in (k for k, x in enumerate(frame.stack) if type(x) is Handling):
            pending = functools.partial(_handle, pending, frame.stack, position)
        if frame.owner:
            pending = functools.partial(_initialise, pending, frame.owner)
        elif depth and frames[depth - 1].is_at_loop:
            pending = functools.partial(_step, pending)
    assert pending is not None
    return pending
