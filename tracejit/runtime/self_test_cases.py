"""The program that `backend/self_test.py` runs: one case for each thing that platforms vary in."""

from __future__ import annotations

import _thread
import os
import signal
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.backend.self_test import FAILED, MARK, PASSED, TESTING, UNDECIDED
from tracejit.platforms import system
from tracejit.reasons import Reason
from tracejit.runtime.wrapper import jit

_LARGE = 400_000  # Enough elements for threads.
_NO_MEMORY = Reason.NO_MEMORY.value[0].partition(" (")[0]


def _compiled(function: Callable[..., Any]) -> Any:
    return jit(function, hot=0, strict=True, cache=False, threads=2)


def _observe(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, bool]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = function(*args)
    return results, any(x.category is RuntimeWarning for x in caught)


def _compare(function: Callable[..., Any], make_args: Callable[[], Any], calls: int = 1) -> None:
    """Require the plain function's results, and a warning just if it gives one."""
    jitted, (wanted, should_warn) = _compiled(function), _observe(function, make_args())
    for _ in range(calls):
        found, has_warned = _observe(jitted, make_args())
        if has_warned != should_warn:
            raise AssertionError("a warning is missing" if should_warn else "a warning is spurious")
        for ours, theirs in zip(map(np.asarray, found), map(np.asarray, wanted), strict=True):
            error = 64 * float(np.finfo(theirs.dtype).eps) if theirs.dtype.kind in "fc" else 0
            is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if not is_alike or not np.allclose(ours, theirs, error, 0, equal_nan=True):
                raise AssertionError("a result is wrong")
    if not jitted.stats().compiled_calls:
        raise AssertionError("no compiled code ran")


def _threads() -> None:
    def smooth(u: Any) -> Any:
        for _ in range(50):
            u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])
        return u, u.sum(), 1 / (u - u[-1])  # The last task divides by zero.

    _compare(smooth, lambda: (np.linspace(1, 2, _LARGE) ** 2,), calls=3)


def _arithmetic() -> None:
    def mixture(x: Any, half: Any) -> Any:
        whole = (x * 1000).astype(np.int32)
        return np.exp(x) + np.sinh(x), half * half, whole // 7, x[3] ** x[5], (x + 1j) * (x - 2j)

    _compare(mixture, lambda: (x := np.linspace(0.5, 3, 101), x.astype(np.float16)))


def _libraries() -> None:
    def walk(matrix: Any, generator: Any) -> Any:
        total, state = 0.0, matrix.copy()
        for _ in range(5):
            state = state @ matrix
            total += generator.random()
        return state, total

    _compare(walk, lambda: (np.linspace(0, 0.1, 1600).reshape(40, 40), np.random.default_rng(0)))


def _exits() -> None:
    def chase(links: Any) -> Any:
        place = steps = 0
        try:
            while True:
                place, steps = links[place], steps + 1
        except IndexError:
            return place, steps

    _compare(chase, lambda: (np.arange(1, 100),))


def _short_calls() -> None:
    def scale(x: Any, factor: float) -> Any:
        return x * factor + 1, x.max()

    _compare(scale, lambda: (np.arange(9.0), 1.5), calls=700)  # Enough to get a native driver.


def _interrupts() -> None:
    def spin(x: Any, steps: int) -> None:
        for _ in range(steps):
            x[0] = x[0] * 0.5 + 1

    def interrupt() -> None:
        while not x[0]:
            pause.wait(0.01)
        _thread.interrupt_main()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    jitted, x, pause = _compiled(spin), np.zeros(1), threading.Event()
    jitted.compile(x, 10**12)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        jitted(x, 10**12)
    except KeyboardInterrupt:
        return
    raise AssertionError("Ctrl-C was lost")


CASES = {
    "threads": _threads,
    "arithmetic": _arithmetic,
    "calls of libraries": _libraries,
    "exits": _exits,
    "short calls": _short_calls,
    "interrupts": _interrupts,
}


def _report(word: str, text: str = "") -> None:
    os.write(1, f"\n{MARK} {word} {text}\n".encode(errors="replace"))


def main() -> None:
    system.crash_quietly()
    for name, case in CASES.items():
        _report(TESTING, name)
        try:
            case()
        except Exception as error:
            text = " ".join(str(error).split())
            is_short = isinstance(error, MemoryError) or _NO_MEMORY in text
            _report(UNDECIDED if is_short else FAILED, f"in {name}, {text[:300] or repr(error)}")
            return
    _report(PASSED)
