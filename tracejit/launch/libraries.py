"""What the libraries that read or send bytecode, or start processes, have to be told.

None has a public way to do it, so each has one function wrapped as it is imported. A version that
lacks the function is left alone. `tests/launch/` has a test for each.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any

from tracejit.frontend.bytecode.hooks import original
from tracejit.hidden_frames import calls_unseen
from tracejit.launch.instrumenting import is_counting


def keep_numpy_unpatched(_: ModuleType) -> None:
    """Take the compiler's copy of NumPy before the program can replace any of its functions."""
    importlib.import_module("tracejit.ir.originals")


def show_numba_plain_code(bytecode: Any) -> None:
    """`numba.njit` compiles the bytecode of a function, and would not understand our hooks."""
    if get_code := getattr(bytecode, "get_code_object", None):

        @functools.wraps(get_code)
        def get_code_object(function: object) -> Any:
            code = get_code(function)
            return original(code) if type(code) is CodeType else code

        bytecode.get_code_object = get_code_object


def pickle_plain_code(cloudpickle: Any) -> None:
    """cloudpickle sends functions by value, to a process that may not have tracejit."""
    reducers = getattr(getattr(cloudpickle, "Pickler", None), "_dispatch_table", {})
    if reduce := reducers.get(CodeType):
        reducers[CodeType] = lambda code: reduce(original(code))


def step_over_counters(bdb: Any) -> None:
    """A debugger's `step` would stop in the Python code that a counter calls now and then."""
    stop_here = bdb.Bdb.stop_here

    @functools.wraps(stop_here)
    def stop_outside_counters(debugger: Any, frame: FrameType) -> Any:
        return stop_here(debugger, frame) and not is_counting(frame)

    bdb.Bdb.stop_here = stop_outside_counters


def send_to_children(spawn: Any, stowaway: object) -> None:
    """Have each child that `spawn` starts unpickle `stowaway`, before it imports the program."""
    if get_data := getattr(spawn, "get_preparation_data", None):

        @functools.wraps(get_data)
        @calls_unseen("get_data")
        def get_preparation_data(*args: Any, **kwargs: Any) -> Any:
            return {**get_data(*args, **kwargs), "tracejit": stowaway}

        spawn.get_preparation_data = get_preparation_data


def after_preparing(spawn: Any, action: Callable[[], None]) -> None:
    """In a child that is starting, run `action` once `spawn` has imported the parent's script."""
    prepare = spawn.prepare

    @calls_unseen("prepare")
    def prepare_once(*args: Any, **kwargs: Any) -> None:
        spawn.prepare = prepare
        prepare(*args, **kwargs)
        action()

    spawn.prepare = prepare_once
