"""A trace as a Python function, with its way back to CPython."""

from __future__ import annotations

import functools
import itertools
import linecache
import weakref
from collections.abc import Callable
from typing import Any

from tracejit.ir.expressions import compute, concrete
from tracejit.ir.names import printable
from tracejit.ir.nodes import Node, Op, Trace
from tracejit.ir.source import Source
from tracejit.ir.support import Exit
from tracejit.ir.values import Object, Value, values_in
from tracejit.passes.twins import packed_results
from tracejit.runtime.posing import pose
from tracejit.runtime.signals import Run, Signal
from tracejit.runtime.tracebacks import DRIVER_FILE

#: Told what turned up at a site where tracing could not tell.
Observer = Callable[[Any, Any], None]

#: So many values of each class are observed at each site.
_SAMPLES = 64
_listing_number = itertools.count(1).__next__


class Handover:
    """CPython is to finish the call."""

    def __init__(self, node: Node, finish: Callable[[], Any] | None, subject: Any) -> None:
        self.node, self.starts_afresh = node, finish is None
        self.finish: Any = finish
        #: What a failed guard found, as `(site, value)`, if it was testing a value's type.
        self.subject = subject
        #: What variables hold that CPython will not be given, since they are not read again.
        self.held: list[Any] = []
        #: The cached trace that it came from.
        self.entry: Any = None

    @property
    def why(self) -> str:
        return str(self.node.attrs.get("why", "a floating-point error, or a lack of memory"))

    @property
    def place(self) -> str:
        where = self.node.where
        return where.place if where else "the start"


def _hand_over(
    names: dict[Value, str], held: set[Value], event: Exit, variables: dict[str, Any]
) -> Signal:
    # The driver's copies of what the exiting kernel defines are from an earlier iteration.
    stale = set[Value]()
    if kernel := event.kernel:
        stale = {x for node in kernel.body for x in node.results}.difference(kernel.recalls())
    recall = _Recall(event, names, variables, stale)
    snapshot, finish, subject = event.node.snapshot, None, None
    if snapshot.resume is not None:
        values = [concrete(operand, recall) for operand in snapshot.operands]
        is_raised = event.node.attrs.get("effect") or "unwinds" in event.node.attrs
        finish = snapshot.resume(values, event.error if is_raised else None)
    if event.step is not None and "subject" in event.step.attrs:
        site, value = event.step.attrs["subject"]
        subject = site, variables[names[value]]
    # Cycles through the driver's frame would keep the user's arrays alive.
    event.error = event.__traceback__ = event.__context__ = None
    handover = Handover(event.node, finish, subject)
    if held and finish is not None:
        handover.held = [variables.get(names[x]) for x in held.difference(snapshot.operands)]
    return Signal("HANDOVER", handover)


class _Recall:
    """Values at an exit. What was fused away is computed again, from unchanged memory."""

    def __init__(
        self, event: Exit, names: dict[Value, str], variables: dict[str, Any], stale: set[Value]
    ) -> None:
        self._exported, self._names = event.values, names
        self._variables, self._stale = variables, stale
        self._known: dict[Value, Any] = {}

    def __call__(self, value: Value) -> Any:
        if value not in self._known:
            if value in self._exported:
                found = self._exported[value](self)
            elif self._names.get(value) in self._variables and value not in self._stale:
                found = self._variables[self._names[value]]
            else:
                found = compute(value.node, self)
            self._known[value] = found
        return self._known[value]


def define(source: Source, names: dict[str, Any], filename: str = DRIVER_FILE) -> Any:
    namespace = source.namespace
    held = {x for x in source.names if x.node is not None and x.node.attrs.get("holders")}
    namespace.update({"on_exit": functools.partial(_hand_over, source.names, held)} | names)
    exec(compile(source.text, filename, "exec"), namespace)
    run = namespace.pop("run")
    pose(run, source.origins, keeps_source=filename != DRIVER_FILE)
    return run


def guard_of(trace: Trace, then: str, names: dict[str, Any]) -> Run:
    """A function that tests the entry guard, and `then` runs some lines that return."""
    only = Trace(trace.name, trace.parameters, trace.body[:1])
    run: Run = define(Source(only, prologue=then), names | {"observe": lambda *_: None})
    return run


def _sampling(observe: Observer) -> Observer:
    """Learning takes microseconds, which a long loop cannot spend on each turn.

    A guard of the next trace catches whatever the samples miss.
    """
    counts: dict[tuple[int, int], int] = {}

    def sample(site: Any, value: Any) -> None:
        if (count := counts.get(key := (id(site), id(type(value))), 0)) < _SAMPLES:
            counts[key] = count + 1
            observe(site, value)

    return sample


def driver_of(
    trace: Trace, prologue: str, names: dict[str, Any], observe: Observer, array_test: Any
) -> Run:
    source = Source(trace, prologue=prologue, array_test=array_test)
    run: Run = define(source, names | {"observe": _sampling(observe)})
    return run


def interpreter_of(trace: Trace, prologue: str, names: dict[str, Any], observe: Observer) -> Run:
    """Like a driver, but readable, and with source that a debugger can list."""
    source = Source(trace, readable=True, prologue=prologue)
    filename = f"<tracejit {printable(trace.name)} {_listing_number()}>"
    run: Run = define(source, names | {"observe": _sampling(observe)}, filename)
    # With no modification time, `linecache.checkcache` leaves the entry alone.
    linecache.cache[filename] = len(source.text), None, source.text.splitlines(True), filename
    weakref.finalize(run, linecache.cache.pop, filename, None)
    return run


def evaluated(kernel: Node) -> Callable[..., Any]:
    """A stand-in for a kernel that runs its nodes in NumPy."""
    inputs = [value for operand in kernel.inputs for value in values_in(operand)]
    parameters = Value(Object(tuple)), Value(Object(dict))
    entry, unpack = Node(Op.GUARD), Node(Op.PYTHON, parameters[:1], "{}", unpack=True)
    unpack.results, entry.body = inputs, [unpack] if inputs else []
    pack = packed_results(kernel)
    ending = Node(Op.RETURN, [pack.define(Object())])
    source = Source(Trace("kernel", parameters, [entry, *kernel.body, pack, ending]))

    kept = set(kernel.recalls())

    def on_exit(event: Exit, variables: dict[str, Any]) -> None:
        values = {
            value: lambda _, found=variables[name]: found
            for value, name in source.names.items()
            if name in variables and value not in kept
        }
        raise Exit(event.node, values, kernel=kernel)

    run = define(source, {"on_exit": on_exit})
    return lambda *args: run(args, {})
