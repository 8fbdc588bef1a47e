"""Telling from an example whether freeing it would run code, and in what order CPython frees."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import types
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from tracejit.frontend.model.examples import Instance

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque, types.CellType)
#: These are not searched for finalisers, since a program seldom frees them.
_LASTING = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType)
#: An example is searched for finalisers so many references deep, and so many objects wide.
_DEPTH, _WIDTH = 3, 64


def has_finaliser(example: Any) -> bool:
    """Whether freeing an example could be noticed. For an `Instance`, only classes tell."""
    level = [example]
    for _ in range(_DEPTH):
        level = [x for x in level if not issubclass(type(x), _LASTING)][:_WIDTH]
        for each in level:
            cls = each.cls if type(each) is Instance else type(each)
            if _defines_del(cls) or (cls is not None and weakref.getweakrefcount(each)):
                return True
        level = [part for each in level for part in itertools.islice(_parts(each), _WIDTH)]
    return False


def _defines_del(cls: type | None) -> bool:
    return cls is not None and any("__del__" in vars(base) for base in cls.__mro__)


def _parts(example: Any) -> Iterable[Any]:
    if type(example) is Instance:
        return example.item, *example.fields.values()
    if type(example) in (list, tuple, dict):  # These may be long, and are not copied.
        return example.values() if type(example) is dict else example
    return gc.get_referents(example)


def replaced_by_store(example: Any, names: Sequence[str]) -> list[Any]:
    """The parts of an example that a store to these names, or else to any item, may replace."""
    if type(example) is Instance:
        return [example.fields.get(name) for name in names] or [example]
    if type(example) in CONTAINERS and not (names and type(example) is dict):
        return [example]
    try:
        scope = example if type(example) is dict else object.__getattribute__(example, "__dict__")
    except AttributeError:
        return gc.get_referents(example) if names else []  # It may have slots.
    return [scope.get(name) for name in names]


@functools.cache
def clears_frames_backwards() -> bool:
    """Whether a returning frame lets go of its last variable first, as in Python 3.14."""
    freed: list[int] = []

    def frame() -> None:
        first, second = set[int](), set[int]()
        weakref.finalize(first, freed.append, 1)
        weakref.finalize(second, freed.append, 2)

    frame()
    return freed == [2, 1]
