"""The first way in which two outcomes differ by more than rounding."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

#: Allowed error against an array's largest finite value, as a power of its dtype's epsilon:
#: 4e-11 in double precision. A whole program's rounding cannot be held to a few ULP.
_TOLERANCE_POWER = 2 / 3
_NUMBERS = (np.ndarray, np.generic, float, complex)
_UNCOMPARED = (type, types.FunctionType, types.ModuleType)


def first_difference(plain: Any, jitted: Any, where: str, seen: set[int]) -> str | None:
    if type(plain) is not type(jitted):
        return _message(where, f"a {type(plain).__name__}", f"a {type(jitted).__name__}")
    if isinstance(plain, _NUMBERS) and np.asarray(plain).dtype != object:
        return _in_arrays(np.asarray(plain), np.asarray(jitted), where)
    if isinstance(plain, int | str | bytes | set | frozenset | range):
        return None if plain == jitted else _message(where, repr(plain), repr(jitted))
    if plain is jitted or id(plain) in seen or isinstance(plain, _UNCOMPARED):
        return None
    seen.add(id(plain))
    left, right = _parts(plain), _parts(jitted)
    if left.keys() != right.keys():
        return _message(f"the size or keys of {where}", _keys(left), _keys(right))
    found = (first_difference(left[key], right[key], where + key, seen) for key in left)
    difference = next(filter(None, found), None)
    seen.remove(id(plain))
    return difference


def _keys(parts: dict[str, Any]) -> str:
    return "".join(parts) if 0 < len(parts) < 8 else f"{len(parts)} items"


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseException):
        return {".args": value.args}
    if isinstance(value, np.random.Generator):
        return {".state": value.bit_generator.state}
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        items = value.flat if isinstance(value, np.ndarray) else value
        return {f"[{position}]": item for position, item in enumerate(items)}
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    named = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return {f".{name}": item for name, item in (named | getattr(value, "__dict__", {})).items()}


def _message(where: str, plain: object, jitted: object) -> str:
    return f"{where} is {plain} in plain Python, but {jitted} when jitted"


def _in_arrays(plain: Any, jitted: Any, where: str) -> str | None:
    for name in ("dtype", "shape"):
        if getattr(plain, name) != getattr(jitted, name):
            return _message(f"{where}.{name}", getattr(plain, name), getattr(jitted, name))
    with np.errstate(all="ignore"):
        same = (plain == jitted) | ((plain != plain) & (jitted != jitted))
        if plain.dtype.kind in "fc":
            scale = np.abs(plain[np.isfinite(plain)]).max(initial=0)
            allowed = scale * np.finfo(plain.dtype).eps ** _TOLERANCE_POWER
            same = same | (np.abs(plain - jitted) <= allowed)
    if np.all(same):
        return None
    index = tuple(map(int, np.unravel_index(np.argmin(same), plain.shape)))
    place = f"{where}[{', '.join(map(str, index))}]" if index else where
    count = f" ({np.count_nonzero(~same):,} of {plain.size:,} elements differ)" if index else ""
    return _message(place, plain[index], jitted[index]) + count
