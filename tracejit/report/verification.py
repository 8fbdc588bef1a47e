"""Running a function plain and compiled, on copies of its arguments."""

from __future__ import annotations

import copy
import inspect
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tracejit.numpy_internals import is_writeable
from tracejit.report.differences import first_difference
from tracejit.report.tables import duration

#: Both sides run again until this much time has gone, or this many times.
_SECONDS, _MOST_RUNS = 0.2, 10
_ALIGNMENT = 64


@dataclass(frozen=True, repr=False)
class Verification:
    """What `f.verify(...)` returns. It is true if no difference was found."""

    difference: str | None
    plain_seconds: float
    jitted_seconds: float
    #: Whether the jitted call ran compiled code.
    compiled: bool

    @property
    def speedup(self) -> float:
        return self.plain_seconds / max(self.jitted_seconds, 1e-9)

    def __bool__(self) -> bool:
        return self.difference is None

    def __repr__(self) -> str:
        verdict = f"Different: {self.difference}." if self.difference else "Same results."
        times = f"plain {duration(self.plain_seconds)}, jitted {duration(self.jitted_seconds)}"
        caveat = "" if self.compiled else " The jitted call ran in Python; `explain` says why."
        return f"{verdict}\nSpeed-up {self.speedup:.2f}x ({times}).{caveat}"


def verify(
    plain: Callable[..., Any], jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Verification:
    """`jitted` must not have been called yet, since its counts tell whether compiled code ran."""
    difference: str | None = None
    seconds: list[tuple[float, float]] = []
    # Later runs show the speed without compiling, and test the traces that replace the first.
    while len(seconds) < 3 or (len(seconds) < _MOST_RUNS and np.sum(seconds[1:]) < _SECONDS):
        (expected, before), (found, after) = (_run(f, args, kwargs) for f in (plain, jitted))
        seconds.append((before, after))
        for name, value in expected.items():
            difference = difference or first_difference(value, found.get(name), name, set())
    plain_seconds, jitted_seconds = map(min, zip(*seconds, strict=True))
    compiled = jitted.stats().compiled_calls > 0
    return Verification(difference, plain_seconds, jitted_seconds, compiled)


def _run(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], float]:
    """All that a call on copies gives, by name, and how long it took."""
    args, kwargs = copy.deepcopy((args, kwargs), _array_copies((args, kwargs)))
    states = random.getstate(), np.random.get_state()
    result = error = None
    start = time.perf_counter()
    try:
        result = function(*args, **kwargs)
    except Exception as raised:
        error = raised
    finally:
        seconds = time.perf_counter() - start
        random.setstate(states[0])
        np.random.set_state(states[1])
    return {"the exception": error, "result": result, "args": args, "kwargs": kwargs}, seconds


def _arrays(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if type(value) is np.ndarray and value.size and not value.dtype.hasobject:
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item, seen)
    elif type(getattr(value, "__dict__", None)) is dict and not inspect.ismodule(value):
        yield from _arrays(vars(value), seen)


def _array_copies(value: Any) -> dict[int, Any]:
    """A memo for `deepcopy`, whose own copies lose strides, overlap and read-only flags."""
    groups: list[tuple[int, int, list[Any]]] = []
    for array in sorted(_arrays(value, set()), key=byte_bounds):
        low, high = byte_bounds(array)
        members: list[Any] = []
        if groups and low < groups[-1][1]:
            low, earlier_high, members = groups.pop()
            high = max(high, earlier_high)
        groups.append((low, high, [*members, array]))
    copies = {}
    for low, high, members in groups:
        low -= low % _ALIGNMENT
        memory = np.empty(high - low, np.uint8)
        for array in members:
            offset = array.ctypes.data - low
            clone: Any = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            clone[...] = array
            clone.flags.writeable = is_writeable(array)
            copies[id(array)] = clone
    return copies
