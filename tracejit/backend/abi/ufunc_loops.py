"""Call the inner loop of a ufunc from native code, for results identical to NumPy's."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from tracejit.backend import symbols
from tracejit.backend.abi.layouts import OBJECT_HEAD
from tracejit.backend.builder import Function, Reg
from tracejit.ir.originals import np


class _UFuncFields(ctypes.Structure):
    """The start of `PyUFuncObject`, after the object header."""

    _fields_ = (
        ("nin", ctypes.c_int),
        ("nout", ctypes.c_int),
        ("nargs", ctypes.c_int),
        ("identity", ctypes.c_int),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


_serials: dict[str, itertools.count[int]] = {}
#: The arguments for which `loop_symbol` gave each name.
LOOPS: dict[str, tuple[np.ufunc, tuple[np.dtype[Any], ...]]] = {}


def loop_symbol(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> str | None:
    """Name a struct {function, data} for the loop over `dtypes`: inputs, then outputs.

    None if there is no such loop over native numbers. A name means one loop for the life
    of the process, and ufuncs that share a `__name__` get different serial numbers.
    Another process may number them otherwise, so code that it compiled is good here only if
    it is found by IR text written here, or if asking again gives the same names.
    """
    if not isinstance(ufunc, np.ufunc):
        return None
    if not all(dtype.kind in "biufc" and dtype.isnative for dtype in dtypes):
        return None
    name = _define_loop(ufunc, tuple(map(_spelling, dtypes)))
    if name is not None:
        LOOPS.setdefault(name, (ufunc, dtypes))
    return name


def _spelling(dtype: np.dtype[Any]) -> str:
    """The same for `long` and `long long` where they have one size."""
    return f"{dtype.kind}{dtype.itemsize}"


@functools.cache
def _define_loop(ufunc: np.ufunc, wanted: tuple[str, ...]) -> str | None:
    fields = _UFuncFields.from_address(id(ufunc) + OBJECT_HEAD)
    counts = fields.nin, fields.nout, fields.nargs, fields.ntypes
    if counts != (ufunc.nin, ufunc.nout, ufunc.nargs, ufunc.ntypes) or not fields.functions:
        return None
    for index, types in enumerate(ufunc.types):
        found = tuple(_spelling(np.dtype(char)) for char in types.replace("->", ""))
        if found == wanted and fields.functions[index]:
            data = fields.data[index] if fields.data else None
            record = (ctypes.c_void_p * 2)(fields.functions[index], data)
            stem = ".".join(["loop", re.sub(r"\W", "_", ufunc.__name__, flags=re.ASCII), *wanted])
            name = f"{stem}.{next(_serials.setdefault(stem, itertools.count()))}"
            symbols.define(name, ctypes.addressof(record), (record, ufunc))
            return name
    return None


def call_loop(
    fn: Function,
    symbol: str,
    pointers: Sequence[Reg],
    dimensions: Sequence[Reg],
    steps: Sequence[Reg],
) -> None:
    """Emit a call to a loop, keeping the floating-point flags raised before it.

    `dimensions` is the count and then a gufunc's core sizes; `steps` is each operand's
    byte stride and then the core strides. Operands must be aligned.

    The call is safe without the GIL, which NumPy also releases around these loops. One
    that must raise takes the GIL itself and leaves the exception pending on its thread,
    where a pool worker would lose it. In NumPy that is integer `power` with a negative
    exponent, and `linalg` out of memory. For other packages, see
    `frontend/calls/foreign_ufuncs.py`. A `linalg` loop reports a singular matrix only by NaN and
    the "invalid" flag.
    """
    call_record(fn, fn.symbol(symbol), pointers, dimensions, steps)


def call_record(
    fn: Function,
    record: Reg,
    pointers: Sequence[Reg],
    dimensions: Sequence[Reg],
    steps: Sequence[Reg],
) -> None:
    """`call_loop`, given the address that the loop's symbol stands for."""
    # SciPy's loops advance the pointers that they are given, so these are stored anew.
    arrays = loop_arguments(fn, pointers, dimensions, steps)
    earlier = fn.call("tj_take_flags", "i32")
    fn.call(fn.load(record, "ptr"), "void", *arrays, fn.load(fn.offset(record, 8), "ptr"))
    with fn.when(fn.icmp("ne", earlier, 0), rare=True):
        fn.call("tj_raise_flags", "void", earlier)


def loop_arguments(
    fn: Function, pointers: Sequence[Reg], dimensions: Sequence[Reg], steps: Sequence[Reg]
) -> list[Reg]:
    return [_fill(fn, "ptr", pointers), _fill(fn, "i64", dimensions), _fill(fn, "i64", steps)]


def _fill(fn: Function, elem: str, values: Sequence[Reg]) -> Reg:
    array = fn.alloca(elem, count=len(values))
    for index, value in enumerate(values):
        fn.store(value, fn.offset(array, index, elem))
    return array
