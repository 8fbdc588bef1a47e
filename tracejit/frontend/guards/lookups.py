"""The tracer's only way to look into a class. Every answer is guarded, even a miss."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tracejit.frontend import classes
from tracejit.frontend.classes import ABSENT, in_class, is_immutable
from tracejit.frontend.model.class_record import ClassRecord, Question
from tracejit.frontend.model.snapshots import guard_versions
from tracejit.frontend.model.state import Tracer
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import World
from tracejit.ops.facts import require


def record_of(t: Tracer, cls: type) -> ClassRecord:
    """The record of a class, tested since the last code that could have changed the class.

    It is tested at entry too, so that a change between two calls leads to a new trace.
    """
    if id(cls) not in t.classes:
        t.classes[id(cls)] = ClassRecord(cls)
    record = t.classes[id(cls)]
    if t.version(World.CLASSES).guard is None:
        guard_versions(t)
    for guard in t.entry, t.version(World.CLASSES).guard:
        assert guard is not None
        if (Op.REQUIRE, record) not in guard.cache:
            test = require(guard, py.CallMethod("holds"), record, changed_by=(World.CLASSES,))
            guard.cache[Op.REQUIRE, record] = test
    return record


def ask(t: Tracer, cls: type, question: Question, *args: Any) -> Any:
    """`question(cls, *args)`, on which the trace from now on depends."""
    if is_immutable(cls) or cls is Iterator:  # That stands for Python's own iterators.
        return question(cls, *args)
    return record_of(t, cls).ask(question, *args)


def find(t: Tracer, cls: type | None, name: str, after: type | None = None) -> Any:
    """What the class holds under `name`, or `ABSENT` if it has none or is unknown.

    Only its kind is guarded (see `classes.kind_of_entry`). `outside.class_entry` reads its value.
    """
    if cls is None:
        return ABSENT
    ask(t, cls, classes.kind_of_entry, name, after)
    return in_class(cls, name, after)


def has(t: Tracer, cls: type | None, name: str) -> bool:
    return find(t, cls, name) is not ABSENT


def inherits(t: Tracer, cls: type, base: type) -> bool:
    return bool(ask(t, cls, classes.inherits, base))


def intercepts(t: Tracer, entry: Any, method: str) -> bool:
    """Whether an entry of a class is a descriptor with this method: `__get__` or `__set__`."""
    # A descriptor of an unknown kind is left to Python, which is right whatever becomes of it.
    return in_class(type(entry), method) is not ABSENT or has(t, type(entry), method)


def has_plain_lookup(t: Tracer, cls: type) -> bool:
    return bool(ask(t, cls, classes.has_plain_lookup))


def admit(t: Tracer, cls: type) -> None:
    """Guard the facts about a class that the tracer assumes of any object from outside."""
    if classes.inherits(cls, tuple):
        ask(t, cls, classes.is_named_tuple)
    elif classes.is_enum(cls):
        ask(t, cls, classes.is_keyed_plainly)
    elif not classes.inherits(cls, type):
        find(t, cls, "__del__")  # `finalisers.py` looks for it in the example.
