"""The parts of an array-like, other than its arrays."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracejit.ir.originals import np

#: The oldest and the newest release, as its first two numbers.
Releases = tuple[tuple[int, int], tuple[int, int]]


@dataclass(frozen=True, slots=True)
class Static:
    """A part that a trace takes for a constant. It holds only numbers, and no text of a user's."""

    value: Any


class Labels:
    """A part that a trace passes along unread, so that it serves any names and any index.

    Labels never change, and those of a result are computed in a guard. A function that computes
    them gives None for what only the library can do, such as aligning two indexes.
    """

    __slots__ = ()

    def contents(self) -> tuple[Any, ...]:
        """Its fields, with each dict as its items, for a poll to compare."""
        names: tuple[str, ...] = self.__slots__
        fields = (getattr(self, name) for name in names)
        return tuple(tuple(x.items()) if type(x) is dict else x for x in fields)


def applied(_anchor: Any, function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`. The anchor only decides which guard makes the call."""
    return function(*operands)


def changed(_anchor: Any, function: Callable[..., Any], *operands: Any) -> Any:
    """Like `applied`, but `...` in place of a result that is the first operand itself."""
    result = function(*operands)
    return ... if operands and result is operands[0] else result


def is_among(package: str, releases: Releases) -> bool:
    """Whether a package has been imported, and is one of these releases."""
    return _is_between(getattr(sys.modules.get(package), "__version__", ""), releases)


@functools.cache
def _is_between(version: str, releases: Releases) -> bool:
    found = re.match(r"(\d+)\.(\d+)", version)
    return found is not None and releases[0] <= (int(found[1]), int(found[2])) <= releases[1]


def is_real_array(array: Any) -> bool:
    """Whether an array holds booleans, integers, or floats of single or double precision."""
    return type(array) is np.ndarray and (array.dtype.kind in "biu" or array.dtype.char in "fd")
