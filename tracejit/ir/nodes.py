"""Nodes, snapshots and traces, and the functions that follow their links.

Some go down into regions, as `walk` does. Others go back from a value to its operands, as `root_of`
and `behind` do.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from tracejit.ir import attributes as has
from tracejit.ir import nest_attributes as lowered
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index
from tracejit.ir.python import attributes as python
from tracejit.ir.values import (
    AXES,
    Operand,
    Value,
    is_array,
    key_of,
    next_serial,
    sizes_in,
    values_in,
)

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Location:
    """A place in the user's program, with the call that led there."""

    file: str
    function: str
    line: int
    columns: tuple[int, int] | None = None
    caller: Location | None = None

    @property
    def place(self) -> str:
        """The file's bare name and the line."""
        return f"{os.path.basename(self.file)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"


class Snapshot:
    """A point from which CPython can carry on."""

    __slots__ = ("handlers", "operands", "resume", "serial")

    def __init__(
        self, operands: list[Operand], resume: Any, handlers: tuple[Any, ...] = ()
    ) -> None:
        self.operands = operands
        #: Finishes the call, given the operands' values. None: call the plain function afresh.
        self.resume = resume
        #: Names each `try` or `with` that would be first to get an exception here, frame by frame.
        self.handlers = handlers
        self.serial = 0 if resume is None else next_serial()

    def values(self) -> list[Value]:
        return [value for operand in self.operands for value in values_in(operand)]

    @property
    def stores(self) -> Node | None:
        """In a promoted loop, a Python operation that makes the pending stores."""
        if (operation := getattr(self.resume, "stores", None)) is None:
            return None
        return Node(Op.PYTHON, self.operands[-operation.arity :], operation, effect=True)

    @property
    def is_protected(self) -> bool:
        """Whether an exception must exit here, to reach a handler or to make pending stores."""
        return bool(self.handlers or getattr(self.resume, "stores", None))


class Watch(NamedTuple):
    """A read of the outside world that a poll repeats, and what the trace takes it to give."""

    step: Node
    expected: Operand
    #: Called on a change, to raise, where the poll has no snapshot to exit to.
    complain: Callable[[], None] | None = None

    def values(self) -> list[Value]:
        return [x for operand in (*self.step.inputs, self.expected) for x in values_in(operand)]


class _Named(Generic[_T]):
    """An operand of a node, found where the op table puts it. An op that lacks it raises."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._places: dict[Op, Any] = {op: op.operands[name] for op in Op if name in op.operands}

    def __get__(self, node: Node, owner: type) -> _T:
        return node.inputs[self._places[node.op]]  # type: ignore[no-any-return]

    def __set__(self, node: Node, operand: _T) -> None:
        # A copy of the node may share the list.
        inputs: list[Any] = list(node.inputs)
        inputs[self._places[node.op]] = operand
        node.inputs = inputs


class _Optional(_Named[_T]):
    def __get__(self, node: Node, owner: type) -> _T:
        is_given = self._places[node.op] < len(node.inputs)
        return super().__get__(node, owner) if is_given else None  # type: ignore[return-value]


class Node(
    has.CommonAttrs, has.MapAttrs, has.IotaAttrs, has.ReduceAttrs, has.AliasAttrs, has.RoutineAttrs,
    has.WriteAttrs, has.LoopAttrs, has.IfAttrs, has.JumpAttrs, has.ExitAttrs, has.CheckAttrs,
    has.BlockAttrs, has.PollAttrs, has.KernelAttrs,
    python.GuardAttrs, python.StepAttrs, python.PythonAttrs,
    lowered.CopiedAttrs, lowered.AllocationAttrs, lowered.AccessAttrs, lowered.NestLoopAttrs,
):  # fmt: skip
    """One operation, at any stage. Its row in `ops.py` names its operands and attributes."""

    __slots__ = ("body", "fn", "inputs", "op", "results", "serial", "snapshot", "where")

    array = _Named[Value]()
    value = _Named["Operand"]()
    indices = _Named[list[Index]]()
    subscripts = _Named["list[Operand]"]()
    mask = _Optional["Operand | None"]()
    arguments = _Named["list[Operand]"]()
    container = _Named[Value]()
    generator = _Named[Value]()
    condition = _Named["Operand"]()
    trip_count = _Named["Index | None"]()
    passed = _Named["list[Operand]"]()
    accumulator = _Named[Value]()
    position = _Optional["Operand | None"]()
    descriptor = _Optional["Value | None"]()

    def __init__(self, op: Op, inputs: Sequence[object] = (), fn: Any = None, **attrs: Any) -> None:
        self.op, self.fn, self.__dict__ = op, fn, attrs
        #: A Python operation's inputs may be any objects. The named operands have exact types.
        self.inputs: list[Any] = list(inputs)
        self.results: list[Value] = []
        self.body: list[Node] = []
        self.serial = next_serial()
        #: The snapshot in force before it runs, if any is.
        self.snapshot: Any = None
        self.where: Location | None = None

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that have been set, for code that copies or compares all of them."""
        return self.__dict__

    @attrs.setter
    def attrs(self, attrs: dict[str, Any]) -> None:
        self.__dict__ = attrs

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def can_exit(self) -> bool:
        return self.op.may_exit and self.snapshot is not None

    @property
    def published(self) -> list[Value]:
        """For a poll that makes a loop's pending stores, the values that those need."""
        is_exact = self.op is Op.POLL and self.can_exit and not self.patient
        stores = self.snapshot.stores if is_exact else None
        return list(dict.fromkeys(stores.reads())) if stores else []

    def define(self, kind: Any) -> Value:
        self.results.append(Value(kind, self))
        return self.results[-1]

    def reads(self) -> list[Value]:
        """The values that the node itself needs in order to run."""
        found = [value for operand in self.inputs for value in values_in(operand)]
        if not self.op.may_return_existing and self.op is not Op.KERNEL:
            for result in self.results:
                found += sizes_in(result.type)
        return found

    def recalls(self) -> list[Value]:
        """The values that are needed only if the node exits."""
        if self.op is Op.KERNEL:
            return [*self.keeps, *self.watched]
        found: list[Value] = self.snapshot.values() if self.can_exit else []
        if self.op is Op.SAFEPOINT:
            found += under_views(found)
        elif self.op is Op.POLL:
            found += self.redo.values() if self.redo is not None else ()
            found += watched_by(self)
        return found

    def defines(self) -> list[Value]:
        return [*self.results, self.index] if self.index else self.results

    def key(self) -> Hashable:
        """Equal for two pure nodes that give the same result from the same memory.

        Annotations are left out, since all backward passes are recorded before CSE runs. So is
        `quiet`, which changes no result. CSE looks at that separately.
        """
        attrs = frozenset(
            (name, value)
            for name, value in self.__dict__.items()
            if name not in vars(has.CommonAttrs) and value is not getattr(Node, name)
        )
        return self.op, self.fn, self.result.type, attrs, *map(key_of, self.inputs)

    def __repr__(self) -> str:
        return f"<{self.op.value} {getattr(self.fn, '__name__', self.fn) or ''}>"


@dataclass(eq=False)
class Trace:
    name: str
    #: The tuple of positional arguments and the dict of keyword arguments.
    parameters: tuple[Value, Value]
    #: The first node is the guard that decides whether the trace applies to a call.
    body: list[Node]
    #: Why parts of it run in Python.
    breaks: list[Any] = field(default_factory=list)
    #: Its calls are so many that even steps on scalars are worth a kernel.
    is_called_often: bool = False

    def __str__(self) -> str:
        from tracejit.ir.printer import format_trace

        return format_trace(self)


def walk(body: Sequence[Node]) -> Iterator[Node]:
    """Every node, in program order, a region before its contents."""
    pending = [iter(body)]
    while pending:
        for node in pending[-1]:
            yield node
            if node.body:
                pending.append(iter(node.body))
                break
        else:
            pending.pop()


def defined_in(body: Sequence[Node]) -> set[Value]:
    return {value for node in walk(body) for value in node.defines()}


def has_loop(node: Node) -> bool:
    """Whether a node is a loop or contains one."""
    return any(inner.op is Op.LOOP for inner in walk([node]))


def is_computed(value: Value) -> bool:
    """Whether a value is the result of an element op."""
    return value.node is not None and value.node.op is Op.MAP


def behind(values: Iterable[Value], follows: Callable[[Value], bool] = is_computed) -> list[Value]:
    """These values and all that they are made from, each once, however often it is shared."""
    found = list(dict.fromkeys(values))
    seen = set(found)
    for value in found:
        for operand in value.node.reads() if follows(value) else ():
            if operand not in seen:
                seen.add(operand)
                found.append(operand)
    return found


def passed(node: Node) -> Iterator[tuple[Value, Any]]:
    """Each result of a region to which this jump or loop gives a value, and that value."""
    if node.op is Op.LOOP:
        yield from zip(node.results, node.passed, strict=True)
    elif node.op is Op.JUMP and node.target is not None:
        yield from zip(node.target.results, node.passed, strict=False)


def jumps_to(body: Sequence[Node], targets: Container[Node]) -> bool:
    return any(node.op is Op.JUMP and node.target in targets for node in walk(body))


def escaping(node: Node) -> list[Node]:
    """The jumps inside a node that go to a region around it."""
    inside = dict.fromkeys(walk([node]))
    return [x for x in inside if x.op is Op.JUMP and x.target not in inside]


def watched_by(poll: Node) -> list[Value]:
    return [value for watch in poll.watches for value in watch.values()]


def poll_of(loop: Node) -> Node | None:
    return loop.body[0] if loop.body and loop.body[0].op is Op.POLL else None


def under_views(values: Iterable[Value]) -> list[Value]:
    """The values that are not views, from which these values can be made again."""
    found = dict.fromkeys(values)
    pending = list(found)
    for value in pending:
        is_view = value.node is not None and value.node.op.is_view
        new = [
            x for x in (value.node.reads() if is_view else sizes_in(value.type)) if x not in found
        ]
        found.update(dict.fromkeys(new))
        pending += new
    return [x for x in found if x.node is None or not x.node.op.is_view]


def root_of(array: Value) -> Value:
    """The array that a chain of views starts from."""
    while array.node is not None and array.node.op.is_view:
        array = array.node.array
    return array


def located_by(array: Value) -> list[Value]:
    """The root, and the scalars that say where in it the array lies.

    Lowering folds a VIEW into its users' indices, but an ALIAS keeps these out of their sight.
    """
    found = []
    while array.node is not None and array.node.op.is_view:
        found += [x for x in array.node.reads() if not is_array(x) and x not in AXES]
        array = array.node.array
    return [array, *found]
