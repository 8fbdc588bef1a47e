"""What the callables of `operator` and `functools` do when they are called."""

from __future__ import annotations

import ctypes
from typing import Any

from tracejit.objects.native import wrapper_layout


def fetched(fetch: Any, holder: Any, keys: Any) -> Any:
    """An `itemgetter` or `attrgetter` of several."""
    return (fetch(holder, keys[0]), *fetched(fetch, holder, keys[1:])) if keys else ()


def along(holder: Any, names: Any) -> Any:
    return along(getattr(holder, names[0]), names[1:]) if names else holder


def count_miss(wrapper: Any) -> None:
    """Add to the figure that `cache_info` gives. The compiler has a native form."""
    ctypes.c_ssize_t.from_address(id(wrapper) + wrapper_layout.CACHE_MISSES).value += 1


def remembered(wrapper: Any, table: Any, key: Any, function: Any, *args: Any) -> Any:
    """An unbounded `lru_cache`, whose table lacks the key."""
    count_miss(wrapper)
    table[key] = result = function(*args)
    return result
