"""Finding the very operations that keep each loop in Python, and what each loop costs.

A loop becomes machine code only if all of its body can. So the causes are the nodes that the
optimiser has left in the driver, inside a loop:

    for i in range(n):                  loop1:
        x = a[i] * 2                        t = a[i] * 2
        self.total += np.i0(x)              u = np.i0(t)                a cause
                                            guard: u is a float         only follows from it
                                            self.total = ...            only follows from it

Some nodes only follow from others: guards, the tuples that are passed to a call, stores that could
have waited, and operations on a result whose type is unknown. They are named only if a loop has
nothing else to blame.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, NamedTuple

from tracejit import tuning
from tracejit.declarations import is_forwarding
from tracejit.frontend.model.slots import Slot
from tracejit.ir.nodes import Location, Node, Trace, defined_in, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Object, Value, is_array, is_numeric
from tracejit.ops.lowerings import COMPOSITES, PRIMITIVES
from tracejit.reasons import Note, Reason
from tracejit.report.places import callers_of, loop_start, name_at, without_literals

#: The graph breaks that leave just one operation to Python, and no whole function.
SINGLE_BREAKS = (Reason.OPAQUE_CALL, Reason.OPAQUE_OPERATION, Reason.CALLBACK)
#: How many times the work of an elementwise operation a library call is taken to do.
_LIBRARY_PASSES = 10
_SEQUENCES = (list, tuple)
_TO_TEXT, _STARTS_LOOP = (str, repr, format), (iter,)
_NEW = py.CallMethod("__new__")
_BOOKKEEPING = (Basic.COPY, Basic.RELEASE, Basic.RESOLVE_VIEW, Basic.IS, Basic.IS_NOT)
_CELL_STORES = (Basic.SET_CELL, Basic.DEL_CELL)


@dataclass(eq=False)
class PythonLoop:
    """A loop that stays in the driver. Its figures are estimates, for one call."""

    where: Location
    #: All of its iterations, over all those of the loops around it.
    iterations: int
    #: False if `iterations` rests on a guess, as for a `while` loop.
    is_counted: bool
    #: The work of its own steps in Python, and that of the kernels and array calls among them.
    python_work: int = 0
    array_work: int = 0
    #: The work of each operation that keeps it in Python.
    causes: collections.Counter[Note] = field(default_factory=collections.Counter)
    #: The loops around it that stay in Python only for its sake.
    outer: list[Location] = field(default_factory=list)
    #: Whether a run has shown it to be hot, whatever the estimates say.
    has_been_hot: bool = False

    @property
    def is_cheap(self) -> bool:
        """Whether so much of its time goes to whole arrays that Python's share hardly matters."""
        return self.is_certain and self.array_work > 4 * self.python_work

    @property
    def is_certain(self) -> bool:
        """False if it has only been found to do what follows from some other cause."""
        return any(self.causes.values())

    @property
    def notes(self) -> list[Note]:
        """The causes, the costliest first."""
        return [note for note, _ in self.causes.most_common()]


class Survey(NamedTuple):
    #: The loops that have a cause of their own, the costliest first.
    loops: list[PythonLoop]
    #: The work of the whole call.
    work: int


def survey(trace: Trace) -> Survey:
    """Find the loops that an optimised trace leaves in Python."""
    surveyor = _Surveyor(trace.breaks)
    outside = PythonLoop(trace.body[0].where or Location("", "", 0), 1, True)
    surveyor.visit(trace.body[1:], outside, None)
    # A loop without a cause is native, though a trace that was never optimised does not show it.
    work = sum(x.python_work * bool(x.causes) + x.array_work for x in surveyor.loops)
    work += outside.python_work + outside.array_work
    return Survey(by_cost(loop for loop in surveyor.loops if loop.causes), work)


def by_cost(loops: Iterable[PythonLoop]) -> list[PythonLoop]:
    """The costliest first. Until a run has shown a loop's types, its cost cannot be told."""
    return sorted(loops, key=lambda x: (x.notes[0].reason is Reason.UNKNOWN_TYPE, -x.python_work))


def main_cause(trace: Trace, loop: Node) -> Note | None:
    """The costliest operation that keeps a loop in Python, in it or in a loop that it holds."""
    inside = [loop_start(x.where) or x.where for x in walk([loop]) if x.op is Op.LOOP]
    loops = sorted(survey(trace).loops, key=lambda x: x.where != inside[0])
    note = next((x.notes[0] for x in loops if x.where in inside), None)
    return note and replace(note, detail=without_literals(note.detail))


def unknown_results(trace: Trace) -> list[Location | None]:
    """The places that give a value of unknown type, although their operands' types are known."""
    observed = (node for node in walk(trace.body) if node.observe is not None)
    return [x.where for x in observed if not any(map(_is_unknown, x.inputs))]


class _Surveyor:
    def __init__(self, breaks: Sequence[Note]) -> None:
        self.loops: list[PythonLoop] = []
        self._breaks: dict[Location | None, Note] = {}
        for note in breaks:  # A helper that could not be inlined has its note inside the helper.
            for where in callers_of(note.where):
                self._breaks.setdefault(where, note)
        self._breaks |= {note.where: note for note in breaks}
        #: For each loop, what to blame if it has no real cause.
        self._minor: dict[PythonLoop, Note] = {}

    def visit(self, body: Sequence[Node], loop: PythonLoop, made: set[Value] | None) -> None:
        """`made` has the values that the loop defines, and is None outside all loops."""
        for node in body:
            if node.op is Op.LOOP and node.where is not None:
                self._loop(node, loop_start(node.where) or node.where, loop)
                continue
            own, arrays = _work_of(node)
            loop.python_work += loop.iterations * own
            loop.array_work += loop.iterations * arrays
            if made is not None:
                self._blame(node, loop, made, own + arrays)
            if node.op not in (Op.KERNEL, Op.GUARD):
                self.visit(node.body, loop, made)

    def _loop(self, node: Node, where: Location, outer: PythonLoop) -> None:
        is_counted = node.trip_count is not None and example_of(node.trip_count) is not None
        iterations = outer.iterations * _trips(node)
        loop = PythonLoop(where, iterations, is_counted and outer.is_counted)
        first = len(self.loops)
        self.loops.append(loop)
        self.visit(node.body, loop, defined_in([node]))
        if loop in self._minor and not any(x.causes for x in self.loops[first:]):
            loop.causes[self._minor[loop]] = 0
        # A loop that is in Python only for the sake of an inner one is a cost of that one.
        inner = [x for x in self.loops[first + 1 :] if x.causes]
        if inner and not loop.causes:
            costliest = max(inner, key=lambda x: x.python_work)
            costliest.python_work += loop.python_work
            costliest.outer.append(where)
            loop.python_work = 0

    def _blame(self, node: Node, loop: PythonLoop, made: set[Value], work: int) -> None:
        if node.op is Op.KERNEL or node.where is None:
            return
        if node.op is Op.GUARD:
            if not node.data and (name := _first_read(node)):
                self._minor.setdefault(loop, Note(Reason.READ_AGAIN, name, node.where))
        elif node.op is Op.PYTHON and node.effect and node.where in self._breaks:
            loop.causes[self._breaks[node.where]] += work
        elif node.op is Op.PYTHON:
            if (note := _note_for(node, made)) is None:
                return
            if note.reason is Reason.UNKNOWN_TYPE:
                if loop not in self._minor or self._minor[loop].reason is not note.reason:
                    self._minor[loop] = note  # Any other may be gone once the type is known.
            elif (node.removable and node.fn != _NEW) or _could_wait(node, note):
                self._minor.setdefault(loop, note)
            else:
                loop.causes[note] += work
        elif not _has_native_form(node):
            loop.causes[Note(Reason.NO_NATIVE_FORM, name_at(node.where), node.where)] += work
        elif any(type(x.type) is Object for x in node.results):
            self._minor.setdefault(loop, Note(Reason.CARRIES_OBJECT, "", node.where))


def _could_wait(node: Node, note: Note) -> bool:
    """Whether a store would be put off until the end of a loop that had no other Python in it."""
    is_store = py.load_for(node.fn) is not None
    return is_store and note.reason in (Reason.FIELD, Reason.OUTER_VARIABLE)


def _trips(loop: Node) -> int:
    if loop.trip_count is None:
        return tuning.UNKNOWN_TRIPS
    return estimate(loop.trip_count, tuning.UNKNOWN_TRIPS)


def _elements(node: Node) -> int:
    if node.op.accesses_element or node.op.is_view or node.op.is_region or node.op is Op.JUMP:
        return 0
    arrays = (x for x in (*node.inputs, *node.results) if is_array(x))
    return max((estimate(x.type.size) for x in arrays), default=0)


def _work_of(node: Node) -> tuple[int, int]:
    """The work of one of the driver's nodes: that of Python, and that done on whole arrays."""
    if node.op is Op.KERNEL:
        return tuning.NUMPY_CALL, native_work(node.body)
    if call := py.stubbed_call(node):
        # Indexing and the builtins are given whole arrays too, but may look at just one element.
        passes = 0 if _is_pythons(call.function) else _LIBRARY_PASSES
        return tuning.NUMPY_CALL, passes * tuning.NUMPY_ELEMENT * _elements(node)
    return tuning.PYTHON_STEP * (len(node.body) if node.op is Op.GUARD else 1), 0


def native_work(body: Sequence[Node]) -> int:
    return sum(
        tuning.NUMPY_ELEMENT * max(_elements(node), 1)
        + native_work(node.body) * (_trips(node) if node.op is Op.LOOP else 1)
        for node in body
    )


def _first_read(guard: Node) -> str:
    """The name of the first of the user's data that a guard reads."""
    results = [x for step in guard.body for x in step.results if x.label]
    return min(results, key=lambda x: not is_numeric(x)).label if results else ""


def _note_for(node: Node, made: set[Value]) -> Note | None:
    """Why a Python operation that is no graph break has no native form."""
    operation, where, call = py.outermost(node.fn), node.where, py.stubbed_call(node)
    operands = call.arguments if call else node.inputs
    if operation in _BOOKKEEPING or (operands and _is_new_instance(operands[0])):
        return None
    if any(_is_object(x) and x.type.cls is Slot for x in (*operands, *node.results)):
        return None
    if call and call.function in _STARTS_LOOP:  # Its loop will have a cause of its own.
        return None
    name = name_at(where, getattr(call.function, "__name__", "") if call else "")
    if type(operation) in (py.SetAttr, py.GetAttr, py.DelAttr):
        is_many = _varies(operands[0], made)
        return Note(Reason.FIELD_OF_MANY if is_many else Reason.FIELD, name, where)
    if operation in _CELL_STORES or (operation is Basic.SET_ITEM and type(operands[0]) is dict):
        return Note(Reason.OUTER_VARIABLE, name, where)
    if type(operation) is py.Build or operation == _NEW:
        return Note(Reason.NEW_OBJECT, name, where)
    if call and (reason := _reason_for_callee(call.function)):
        return Note(reason, name, where)
    # What a container is given does not matter, unless it is appended.
    is_on_container = not call and operation is not Basic.APPEND
    if any(map(_is_unknown, operands[:1] if is_on_container else node.inputs[bool(call) :])):
        return Note(Reason.UNKNOWN_TYPE, name, where)
    classes = [_container(x).type.cls for x in operands if _is_object(x)]
    if operation is Basic.APPEND:
        return Note(Reason.APPENDS_OBJECT, name, where)
    if call and _is_numerical(call.function):
        return _library_call(call.function, name, classes, where)
    if str in (*classes[:1], *map(type, operands[:1])) or (call and call.function in _TO_TEXT):
        return Note(Reason.TEXT, name, where)
    if classes[:1] == [int]:
        return Note(Reason.LONG_INTEGER, name, where)
    if operation is Basic.SET_ITEM and type(operands[1]) is str and not _varies(operands[0], made):
        return Note(Reason.FIELD, name, where)
    if classes:
        is_keyed = issubclass(classes[0] or list, dict | set | frozenset)
        return Note(Reason.KEYED_CONTAINER if is_keyed else Reason.SEQUENCE, name, where)
    if call is None:
        return Note(Reason.NEW_OBJECT, name, where)
    return _library_call(call.function, name, classes, where)


def _reason_for_callee(function: Any) -> Reason | None:
    if function is print:
        return Reason.OUTPUT
    if type(function) is FunctionType and is_forwarding(function.__code__):
        return Reason.SEPARATE_HELPER
    # The tracer withholds such a graph break until a run has shown the types around it.
    return Reason.UNKNOWN_TYPE if type(function) is Value else None


def _is_object(operand: Any) -> bool:
    return type(operand) is Value and type(operand.type) is Object


def _is_new_instance(operand: Any) -> bool:
    return _is_object(operand) and operand.node is not None and operand.node.fn == _NEW


def _container(value: Value) -> Value:
    """The container behind one of the trace's own iterators, or else the value itself."""
    while value.type.cls is Iterator and value.node is not None:
        call = py.stubbed_call(value.node)
        inner = next(filter(_is_object, call.arguments if call else value.node.inputs), None)
        if inner is None:
            break
        value = inner
    return value


def _is_unknown(operand: Any) -> bool:
    """Whether the tracer did not know the type of a value, or of an item that was put in it."""
    if not _is_object(operand):
        return False
    value = _container(operand)
    is_built = value.node is not None and type(py.outermost(value.node.fn)) is py.Build
    return value.type.cls is None or (is_built and any(map(_is_unknown, value.node.inputs)))


def _varies(operand: Any, made: set[Value]) -> bool:
    """Whether an object may be another in each iteration, and is not just read again by a guard."""
    if type(operand) is not Value or operand not in made:
        return False
    return operand.guard is None or any(_varies(x, made) for x in operand.node.reads())


def _is_pythons(function: Any) -> bool:
    return getattr(function, "__module__", None) in ("builtins", operator.add.__module__)


def _is_numerical(function: Any) -> bool:
    """Whether a function is one of NumPy's or of `math`, and not one that works on containers."""
    owner = getattr(function, "__objclass__", function)
    return str(getattr(owner, "__module__", None) or "numpy").startswith(("numpy", "math", "cmath"))


def _library_call(function: Any, name: str, classes: list[Any], where: Location | None) -> Note:
    key = (function.__objclass__, function.__name__) if hasattr(function, "__objclass__") else None
    is_operator = getattr(function, "__module__", None) == operator.add.__module__
    is_lowered = any(x in PRIMITIVES or x in COMPOSITES for x in (function, key))
    if (is_lowered or is_operator) and any(cls in _SEQUENCES for cls in classes):
        return Note(Reason.LIST_ARGUMENT, name, where)
    is_other_form = is_lowered or is_operator
    return Note(Reason.NO_NATIVE_FORM if is_other_form else Reason.LIBRARY_CALL, name, where)


def _has_native_form(node: Node) -> bool:
    # This import loads LLVM, which `explain` must be able to report as unavailable.
    from tracejit.backend.emit import is_supported

    return is_supported(node)
