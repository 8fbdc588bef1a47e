"""When a jitted function's whole calls are offered to the object compiler.

| A call is offered... | if...                                                                   |
| before it is traced  | a program serves its like, or it has no long array, and recurs or has   |
|                      | many objects                                                            |
| in place of a trace  | that leaves a recursion or long loops to Python, or keeps overflowing,  |
|                      | or only calls tiny kernels from its loops, or `strict` would refuse it  |
| when it falls back   | objects are to blame and an argument is large, or CPython has done      |
|                      | enough work for the function                                            |

A trace that gives way is dropped. If the program is given up later, the call is traced again.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tracejit import origins, tuning
from tracejit.reasons import Note, Reason, Unavailable
from tracejit.runtime import policy
from tracejit.runtime.eager import flag_from_environment
from tracejit.runtime.object_tier import choice
from tracejit.runtime.regions import thresholds
from tracejit.runtime.signals import Arguments, Keywords, Signal
from tracejit.runtime.states import TraceState
from tracejit.runtime.trace_cache import TraceCache

if TYPE_CHECKING:
    from tracejit.ir.nodes import Trace
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.object_tier.calls import ObjectCalls
    from tracejit.runtime.object_tier.target import Objection
    from tracejit.runtime.options import Options

#: A call that falls back for one of these runs wholly in Python.
ALL_IN_PYTHON = (
    Reason.COUNTS_REFERENCES, Reason.NO_BYTECODE, Reason.GENERATOR, Reason.PYTHON_VERSION,
    Reason.REPLACED_BUILTIN, Reason.RAISES, Reason.ERROR_STATE, Reason.NO_MEMORY,
    Reason.NO_EXECUTABLE_MEMORY, Reason.SELF_TEST,
)  # fmt: skip


#: What keeps a loop out of a kernel, and may not keep it out of the object compiler's code. With
#: any other cause, the loops are first traced one by one.
ABOUT_OBJECTS = (
    Reason.FIELD, Reason.FIELD_OF_MANY, Reason.OUTER_VARIABLE, Reason.SEQUENCE, Reason.TEXT,
    Reason.KEYED_CONTAINER, Reason.APPENDS_OBJECT, Reason.NEW_OBJECT, Reason.CARRIES_OBJECT,
    Reason.LONG_INTEGER, Reason.READ_AGAIN, Reason.LIST_ARGUMENT, Reason.LAZY_GENERATOR,
    Reason.RECURSION, Reason.OPAQUE_OPERATION, Reason.MANY_TYPES, Reason.UNSTABLE_LOOP,
)  # fmt: skip


def blames_objects(notes: Iterable[Note]) -> bool:
    return any((note.because or note).reason in ABOUT_OBJECTS for note in notes)


def stays_in_python(notes: Sequence[Note]) -> bool:
    return any(note.is_fallback and note.reason in ALL_IN_PYTHON for note in notes)


def plainly_suits(target: Any, options: Options, args: Arguments, kwargs: Keywords) -> bool:
    """Whether the tracer need not be tried first."""
    values = [*args, *kwargs.values()]
    if not policy.is_automatic(options) or (function := origins.function_behind(target)) is None:
        return False
    named = choice.globals_named(function.__code__, function.__globals__)
    return choice.holds_objects([*values, *named], or_none=_calls_itself(function))


def _calls_itself(function: FunctionType) -> bool:
    """Whether it names a global that is itself, or its jitted function."""
    named = choice.globals_named(function.__code__, function.__globals__)
    functions = (x for x in named if type(x) is FunctionType)
    return any(function in (x, vars(x).get("__wrapped__")) for x in functions)


def _is_recursion(note: Note) -> bool:
    is_limit = note.reason is Reason.LIMIT and "recurs" in note.detail
    return is_limit or note.reason is Reason.RECURSION


def has_large_argument(args: Arguments, kwargs: Keywords) -> bool:
    return any(map(choice.is_large, (*args, *kwargs.values())))


def trace_suits(
    trace: Trace, notes: Sequence[Note], options: Options, is_optimised: bool, is_large: bool
) -> bool:
    """Whether the object compiler may do better than a trace, before or after the passes."""
    from tracejit.analysis.costs import works_on_arrays
    from tracejit.ir.kernels import driver_nodes
    from tracejit.ir.nodes import walk
    from tracejit.ir.ops import Op

    if stays_in_python(notes):
        return False
    nodes = list(walk(trace.body))
    if any(map(_is_recursion, notes)):
        if any(note.is_fallback for note in notes):
            return True
        is_scalar = (x.op.accesses_element or x.op.is_view or not works_on_arrays(x) for x in nodes)
        own = (
            x.reason is Reason.RECURSION and x.detail == trace.name.split(".")[-1] for x in notes
        )
        if options.strict or not any(map(works_on_arrays, nodes)) or (any(own) and all(is_scalar)):
            return True
    if options.strict and notes:
        return any(x.is_fallback for x in notes) or any(x.op is Op.LOOP for x in nodes)
    # With default options such a trace falls back, and the call is offered once it is hot.
    if not is_optimised or policy.is_automatic(options):
        return False
    if not any(node.op is Op.LOOP for node in driver_nodes(trace.body)):
        return False
    from tracejit.passes.gain import losing_loop  # A warm process seldom needs these.
    from tracejit.report import causes

    loop = losing_loop(trace.body)
    if loop is None or (loop.trip_count is None and not is_large):  # Its length is only a guess.
        return False
    return blames_objects([*notes, *filter(None, [causes.main_cause(trace, loop)])])


def objection_for(options: Options, notes: Sequence[Note]) -> Objection | None:
    from tracejit.runtime.object_tier import verdict

    return functools.partial(verdict.strict_objection, notes) if options.strict else None


class ObjectOffers(TraceCache):
    """Each `_offer` method says whether a program is ready for the call, to run `_by_objects`."""

    _object_calls: ObjectCalls | None = None

    @property
    def may_use_objects(self) -> bool:
        is_plain = self.options.has_plain_function and not self.counts_references
        return is_plain and not self.is_region and not flag_from_environment("TRACEJIT_INTERPRET")

    @property
    def object_calls(self) -> ObjectCalls:
        if (calls := self._object_calls) is None:
            from tracejit.runtime.object_tier.calls import ObjectCalls

            self.tracing  # noqa: B018 It first makes sure of the memory for importing a compiler.
            tier, count = self.regions.object_tier, self._counts.object_calls.increment
            assert tier is not None
            calls = self._object_calls = ObjectCalls(self.target, self.regions, tier, count)
        return calls

    def has_object_program(self, args: Arguments, kwargs: Keywords) -> bool:
        has_tier = self._regions is not None and self._regions.used_object_tier is not None
        return has_tier and self.object_calls.serves(args, kwargs)

    def _offer_first(self, args: Arguments, kwargs: Keywords) -> bool:
        if not self.may_use_objects:
            return False
        if self.has_object_program(args, kwargs):
            return self._offer(None, args, kwargs)
        # Only the first miss is looked into, since that takes longer than a short call.
        if self.traces or not plainly_suits(self.target, self.options, args, kwargs):
            return False
        is_ready = has_large_argument(args, kwargs) or self._has_long_loops()
        if is_ready := is_ready and self._offer(None, args, kwargs):
            self._counts.add(misses=1)
        return is_ready

    def _has_long_loops(self) -> bool:
        """Whether it has a recursion, or a loop in a loop, which any call may spend long in."""
        from tracejit.frontend import bytecode
        from tracejit.frontend.bytecode import cfg

        function = origins.function_behind(self.target)
        if function is None or not bytecode.SUPPORTED:
            return False
        if _calls_itself(function):
            return True
        blocks = cfg.analyse(bytecode.original(function.__code__)).blocks
        headers = [block for block in blocks if block.is_loop_header]
        return any(x is not y and x in y.loop for x in headers for y in headers)

    def _offer_trace(
        self, entry: CachedTrace, args: Arguments, kwargs: Keywords, is_asked: bool = False
    ) -> bool:
        """With `is_asked`, the user has asked for a compile, so a fallback need not be hot."""
        if not self.may_use_objects or entry not in self.traces:
            return False
        if is_asked and entry.fallback and blames_objects(entry.notes):
            return self._offer(entry, args, kwargs)
        if not entry.may_give_way or entry.counts.cold.total() < (self.options.hot or 0):
            return False
        is_optimised = entry.program is not None
        entry.may_give_way = entry.state is TraceState.COLD
        suits = entry.keeps_overflowing or trace_suits(
            entry.trace, entry.notes, self.options, is_optimised, has_large_argument(args, kwargs)
        )
        if suits:
            return self._offer(entry, args, kwargs)
        from tracejit.passes.gain import has_counted_loop, is_bound_by_python

        body = entry.trace.body
        if not is_optimised or self.options.strict or not is_bound_by_python(body):
            return False
        if not (has_counted_loop(body) or has_large_argument(args, kwargs)):
            return False  # That the call is long is only a guess.
        from tracejit.runtime.object_tier import verdict

        return self._offer(entry, args, kwargs, verdict.objection_beside_kernels)

    def _offer_region(self, entry: CachedTrace) -> None:
        """A region's spot decides which compiler has it, and so is only told."""
        from tracejit.passes.gain import is_bound_by_python

        least = thresholds.PYTHON_BOUND * tuning.NANOSECOND
        if self.is_region and entry.has_kernels and is_bound_by_python(entry.trace.body, least):
            from tracejit.runtime.object_tier import verdict

            self.give_way(verdict.objection_beside_kernels)

    def _offer_fallback(self, entry: CachedTrace | None, args: Arguments, kwargs: Keywords) -> bool:
        if not self.may_use_objects or not policy.may_decline(self.options):
            return False
        if entry is not None and stays_in_python(entry.notes):
            return False
        return self._is_hot(entry, args, kwargs) and self._offer(entry, args, kwargs)

    def _is_hot(self, entry: CachedTrace | None, args: Arguments, kwargs: Keywords) -> bool:
        from tracejit.runtime.regions.spots import SpotState  # Eager mode does without it.

        regions = self.regions
        if self.has_object_program(args, kwargs):
            return True
        notes = entry.notes if entry else []
        if not choice.holds_objects([*args, *kwargs.values()], or_none=True):
            # A loop's own trace takes a list of numbers that the whole call's could not.
            notes = [x for x in notes if (x.because or x).reason is not Reason.SEQUENCE]
        is_to_blame = blames_objects(notes)
        if is_to_blame and self.options.hot is not None:
            return regions.calls >= self.options.hot
        if any(spot.leads_to_arrays and spot.state is SpotState.REFUSED for spot in regions.spots):
            return False
        # Once some of its loops are compiled, only what is left can repay compiling them again.
        if regions.entries or regions.compiled_functions:
            tier, traces = (
                regions.used_object_tier,
                (x for y in regions.dispatchers for x in y.traces),
            )
            has_kernels = any(trace.has_kernels for trace in traces)
            if tier and not has_kernels and any(x.mostly_draws for x in tier.targets):
                return True
            return regions.work_in_python() >= thresholds.OBJECT_CALL_AFTER_REGIONS
        # A loop may be refused for its real iterator, which a whole call's code need not make.
        if any(x.header is not None and x.state is SpotState.REFUSED for x in regions.spots):
            return True
        is_large = is_to_blame and has_large_argument(args, kwargs)
        return is_large or regions.counted() >= thresholds.OBJECT_CALL

    def _offer(
        self,
        entry: CachedTrace | None,
        args: Arguments,
        kwargs: Keywords,
        objection: Objection | None = None,
    ) -> bool:
        objection = objection or objection_for(self.options, entry.notes if entry else ())
        try:
            calls = self.object_calls
            if (found := calls.find(args, kwargs)) is None:
                return False
            target, values = found
            if target.prepare(values, objection) is None:
                return False
        except (RecursionError, Unavailable):  # The plain function may need less.
            return False
        calls.adopt(target, values)
        with self._lock:
            if entry is not None and entry in self.traces:
                self._counts.add(breaks=-sum(not note.is_fallback for note in entry.notes))
                self._drop(entry)
            # Classes tell calls apart less well than guards do, so kernels get to theirs first.
            if not any(other.has_kernels for other in self.traces):
                self.current = calls  # type: ignore[assignment]
        return True

    def _by_objects(self, args: Arguments, kwargs: Keywords) -> Signal:
        from tracejit.runtime.object_tier.calls import ObjectCall

        call = ObjectCall(self.object_calls, self.target, args, kwargs, self.count_untraced)
        return Signal("OBJECTS", call)
