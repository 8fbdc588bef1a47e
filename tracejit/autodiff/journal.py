"""Running a gradient's trace again without repeating what it has done.

A trace may stop halfway, because an untraced call gave a value of an unforeseen type. An ordinary
trace would hand over to CPython there, but CPython cannot finish a gradient. So another trace takes
the call from its start, and the journal makes that invisible. Until the new trace has caught up,

- a call or a store is not made, and gives the result that it gave before;
- a read gives what it gave at that point, even if `self.step` has since gone up;
- an attribute or a key that a guard has asked after exists only if it did then (`presence.py`);
- an array from outside holds what it held at that point, so native writes to it are simply redone.

No signal handler runs from the rewind until the last side effect has been replayed. It would see a
past state, and its exception would miss the `finally` and `with` blocks that the call is inside.

`journaling.py` routes a trace's Python operations through here.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from tracejit.autodiff.presence import Binding, Presence, bindings_for
from tracejit.frontend.guards.outside import read_key
from tracejit.frontend.model.profile import Profile
from tracejit.hidden_frames import calls_unseen, hide_calls, starts_uninterrupted
from tracejit.ir.originals import np
from tracejit.ir.python.expressions import as_function
from tracejit.ir.python.operations import Call, Operation
from tracejit.runtime import held_signals
from tracejit.runtime.handover import prepares_call


@dataclass(frozen=True, eq=False)
class RoutedOperation:
    """What a `PYTHON` node did before it was routed through the journal."""

    operation: Operation
    #: Identifies the operation in any trace of the function: its location and its kind.
    place: Any = None
    is_effect: bool = False
    #: Whether it runs code that may write to any array.
    is_opaque: bool = False
    #: The positions of the operands that are arrays of the trace's own.
    local_arrays: tuple[int, ...] = ()


@functools.lru_cache(maxsize=1024)
def _compiled(operation: Operation, count: int) -> Callable[..., Any]:
    run: Callable[..., Any] = as_function(operation, count, "<tracejit journal>")
    run.__code__ = hide_calls(run.__code__)
    return starts_uninterrupted(run)


@starts_uninterrupted
def _only_item(items: Iterator[Any]) -> Any:
    (item,) = items  # Unlike a call, unpacking is not followed by a look for signals.
    return item


@dataclass(frozen=True, eq=False)
class Ticket:
    """Identifies a trace to the journal, which may refuse it at the end of its entry guard."""

    is_journaled: bool


@dataclass(eq=False, slots=True)
class _Event:
    """One operation, and what was seen between it and the next."""

    place: Any = None
    result: Any = None
    is_effect: bool = False
    is_opaque: bool = True
    #: By position, the local arrays among the operands, each with what an opaque call left in it.
    given: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    #: Which attributes and keys existed, by the holder's id and the key.
    bindings: dict[tuple[int, str | None], Binding] = field(default_factory=dict)
    #: The result of each read, with its operands, which keeps their ids from being reused.
    reads: dict[Any, tuple[Any, Any]] = field(default_factory=dict)
    #: By id, arrays with their contents. Only opaque events have any.
    arrays: dict[int, tuple[Any, Any]] = field(default_factory=dict)


class Journal:
    """The events of one call of a gradient. Each run of a trace for that call is an *attempt*."""

    __slots__ = (
        "_ahead", "_done", "_effects_ahead", "_kept_locals", "_last_opaque", "_places", "_presence",
        "_refused", "_running", "has_traced", "is_rewound", "loose", "stopped_because", "types",
    )  # fmt: skip

    def __init__(self) -> None:
        self._done = [_Event()]
        self._last_opaque = self._done[0]
        #: The events that an earlier attempt has been through and this one has not.
        self._ahead: collections.deque[_Event] = collections.deque()
        #: How many of those are at each place, and how many are side effects.
        self._places: dict[Any, int] = {}
        self._effects_ahead = 0
        #: Python may have kept a local array of an earlier attempt. By id: that array, the same
        #: array in this attempt, and the contents that the two had when they were last made equal.
        self._kept_locals: dict[int, tuple[Any, Any, Any]] = {}
        self._presence = Presence()
        self._running: Ticket | None = None
        self._refused: set[Ticket | None] = set()
        #: Whether an earlier attempt has left anything to replay.
        self.is_rewound = False
        #: Whether a trace has been made for the present attempt.
        self.has_traced = False
        #: By site, an example of what has turned up there during this call.
        self.types: dict[Any, Any] = {}
        #: The guards whose assumptions have failed during this call.
        self.loose: set[Any] = set()
        #: Why the last attempt stopped, in the user's terms.
        self.stopped_because = ""

    @property
    def first_reads(self) -> dict[Any, tuple[Any, Any]]:
        """What the call read before its first event, which the tracer must see again."""
        return self._done[0].reads if self.is_rewound else {}

    # What traces call

    def admits(self, ticket: Ticket) -> bool:
        if ticket in self._refused:
            return False
        self._running = ticket
        return ticket.is_journaled or not self.is_rewound

    def read(self, routed: RoutedOperation, *operands: Any) -> Any:
        reads = self._done[-1].reads
        key = read_key(routed.operation, *operands)
        if key not in reads:
            reads[key] = _compiled(routed.operation, len(operands))(operands), operands
        return reads[key][0]

    def note(self, *arrays: Any) -> None:
        """Keep the contents of arrays from outside that native code is about to use."""
        kept = self._last_opaque.arrays
        for array in arrays:
            if array is not None and id(array) not in kept:
                kept[id(array)] = array, array.copy()

    def note_presence(self, keys: tuple[str | None, ...], *owners: Any) -> bool:
        """Keep whether each owner has its key. This is the last step of a guard, and passes."""
        kept = self._done[-1].bindings
        for owner, key in zip(owners, keys, strict=True):
            for binding in bindings_for(owner, key):
                kept.setdefault((id(binding.holder), key), binding)
        return True

    @starts_uninterrupted
    @calls_unseen("_prepare", "run")
    def call(self, routed: RoutedOperation, *operands: Any) -> Any:
        """Do or replay an operation. No signal's exception comes between doing and logging it."""
        run, given = self._prepare(routed, operands)
        if run is None:
            return self._replay(routed, operands)
        result = run(given)
        try:
            self._record(routed, operands, result)
        except BaseException as error:
            held_signals.postpone(error)
        return result

    @starts_uninterrupted
    @calls_unseen("_prepare", "run")
    def call_unrecorded(self, routed: RoutedOperation, *operands: Any) -> Any:
        """Like `call`, where this trace can no longer stop, and so need log nothing."""
        run, given = self._prepare(routed, operands)
        if run is None:
            return self._replay(routed, operands)
        return run(given)

    @prepares_call
    def _prepare(self, routed: RoutedOperation, operands: tuple[Any, ...]) -> tuple[Any, Any]:
        """A Python function that does the operation, and its argument. None if it is replayed."""
        if self._places.get(routed.place):
            return None, None
        if self._effects_ahead and routed.is_effect:  # This trace has left the recorded path.
            held_signals.unpin()
            held_signals.release()
        self._sync_kept_locals()
        if type(operation := routed.operation) is Call and operation.enters:
            return _only_item, itertools.starmap(operands[-1], [()])
        return _compiled(operation, len(operands)), operands

    def _record(self, routed: RoutedOperation, operands: tuple[Any, ...], result: Any) -> None:
        event = _Event(routed.place, result, routed.is_effect, routed.is_opaque)
        for k in routed.local_arrays:
            event.given[k] = operands[k], np.copy(operands[k]) if routed.is_opaque else None
        self._enter(event)

    # What the dispatcher calls

    def learn(self, site: Any, value: Any) -> bool:
        """Note the type seen at a site, widening any earlier one. Returns whether it is new."""
        return Profile(observed=self.types).learn(site, value)

    def rewind(self, refuse: bool = True) -> None:
        """Go back to the start of the call. `refuse` rules out the trace that has just stopped.

        This takes over any hold on signals that the trace has left.
        """
        if refuse:
            self._refused.add(self._running)
        if self._running is None or not self._running.is_journaled:
            return held_signals.release()
        held_signals.pin()
        self._sync_kept_locals()
        self._kept_locals.clear()
        self._keep_final_contents()
        start, *rest = self._done
        self._done, self.is_rewound = [], True
        self._ahead.extendleft(reversed(rest))
        self._places = collections.Counter(event.place for event in self._ahead)
        self._effects_ahead = sum(event.is_effect for event in self._ahead)
        self._enter(start)
        self._release_if_caught_up()

    @starts_uninterrupted
    def close(self) -> None:
        if self._kept_locals or self._effects_ahead:
            held_signals.hold()
            try:
                self._sync_kept_locals()
                self._presence.undo()
            finally:
                self._effects_ahead = 0
                self._release_if_caught_up()

    # Replaying

    def _replay(self, routed: RoutedOperation, operands: tuple[Any, ...]) -> Any:
        """The logged result. Events that only an earlier trace had are passed over on the way."""
        while True:
            event = self._ahead.popleft()
            self._places[event.place] -= 1
            self._effects_ahead -= event.is_effect
            self._enter(event)
            if event.place == routed.place:
                break
        result = event.result
        for k, (earlier, contents) in event.given.items():
            if type(array := operands[k]) is np.ndarray and array is not earlier:
                if contents is not None:
                    _restore(array, contents)
                self._kept_locals[id(earlier)] = earlier, array, array.copy()
                result = _rebased(result, earlier, array)
        self._release_if_caught_up()
        return result

    @starts_uninterrupted
    def _release_if_caught_up(self) -> None:
        if not self._effects_ahead:
            held_signals.unpin()
            held_signals.release()

    def _enter(self, event: _Event) -> None:
        self._done.append(event)
        if self._effects_ahead:
            for binding in event.bindings.values():
                self._presence.rewind_to(binding)
        elif self.is_rewound:  # The replay has caught up.
            self._presence.undo()
        if event.is_opaque:
            self._last_opaque = event
            for array, contents in reversed(event.arrays.values()):
                _restore(array, contents)

    def _keep_final_contents(self) -> None:
        """Log each array's present contents at the opaque call that follows its last native use."""
        later: _Event | None = None
        seen: set[int] = set()
        for event in (x for x in reversed(self._done) if x.is_opaque):
            for key, (array, _) in event.arrays.items():
                if later is not None and key not in seen:
                    later.arrays[key] = array, array.copy()
            seen.update(event.arrays)
            later = event

    def _sync_kept_locals(self) -> None:
        """Copy this attempt's changes to local arrays into the earlier ones that Python holds."""
        for key, (earlier, array, last) in self._kept_locals.items():
            if array.tobytes() != last.tobytes():
                _restore(earlier, array)
                self._kept_locals[key] = earlier, array, array.copy()


def _rebased(result: Any, earlier: Any, array: Any) -> Any:
    """`result`, with the same view of `array` in place of any view of `earlier`."""
    if type(result) in (tuple, list):
        items = [_rebased(item, earlier, array) for item in result]
        return result if all(map(operator.is_, items, result)) else type(result)(items)
    if result is earlier:
        return array
    if type(result) is not np.ndarray or not np.may_share_memory(result, earlier):
        return result
    (low, high), (first, last) = map(np.lib.array_utils.byte_bounds, (result, earlier))
    is_alike = (array.shape, array.strides) == (earlier.shape, earlier.strides)
    if low < first or high > last or not is_alike:
        return result
    start, is_read_only = result.__array_interface__["data"]
    place = array.ctypes.data + start - earlier.ctypes.data, is_read_only
    interface = result.__array_interface__ | {"data": place, "strides": result.strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=array))


def _restore(array: Any, contents: Any) -> None:
    is_alike = array.flags.writeable and array.shape == contents.shape
    if is_alike and array.tobytes() != contents.tobytes():
        array[...] = contents
