"""Learning the types that tracing could not tell, without compiling anything.

    u = scipy.ndimage.laplace(u)      # An array, but only a run can show that.

Such a trace first runs in the evaluator, op by op in NumPy, which reports each of those values.
The next trace knows their types, and is the one that is compiled. The evaluator is no faster than
CPython, so it exits once it has seen a loop's iteration, or has used up its fuel.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tracejit import origins, tuning
from tracejit.ir.arraylikes.kinds import kind_of
from tracejit.ir.nodes import Node, Trace, poll_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import estimate
from tracejit.ir.python.interrupts import runs_alone
from tracejit.ir.values import is_array
from tracejit.ops.facts import require
from tracejit.reasons import Note, Reason
from tracejit.report.places import name_at, without_literals
from tracejit.runtime.regions import thresholds
from tracejit.runtime.signals import MISS, Run

if TYPE_CHECKING:
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.tracing import Tracing


def unknown_sites(trace: Trace) -> set[Any]:
    """The sites whose types a trace needs. Where it has loops, only those that they depend on."""
    loops = [node for node in walk(trace.body) if node.op is Op.LOOP]
    observing = [node for node in walk(trace.body) if node.observe is not None]
    inside = set(walk(loops)) if observing else set()
    read = {value for node in inside for value in node.reads()}
    return {x.observe for x in observing if not loops or x in inside or x.result in read}


def _own_nodes(body: Sequence[Node]) -> Iterator[Node]:
    for node in body:
        yield node
        yield from () if node.op is Op.LOOP else _own_nodes(node.body)


class Fuel:
    """The work that one learning run may do in its loops."""

    def __init__(self, work: int, looks_ahead: bool, given: Sequence[Any]) -> None:
        """With `looks_ahead`, a loop that would use it all up is not even begun."""
        self._left, self._looks_ahead = work, looks_ahead
        #: The largest array seen, which an operation on an unknown value is taken to work on.
        self._largest = 0
        self._has_iterated = False
        self._runs_alone = functools.cache(runs_alone)
        self.has_run_out = False
        for value in given:
            self.see(value)

    def see(self, value: Any) -> None:
        if type(value) is np.ndarray:
            self._largest = max(self._largest, value.size)

    def _burn(self, known: int, unknowns: int, trips: int) -> bool:
        work = known + unknowns * tuning.NUMPY_ELEMENT * self._largest
        self.has_run_out |= (
            work * (trips if self._looks_ahead else 0) > self._left or self._left < 0
        )
        self._left -= work
        return not self.has_run_out

    def _can_put_stores_off(self) -> bool:
        """The evaluator is Python, so a handler or a thread could find a loop's stores unmade."""
        self.has_run_out |= not self._runs_alone()
        return not self.has_run_out

    def _is_first_iteration(self) -> bool:
        is_first, self._has_iterated = not self._has_iterated, True
        return is_first

    @contextlib.contextmanager
    def metering(self, trace: Trace) -> Iterator[None]:
        """Within this block, each loop has a guard that exits when the run has gone far enough."""
        loops = [x for x in walk(trace.body) if x.op is Op.LOOP]
        added: list[tuple[Node, Node]] = []
        for loop in loops:
            if (poll := poll_of(loop)) is None or poll.snapshot is None:
                continue
            guard = Node(Op.GUARD, why="it has run for long enough to show its types", pauses=True)
            guard.snapshot, guard.where = poll.snapshot, poll.where
            if loop.slots:
                require(guard, py.CALL, self._can_put_stores_off)
            if trace.body[0].is_loop and loop is loops[0]:
                require(guard, py.CALL, self._is_first_iteration)
            else:
                nodes = list(_own_nodes(loop.body))
                known = sum(map(_work_of, nodes))
                unknowns = sum(node.observe is not None for node in nodes)
                trips = 1 if loop.trip_count is None else loop.trip_count
                require(guard, py.CALL, self._burn, known, unknowns, trips)
            loop.body.insert(loop.body.index(poll) + 1, guard)
            added.append((loop, guard))
        try:
            yield
        finally:
            for loop, guard in added:
                loop.body.remove(guard)


class LearningRun:
    """One call of a trace in the evaluator."""

    def __init__(
        self, tracing: Tracing, entry: CachedTrace, is_region: bool, given: Sequence[Any]
    ) -> None:
        self._tracing, self._entry, self._is_region = tracing, entry, is_region
        # A whole function goes on watched once its fuel is out. A region has nowhere else to go.
        work = (
            thresholds.LONG * thresholds.GROWTH**tracing.learning_runs
            if is_region
            else thresholds.HOT
        )
        self._fuel = Fuel(work * tuning.NANOSECOND, not is_region, given)
        self._has_learnt = False

    def evaluator(self) -> Run:
        self._tracing.learning_runs += 1
        try:
            return self._entry.begin_learning(self._observe, self._fuel)
        except Exception as error:
            self._entry.fall_back(self._tracing.fault(error))
            return lambda args, kwargs: MISS

    def _observe(self, site: Any, value: Any) -> None:
        self._fuel.see(value)
        is_news = self._tracing.profile.learn(site, value)
        # An object of another package, unless it is an array-like, is as opaque to the next trace.
        package = origins.package_of(origins.file_of_module(type(value).__module__))
        is_open = package in (origins.USER, origins.PLATFORM) or kind_of(type(value)) is not None
        self._has_learnt |= is_news and is_open

    def conclude(self, has_entered_region: bool) -> bool:
        """Act on how the run went. True if the trace is to be replaced."""
        entry = self._entry
        if not self._is_region and (self._fuel.has_run_out or has_entered_region):
            self._tracing.learning_runs -= 1
            first = next(x for x in walk(entry.trace.body) if x.observe is not None)
            name = without_literals(name_at(first.where, "a call"))
            entry.fall_back(Note(Reason.LATE_TYPE, name, first.where, is_fallback=True))
            return False
        if not self._fuel.has_run_out:
            self._tracing.tried_sites |= unknown_sites(entry.trace)
        return self._has_learnt


def _work_of(node: Node) -> int:
    sizes = [estimate(x.type.size) for x in (*node.inputs, *node.results) if is_array(x)]
    if not sizes or node.op.accesses_element or node.op.is_view or node.op.is_control_flow:
        return tuning.PYTHON_STEP + tuning.NUMPY_CALL * (node.observe is not None)
    return tuning.NUMPY_CALL + tuning.NUMPY_ELEMENT * max(sizes)
