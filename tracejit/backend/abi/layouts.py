"""Byte offsets of the fields of NumPy's objects, checked against live ones on import."""

from __future__ import annotations

import ctypes

from tracejit.ir.originals import np
from tracejit.numpy_internals import memory_handler

#: The size of `PyObject_HEAD`, which is larger in free-threaded and tracing builds.
OBJECT_HEAD = object.__basicsize__

ARRAY_DATA = OBJECT_HEAD  # char *
ARRAY_RANK = OBJECT_HEAD + 8  # int
ARRAY_DIMENSIONS = OBJECT_HEAD + 16  # npy_intp *
ARRAY_STRIDES = OBJECT_HEAD + 24  # npy_intp *
ARRAY_BASE = OBJECT_HEAD + 32  # PyObject *
ARRAY_DESCRIPTOR = OBJECT_HEAD + 40  # PyArray_Descr *
ARRAY_FLAGS = OBJECT_HEAD + 48  # int
ARRAY_HANDLER = OBJECT_HEAD + 72  # PyObject *
#: The payload of a NumPy scalar: a boolean, or a number no wider than complex128.
SCALAR_VALUE = OBJECT_HEAD


class LayoutError(RuntimeError):
    """NumPy's objects are not laid out as compiled code would assume."""


def _word(location: int) -> int:
    return ctypes.c_ssize_t.from_address(location).value


def _require(field: str, holds: bool) -> None:
    if not holds:
        raise LayoutError(
            f"tracejit cannot compile for NumPy {np.__version__} on this platform: "
            f"{field} is not as expected. Set TRACEJIT_EAGER=1 to run without compiling."
        )


def probe() -> None:
    """Check plain fields before following any pointer, so that a mismatch cannot crash."""
    _require("the size of a pointer", ctypes.sizeof(ctypes.c_void_p) == 8)
    array = np.empty((3, 10))[:, 1::2]
    start = id(array)
    _require("an array's data", _word(start + ARRAY_DATA) == array.__array_interface__["data"][0])
    _require("an array's rank", ctypes.c_int.from_address(start + ARRAY_RANK).value == 2)
    _require("an array's base", _word(start + ARRAY_BASE) == id(array.base))
    _require("an array's dtype", _word(start + ARRAY_DESCRIPTOR) == id(array.dtype))
    flags = ctypes.c_int.from_address(start + ARRAY_FLAGS).value
    _require("an array's flags", flags == array.flags.num)
    for offset, expected in (ARRAY_DIMENSIONS, array.shape), (ARRAY_STRIDES, array.strides):
        items = _word(start + offset)
        _require("an array's shape or strides", (_word(items), _word(items + 8)) == expected)
    handler = ctypes.c_void_p.from_address(start + ARRAY_HANDLER)
    _require("a view's memory handler", not handler.value)
    _require("an array's memory handler", _word(id(array.base) + ARRAY_HANDLER) == memory_handler())
    _require("the size of a float64", np.float64.__basicsize__ == SCALAR_VALUE + 8)
    for char in "?bhilefdFD":
        scalar = np.dtype(char).type(93)
        payload = ctypes.string_at(id(scalar) + SCALAR_VALUE, scalar.itemsize)
        _require(f"the value of a {scalar.dtype} scalar", payload == scalar.tobytes())


probe()
