"""All that a call does to Python's objects, as lines of text that can be compared."""

from __future__ import annotations

import array
import collections
import contextlib
import gc
import sys
import traceback
import types
import warnings
from collections.abc import Callable

import numpy as np

_NUMBERS = (int, float, complex, np.generic)
_EXIT = type(contextlib.contextmanager(lambda: (yield))()).__exit__.__code__
_NAMED = (type, types.ModuleType, types.BuiltinFunctionType, types.FunctionType)


def _parts(value) -> list[tuple[str, object]]:
    """What an object holds, in its order. This runs no method of a class of the user's."""
    found = []
    if isinstance(value, dict):
        found = [x for pair in dict.items(value) for x in zip(("key", "item"), pair, strict=True)]
    for cls in (list, tuple, set, frozenset, collections.deque):
        if isinstance(value, cls):
            found = [("", item) for item in cls.__iter__(value)]
    if type(value) is types.MethodType:
        found = [("function", value.__func__), ("self", value.__self__)]
    for cls in type(value).__mro__:
        for name in vars(cls).get("__slots__", ()):
            with contextlib.suppress(AttributeError):
                found += [(name, vars(cls)[name].__get__(value))] if name[0] != "_" else []
    if type(value).__dictoffset__:
        found += object.__getattribute__(value, "__dict__").items()
    return found


def _describe(root: list) -> list[str]:
    """A line for each object, which has a number so that aliasing shows, and its references."""
    objects, numbers, lines = [root], {id(root): 0}, []
    leaves, holders = {}, collections.Counter()

    def name(value) -> str:
        if isinstance(value, _NAMED):
            return getattr(value, "__qualname__", value.__name__)
        if value is None or isinstance(value, (*_NUMBERS, str, bytes, range, slice)):
            leaves[id(value)] = value
            holders[id(value)] += 1
            is_huge = type(value) is int and value.bit_length() > 999
            return f"{type(value).__name__}:{hex(value) if is_huge else repr(value)}"
        if id(value) not in numbers:
            numbers[id(value)] = len(objects)
            objects.append(value)
        return f"#{numbers[id(value)]}"

    def line(value) -> str:
        text = " ".join(f"{label}={name(x)}" if label else name(x) for label, x in _parts(value))
        if isinstance(value, (np.ndarray, array.array, bytearray)):
            text = f"{getattr(value, 'dtype', '')} {list(np.ravel(value))} {np.shape(value)}"
            text += " in C order" * np.asarray(value).flags.c_contiguous
        return f"{type(value).__name__} {text}"

    while len(lines) < len(objects):
        lines.append(f"#{len(lines)} {line(objects[len(lines)])}")
    for k in range(1, len(objects)):
        # A compiled program holds the constant tuples of its code.
        if type(objects[k]) is not tuple or any(isinstance(x, (list, dict)) for x in objects[k]):
            lines.append(f"{lines[k]} has {sys.getrefcount(objects[k])} references")
    # Equal numbers may or may not be one object, but each needs a reference for every holder.
    short = [key for key in leaves if sys.getrefcount(leaves[key]) - 2 < holders[key]]
    return lines + [f"{leaves[key]!r} has too few references" for key in short]


def outcome_of(function: Callable, make: Callable[[], tuple], file: str, fatal=()) -> list[str]:
    """The result or the exception, the warnings, and the arguments afterwards.

    Only the frames of `file` count. The collector is off, so a cycle that holds an argument shows.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        args, result, lines = make(), None, []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = function(*args)
            except fatal:
                raise
            except Exception as error:
                places = [
                    (frame.f_code.co_name, line)
                    for frame, line in traceback.walk_tb(error.__traceback__)
                    if frame.f_code.co_filename == file
                ]
                places = places[:1] if type(error) is RecursionError else places
                lines.append(f"raises {error!r} at {places} during {error.__context__!r}")
        lines.append(f"warns {[(x.message, x.filename == file, x.lineno) for x in caught]}")
        if any(type(x) is types.FrameType and x.f_code is _EXIT for x in gc.get_objects(0)):
            gc.collect(0)  # Since 3.12, an error that a `@contextmanager` handles is in a cycle.
        return lines + _describe([result, *args])
    finally:
        if was_enabled:
            gc.enable()
