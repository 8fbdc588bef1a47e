"""Turning symbolic values into real objects, which Python can be given.

The tracer holds `[x, 1]` as a `Ref`, and emits nothing for it. If Python only reads the list, a
copy built on the spot will do. If Python may keep or change it, the list *escapes*: tracing starts
again, and makes a real list where the user's code makes it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from tracejit.frontend.effects import lifetimes
from tracejit.frontend.guards import rechecks
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import (
    Closure,
    Fields,
    Partial,
    Ref,
    Site,
    Sym,
    class_of,
    is_concrete,
    is_flattened,
    parts,
    reachable,
)
from tracejit.frontend.model.wrapped import Wrapped, whole_array
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import BOOL, Object, Value, is_array, is_dynamic
from tracejit.reasons import ProgramRaises

MASKED_ELEMENT = "an element is masked"


def _display(t: Tracer, value: Sym, operands: list[Any]) -> Operation | None:
    """The operation that builds a tree of tuples, lists and dicts. Its leaves join `operands`."""
    is_leaf = is_dynamic(value) or (is_concrete(value) and not _holds_original(t, value))
    if is_leaf or id(value) in t.originals:
        operands.append(original(t, value))
        return py.COPY
    if isinstance(value, Wrapped):
        operands.append(_unwrapped(t, value))
        return py.COPY
    if type(value) not in (tuple, Ref) or class_of(value) not in (tuple, list, dict):
        return None
    contents: Any = t.heap[value] if type(value) is Ref else value
    if type(contents) is Fields:
        contents = [x for pair in zip(contents.keys, contents.values, strict=True) for x in pair]
    elif type(contents) is not tuple:
        return None
    items: list[Any] = [_display(t, item, operands) for item in contents]
    return (
        None if None in items else py.Build(value.cls if type(value) is Ref else tuple).of(*items)
    )


def _unwrapped(t: Tracer, value: Wrapped) -> Sym:
    """The real object, which is made once. A list finds NaT only by its identity."""
    if (array := whole_array(value)) is not value:
        return array
    operation, operands = value.making()
    made: Value = t.derived(value, (), lambda: create(t, value.cls, operation, *operands))
    return made


def _holds_original(t: Tracer, value: Sym) -> bool:
    return any(id(item) in t.originals for item in reachable(parts(value) or (), {}))


def original(t: Tracer, value: Sym) -> Sym:
    """The argument itself, for a tuple, slice, method or constant that stands for one."""
    if id(value) not in t.originals:
        return value
    raw = t.originals[id(value)][1]
    # Its arrays are operands too, so that alias analysis sees them go where it goes.
    arrays = filter(is_array, reachable([value], {}))
    return create(t, class_of(value), py.COPY, raw, *arrays)


def real(t: Tracer, value: Sym, copy: bool = False) -> Any:
    """An operand for the real `value`. `copy` promises that Python will not keep or change it."""
    if not copy:
        rechecks.escapes(t, [value])
    if parts(value) and id(value) in t.originals:
        return original(t, value)
    if isinstance(value, Wrapped):
        return _unwrapped(t, value)
    if is_dynamic(value) or (is_concrete(value) and not _holds_original(t, value)):
        return value
    if type(value) is Closure and value.made is not None:
        return value.made
    found = list(reachable([value], t.heap))
    refs = [item for item in found if type(item) is Ref]
    unmade: list[Site] = [
        (item.code,) for item in found if type(item) is Closure and item.made is None
    ]
    unmade += [
        t.partial_sites[item] for item in found if type(item) is Partial and item in t.partial_sites
    ]
    if refs and not (copy or unmade) and all(is_flattened(ref, t.heap) for ref in refs):
        if is_flattened(value, t.heap) and not t.heap[value].args:
            raise ProgramRaises(MASKED_ELEMENT)
        array_likes(t, refs)
    elif (refs or unmade) and not copy:
        lesson = Restart() if unmade else t.realise(*refs)
        t.profile.real.update([*(ref.site for ref in refs), *unmade])
        raise lesson
    for ref in refs:
        if ref.cls is Iterator and t.is_held(ref):  # Reading an iterator advances it.
            raise t.realise(ref)
    operands: list[Any] = []
    operation = _display(t, value, operands) if len(set(refs)) == len(refs) else None
    if operation is None:
        maker = snapshots.Maker(value, t.heap, t.originals)
        operation, operands = py.CALL, [maker, *maker.operands]
    return create(t, class_of(value), operation, *operands)


def array_likes(t: Tracer, values: Iterable[Sym]) -> None:
    """Have the next attempt make the new array-likes among these for real.

    There may be many more, so this attempt goes on with copies, and finds them all.
    """
    if sites := [x.site for x in values if is_flattened(x, t.heap)]:
        t.profile.real.update(sites)
        t.is_outdated = True


def finished(t: Tracer, function: Closure) -> Closure:
    """A function that has just been defined, made for real if it is going to escape."""
    if (function.code,) not in t.profile.real:
        return function
    for part in parts(function) or ():
        real(t, part)
    return dataclasses.replace(function, made=real(t, function, copy=True))


def create(t: Tracer, cls: type | None, operation: Operation, *operands: object) -> Value:
    """Record a new object, from an expression that cannot fail."""
    node = t.emit(Op.PYTHON, operands, operation, effect=False, removable=True)
    node.snapshot = None
    result = node.define(Object(cls))
    lifetimes.made(t, result, None, operands)
    return result


def test(t: Tracer, operation: Operation, *operands: object) -> Value:
    """Record a bool, from an expression that cannot fail."""
    result = create(t, None, operation, *operands)
    t.watched.discard(result)
    result.type, result.low, result.high = BOOL, 0, 1
    return result
