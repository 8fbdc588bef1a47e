"""What happens when a driver exits: CPython is given the frames, to finish the call."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from tracejit.hidden_frames import Function, is_stand_in
from tracejit.ir.nodes import Node, under_views
from tracejit.ir.ops import Op
from tracejit.ir.python.expressions import computation, concrete
from tracejit.ir.python.interrupts import is_asynchronous
from tracejit.ir.python.source import Source
from tracejit.ir.support import MISS, Exit
from tracejit.ir.values import Value
from tracejit.reasons import INTEGER_OVERFLOW
from tracejit.runtime import held_signals, late_errors
from tracejit.runtime.regions.frames import run_frame
from tracejit.runtime.regions.watch import Regions
from tracejit.runtime.signals import Signal


class Abandoned(Exception):
    """Raised in a driver for its dispatcher to catch. The user's handlers do not see it.

    Under `try` or `with`, signals are still held, and the dispatcher has to release them.
    """


_PREPARING: set[CodeType] = set()


def prepares_call(function: Function) -> Function:
    """Mark a function of ours in which an exception means that a side effect has not begun."""
    _PREPARING.add(function.__code__)
    return function


class Handover:
    """An exit's request that CPython finish the call: by `finish`, or afresh if that is None."""

    def __init__(self, node: Node, finish: Callable[[], Any] | None, subject: Any) -> None:
        self.node, self.starts_afresh = node, finish is None
        self.finish: Any = finish
        #: What a failed guard found, as `(site, value)`, if it was testing a value's type.
        self.subject = subject
        #: The values of dead variables. CPython is not given them, but they must stay alive.
        self.held: list[Any] = []
        #: The cached trace that exited.
        self.entry: Any = None
        #: After a learning run: told, once the call is over, whether a region has run compiled.
        self.then: Callable[[bool], None] | None = None

    @property
    def why(self) -> str:
        return self.node.why or "a floating-point error"

    @property
    def is_overflow(self) -> bool:
        return self.node.why == INTEGER_OVERFLOW

    @property
    def place(self) -> str:
        where = self.node.where
        return where.place if where else "the start"


class Exits:
    """The `on_exit` of one driver. Under `try` or `with`, signals are held when it is called."""

    hold = staticmethod(held_signals.hold)

    def __init__(self, source: Source, regions: Regions) -> None:
        self._names, self._regions, self._entry = source.names, regions, source.entry
        self._has_handlers = self._entry.has_handlers
        self._held = {x for x in source.names if x.node is not None and x.node.holders}
        #: A loop may exit thousands of times, so the code that each exit runs is made only once.
        self._computation = functools.cache(computation)
        self._storing = functools.cache(lambda snapshot: computation(snapshot.stores))

    def __call__(self, event: Exit, variables: dict[str, Any]) -> Signal:
        will_release = isinstance(event.error, Abandoned)
        try:
            outcome = self._hand_over(event, variables)
            will_release = outcome is not MISS and not outcome.detail.starts_afresh
            return outcome
        finally:  # Cycles through the driver's frame would keep the user's arrays alive.
            event.error = event.__traceback__ = event.__context__ = None
            if not (will_release and self._has_handlers):
                held_signals.release()

    def given(self, event: Exit, values: dict[Value, Any]) -> Signal:
        """The same for a native driver, which has no variables."""
        return self(event, {self._names[x]: values[x] for x in values if x in self._names})

    def _hand_over(self, event: Exit, variables: dict[str, Any]) -> Signal:
        error, prelude = event.error, None
        if event.node is None or (variables.get("safepoint") and _came_before_call(event)):
            event, prelude = _at_safepoint(error, variables)
            variables = {}
        elif error is not None and _is_interruption(event, error):
            prelude = self._interruption(event.node, error)
        node, snapshot = event.node, event.node.snapshot
        if prelude is not None and node.op is not Op.POLL:
            node = _interrupted_at(node)
        finish: Callable[[], Any] | None
        if snapshot.resume is None:
            if prelude is None and node.op is Op.POLL:
                return MISS  # The call has changed nothing yet, and a new trace can take it.
            finish = None if prelude is None else functools.partial(list, prelude)
        else:
            recall = _Recall(event, self._names, variables, self._computation)
            values = [concrete(operand, recall) for operand in snapshot.operands]
            if snapshot.stores is not None:
                self._storing(snapshot)(recall)
            raised = error if node.effect else None
            if self._has_handlers:
                prelude = held_signals.then_release(prelude)
            finish = snapshot.resume(values, raised, prelude, self._runner(node), self._hooks)
        if finish is not None and self._has_handlers and not self._entry.is_loop:
            finish = functools.partial(held_signals.releasing, finish)
        subject = None
        if event.step is not None and event.step.subject is not None:
            site, value = event.step.subject
            subject = site, variables[self._names[value]]
        handover = Handover(node, finish, subject)
        if self._held and finish is not None:
            unread = self._held.difference(snapshot.operands)
            handover.held = [variables.get(self._names[x]) for x in unread]
        return Signal("HANDOVER", handover)

    def _interruption(self, node: Node, error: BaseException) -> Iterable[Any]:
        is_exact = node.op is Op.POLL or not self._has_handlers
        return _prelude(node, error, at_once=is_exact)

    def _runner(self, node: Node) -> Callable[..., Any]:
        """The function that runs each rebuilt frame, so that its loops can enter compiled code."""
        is_long = node.op is Op.CHECK and node.long_iterations
        depth = len(node.snapshot.resume.frames) - 1 if is_long else None
        return functools.partial(run_frame, self._regions, self._entry.is_loop, depth)

    def _hooks(self, code: CodeType) -> Any:
        return (watch := self._regions.watch(code)) and watch.hooks


def _came_before_call(event: Exit) -> bool:
    """Whether a signal stopped a side effect before it had begun.

    A driver calls through stubs (`frontend/effects/stubs.py`), and CPython looks for signals at
    the RESUME instruction with which each starts.
    """
    if event.error is None or not event.node.effect:
        return False
    entry = event.error.__traceback__
    while entry is not None and is_stand_in(code := entry.tb_frame.f_code):
        if dis.opname[code.co_code[entry.tb_lasti]] == "RESUME":
            return True
        entry = entry.tb_next
    return entry is not None and entry.tb_frame.f_code in _PREPARING


def _is_interruption(event: Exit, error: BaseException) -> bool:
    """Whether a signal handler raised `error`, outside any call with side effects.

    An error inside such a call counts as the call's own. In a kernel, only a handler can raise.
    """
    if event.node.effect:
        return False
    return event.kernel is not None or is_asynchronous(error)


def _prelude(node: Node, error: BaseException, at_once: bool) -> Iterable[Any]:
    is_immediate = at_once or node.snapshot.resume is None
    return (late_errors.at_once if is_immediate else late_errors.as_a_signal)(error)


def _interrupted_at(node: Node) -> Node:
    """A poll in place of `node`, whose own test has not failed and must not cause a retrace."""
    poll = Node(Op.POLL, why="it was interrupted", expected=True)
    poll.where, poll.snapshot = node.where, node.snapshot
    return poll


def _at_safepoint(error: Any, variables: dict[str, Any]) -> tuple[Exit, Iterable[Any] | None]:
    """The exit for an exception that no node expected, and the prelude that raises it, if any.

    If nothing has changed since the safepoint, CPython can go on from there. If the error is the
    program's own, CPython then meets it again. With no error, a kernel has declined to start.
    """
    if variables["safepoint"] is None or isinstance(error, Abandoned):
        raise error
    node, *values = variables["safepoint"]
    pairs = zip(under_views(node.snapshot.values()), values, strict=True)
    event = Exit(node, {value: lambda _, found=found: found for value, found in pairs})
    if error is not None and (variables["has_changed"] or is_asynchronous(error)):
        return event, _prelude(node, error, at_once=variables["has_changed"])
    return event, None


class _Recall:
    """Values at an exit. What was fused away is computed again, from unchanged memory."""

    def __init__(
        self,
        event: Exit,
        names: dict[Value, str],
        variables: dict[str, Any],
        computation: Callable[[Node], Any],
    ) -> None:
        self._computation = computation
        self._exported, self._names, self._variables = event.values, names, variables
        #: The driver's copies of what the exiting kernel defines are from an earlier iteration.
        self._stale = set[Value]()
        if kernel := event.kernel:
            made = {x for node in kernel.body for x in node.results}
            self._stale = made.difference(kernel.recalls())
        self._known: dict[Value, Any] = {}

    def __call__(self, value: Value) -> Any:
        if value not in self._known:
            if value in self._exported:
                found = self._exported[value](self)
            elif self._names.get(value) in self._variables and value not in self._stale:
                found = self._variables[self._names[value]]
            else:
                found = self._computation(value.node)(self)
            self._known[value] = found
        return self._known[value]
