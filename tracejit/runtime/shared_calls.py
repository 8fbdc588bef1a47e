"""Library calls that treat rows independently, with the rows shared out among threads.

NumPy still computes each row, and releases the GIL as it does, so the bits are its own. If a part
raises or meets a floating-point error, the call is simply made again as a whole. The threads
are started for each call, so they inherit the caller's floating-point mode.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tracejit.backend import resources
from tracejit.backend.threads import default_count, log_shortage
from tracejit.ir.nodes import Node, walk
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import is_array
from tracejit.tuning import SHARED_CALL

#: Parts are whole groups of this many rows, which NumPy's FFT may take together.
_GROUP = 16
#: LAPACK keeps to one thread for matrices up to this size.
_SMALL_MATRIX = 32

_TRANSFORMS = ("fft", "ifft", "rfft", "irfft")
#: The two passes of each transform of a plane, by axis.
_PLANES = {
    "fft2": {-1: "fft", -2: "fft"},
    "ifft2": {-1: "ifft", -2: "ifft"},
    "rfft2": {-1: "rfft", -2: "fft"},
    "irfft2": {-2: "ifft", -1: "irfft"},
}
_ALONG_AN_AXIS = (np.sort, np.argsort, np.median)
_OF_STACKS = (np.linalg.inv, np.linalg.solve, np.linalg.cholesky, np.linalg.eigvalsh)

Key = tuple[slice, ...]


def share_library_calls(body: Sequence[Node], threads: int | None) -> None:
    for node in walk(body):
        call = py.stubbed_call(node)
        if threads == 1 or not call or node.effect or not _way_to_share(call.function):
            continue
        array: Any = call.arguments[0] if len(call.arguments) > len(node.fn.keywords) else None
        if is_array(array) and array.type.ndim > 1 and estimate(array.type.size) >= SHARED_CALL:
            node.inputs = [call.stub, Shared(call.function, threads), *call.arguments]


def _way_to_share(function: Any) -> Callable[..., Any] | None:
    if type(function) is not type(np.sort):
        return None
    if function.__module__ == "numpy.fft":
        name = function.__name__
        return _transform if name in _TRANSFORMS else _plane if name in _PLANES else None
    return _along if function in _ALONG_AN_AXIS else _stack if function in _OF_STACKS else None


@functools.cache
def _default_count(process: int) -> int:
    return default_count()


_signature = functools.cache(inspect.signature)


class _Unshareable(Exception):
    pass


class Shared:
    def __init__(self, function: Any, threads: int | None) -> None:
        self._function, self._threads = function, threads
        self.__name__ = function.__name__

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        function, threads = self._function, self._threads or _default_count(os.getpid())
        if threads > 1 and array.size >= SHARED_CALL and array.flags.c_contiguous:
            try:
                _, *named = _signature(function).bind(array, *args, **kwargs).arguments.items()
                return _way_to_share(function)(function, array, threads, **dict(named))  # type: ignore[misc]
            except Exception as error:
                if _is_from_a_signal_handler(error):
                    raise
        return function(array, *args, **kwargs)


def _is_from_a_signal_handler(error: Exception) -> bool:
    """A handler is the only code of the user's that can run during a shared call.

    That makes this test exact, where `is_asynchronous` misses a handler that has both dropped its
    arguments and been uninstalled. Here a miss would swallow the handler's exception.
    """
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames}
    return bool(packages - {"numpy", "tracejit"} - sys.stdlib_module_names)


def _each_part(work: Callable[[Key], Any], rows: int, axis: int, threads: int) -> list[Any]:
    """Call `work` with the index of each part, and return what it gives."""
    groups = -(-rows // _GROUP)
    count = min(threads, groups)
    if count < 2:
        raise _Unshareable
    # OpenBLAS ends the process if a new thread cannot have its buffer.
    if not resources.has_room((count - 1) * resources.ROOM_PER_THREAD, writable=False):
        log_shortage()
        raise _Unshareable
    cuts = itertools.pairwise(groups * k // count * _GROUP for k in range(count + 1))
    first, *others = [(*[slice(None)] * axis, slice(*cut)) for cut in cuts]
    # Another thread has an error state of its own, and must not warn.
    modes = {kind: "ignore" if mode == "ignore" else "raise" for kind, mode in np.geterr().items()}

    def run(key: Key) -> Any:
        with np.errstate(**modes):  # type: ignore[arg-type]
            return work(key)

    with ThreadPoolExecutor(len(others)) as pool:
        try:
            results = pool.map(run, others)
        except RuntimeError:  # A thread could not be started.
            log_shortage()
            raise
        return [run(first), *results]


def _axis_to_cut(array: Any, axis: Any) -> int:
    """The first of the other axes that is long enough, or else the longest."""
    if type(axis) is not int or not -array.ndim <= axis < array.ndim:
        raise _Unshareable
    others = [k for k in range(array.ndim) if k != axis % array.ndim]
    return max(others, key=lambda k: min(array.shape[k], 4 * _GROUP))


def _transform(function: Any, array: Any, threads: int, axis: Any = -1, **options: Any) -> Any:
    cut = _axis_to_cut(array, axis)
    no_rows = function(array[(*[slice(None)] * cut, slice(0))], axis=axis, **options)
    shape = *no_rows.shape[:cut], array.shape[cut], *no_rows.shape[cut + 1 :]
    result = np.empty(shape, no_rows.dtype)

    def work(key: Key) -> None:
        function(array[key], axis=axis, out=result[key], **options)

    _each_part(work, array.shape[cut], cut, threads)
    return result


def _plane(function: Any, array: Any, threads: int) -> Any:
    for axis, name in _PLANES[function.__name__].items():
        array = _transform(getattr(np.fft, name), array, threads, axis)
    return array


def _along(function: Any, array: Any, threads: int, **options: Any) -> Any:
    if options.keys() - {"axis", "kind", "stable"}:
        raise _Unshareable
    axis = options.get("axis", None if function is np.median else -1)
    cut = _axis_to_cut(array, axis)
    parts = _each_part(lambda key: function(array[key], **options), array.shape[cut], cut, threads)
    return np.concatenate(parts, cut - (function is np.median and axis % array.ndim < cut))


def _stack(function: Any, array: Any, threads: int, **options: Any) -> Any:
    arrays = [array, *([options.pop("b")] if "b" in options else [])]
    is_alike = all(x.shape[:-1] == array.shape[:-1] and x.flags.c_contiguous for x in arrays)
    if array.ndim < 3 or array.shape[-1] > _SMALL_MATRIX or not is_alike:
        raise _Unshareable

    def work(key: Key) -> Any:
        return function(*(x[key] for x in arrays), **options)

    return np.concatenate(_each_part(work, len(array), 0, threads))


def has_shared_calls(body: list[Node]) -> bool:
    return any(isinstance(x.inputs[1], Shared) for x in filter(py.stubbed_call, walk(body)))
