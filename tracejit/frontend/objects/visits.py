"""The attributes of a symbolic `np.nditer`, which `calls/nditer.py` makes.

A `Cursor`'s position counts the calls of `next`, so it is one past the size once a loop has ended.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.frontend.model.iterators import Cursor, Stepped, Visitor
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Marker, Method, Ref, Sym
from tracejit.frontend.objects import sequences
from tracejit.ir.originals import np
from tracejit.ops import facts


def _visitor(cursor: Any) -> Visitor | None:
    function = (
        getattr(cursor.sequence, "function", None) if type(cursor) in (Cursor, Stepped) else None
    )
    return function if type(function) is Visitor else None


def is_nditer(t: Tracer, value: Sym) -> bool:
    return type(value) is Ref and _visitor(t.heap.get(value)) is not None


def exhausted(t: Tracer, cursor: Cursor) -> Cursor | Marker:
    """The state of any iterator after a loop over it. Only an `np.nditer` is of further use."""
    if _visitor(cursor) is None:
        return Marker.TAKEN
    return Cursor(cursor.sequence, sequences.length(t, cursor.sequence) + 1)


def attribute(t: Tracer, iterator: Any, name: str) -> Sym:
    state = t.heap[iterator]
    visitor, is_stepped = _visitor(state), type(state) is Stepped
    assert visitor is not None
    if name in ("__enter__", "__exit__") or (is_stepped and name == "iternext"):
        return Method(iterator, name)
    if is_stepped and name == "finished":
        size = sequences.length(t, state.sequence)
        return facts.compare(t, np.greater_equal, state.position, size)
    if is_stepped and name == "value":
        return sequences.item_at(t, state.sequence, _current(t, state))
    if name != "multi_index" or not visitor.options.as_dict()["flags"]:
        raise t.realise(iterator)
    index = _current(t, state)
    return tuple(index[visitor.axes.index(axis)] for axis in range(len(index)))


def _current(t: Tracer, state: Cursor | Stepped) -> tuple[Any, ...]:
    """The index of the current item, with the axes in the order in which they are walked."""
    position = facts.maximum(t, state.position - (type(state) is Cursor), 0)
    size = sequences.length(t, state.sequence)
    facts.ensure(t, size - 1 - position, "an iterator is exhausted")
    return sequences.combination(t, sequences.factors(state.sequence), position)


def operand(t: Tracer, iterator: Any, key: Sym) -> Sym:
    """`iterator[key]`: a view of the current element of one operand."""
    items = attribute(t, iterator, "value")
    items = items if type(items) is tuple else (items,)
    if type(key) is not int or not 0 <= key < len(items):
        raise t.realise(iterator)
    return items[key]


def call_method(t: Tracer, iterator: Any, name: str, args: Sequence[Sym]) -> Sym:
    if name == "iternext":
        if args:
            raise t.realise(iterator)
        state = t.heap[iterator]
        size = sequences.length(t, state.sequence)
        position = facts.minimum(t, state.position + 1, size)
        t.heap[iterator] = Stepped(state.sequence, position)
        return facts.compare(t, np.less, position, size)
    # There are no buffers to write back, so the end of a `with` only bars further use.
    if name == "__exit__" and t.is_held(iterator):
        raise t.realise(iterator)
    entered: Sym = iterator if name == "__enter__" else None
    return entered
