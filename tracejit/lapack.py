"""The addresses of SciPy's LAPACK routines, from the table that it keeps for Cython's `cimport`."""

from __future__ import annotations

import ctypes
import re
import sys

#: A routine that takes only addresses: of characters, 32-bit integers and floating-point numbers.
_SIGNATURE = re.compile(rb"void \(((char|int|__pyx_t_\w+_(s|d|complex)) \*(, )?)+\)")
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address(name: str) -> int | None:
    """None if the program has not imported `scipy.linalg`, or if its integers have 64 bits."""
    table = getattr(sys.modules.get("scipy.linalg.cython_lapack"), "__pyx_capi__", {})
    if name not in table or not _SIGNATURE.fullmatch(signature := _name_of(table[name])):
        return None
    return int(_pointer_in(table[name], signature))
