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
    for name in (
        "inv", "det", "slogdet", "solve", "solve1", "cholesky_lo", "cholesky_up", "eig", "eigvals",
        "eigh_lo", "eigh_up", "eigvalsh_lo", "eigvalsh_up", "svd", "svd_s", "svd_f", "qr_r_raw",
        "qr_reduced", "qr_complete", "lstsq",
    )
}  # fmt: skip
#: The routines whose public wrappers ignore floating-point errors, or raise `LinAlgError`.
NEVER_WARN = frozenset(routine for name, routine in LINALG.items() if "det" not in name) - {None}
#: The context variable that holds the floating-point error state.
ERROR_STATE = _find("numpy._core.umath", "_extobj_contextvar")
#: The capsule of the C API's table.
ARRAY_API = _find("numpy._core._multiarray_umath", "_ARRAY_API")

#: The bits of `array.flags.num`.
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE, WARNS_ON_WRITE = 1, 2, 0x100, 0x400, 0x80000000
OWNS_DATA = 4
CONTIGUITY = C_CONTIGUOUS | F_CONTIGUOUS

#: The position of `PyDataType_GetArrFuncs` in the C API, and of its sorts in what that returns.
_GET_FUNCTIONS, _FIRST_SORT = 365, 33
#: That of `PyDataMem_GetHandler`.
_GET_HANDLER = 305


@functools.cache
def api_table() -> ctypes._Pointer[ctypes.c_void_p]:
    """The functions of NumPy's C API. Their positions are part of its stable ABI."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    unwrap = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.cast(unwrap(ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))


def memory_handler() -> int:
    """The `id` of the capsule that allocates the data of new arrays in this context."""
    return id(ctypes.PYFUNCTYPE(ctypes.py_object)(api_table()[_GET_HANDLER])())


def fourier_ufunc(name: str) -> Any:
    return _find("numpy.fft._pocketfft_umath", name)


def fourier_function(name: str) -> Any:
    """A function of `np.fft` as NumPy defines it. Other packages put their own in that module."""
    found = (_find(f"numpy.fft{module}", name) for module in ("._pocketfft", "._helper", ""))
    return next(filter(None, found))


def sort_address(char: str, is_stable: bool, gives_indices: bool) -> int | None:
    """The address of a dtype's `int sort(data, count, NULL)` or `argsort(data, indices, ...)`."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)
    functions = signature(api_table()[_GET_FUNCTIONS])(np.dtype(char))
    address: int | None = functions[_FIRST_SORT + 3 * gives_indices + 2 * is_stable]
    return address


@functools.cache
def sorts_as_exported(char: str, is_stable: bool, gives_indices: bool) -> bool:
    """Test that `sort_address` orders ties as the method does, which NumPy does not promise."""
    if not (address := sort_address(char, is_stable, gives_indices)):
        return False
    keys, indices = (np.arange(300) ** 2 % 11).astype(char), np.arange(300)
    order = keys.argsort(stable=is_stable)
    wanted = order if gives_indices else keys[order]
    arrays = [keys, indices] if gives_indices else [keys]
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * (len(arrays) + 2))(address)
    status = function(*(array.ctypes.data for array in arrays), len(keys), None)
    return status == 0 and bool((arrays[-1] == wanted).all())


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
