"""The attributes of a symbolic `np.nditer`, which `calls/nditer.py` makes.

Its cursor's position counts the calls of `next`, so it is one past the size once a loop has ended.
"""

from __future__ import annotations

from typing import Any

from tracejit.frontend.model.iterators import Cursor, Visitor
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Marker, Method, Ref, Sym
from tracejit.frontend.objects import sequences
from tracejit.ops import facts


def _visitor(cursor: Any) -> Visitor | None:
    function = getattr(cursor.sequence, "function", None) if type(cursor) is Cursor else None
    return function if type(function) is Visitor else None


def is_nditer(t: Tracer, value: Sym) -> bool:
    return type(value) is Ref and _visitor(t.heap.get(value)) is not None


def exhausted(t: Tracer, cursor: Cursor) -> Cursor | Marker:
    """The state of any iterator after a loop over it. Only an `np.nditer` is of further use."""
    if _visitor(cursor) is None:
        return Marker.TAKEN
    return Cursor(cursor.sequence, sequences.length(t, cursor.sequence) + 1)


def attribute(t: Tracer, iterator: Any, name: str) -> Sym:
    cursor = t.heap[iterator]
    visitor = _visitor(cursor)
    assert visitor is not None
    if name in ("__enter__", "__exit__"):
        return Method(iterator, name)
    if name != "multi_index" or not visitor.options.as_dict()["flags"]:
        raise t.realise(iterator)
    size = sequences.length(t, cursor.sequence)
    facts.ensure(t, size - cursor.position, "an iterator is exhausted")
    position = facts.maximum(t, cursor.position - 1, 0)
    index = sequences.combination(t, sequences.factors(cursor.sequence), position)
    return tuple(index[visitor.axes.index(axis)] for axis in range(len(index)))


def call_method(t: Tracer, iterator: Sym, name: str) -> Sym:
    """Enter or leave a `with`. There are no buffers to write back, so closing only bars reuse."""
    if name == "__enter__":
        return iterator
    if type(iterator) is Ref and t.is_held(iterator):
        raise t.realise(iterator)
    return None
