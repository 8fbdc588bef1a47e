"""Reading what the call did not create: arguments, globals, cells and attributes.

Each read is hoisted to the earliest guard after the last write that could change it (see
`Version`). For a function without side effects, that is the guard at entry. The guard then tests
that the value is like the one that was traced (`adopting.py`).
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard, cast

from tracejit.frontend.classes import in_class, is_immutable
from tracejit.frontend.guards import lookups
from tracejit.frontend.guards.adopting import adopt, step
from tracejit.frontend.model import carried
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.snapshots import guard_versions, new_guard
from tracejit.frontend.model.state import Tracer, Version
from tracejit.frontend.model.symbolic import UNBOUND, ConstObject, Sym, class_of
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import (
    ANYTHING,
    DICT_ITEMS,
    ITEMS,
    OLD_ITEMS,
    Field,
    Item,
    Place,
    Places,
    World,
    reading,
)
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Object, Value, key_of
from tracejit.ops.facts import require

HAS_KEYS = py.EQUAL.of(py.Apply(tuple))
#: Unknown code may reshape any array, so a read that may give one depends on this.
SHAPES = (Field("shape"),)


def is_object(value: Sym) -> TypeGuard[Value]:
    """Whether a value is a real Python object, other than a number or array, at run time."""
    return type(value) is Value and type(value.type) is Object


def example(value: Sym) -> Any:
    """The object that a constant or outside value was in the traced call, or `UNKNOWN`."""
    if type(value) is not Value:
        return value
    return UNKNOWN if value.example is None else value.example


def is_unknown(value: Sym) -> TypeGuard[Value]:
    return is_object(value) and value.type.cls is None


def label(value: Sym) -> str:
    return value.label if type(value) is Value else str(getattr(value, "__name__", ""))


def guard_for(t: Tracer, base: Sym, *places: Place) -> Node:
    """The earliest guard at which `base` is known, and after which none of the places changes."""
    if len(places) > 1:
        return max((guard_for(t, base, place) for place in places), key=lambda node: node.serial)
    own = base.guard if type(base) is Value else None
    if not places:
        return own or (new_guard(t) if type(base) is Value else t.entry)
    (place,) = places
    t.item_reads += place in (ITEMS, OLD_ITEMS, DICT_ITEMS)
    if t.version(place).guard is None:
        guard_versions(t)
    guard = t.version(place).guard
    assert guard is not None
    if type(base) is not Value:
        return guard
    return new_guard(t) if own is None else max(guard, own, key=lambda node: node.serial)


def _places_read(operation: Operation, *operands: object) -> Places:
    """A store to any one `Item` invalidates all of `ITEMS`, so only that has a version."""
    return tuple(ITEMS if type(x) is Item else x for x in operation.effects(operands).reads)


def identity(operation: Operation, *operands: object) -> tuple[Any, ...]:
    """The key that equal reads share within one trace."""
    return (operation, *map(_key_of, operands))


def _key_of(operand: object) -> Any:
    return (tuple, *map(_key_of, operand)) if _is_names(operand) else key_of(operand)


def _is_names(operand: object) -> TypeGuard[tuple[str, ...]]:
    """A dict's keys are a new tuple each time that they are asked for."""
    return type(operand) is tuple and all(type(item) is str for item in operand)


def read(
    t: Tracer,
    base: Sym,
    operation: Operation,
    *operands: object,
    find: Callable[[Any], Any],
    name: str = "",
    fallback: Callable[[], Any] = lambda: UNKNOWN,
    changed_by: Places | None = None,
) -> Sym:
    """The result of a pure operation on `base` and `operands`.

    `find` computes it from the example of `base`. It holds until a place that the operation reads
    is written. Give `changed_by` where the class of `base` shows that other places count.
    """
    t.count_steps(0)  # One instruction may read any number of items.
    places = _places_read(operation, base, *operands) if changed_by is None else changed_by
    if t.promotion is not None and t.promotion.follows_reads:
        hints: dict[str, Any] = {"find": find, "name": name, "fallback": fallback}
        again = functools.partial(read, t, base, operation, *operands, changed_by=places, **hints)
        return cast("Sym", t.promotion.load(again, places, operation, base, *operands))
    key = identity(operation, base, *operands)
    if (held := carried.load(t, key)) is not UNBOUND:
        return held
    if places:
        t.read_sites[key] = contended = t.site, "updated"
        if contended in t.profile.loose:
            _read_afresh(t, places)
    versions = [t.version(place) for place in places]
    if versions and all(key in version.written for version in versions):
        return versions[0].written[key]
    guard = guard_for(t, base, *places)
    cache: dict[Any, Sym] = guard.cache
    if key not in cache:
        site = (t.site, operation, name)
        if guard is not t.entry and site in t.profile.observed:
            found = t.profile.observed[site]
        elif guard is not t.entry and example(base) is UNKNOWN:
            found = fallback()
        elif guard is t.entry and (
            then := t.first_reads.get(read_key(operation, example(base), *operands))
        ):
            found = then[0]
        else:
            try:
                found = find(example(base))
            except (LookupError, AttributeError, ValueError):
                if guard is t.entry:
                    raise Missing from None
                found = fallback()
        raw = step(guard, operation, base, *operands)
        raw.node.changed_by = places
        cache[key] = adopt(t, guard, raw, found, name, site, base)
    return cache[key]


def _read_afresh(t: Tracer, places: Places) -> None:
    """Have the next read of these places made here, since others write to them during a call."""
    if t.snapshot is not None and not (t.promotion and t.promotion.stored):
        guard = new_guard(t)
        guard.stays = True
        t.versions.update({place: Version(guard) for place in places})


def read_key(operation: Operation, *operands: Any) -> tuple[Any, ...]:
    """The key of a read of real objects. It is valid for as long as they live."""
    return (operation, *[x if type(x) in (int, str) else id(x) for x in operands])


def class_entry(t: Tracer, cls: type, name: str, after: type | None = None) -> Sym:
    """What the class holds under `name`, before any binding. The entry must exist."""
    found, text = lookups.find(t, cls, name, after), f"{cls.__name__}.{name}"
    if after is None and not is_immutable(cls) and lookups.intercepts(t, found, "__get__"):
        entry = py.CallMethod("entry", declared=reading(World.CLASSES))
        record = ConstObject(lookups.record_of(t, cls))
        return read(t, record, entry, name, find=lambda _: found, name=text)
    look_up = py.Apply(in_class, declared=reading(Field(name)))
    return read(t, cls, look_up, name, after, find=lambda _: found, name=text)


def guarded_class(t: Tracer, value: Sym) -> type | None:
    """The class of a value, allowing for code that has assigned to its `__class__`."""
    cls = class_of(value)
    if cls is not None and is_object(value) and value.guard is not None:
        is_exact = cls is not Iterator and not is_immutable(cls)
        if is_exact and guard_for(t, value, World.CLASSES) is not value.guard:
            test(t, value, py.TYPE_IS, cls, changed_by=(World.CLASSES,))
    return cls


def special_method(t: Tracer, value: Sym, name: str) -> Sym:
    """A method that the value's class defines in Python, or None."""
    cls = guarded_class(t, value)
    if cls is None or cls is Iterator or type(lookups.find(t, cls, name)) is not types.FunctionType:
        return None
    return class_entry(t, cls, name)


class Missing(Exception):
    """The attribute, item or variable to be read does not exist when the call begins."""


def test(
    t: Tracer, base: Sym, condition: Operation, *operands: object, changed_by: Places | None = None
) -> None:
    """Make the trace depend on a condition that holds for the example. See `read`."""
    places = _places_read(condition, base, *operands) if changed_by is None else changed_by
    if t.promotion is not None and t.promotion.follows_reads:
        t.promotion.check_read(places, condition, base, *operands)
    guard = guard_for(t, base, *places)
    key = Op.REQUIRE, identity(condition, base, *operands)
    if key not in guard.cache:
        guard.cache[key] = require(guard, condition, base, *operands, changed_by=places)


def test_own(t: Tracer, base: Sym, name: str, is_there: bool) -> None:
    """Guard on whether an object's own `__dict__` has an attribute."""
    condition = (Basic.CONTAINS if is_there else Basic.LACKS).of(py.GetAttr("__dict__"))
    test(t, base, condition, name, changed_by=(Field(name),))


def test_answer(t: Tracer, question: Callable[[], bool], answer: bool, *places: Place) -> None:
    """Guard on what a function of ours says about the state of the process."""
    test(t, question, py.CALL if answer else py.NOT.of(py.CALL), changed_by=places)


def invalidate(t: Tracer, place: Place, spared: Places = ()) -> None:
    """Note that a place has been written, but for the parts of `ITEMS` that are `spared`."""
    carried.forget(t, place)
    if place is ANYTHING:
        t.versions = {}
    t.versions[place] = Version()
    if place is ITEMS:
        t.versions |= {part: Version() for part in (OLD_ITEMS, DICT_ITEMS) if part not in spared}
