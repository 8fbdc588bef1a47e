"""Tracing a call again, because a derivative would pass through its lists or attributes.

    while model.t < 1:
        model.x = step(model.x)
        path.append(model.x)

In a loop, `path` has to be a real list and each `model.x` a real load, and no derivative passes
through those. There are three remedies, which are tried in this order:

1. The list becomes an array (`frontend/objects/stacked_lists.py`). If it has to be a real list too,
   the array mirrors it (`mirrored_lists.py` there).
2. The loop carries the attribute's value (`frontend/model/carried.py`).
3. The loop is unrolled, so that the tracer knows each item. This is a last resort, since the trace
   grows with the trip count and serves no other.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tracejit.analysis.alias import Aliases, is_new
from tracejit.autodiff.common.escapes import carriers, is_store
from tracejit.autodiff.context import context
from tracejit.autodiff.errors import GradientError, PythonOnPath
from tracejit.autodiff.journaling import has_unknown_types
from tracejit.frontend.guards import outside
from tracejit.frontend.model import carried
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import UNBOUND, Sym, class_of
from tracejit.frontend.objects import mirrored_lists, stacked_lists
from tracejit.ir.nodes import Node, passed, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ITEMS, Field, Item
from tracejit.ir.python.expressions import example_of
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Value, is_array, is_dynamic, is_numeric
from tracejit.ops import facts

#: The iterations of one loop that may be unrolled, and the nodes that all copies may come to.
MAX_ITERATIONS, MAX_NODES = 1000, 8000


def trace_with(trace: Callable[..., Sym], t: Tracer, /, *args: Any, **kwargs: Any) -> Sym:
    """Call a transformation's `trace`, as often as it takes."""
    body, start, outer = t.body, len(t.body), t.carried
    roll_back = t.checkpoint()
    stores: list[Node] = []
    lists: list[Value] = []
    mirrors = dict(t.mirrors)
    try:
        while True:
            try:
                return trace(t, *args, **kwargs)
            except GradientError as error:
                found = _blocking_stores(error, body[start:])
                _stack_lists(t, error.nodes if type(error) is PythonOnPath else found)
                found += _stores_of_lists(t, body[start:]) if found else []
                new = [x for x in found if _read_of(t, x) and _read_of(t, x) not in t.carried]
                unmirrored = [x for x in _outside_lists(t, found) if x not in (*lists, *mirrors)]
                if not (new or unmirrored) or t.body is not body:
                    if type(error) is PythonOnPath or not has_unknown_types(body):
                        _unstack_lists(t)
                    _unroll(t, body[start:], set(found))
                    raise
            roll_back()
            stores += new
            lists += unmirrored
            t.carried, t.mirrors = _carried(t, stores), dict(mirrors)
            for real in lists:
                mirrored_lists.start_outside(t, real, context(t).is_rewound)
    finally:
        t.carried, t.mirrors = outer, mirrors


def _is_append(node: Node) -> bool:
    return is_store(node) and py.outermost(node.fn) is Basic.APPEND


def _blocking_stores(error: GradientError, nodes: Sequence[Node]) -> list[Node]:
    """The stores that a derivative may have to pass through."""
    if type(error) is PythonOnPath:
        return list(filter(is_store, error.nodes))
    # The cause may be the unknown type of what is read from a list. A run would show it, but an
    # outside list's old items would then be lost, and an inner derivative cannot run by itself.
    readers = (x for x in walk(nodes) if x.op is Op.PYTHON and not x.effect)
    read = {x for node in readers for x in node.inputs if type(x) is Value}
    appends = (x for x in walk(nodes) if x.effect and _is_append(x) and x.inputs[0] in read)
    return [x for x in appends if any(is_numeric(y) for y in carriers(x.inputs[1:]))]


def _stores_of_lists(t: Tracer, nodes: Sequence[Node]) -> list[Node]:
    """A mirror serves only if each load of its list is known to give that list."""
    stores = (x for x in walk(nodes) if x.effect and is_store(x))
    return [x for x in stores if type(x.inputs[-1]) is Value and x.inputs[-1] in t.list_sites]


def _outside_lists(t: Tracer, stores: Sequence[Node]) -> list[Value]:
    appended = dict.fromkeys(x.inputs[0] for x in filter(_is_append, stores))
    return [x for x in appended if type(x) is Value and x.guard is t.entry and class_of(x) is list]


def _stack_lists(t: Tracer, nodes: Sequence[Node]) -> None:
    grown = [x.inputs[0] for x in filter(_is_append, nodes)]
    grown += [x.inputs[1] for x in nodes if x.inputs and x.inputs[0] is list.extend]
    sites = {t.list_sites[x] for x in grown if x in t.list_sites}
    if new := sites - t.profile.stacked.keys() - t.profile.unstacked:
        t.profile.stacked.update(dict.fromkeys(new, stacked_lists.Layout()))
        t.profile.real.clear()  # Those that must still be real will be found again.
        raise Restart


def _unstack_lists(t: Tracer) -> None:
    if t.profile.stacked:
        t.profile.unstacked.update(t.profile.stacked)
        t.profile.stacked.clear()
        raise Restart


def check_listed(t: Tracer, nodes: Sequence[Node]) -> None:
    """Raise if an array is written after it has been put in a stacked list, or taken from one."""
    order = {node: k for k, node in enumerate(walk(nodes) if t.listed else ())}
    if not (copies := [x for x in t.listed if x in order]):
        return
    aliases, loops = Aliases(nodes), [set(walk([x])) for x in order if x.op is Op.LOOP]
    for store in (x for x in order if x.op.writes and t.mirrors_arrays):
        if not all(map(is_new, aliases.origins(store.array))):
            raise GradientError("an array is written that a list may hold.", store.where)
    items = {
        x
        for copy in copies
        for x in aliases.names(copy.inputs[1] if copy.op.writes else copy.result)
    }
    #: Each node that gives an array a second name, with that array.
    uses = [(x, root_of(y)) for x in order for _, y in passed(x) if is_array(y)]
    uses += [(x, root_of(x.inputs[1] if x.op.writes else x.result)) for x in copies]
    for store in (x for x in order if x.op.writes and items.intersection(aliases.names(x.array))):
        root = root_of(store.array)
        repeated = [loop for loop in loops if store in loop and root.node not in loop]
        if root in aliases.passed or any(
            order[use] < order[store] or any(use in loop for loop in repeated)
            for use, array in uses
            if array is root
        ):
            raise GradientError("an array is written while a list holds it.", store.where)


def _read_of(t: Tracer, store: Node) -> tuple[Any, ...] | None:
    """The identity of the load that finds what a store leaves, if the entry guard knows where."""
    load, (base, *keys) = py.load_for(store.fn), store.inputs[:-1]
    is_known = type(base) is not Value or (base.guard is t.entry and base.example is not None)
    if load is None or not is_known or any(map(is_dynamic, keys)):
        return None
    is_list = load is py.GET_ITEM and type(outside.example(base)) is not dict
    return None if is_list else outside.identity(load, base, *keys)


def _carried(t: Tracer, stores: Sequence[Node]) -> dict[Any, carried.Carried]:
    """A cell for each place that these nodes store to, under all the names of its object."""
    found, owners = {x: y for x, y in t.carried.items() if y.cell in t.heap}, list[Any]()
    known = [x for step in t.entry.body for x in step.results if outside.is_object(x)]
    made = set[Any]()
    for store in stores:
        load, (base, *keys) = py.load_for(store.fn), store.inputs[:-1]
        assert load is not None
        if outside.identity(load, base, *keys) in made:
            continue
        names = [base, *(x for x in known if x is not base and x.example is outside.example(base))]
        reads = [outside.identity(load, name, *keys) for name in names]
        is_current = outside.guard_for(t, base, *_places(store)) is t.entry
        first = next(
            (t.entry.cache[x] for x in reads if is_current and x in t.entry.cache), UNBOUND
        )
        cell = t.new(types.CellType, carried.holdable(first))
        found.update(dict.fromkeys(reads, carried.Carried(cell, _places(store))))
        made.update(reads)
        owners.append(base)
        for name in names[1:]:
            outside.test(t, name, py.IS, base, changed_by=())
    for a, b in itertools.combinations(owners, 2):
        if outside.example(a) is not outside.example(b):
            outside.test(t, a, Basic.IS_NOT, b, changed_by=())
    return found


def _places(store: Node) -> tuple[Any, ...]:
    """Those whose writing may change what the store has left. A dict may hold globals."""
    key = store.inputs[1] if store.fn is py.SET_ITEM else None
    named = [Field(key)] if type(key) is str else []
    return (*(ITEMS if type(x) is Item else x for x in py.effects_of(store).writes), *named)


def _trip_count(t: Tracer, loop: Node) -> int | None:
    """The count in this call, if a guard can test it."""
    count = loop.trip_count
    if count is None or loop not in t.loop_sites:
        return None
    return example_of(count) if isinstance(count, int) or facts.guard_of(count) else None


def _size(nodes: Sequence[Node], counts: dict[Node, int]) -> int:
    """The nodes that compute something, once the loops in `counts` are unrolled."""
    return sum(x.op.is_pure + counts.get(x, 1) * _size(x.body, counts) for x in nodes)


def _unroll(t: Tracer, nodes: Sequence[Node], stores: Collection[Node]) -> None:
    """Trace again with the loops around `stores` unrolled, unless that cannot be done."""
    counts = {}
    for loop in (x for x in walk(nodes) if x.op is Op.LOOP):
        if any(node in stores for node in walk(loop.body)):
            if (count := _trip_count(t, loop)) is None or count > MAX_ITERATIONS:
                return
            counts[loop] = max(count, 0)
    sites = {t.loop_sites[loop] for loop in counts}
    if not sites <= t.profile.unrolled and _size(nodes, counts) - _size(nodes, {}) <= MAX_NODES:
        t.profile.unrolled |= sites
        t.profile.real.clear()  # Those that must still be real will be found again.
        raise Restart
