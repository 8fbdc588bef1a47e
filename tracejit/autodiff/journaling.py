"""Routing the Python operations of a gradient's trace through its call's `Journal`."""

from __future__ import annotations

import copy
import functools
import re
import types
from collections.abc import Sequence
from typing import Any

from tracejit.autodiff.annotations import annotation, mark_backward, stops
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.journal import Journal, Routed, Ticket
from tracejit.autodiff.reverse import emit, escapes, memory
from tracejit.frontend.guards import outside, polls
from tracejit.frontend.model.state import Tracer
from tracejit.ir.nodes import Location, Node, Watch, defined_in, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import NAMES, Field
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Object, Value, is_array
from tracejit.ops.facts import require
from tracejit.runtime import held_signals
from tracejit.runtime.handover import Abandoned


class TypesFound(Abandoned):
    """A trace has met values whose types the tracer could not tell. Its arguments are pairs of a
    site and a value.
    """


def _report_types(sites: tuple[Any, ...], *values: Any) -> None:
    raise TypesFound(*zip(sites, values, strict=True))


def has_unknown_types(nodes: Sequence[Node]) -> bool:
    return any(node.observe is not None for node in walk(nodes))


def stop_at_unknown_types(t: Tracer, body: list[Node]) -> None:
    """Have a run end at the first such value, since a better trace will do other things with it."""
    for node in body[:]:
        steps = node.body if node.op is Op.GUARD else [node]
        if unknown := [step for step in steps if step.observe is not None]:
            sites = tuple(step.observe for step in unknown)
            inputs = [_report_types, sites, *(step.result for step in unknown)]
            with emit.inserting(t, body, node, after=True):
                _emit(t, py.CALL, inputs)
        elif node.op is not Op.GUARD:
            stop_at_unknown_types(t, node.body)


def _emit(t: Tracer, operation: Operation, inputs: Sequence[Any]) -> None:
    node = t.emit(Op.PYTHON, inputs, operation, effect=True)
    mark_backward(node)
    node.snapshot = None
    node.define(Object())


def _may_stop(node: Node) -> bool:
    """Whether another trace may have to take over from here, after some side effect."""
    if node.op is Op.GUARD:
        return bool(node.body) and node.snapshot.resume is not None
    return node.op is Op.PYTHON and any(x is _report_types for x in node.inputs[:1])


def _report_change(read: Sequence[Value], where: Location | None) -> None:
    if not held_signals.is_pinned():  # In a replay, the call itself may have made the change.
        name = next((x.label for x in read if x.label), "a class, a function or a container")
        name = re.sub(r"^args\[\d+\]", "<argument>", name)  # The number counts our own too.
        raise GradientError(
            f"{name} was changed by a signal handler or another thread while this loop ran, and a "
            "gradient cannot follow that. Read it into a variable before the loop.",
            where,
        )


def _watch_real_reads(body: Sequence[Node]) -> None:
    """Give the polls their watches now, so that those bypass the journal."""
    polls.attach_watches(body)
    for poll in (x for x in walk(body) if x.watches):
        watches = []
        for step, expected, _ in poll.watches:
            complain = functools.partial(_report_change, step.results, poll.where)
            watches.append(Watch(copy.copy(step), expected, complain))
        poll.watches = watches


def route_through(t: Tracer, journal: Value) -> None:
    """Finish the trace in `t.body`. Most never stop after a side effect, and are left alone."""
    body, state = t.body, outside.example(journal)
    stops = [k for k, top in enumerate(body) if any(map(_may_stop, walk([top])))]
    ticket = Ticket(bool(stops) or state.is_rewound)
    for node in walk(body):
        node.observe = None
    _watch_real_reads(body)
    if ticket.is_journaled:
        end = stops[-1] + 1 if stops else 0
        early, late = body[:end], body[end:]
        _Notes(t, journal, early).place()
        _route_reads(journal, body)
        _route_calls(journal, early, Journal.call)
        _route_calls(journal, late, Journal.call_unrecorded)
    require(t.entry, py.CallMethod("admits"), journal, ticket)
    for guard in (x for x in walk(body) if x.op is Op.GUARD and ticket.is_journaled):
        _note_presence(journal, guard)


def _note_presence(journal: Value, guard: Node) -> None:
    """A test, unlike a read, is not replayed. So have the journal keep the entries that it sees."""
    keys, owners = [], []
    for test in (x for x in guard.body if x.op is Op.REQUIRE):
        for place in test.changed_by:
            if type(place) is Field or place is NAMES:
                keys.append(place.name if type(place) is Field else None)
                owners.append(test.inputs[0])
    if keys:
        require(guard, py.CallMethod("note_presence"), journal, tuple(keys), *owners)


def _route(node: Node, journal: Value, method: Any, routed: Routed) -> None:
    """A call through a stub stays one, so that the driver's frame is hidden during it.

    `method` takes the stub's place. After a call of a Python function, no signal handler runs.
    """
    has_stub = py.stubbed_call(node) is not None
    node.inputs = [method, journal, routed, *node.inputs]
    call = py.Call(has_stub=has_stub)
    node.fn = py.Unpacked(call) if type(node.fn) is py.Unpacked else call


def _route_reads(journal: Value, body: Sequence[Node]) -> None:
    for guard in (node for node in walk(body) if node.op is Op.GUARD):
        # These are many, and a function does not replace the code that it is running.
        tests = (x.inputs for x in guard.body if x.op is Op.REQUIRE and x.fn == py.IS)
        code = {x for x, found in tests if type(x) is Value and _is_code(found)}
        for step in (x for x in guard.body if x.op is Op.PYTHON and x.changed_by):
            if step.result not in code:
                _route(step, journal, Journal.read, Routed(step.fn))


def _is_code(found: Any) -> bool:
    return callable(found) or isinstance(found, types.ModuleType | types.CodeType)


def _route_calls(journal: Value, body: Sequence[Node], method: Any) -> None:
    for node in body:
        kind = node.fn
        if node.op is Op.APPEND:  # A kernel would bypass the journal.
            node.op, kind = Op.PYTHON, Basic.APPEND  # Another trace may make the tuple apart.
            del node.visible
            node.define(Object())
        if node.op is Op.PYTHON and _is_event(node):
            arrays = [k for k, x in enumerate(node.inputs) if is_array(x) and not _is_foreign(x)]
            place, is_effect = (node.where, kind), node.effect or kind is Basic.APPEND
            routed = Routed(node.fn, place, is_effect, _may_write(node), tuple(arrays))
            _route(node, journal, method, routed)
        elif node.op is not Op.GUARD:
            _route_calls(journal, node.body, method)


def _is_event(node: Node) -> bool:
    """Whether doing it again could be seen, or could give another object or answer."""
    if annotation(node).backward or node.fn is Basic.RELEASE:
        return False
    if not node.removable:
        return True
    if node.fn in (py.COPY, py.IS) or stops(node):
        return False
    objects = [x for x in (*node.results, *node.inputs) if outside.is_object(x)]
    return bool(objects) and getattr(node.result.type, "cls", None) is not tuple


def _may_write(node: Node) -> bool:
    if not escapes.is_effect(node) or annotation(node).backward or escapes.only_draws(node):
        return False
    return not escapes.is_store(node) and not escapes.reports(node)


def _is_foreign(array: Value) -> bool:
    """Whether it comes from Python, and so is the same memory in every attempt."""
    return root_of(array).node.op is Op.PYTHON


class _Notes:
    """Has the journal keep each array that may change, once between two opaque calls."""

    def __init__(self, t: Tracer, journal: Value, nodes: Sequence[Node]) -> None:
        self._t, self._journal, self._nodes = t, journal, nodes
        written = memory.written_by(nodes)
        #: What a loop or branch passes on may be an array from outside.
        self._written = {x for x in written if x.node.op.may_return_existing}
        # A call may write to its arguments, and a loader may fill one buffer again and again.
        calls = [node for node in walk(nodes) if _may_write(node)]
        given = {root_of(x) for node in calls for x in escapes.changed_by(node) if is_array(x)}
        guards = [x for x in walk(nodes) if x.op is Op.GUARD and x.data]
        returned = set(filter(is_array, defined_in(guards)))
        self._exposed = set(filter(_is_foreign, given)) | returned

    def place(self) -> None:
        noted: set[Value] = set()
        calling = [k for k, top in enumerate(self._nodes) if any(map(_may_write, walk([top])))]
        for k, node in enumerate(self._nodes):
            exposed = self._exposed if calling and k <= calling[-1] else set()
            self._visit(self._t.body, node, self._written | exposed, noted)

    def _visit(self, body: list[Node], node: Node, fragile: set[Value], noted: set[Value]) -> None:
        """`noted` holds what has been kept since the last opaque call."""
        if (node.op.runs_python or node.op.is_view) and not _may_write(node):
            return
        has_calls = any(map(_may_write, walk([node])))
        if not has_calls:
            used = [x for x in memory.free_roots([node]) if x in fragile and x not in noted]
            if used:
                noted.update(used)
                with emit.inserting(self._t, body, node):
                    _emit(self._t, py.CallMethod("note"), [self._journal, *used])
            # Only what Python gives inside it is left, and a native loop must stay native.
            fragile = {x for x in fragile & defined_in(node.body) if _is_foreign(x)}
        inside: set[Value] = set()
        for child in node.body[:] if fragile else ():
            self._visit(node.body, child, fragile, inside)
        if has_calls:
            noted.clear()
