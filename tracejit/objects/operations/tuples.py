"""Making a virtual tuple from others whose lengths are known."""

from __future__ import annotations

import operator

from tracejit.frontend.classes import ABSENT
from tracejit.objects.core import narrowing
from tracejit.objects.core.narrowing import class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import LIST
from tracejit.objects.model.values import Const, Form, Outcome, Ref, Value
from tracejit.objects.native import layout
from tracejit.objects.operations import sequences
from tracejit.objects.operations.registry import intrinsic


@intrinsic(operator.add, operator.iadd)
def _concatenate(p: Path, left: Value, right: Value) -> Outcome:
    if class_of(p, left) is not tuple or class_of(p, right) is not tuple:
        return None
    lengths = [(narrowing.kind_of(p, x) or LIST).length for x in (left, right)]
    is_short = None not in lengths and sum(filter(None, lengths)) <= kinds.LONGEST_RECORD
    # A tuple that grows in a loop would have another length in each round of compiling.
    if not is_short or (
        p.step.depth and p.frame is p.users_frame and Ref in (type(left), type(right))
    ):
        return None
    return p.new_tuple(
        [*(sequences.known_items(p, left) or ()), *(sequences.known_items(p, right) or ())]
    )


@intrinsic(tuple.__new__)
def _new_tuple(p: Path, cls: Value, items: Value) -> Outcome:
    if type(cls) is not Const or type(cls.value) is not type or cls.value.__base__ is None:
        return None
    is_bare = issubclass(cls.value, tuple) and cls.value.__basicsize__ == tuple.__basicsize__
    if not is_bare or cls.value.__dictoffset__ or cls.value.__flags__ & layout.IS_IMMUTABLE:
        return None
    found = sequences.known_items(p, items) if p.in_class(cls.value, "__del__") is ABSENT else None
    return None if found is None else p.new_tuple(found, cls.value)


@intrinsic(operator.mul)
def _repeat(p: Path, items: Value, count: Value) -> Outcome:
    thing = p.state.thing(items, Form.TUPLE)
    if (
        thing is None
        or thing.static[0] is not tuple
        or type(count) is not Const
        or type(count.value) is not int
    ):
        return None
    return p.new_tuple(thing.items * count.value) if count.value * len(thing.fields) <= 8 else None
