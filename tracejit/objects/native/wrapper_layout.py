"""Byte offsets in the callables of `functools`, and their test."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from tracejit.backend.abi.objects import word

PARTIAL_FUNCTION, PARTIAL_ARGS, PARTIAL_KEYWORDS = 16, 24, 32
#: The class of what `lru_cache` gives. Its limit is -1 if it has none.
CACHE: Any = type(functools.cache(len))
CACHE_IS_TYPED, CACHE_TABLE, CACHE_HITS, CACHE_FUNCTION = 64, 72, 80, 88
CACHE_LIMIT, CACHE_MISSES = 96, 104


def is_plain_cache(wrapper: object) -> bool:
    """Whether it keeps all results, in a dict by the arguments."""
    is_typed = ctypes.c_int.from_address(id(wrapper) + CACHE_IS_TYPED).value
    return is_as_expected() and word(id(wrapper) + CACHE_LIMIT) == -1 and not is_typed


@functools.cache
def is_as_expected() -> bool:
    bound, cached = functools.partial(max, 1, key=abs), functools.lru_cache(93, typed=True)(abs)
    for number in (1, 1, 1, 1, 2):
        cached(number)
    parts = PARTIAL_FUNCTION, PARTIAL_ARGS, PARTIAL_KEYWORDS
    figures = CACHE_HITS, CACHE_MISSES, CACHE_LIMIT, CACHE_FUNCTION
    return (
        [word(id(bound) + x) for x in parts] == [id(max), id(bound.args), id(bound.keywords)]
        and CACHE.__basicsize__ > CACHE_MISSES
        and [word(id(cached) + x) for x in figures] == [3, 2, 93, id(abs)]
        and ctypes.c_int.from_address(id(cached) + CACHE_IS_TYPED).value == 1
    )
