"""The functions and strings that a frame may come to use, in code that the tracer does not see.

    for step in range(n):
        residual = ...          # Never loaded again, so a region would drop it.
    self.log.dump()             # Unless this reads `f_locals`.

The search starts from the frame's globals and variables. It follows each attribute whose name the
code mentions, of any object found so far, and goes on into the functions that it finds. So it finds
too much rather than too little. It runs none of the user's code.
"""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tracejit.frontend.classes import in_class

MAX_OBJECTS, _MAX_ITEMS = 400, 16
_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
#: A metaclass cannot step into these.
_MRO, _VARS = vars(type)["__mro__"].__get__, vars(type)["__dict__"].__get__
_HOLDING_FUNCTION = (types.MethodType, staticmethod, classmethod)


def names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from names_in(constant)


def reached(
    code: types.CodeType,
    scope: dict[str, Any],
    variables: Iterable[Any],
    may_enter: Callable[[Any], bool],
) -> list[Any]:
    """The objects found, the nearest first. Only those for which `may_enter` are looked into."""
    names = {*names_in(code), "__init__", "__call__", "__enter__", "__exit__"}
    pending = [*variables, *_under(names, scope)]
    # A call may return an instance of any class of the module, as in `make_log().dump()`.
    tables: list[Mapping[str, Any]] = [
        table
        for x in list(scope.values())
        if issubclass(type(x), type) and may_enter(x)
        for table in _tables(x)
    ]
    pending += (x for table in tables for x in _under(set(names_in(code)), table))
    found: dict[int, Any] = {}
    for value in pending:
        if len(found) >= MAX_OBJECTS:
            break
        if id(value) in found:
            continue
        found[id(value)] = value
        pending += _contents(value)
        if not may_enter(value):
            continue
        if type(value) is types.FunctionType:
            own = set(names_in(value.__code__))
            pending += _under(own, value.__globals__)
            pending += (x for table in tables for x in _under(own - names, table))
            names |= own
        else:
            tables += (new := _tables(value))
            pending += (x for table in new for x in _under(names, table))
    return list(found.values())


def _under(names: set[str], table: Mapping[str, Any]) -> list[Any]:
    return [table.get(name) for name in sorted(names & table.keys())]


def _contents(value: Any) -> Iterable[Any]:
    """What a wrapper or a container holds, which the code can use without naming it."""
    cls = type(value)
    if cls in (list, tuple, dict):
        return list(itertools.islice(value.values() if cls is dict else value, _MAX_ITEMS))
    if cls in _HOLDING_FUNCTION:
        return value.__func__, getattr(value, "__self__", None)
    if cls is functools.partial:
        return [value.func]
    if cls is types.FunctionType:
        return [*(value.__closure__ or ()), vars(value).get("__wrapped__")]
    try:
        return [value.cell_contents] if cls is types.CellType else ()
    except ValueError:
        return ()


def _tables(value: Any) -> list[Mapping[str, Any]]:
    """The namespaces in which a value's attributes are looked up."""
    if issubclass(type(value), type):
        return [_VARS(x) for x in _MRO(value)[:-1]]
    has_plain_dict = type(holder := in_class(type(value), "__dict__")) in _DESCRIPTORS
    own = [holder.__get__(value)] if has_plain_dict else []
    return [*own, *_tables(type(value))]
