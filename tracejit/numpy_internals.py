"""What tracejit uses of NumPy that NumPy does not export to Python."""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np


def _find(module: str, name: str) -> Any:
    """A private name, or None if this NumPy has moved it. A call that needs it is left to NumPy."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


CLIP = _find("numpy._core.umath", "clip")
LINALG = {
    name: _find("numpy.linalg._umath_linalg", name)
    for name in ("inv", "det", "solve", "solve1", "cholesky_lo")
}
#: The routines whose public wrappers ignore floating-point errors, or raise `LinAlgError`.
NEVER_WARN = frozenset(routine for name, routine in LINALG.items() if name != "det") - {None}
#: The context variable that holds the floating-point error state.
ERROR_STATE = _find("numpy._core.umath", "_extobj_contextvar")
#: The capsule of the C API's table.
ARRAY_API = _find("numpy._core._multiarray_umath", "_ARRAY_API")

#: The bits of `array.flags.num`.
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE, WARNS_ON_WRITE = 1, 2, 0x100, 0x400, 0x80000000
CONTIGUITY = C_CONTIGUOUS | F_CONTIGUOUS


def raises(error: type[Exception], function: Callable[..., Any], *args: Any) -> bool:
    """Probe the installed NumPy with one call, in which floating-point errors raise too."""
    try:
        with np.errstate(all="raise"):
            function(*args)
    except error:
        return True
    return False


def is_writeable(array: Any) -> bool:
    """`array.flags.writeable`, which would warn for a result of `np.broadcast_arrays`."""
    return bool(array.flags.num & WRITEABLE)


def bit_generator(generator: Any) -> Any:
    """The bit generator of a `Generator` or a `RandomState`."""
    return getattr(generator, "_bit_generator", None)


@functools.cache
def has_reentrant_locks() -> bool:
    """Whether the thread that holds a random generator's lock may still call its methods."""
    bits = importlib.import_module("numpy.random").PCG64(0)
    return isinstance(bits.lock, type(threading.RLock()))


def sampler_address(name: str) -> int | None:
    """The address of the C function `random_<name>`, from `numpy/random/distributions.h`."""
    path = _find("numpy.random._generator", "__file__")
    function = getattr(ctypes.CDLL(path), f"random_{name}", None) if path else None
    return ctypes.cast(function, ctypes.c_void_p).value if function else None
