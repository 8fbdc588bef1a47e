"""Appends nodes to a trace, and keeps track of what is in scope."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast, overload

from tracejit.analysis.alias import are_distinct
from tracejit.ir.nodes import Location, Node, Snapshot, root_of
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, Poly, substitute
from tracejit.ir.substitution import retyped
from tracejit.ir.values import (
    INT,
    Array,
    Dynamic,
    Operand,
    Type,
    Value,
    is_array,
    key_of,
    next_serial,
    values_in,
)
from tracejit.reasons import ProgramRaises, Reason, Unsupported

MAX_NODES = 50_000

T = TypeVar("T")


class LimitReached(Unsupported):
    """The trace is too large. Unlike other failures, a graph break cannot cure this."""


class NeedsPython(Unsupported):
    """A step of a composite would run in Python, so the composite declines."""


class OverBudget(LimitReached):
    """Tracing or compiling would take more than the function's budget allows."""

    def __init__(self) -> None:
        super().__init__(Reason.LIMIT, "nodes and native instructions that its budget allows")


class Recorder(abc.ABC):
    """What the lowerings in this package record into. The frontend's `Tracer` is one.

    It also knows what holds at the current point: equal sizes, learnt bounds, scalar results
    that can be reused, and which arrays have been written.
    """

    def __init__(self, has_plain_function: bool) -> None:
        self.body: list[Node] = []
        self.where: Location | None = None
        #: None from a visible change until the next point where CPython can resume.
        self.snapshot: Snapshot | None = Snapshot([], None)
        #: Sizes that guards found equal to older ones.
        self.equal: dict[Value, Index] = {}
        #: When a guard last fixed an int that is not an array's size, such as a list's length.
        self.last_fixed = 0
        #: Integers known not to be negative on this path, each after the serial of its test.
        self.facts: list[tuple[int, Index]] = []
        #: How many loops, and how many differentiated calls or tapes, enclose the current point.
        self.loop_depth = self.gradient_depth = 0
        #: False for a gradient, which CPython cannot run, so that no exit may leave work to it.
        self.has_plain_function = has_plain_function
        #: The arrays written so far; None where any may have been.
        self.written: list[Value | None] = []
        #: The node that made each entry of `written`, by the entry's position.
        self.writes: dict[int, Node] = {}
        #: How long `written` was when each array expression was recorded.
        self.made: dict[Value, int] = {}
        #: The `masks.Pick` of each array that was made by `array[mask]`.
        self.picks: dict[Value, Any] = {}
        #: Whether a composite is being recorded. See `lowering`.
        self.is_lowering = False
        self._known: dict[Any, tuple[int, Any]] = {}
        self._count = 0

    @property
    def avoids_python(self) -> bool:
        """Whether to record nodes even for what one call in Python would do as well.

        In a loop, the call would keep the loop from compiling. Under a gradient, it has no rule.
        """
        return bool(self.loop_depth or self.gradient_depth)

    @abc.abstractmethod
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Trace a call of a function that is written in plain NumPy."""

    def derive(self, function: Callable[..., Any], operands: Sequence[Any], like: Any) -> Any:
        """See `arraylikes.steps.derive`. Only a tracer has guards to do that in."""
        raise Unsupported(Reason.NUMPY, "an operation on labels")

    def is_private(self, array: Value) -> bool:
        """See `arraylikes.steps.is_private`. Only a tracer knows what the program holds."""
        return False

    def emit(self, op: Op, inputs: Sequence[object] = (), fn: Any = None, **attrs: Any) -> Node:
        self._count += 1
        if self._count > MAX_NODES:
            raise LimitReached(Reason.LIMIT, f"{MAX_NODES:,} nodes")
        if self.is_lowering and (op.changes_object or (op is Op.PYTHON and "why" in attrs)):
            raise NeedsPython(Reason.NUMPY, "this form of the call")
        node = Node(op, inputs, fn, **attrs)
        node.where, node.snapshot = self.where, self.snapshot
        self.body.append(node)
        return node

    @overload
    def value(
        self, kind: Array, op: Op, inputs: Sequence[object] = (), fn: Any = None, **attrs: Any
    ) -> Value: ...
    @overload
    def value(
        self, kind: Type, op: Op, inputs: Sequence[object] = (), fn: Any = None, **attrs: Any
    ) -> Dynamic: ...
    def value(
        self, kind: Type, op: Op, inputs: Sequence[object] = (), fn: Any = None, **attrs: Any
    ) -> Dynamic:
        result = self.emit(op, inputs, fn, **attrs).define(kind)
        if isinstance(kind, Array):
            self.made[result] = len(self.written)
        return result.operand

    @overload
    def map(self, kind: Array, fn: Any, inputs: Sequence[Operand]) -> Value: ...
    @overload
    def map(self, kind: Type, fn: Any, inputs: Sequence[Operand], **attrs: Any) -> Dynamic: ...
    def map(self, kind: Type, fn: Any, inputs: Sequence[Operand], **attrs: Any) -> Dynamic:
        """Apply an element op. Equal scalar ops give the same value, so sizes compare.

        `scalar` marks an operator on scalars, and `python` the function that defines it.
        """
        if isinstance(kind, Array):
            return self.value(kind, Op.MAP, inputs, fn)
        key = (fn, kind, *attrs.items(), *map(key_of, inputs))
        if key not in self._known:
            node = self.emit(Op.MAP, inputs, fn, **attrs)
            result = node.define(kind)
            sources = [value for operand in inputs for value in values_in(operand)]
            result.guard = latest_guard(sources)
            result.is_size = all(value.is_size for value in sources)
            node.data = any(_is_data(value) for value in sources)
            self._known[key] = result.since, result.operand
        known: Dynamic = self._known[key][1]
        return known

    def integer(self, fn: Any, inputs: Sequence[Operand], **attrs: Any) -> Poly:
        """`map`, for a result that is a Python int."""
        return cast(Poly, self.map(INT, fn, inputs, **attrs))

    def exiting(self, op: Op, inputs: Sequence[object], fn: Any = None, **attrs: Any) -> Node:
        """`emit`, for a node that may exit and so needs a snapshot."""
        if self.snapshot is None:
            raise Unsupported(Reason.NO_SNAPSHOT, "this expression")
        return self.emit(op, inputs, fn, **attrs)

    def check(self, condition: Operand, why: str, deferred: bool = False) -> None:
        """Exit unless `condition` holds. Code after a deferred check is safe either way."""
        if not values_in(condition):
            if not condition:
                raise ProgramRaises(why)
        elif (Op.CHECK, condition) not in self._known:
            node = self.exiting(Op.CHECK, [condition], why=why, deferred=deferred)
            self._known[Op.CHECK, condition] = node.serial, condition

    def write(self, op: Op, inputs: Sequence[Operand], fn: Any = None, **attrs: Any) -> None:
        node = self.writes[len(self.written)] = self.emit(op, inputs, fn, **attrs)
        self.written.append(root_of(node.array))
        node.visible = self.changed(root_of(node.array).born)

    def changed(self, born: int) -> bool:
        """Note a write to memory that was made at the serial `born`. Returns whether it is visible.

        A write to memory older than the snapshot invalidates the snapshot, because CPython would
        repeat the write. Newer memory does no harm, because CPython would make it afresh.
        """
        if self.snapshot is not None and born <= self.snapshot.serial:
            self.snapshot = None
        return self.snapshot is None

    def last_write(self, array: Value, start: int, stop: int | None = None) -> int | None:
        """The last position in `written[start:stop]` at which `array` may have changed."""
        for place in reversed(range(len(self.written))[start:stop]):
            if (target := self.written[place]) is None or not are_distinct(array, target):
                return place
        return None

    def are_unchanged(self, arrays: Iterable[Value], start: int) -> bool:
        return all(self.last_write(array, start) is None for array in arrays)

    def derived(self, key: Any, sources: Iterable[Value], compute: Callable[[], Any]) -> Any:
        """Cache `compute()` under `key`, for as long as no array in `sources` is written.

        Nothing else may write to the result, and `compute` may write only to arrays of its own.
        """
        _, (result, moment) = self._known.pop(key, (0, (None, 0)))
        if result is None or not self.are_unchanged(sources, moment):
            moment = len(self.written)
            result = compute()
            for place in range(moment, len(self.written)):
                self.writes.pop(place, None)
            del self.written[moment:]
        self._known[key] = next_serial(), (result, moment)
        return result

    def may_fix(self, example: Any) -> bool:
        """Whether to specialise on `example`: true while this instruction has seen few others."""
        return False

    def canonical(self, operand: T) -> T:
        """Put an operand in canonical form: each size becomes the oldest that is known to equal it.

        An array's type is updated in place. Anything else comes back as it is.
        """
        if self.equal and isinstance(operand, Poly):
            return cast(T, substitute(operand, self.equal))
        if self.equal and is_array(operand):
            operand.type = retyped(operand.type, self.equal)
        return operand

    def learn(self, nonnegative: Index) -> None:
        self.facts.append((next_serial(), nonnegative))

    def forget(self, since: int) -> None:
        """Drop the scalar results and facts whose serial is `since` or later."""
        while self._known and next(reversed(self._known.values()))[0] >= since:
            self._known.popitem()
        while self.facts and self.facts[-1][0] >= since:
            self.facts.pop()

    @contextlib.contextmanager
    def lowering(self) -> Iterator[None]:
        """Record a composite, which declines as a whole if one of its steps needs Python.

        Its steps equal NumPy's function only for the operands that they can lower. For example
        `np.eye` casts a mask, which is right for numbers and wrong for strings.
        """
        outer, self.is_lowering = self.is_lowering, True
        try:
            yield
        finally:
            self.is_lowering = outer

    @contextlib.contextmanager
    def inside(self, region: Node) -> Iterator[None]:
        outer, self.body = self.body, region.body
        try:
            yield
        finally:
            self.body = outer
            self.forget(region.serial)

    @contextlib.contextmanager
    def elsewhere(self, region: Node) -> Iterator[None]:
        """Record at an earlier point, where what is known now need not hold."""
        saved = self.body, self._known, self.facts
        self.body, self._known, self.facts = region.body, {}, []
        try:
            yield
        finally:
            self.body, self._known, self.facts = saved


def _is_data(value: Value) -> bool:
    """Whether a value depends on run-time data, so that the tracer can have no example of it."""
    if value.example is not None:
        return False
    return value.node is None or value.node.op is not Op.MAP or value.node.data


def latest_guard(values: Sequence[Value]) -> Node | None:
    """The guard that can test all these values, if there is one."""
    guards = [value.guard for value in values if value.guard is not None]
    if not guards or len(guards) < len(values):
        return None
    return max(guards, key=lambda guard: guard.serial)
