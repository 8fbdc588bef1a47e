"""Tests that a kernel may draw from a random generator.

NumPy exports its samplers without promising to, and the layout of every generator is private. So
before a function of `native/draws.py` is used, it must give the same numbers as the generator's
method, from the same seed.
"""

from __future__ import annotations

import ctypes
import functools
import random
import struct
import sys
from typing import Any

from tracejit import numpy_internals
from tracejit.backend import machine, symbols
from tracejit.backend.native import draws, twister
from tracejit.ir.originals import np

_CTYPES: dict[str, Any] = {"double": ctypes.c_double, "i64": ctypes.c_int64}
#: Arguments, by the types of the parameters. They reach each of a distribution's algorithms.
_EXAMPLES: dict[tuple[str, ...], list[tuple[Any, ...]]] = {
    (): [()],
    ("double",): [(0.3,), (47.1,)],
    ("double", "double"): [(0.3, 0.7), (1.1, 3.3)],
    ("i64", "i64"): [(0, 1), (-3, 1000), (5, 2**50), (0, 2**32)],
    ("i64", "double"): [(9, 0.3), (5000, 0.6)],
}
_DRAWS = 15
#: For the samplers whose numbers depend on each other: arguments, and what the method gives.
_WHOLE_ARRAYS: dict[str, Any] = {
    "permutation": lambda method: [((), method(_DRAWS))],
    "choice": lambda method: [((n,), method(n, _DRAWS, False)) for n in (_DRAWS, 40, 2**40)],
}


def symbol_of(method: Any) -> str:
    return f"{draws.PREFIX}{getattr(method, '__qualname__', '')}"


def _generator(name: str) -> Any:
    return random.Random(0) if name == "Random" else getattr(np.random, name)(np.random.PCG64(0))


def _is_laid_out_as_expected(name: str) -> bool:
    generator = _generator(name)
    start = id(generator) + draws.STATE[name]
    if name == "Random":
        *words, position = generator.getstate()[1]
        expected = struct.pack(f"{len(words) + 1}I", position, *words)
        size = random.Random.__basicsize__
        fits = len(words) == twister.WORDS and draws.STATE[name] + len(expected) <= size
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        return fits and has_gil and ctypes.string_at(start, len(expected)) == expected
    bits = numpy_internals.bit_generator(generator)
    if bits is None:
        return False
    size = draws.BACK_POINTER
    if ctypes.string_at(start, size) != ctypes.string_at(bits.ctypes.bit_generator.value, size):
        return False
    return name == "Generator" or ctypes.c_void_p.from_address(start + size).value == start


@functools.cache
def is_available(symbol: str) -> bool:
    if symbol not in draws.SAMPLERS:
        return False
    owner, name, (_, parameters, returns) = draws.SAMPLERS[symbol]
    if not _is_laid_out_as_expected(owner):
        return False
    try:
        address = machine.support_address(symbol)
    except symbols.UnknownSymbolError:
        return False
    types: list[Any] = [ctypes.py_object, ctypes.c_void_p, *map(_CTYPES.get, ("i64", *parameters))]
    fill = ctypes.PYFUNCTYPE(None, *types)(address)
    ours, theirs = _generator(owner), _generator(owner)
    method, found = getattr(theirs, name), (_CTYPES[returns] * _DRAWS)()
    if name in _WHOLE_ARRAYS:
        for args, wanted in _WHOLE_ARRAYS[name](method):
            fill(ours, found, _DRAWS, *args)
            if list(found) != list(wanted):
                return False
        return bool(ours.random() == theirs.random())
    for args in _EXAMPLES[parameters]:
        if owner == "RandomState" and max(args, default=0) > np.iinfo("long").max:
            continue  # The method refuses these where `long` has 32 bits.
        for as_array in (False, owner != "Random"):
            fill(ours, found, _DRAWS, *args)
            wanted = method(*args, size=_DRAWS) if as_array else [method(*args) for _ in found]
            if list(found) != list(wanted):
                return False
    # An odd number of normal draws leaves a spare one, which the method must find.
    fill(ours, found, 1, *(first := _EXAMPLES[parameters][0]))
    then = "standard_normal" if owner == "RandomState" else "random"
    return bool((found[0], getattr(ours, then)()) == (method(*first), getattr(theirs, then)()))
