"""Whether a kernel may draw from NumPy's generators.

NumPy exports its samplers without promising to, and keeps the layout of a generator private.
So each of our functions must first give the numbers that its method gives.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from typing import Any

import numpy as np

from tracejit import numpy_internals
from tracejit.backend import machine, symbols
from tracejit.backend.support import draws

_CTYPES: dict[str, Any] = {"double": ctypes.c_double, "i64": ctypes.c_int64}
#: Arguments, by the types of the parameters. They reach each of a distribution's algorithms.
_EXAMPLES: dict[tuple[str, ...], list[tuple[Any, ...]]] = {
    (): [()],
    ("double",): [(0.3,), (47.1,)],
    ("double", "double"): [(0.3, 0.7), (1.1, 3.3)],
    ("i64", "i64"): [(0, 1), (-3, 1000), (5, 2**50)],
    ("i64", "double"): [(9, 0.3), (5000, 0.6)],
}
_DRAWS = 15


def symbol_of(method: Any) -> str:
    return f"{draws.PREFIX}{method.__qualname__}"


def _generator(name: str) -> Any:
    return getattr(np.random, name)(np.random.PCG64(0))


def _is_laid_out_as_expected(name: str) -> bool:
    generator = _generator(name)
    bits = numpy_internals.bit_generator(generator)
    # An evaluated kernel draws under the lock that its driver holds.
    if bits is None or not isinstance(bits.lock, type(threading.RLock())):
        return False
    start, size = id(generator) + draws.BITGEN[name], draws.BACK_POINTER
    if ctypes.string_at(start, size) != ctypes.string_at(bits.ctypes.bit_generator.value, size):
        return False
    return name == "Generator" or ctypes.c_void_p.from_address(start + size).value == start


@functools.cache
def is_available(symbol: str) -> bool:
    _, owner, name = symbol.split(".")
    if symbol not in draws.SAMPLERS or not _is_laid_out_as_expected(owner):
        return False
    try:
        address = machine.support_address(symbol)
    except symbols.UnknownSymbolError:
        return False
    _, parameters, returns = draws.SAMPLERS[symbol]
    types = _CTYPES[returns], ctypes.py_object, *(_CTYPES[kind] for kind in parameters)
    native, ours, theirs = ctypes.PYFUNCTYPE(*types)(address), _generator(owner), _generator(owner)
    calls = _EXAMPLES[parameters] * _DRAWS
    found = [native(ours, *args) for args in calls], ours.standard_normal()
    return found == ([getattr(theirs, name)(*args) for args in calls], theirs.standard_normal())
