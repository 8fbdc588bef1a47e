"""Results remembered for as long as a code object lives."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

Result = TypeVar("Result")


def per_code(compute: Callable[[CodeType], Result]) -> Callable[[CodeType], Result]:
    """Cache `compute` weakly. Its result must not refer to the code object.

    A `WeakKeyDictionary` will not do: code objects from different files compare equal,
    and hashing one takes time in proportion to its length.
    """
    entries: dict[int, tuple[weakref.ref[CodeType], Result]] = {}

    @functools.wraps(compute)
    def cached(code: CodeType) -> Result:
        key = id(code)
        entry = entries.get(key)
        if entry is None:
            watcher = weakref.ref(code, functools.partial(entries.pop, key))
            entry = entries.setdefault(key, (watcher, compute(code)))
        return entry[1]

    return cached
