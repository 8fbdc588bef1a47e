"""Which calls and loops are offered to the object compiler, and when. This module is light.

The tracer normally comes first, since only its kernels use vectors and threads. It is skipped where
the data plainly is a graph of Python objects. The object compiler may refuse what it is offered.
"""

from __future__ import annotations

import collections
import gc
import itertools
import logging
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tracejit import tuning

#: A call is taken to be long if an argument is, or has, about this many.
_LARGE = 200
#: How many values are looked at, and how many items of each container.
_MOST_SEEN, _MOST_ITEMS = 400, 16
#: Traces seldom gain on containers with so many instances, or so many keys, strings or containers.
_MANY_INSTANCES, _MANY_OTHERS = 5, 64
#: A string of this length is data, and not a name or an option.
_LONG_TEXT = 1000
_NESTING = (list, dict, set, collections.deque, collections.defaultdict, collections.Counter)
_CONTAINERS = frozenset(map(id, (tuple, frozenset, *_NESTING)))
_SIZED = _CONTAINERS | {id(str), id(bytes)}
_NOT_NUMERIC = _SIZED - {id(tuple)}
_HEAP_TYPE = 1 << 9
_flags_of = vars(type)["__flags__"].__get__


def _array_class() -> Any:
    return getattr(sys.modules.get("numpy"), "ndarray", ())


def is_large(value: Any) -> bool:
    if id(cls := type(value)) in _SIZED:
        return len(value) >= _LARGE
    return abs(value) >= _LARGE if cls is int else cls is _array_class() and value.size >= _LARGE


def _is_vector(value: Any) -> bool:
    is_plain = type(value) is _array_class() and value.ndim == 1 and value.dtype.kind in "biuf"
    return is_plain and len(value) <= tuning.LONGEST_VECTOR


def _is_instance(value: Any) -> bool:
    """Whether its class is written in Python, and it is data and not code."""
    is_code = issubclass(type(value), (type, ModuleType, FunctionType))
    return bool(_flags_of(type(value)) & _HEAP_TYPE) and not is_code


def _parts_of(value: Any) -> list[Any]:
    """A few of the values that it holds. None of the user's code runs.

    A logger leads to all the others, which are no data of the program's.
    """
    if id(type(value)) in _CONTAINERS:
        items = dict.values(value) if issubclass(type(value), dict) else value
        return list(itertools.islice(items, _MOST_ITEMS))
    is_small = _is_instance(value) and not issubclass(type(value), (*_NESTING, logging.Logger))
    return gc.get_referents(value)[: 2 * _MOST_ITEMS] if is_small else []


def holds_objects(values: Iterable[Any], or_none: bool = False) -> bool:
    """Whether these plainly hold many objects, and no array but short vectors.

    With `or_none` any number of objects will do, if there is no array at all.
    """
    array, found, seen = _array_class(), list(values), set[int]()
    instances = others = 0
    for value in itertools.islice(found, _MOST_SEEN):
        if issubclass(type(value), array) and not _is_vector(value):
            return False
        if id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) in (str, bytes) and len(value) >= _LONG_TEXT:
            others += _MANY_OTHERS
        try:
            found += (parts := _parts_of(value))
        except RuntimeError:  # Another thread has changed it.
            return False
        if parts and id(type(value)) in _CONTAINERS:
            each = len(value) / len(parts)
            instances += int(each * len({id(x) for x in parts if _is_instance(x)}))
            is_keyed = type(value) not in (list, tuple)
            others += int(each * sum(is_keyed or id(type(x)) in _NOT_NUMERIC for x in parts))
    arrays = [x for x in found if issubclass(type(x), array)]
    if not all(map(_is_vector, arrays)):
        return False
    return (or_none and not arrays) or instances >= _MANY_INSTANCES or others >= _MANY_OTHERS


def globals_named(code: CodeType, namespace: dict[str, Any]) -> list[Any]:
    return [dict.get(namespace, name) for name in code.co_names]


def names_itself(code: CodeType) -> bool:
    """Whether a function may call itself, going by its name."""
    return code.co_name in (*code.co_names, *code.co_freevars)
