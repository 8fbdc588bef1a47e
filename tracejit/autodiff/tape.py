"""`GradientTape`, in plain Python and under the tracer."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

from tracejit.autodiff import recorded, tracing, trees
from tracejit.autodiff.context import context
from tracejit.autodiff.differentiate import run_gradient, trace_gradient
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.inlined import inlined
from tracejit.autodiff.recorded import Recorded, Watched
from tracejit.autodiff.recording import Entry, Log, Step, is_recording, only, open_logs
from tracejit.declarations import declare
from tracejit.frontend.effects import opaque
from tracejit.frontend.guards import outside
from tracejit.frontend.model.examples import Instance
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Fields, Site, Sym, reachable
from tracejit.ir.nodes import Node, Snapshot, root_of
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.values import Object, Value, is_array, next_serial
from tracejit.reasons import Note, Reason, Unsupported
from tracejit.runtime.eager import eager


class GradientTape:
    """Records what a `with` block computes from Variables and watched arrays."""

    __module__ = "tracejit"

    def __init__(self) -> None:
        self._log = Log()
        self._scope: contextlib.ExitStack | None = None

    def __getattr__(self, name: str) -> Any:
        if name in ("_log", "_scope"):  # The tracer rebuilt it, without what it had seen.
            raise GradientError("a tape cannot be used after the jitted call that made it.")
        raise AttributeError(f"'GradientTape' object has no attribute {name!r}")

    def __enter__(self) -> GradientTape:
        if self._scope is not None:
            raise RuntimeError("this tape is already open")
        self._log.latest.clear()
        self._scope = contextlib.ExitStack()
        self._scope.enter_context(only((*open_logs.get(), self._log)))
        self._scope.enter_context(eager())  # Compiled code would hide its steps.
        return self

    def __exit__(self, *_: object) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.close()

    def watch(self, value: Any) -> Any:
        """A copy of an array, a float or a container of them, whose uses are recorded."""
        if self._scope is None:
            raise GradientError("watch needs an open tape. Call it inside the with block.")
        return trees.mapped(value, self._watch)

    def _watch(self, leaf: Any) -> Any:
        if leaf is None:
            return None
        _need_real(leaf, "a value to differentiate by")
        if isinstance(leaf, Watched):
            return leaf
        copy = recorded.dispatch(_copy, (leaf,), {})
        copy = copy if type(copy) is Recorded else Recorded(Entry(copy))
        self._log.known.add(copy._entry)
        return copy

    def gradient(self, target: Any, sources: Any) -> Any:
        """The gradient of a scalar by each source, in containers like those of `sources`."""
        entries = trees.mapped(sources, self._source)
        _need_real(target, "the value to differentiate")
        if np.shape(recorded.value_of(target)):
            raise GradientError(
                f"the value to differentiate must be a scalar, but it has shape {target.shape}. "
                "Reduce it first, for instance with .sum()."
            )
        end = self._log.latest.get(target) if isinstance(target, Watched) else None
        end = target._entry if type(target) is Recorded else end
        if end not in self._log.known:
            raise GradientError(
                "the value was not computed from a Variable or a watched array while the "
                "tape was open."
            )
        return self._gradient(end, entries)

    def _gradient(self, end: Entry, entries: Any) -> Any:
        needed = set(trees.leaves(entries))
        steps = list(self._log.steps)
        for step in steps:
            if not needed.isdisjoint(x for x in trees.leaves(step.call) if type(x) is Entry):
                needed.update(filter(None, step.outputs))
        sums: dict[Entry | None, Any] = {end: np.result_type(end.value).type(1)}
        outer = tuple(log for log in open_logs.get() if log is not self._log)
        with only(outer), np.errstate(all="ignore"):  # The forward steps have given their warnings.
            for step in reversed(steps):
                if any(output in sums for output in step.outputs):
                    _step_back(step, needed, sums)
            return trees.mapped(entries, lambda entry: _delivered(entry, sums))

    def _source(self, leaf: Any) -> Entry | None:
        if leaf is None:
            return None
        _need_real(leaf, "a value to differentiate by")
        if isinstance(leaf, Watched):
            if leaf not in self._log.first:
                raise GradientError(tracing.NEVER_READ)
            return self._log.first[leaf]
        if type(leaf) is not Recorded or leaf._start not in self._log.known:
            raise GradientError(
                "a source was not watched. Write x = tape.watch(x) inside the with block, and "
                "use that x both to compute and as the source."
            )
        return leaf._start


def _need_real(leaf: Any, role: str) -> None:
    value = recorded.value_of(leaf)
    if not isinstance(value, np.ndarray | np.number | np.bool_ | int | float | complex):
        raise tracing.not_a_number(role, type(value))
    if np.result_type(value).kind != "f":
        raise tracing.not_real(role, np.result_type(value))


@inlined
def _copy(value: Any) -> Any:
    return value.copy(order="K") if isinstance(value, np.ndarray) else value


@inlined
def _weighted(call: Any, function: Any, weights: tuple[Any, ...]) -> Any:
    """A scalar whose gradient carries `weights` back through one call."""
    result = function(*call[0], **call[1])
    total = 0.0
    for output, weight in zip(_flattened(result), weights):  # noqa: B905
        if weight is not None:
            total = total + np.sum(output * weight)
    return total


def _flattened(tree: Any) -> tuple[Any, ...]:
    return tuple(trees.leaves(tree))


def _pull_back(call: Any, function: Any, weights: Any, chosen: tuple[bool, ...]) -> Any:
    return run_gradient(_weighted, (call, function, weights), {}, 0, False, chosen)[1]


def _step_back(step: Step, needed: set[Entry | None], sums: dict[Entry | None, Any]) -> None:
    inputs = trees.leaves(step.call)
    chosen = tuple(type(x) is Entry and x in needed for x in inputs)
    if not any(chosen):
        return
    call = trees.mapped(step.call, lambda x: Recorded(x) if type(x) is Entry else x)
    weights = tuple(sums.get(output) for output in step.outputs)
    try:
        gradients = recorded.dispatch(_pull_back, (call, step.function, weights, chosen), {})
    except GradientError as error:
        raise GradientError(error.cause, step.where) from None
    for entry, gradient in zip(inputs, trees.leaves(gradients), strict=True):
        if gradient is not None:
            sums[entry] = sums[entry] + gradient if entry in sums else gradient


def _delivered(entry: Entry | None, sums: dict[Entry | None, Any]) -> Any:
    if entry is None:
        return None
    gradient = sums.get(entry, np.zeros_like(entry.value))
    if type(gradient) is Recorded:
        return gradient
    return (
        np.array(gradient) if isinstance(entry.value, np.ndarray) else type(entry.value)(gradient)
    )


def _trace_flattened(t: Tracer, tree: Sym) -> Sym:
    return tuple(trees.traced_leaves(t, tree))


def _trace_pull_back(t: Tracer, call: Sym, function: Sym, weights: Sym, chosen: Sym) -> Sym:
    return trace_gradient(t, _weighted, (call, function, weights), {}, 0, False, chosen)[1]


# Under the tracer a tape is only a mark in the trace. CPython cannot resume with such a
# tape, so every exit has to go back to before it was made. If a side effect rules that
# out, or anything else is amiss, the function is traced again with a real tape.


@dataclass
class _Mark:
    site: Site
    body: list[Node]
    snapshot: Snapshot | None
    start: int = 0
    end: int = 0
    #: When it first gave a gradient.
    asked: int = 0
    watched: set[Value] = field(default_factory=set)

    def give_up(self, t: Tracer) -> Restart:
        t.memory.real.add(self.site)
        return Restart()


def _trace_new(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
    if t.site in t.memory.real or t.memory.handovers or t.snapshot is None or args or kwargs:
        note = Note(Reason.CONSTRUCT, "a tape that has side effects or Python code in it", t.where)
        return opaque.graph_break(t, note, GradientTape, args, kwargs, Instance(GradientTape))
    t.call(is_recording)
    tapes = context(t).tapes
    tape = _hollow(t, tapes) if t.loop_depth else t.new(GradientTape, Fields((), ()))
    tapes[tape] = _Mark(t.site, t.body, t.snapshot)
    return tape


def _hollow(t: Tracer, tapes: dict[Sym, _Mark]) -> Value:
    """One stand-in for every iteration, since `with` keeps its variable alive round a loop."""
    for tape, mark in tapes.items():
        if type(tape) is Value and mark.site == t.site:
            return tape
    tape = outside.step(t.entry, py.CallMethod("__new__"), object, GradientTape)
    tape.type = Object(GradientTape)
    return tape


def _traced_method(method: Any, action: Any) -> None:
    def trace(t: Tracer, tape: Sym, /, *args: Sym, **kwargs: Sym) -> Sym:
        mark = context(t).tapes.get(tape)
        if mark is None:
            note = Note(Reason.OPAQUE_CALL, f"tape.{method.__name__}", t.where)
            return opaque.graph_break(t, note, method, [tape, *args], kwargs)
        is_nested = mark.body is not t.body and action is not _trace_exit
        if is_nested or mark.snapshot is not t.snapshot:
            raise mark.give_up(t)
        try:
            return action(t, tape, mark, *args, **kwargs)
        except (Unsupported, TypeError) as error:
            if isinstance(error, GradientError) and not t.has_plain_function:
                raise
            raise mark.give_up(t) from None

    declare(method, call=trace)


def _uses_an_earlier_view(t: Tracer) -> bool:
    """Whether the block names a view of a Variable, which to a tape in Python is a constant."""
    frame, buffers = t.frame, {array for _, array in context(t).reads}
    rest = frame.flow.instructions[frame.index :]
    names = {at.arg for at in rest if at.protected and type(at.arg) is str}
    named = [frame.locals.get(name) for name in names & frame.flow.live(frame.index)]
    return any(is_array(x) and root_of(x) in buffers for x in reachable(named, t.heap))


def _trace_enter(t: Tracer, tape: Sym, mark: _Mark) -> Sym:
    if mark.start or _uses_an_earlier_view(t):
        raise mark.give_up(t)
    mark.start = next_serial()
    t.loop_depth += 1  # Inside loops, linear algebra is lowered to nodes that have rules.
    return tape


def _trace_exit(t: Tracer, _tape: Sym, mark: _Mark, *_: Sym) -> None:
    t.loop_depth -= not mark.end
    mark.end = next_serial()


def _trace_watch(t: Tracer, tape: Sym, mark: _Mark, value: Sym) -> Sym:
    if mark.end or not mark.start:
        raise mark.give_up(t)
    watched = trees.traced_map(t, value, lambda leaf: tracing.watch(t, leaf))
    mark.watched.update(trees.traced_leaves(t, watched))
    return watched


def _trace_gradient(t: Tracer, tape: Sym, mark: _Mark, target: Sym, sources: Sym) -> Sym:
    leaves, target = trees.traced_leaves(t, sources), tracing.as_number(t, target)
    for leaf in leaves:
        if tracing.is_variable(leaf):
            tracing.watch(t, leaf)
        elif leaf is not None and (type(leaf) is not Value or leaf not in mark.watched):
            raise mark.give_up(t)
    if type(target) is not Value or not mark.start < target.serial < (mark.end or next_serial()):
        raise mark.give_up(t)
    first = next((k for k, node in enumerate(t.body) if node.serial > mark.start), 0)
    if 0 < mark.asked < target.serial:  # To a tape in Python, its own gradients are constants.
        raise mark.give_up(t)
    mark.asked = mark.asked or next_serial()
    found = iter(tracing.gradients(t, t.body[first:], target, leaves, connected=True))
    return trees.traced_map(t, sources, lambda _: next(found))


declare(_flattened, call=_trace_flattened)
declare(_pull_back, call=_trace_pull_back)
declare(GradientTape, call=_trace_new, is_imitated=True)
_traced_method(GradientTape.__enter__, _trace_enter)
_traced_method(GradientTape.__exit__, _trace_exit)
_traced_method(GradientTape.watch, _trace_watch)
_traced_method(GradientTape.gradient, _trace_gradient)
