"""Routing the Python operations of a gradient's trace through its call's `Journal`."""

from __future__ import annotations

import copy
import functools
import re
import types
from collections.abc import Sequence
from typing import Any

from tracejit.autodiff.annotations import annotation, mark_backward, stops
from tracejit.autodiff.common import emit, escapes, memory
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.journal import Journal, RoutedOperation, Ticket
from tracejit.frontend.guards import outside, polls
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.objects import stacked_lists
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
    """A run has met values of unknown type. Each argument is a site and the value there."""


def _report_types(sites: tuple[Any, ...], *values: Any) -> None:
    raise TypesFound(*zip(sites, values, strict=True))


def has_unknown_types(nodes: Sequence[Node]) -> bool:
    return any(node.observe is not None for node in walk(nodes))


def stop_at_unknown_types(t: Tracer, body: list[Node]) -> None:
    """End a run at the first value of unknown type, so that a better trace can take over."""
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
    node = emit.python(t, operation, *inputs, effect=True)
    mark_backward(node)
    node.define(Object())


def _may_stop(node: Node) -> bool:
    """Whether another trace may have to take over from here, after some side effect."""
    if node.op is Op.GUARD:
        return bool(node.body) and node.snapshot.resume is not None
    if node.op is Op.CHECK:
        return stacked_lists.is_full(node.why) and node.snapshot.resume is not None
    return node.op is Op.PYTHON and any(x is _report_types for x in node.inputs[:1])


def _report_change(read: Sequence[Value], where: Location | None) -> None:
    if not held_signals.is_pinned():  # In a replay, the call itself may have made the change.
        name = next((x.label for x in read if x.label), "a class, a function or a container")
        # The position would mislead, since it counts tracejit's own arguments too.
        name = re.sub(r"^args\[\d+\]", "<argument>", name)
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
    """Route the trace in `t.body` through the journal, if it may stop after a side effect."""
    body, state = t.body, outside.example(journal)
    stops = [k for k, top in enumerate(body) if any(map(_may_stop, walk([top])))]
    ticket = Ticket(bool(stops) or state.is_rewound)
    for node in walk(body):
        node.observe = None
    _watch_real_reads(body)
    if ticket.is_journaled:
        end = stops[-1] + 1 if stops else 0
        early, late = body[:end], body[end:]
        _ArrayNotes(t, journal, early).place()
        _route_reads(journal, body)
        _route_calls(journal, early, Journal.call)
        _route_calls(journal, late, Journal.call_unrecorded)
    require(t.entry, py.CallMethod("admits"), journal, ticket)
    for guard in (x for x in walk(body) if x.op is Op.GUARD and ticket.is_journaled):
        _note_presence(journal, guard)


def _note_presence(journal: Value, guard: Node) -> None:
    """Have the journal log the bindings that a guard tests, since tests are not replayed."""
    keys, owners = [], []
    for test in (x for x in guard.body if x.op is Op.REQUIRE):
        for place in test.changed_by:
            if type(place) is Field or place is NAMES:
                keys.append(place.name if type(place) is Field else None)
                owners.append(test.inputs[0])
    if keys:
        require(guard, py.CallMethod("note_presence"), journal, tuple(keys), *owners)


def _route(node: Node, journal: Value, method: Any, routed: RoutedOperation) -> None:
    """Replace a node's operation by a call of the journal's `method`.

    A call through a stub stays one, with `method` in the stub's place, so the driver's frame is
    still hidden. CPython runs no signal handler on return from a Python function such as `method`.
    """
    has_stub = py.stubbed_call(node) is not None
    node.inputs = [method, journal, routed, *node.inputs]
    call = py.Call(has_stub=has_stub)
    node.fn = py.Unpacked(call) if type(node.fn) is py.Unpacked else call


def _route_reads(journal: Value, body: Sequence[Node]) -> None:
    for guard in (node for node in walk(body) if node.op is Op.GUARD):
        # Reads of functions and modules are many, and a call does not replace its own code.
        tests = (x.inputs for x in guard.body if x.op is Op.REQUIRE and x.fn == py.IS)
        code = {x for x, found in tests if type(x) is Value and _is_code(found)}
        for step in (x for x in guard.body if x.op is Op.PYTHON and x.changed_by):
            if step.result not in code:
                _route(step, journal, Journal.read, RoutedOperation(step.fn))


def _is_code(found: Any) -> bool:
    return callable(found) or isinstance(found, types.ModuleType | types.CodeType)


def _route_calls(journal: Value, body: Sequence[Node], method: Any) -> None:
    for node in body:
        kind = node.fn
        if node.op is Op.APPEND:  # A kernel would bypass the journal.
            node.op, kind = Op.PYTHON, Basic.APPEND  # Even of a tuple, to match other traces.
            del node.visible
            node.define(Object())
        if node.op is Op.PYTHON and _is_event(node):
            arrays = [
                k for k, x in enumerate(node.inputs) if is_array(x) and not _is_from_python(x)
            ]
            place, is_effect = (node.where, kind), node.effect or kind is Basic.APPEND
            routed = RoutedOperation(node.fn, place, is_effect, _may_write(node), tuple(arrays))
            _route(node, journal, method, routed)
        elif node.op is not Op.GUARD:
            _route_calls(journal, node.body, method)


def _is_event(node: Node) -> bool:
    """Whether repeating a node could be noticed, or could give another object or answer."""
    if annotation(node).backward or node.fn is Basic.RELEASE:
        return False
    if not node.removable:
        return True
    if node.fn in (py.COPY, py.IS) or stops(node):
        return False
    objects = [x for x in (*node.results, *node.inputs) if outside.is_object(x)]
    return bool(objects) and getattr(node.result.type, "cls", None) is not tuple


def _may_write(node: Node) -> bool:
    if not node.effect or annotation(node).backward or escapes.only_draws(node):
        return False
    return not escapes.is_store(node) and not escapes.reports(node)


def _is_from_python(array: Value) -> bool:
    """Whether an array comes from Python, and so is the same memory in every attempt."""
    return root_of(array).node.op is Op.PYTHON


class _ArrayNotes:
    """Adds calls of `Journal.note` for each array that may change, once between opaque calls."""

    def __init__(self, t: Tracer, journal: Value, nodes: Sequence[Node]) -> None:
        self._t, self._journal, self._nodes = t, journal, nodes
        written = memory.written_by(nodes)
        #: What a loop or branch passes on may be an array from outside.
        self._written = {x for x in written if x.node.op.may_return_existing}
        # A call may write to its arguments, and to what an earlier call returned.
        calls = [node for node in walk(nodes) if _may_write(node)]
        given = {root_of(x) for node in calls for x in escapes.changed_by(node) if is_array(x)}
        returned = memory.returned_by_python(list(walk(nodes)))
        self._exposed = set(filter(_is_from_python, given)) | returned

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
            # Inside, note only the arrays that Python gives there, so a native loop stays native.
            fragile = {x for x in fragile & defined_in(node.body) if _is_from_python(x)}
        inside: set[Value] = set()
        for child in node.body[:] if fragile else ():
            self._visit(node.body, child, fragile, inside)
        if has_calls:
            noted.clear()
