"""A trace's entry guard as machine code.

A test here may be stricter than the driver's, since a call that misses goes on to the driver. A
step that has no native form calls its Python form, as one function.
"""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracejit.backend.abi.objects import FUNCTION_FIELDS
from tracejit.backend.builder import Reg
from tracejit.backend.calls import objects
from tracejit.backend.calls.writer import NotNative, ShortcutWriter
from tracejit.backend.emit.python_api import is_null
from tracejit.frontend.effects.contents import HAS_PLAIN_KEYS
from tracejit.frontend.guards.outside import HAS_KEYS
from tracejit.frontend.model.class_record import ClassRecord
from tracejit.frontend.objects.containers import HAS_STRING_KEYS
from tracejit.ir.nodes import Node, Trace
from tracejit.ir.ops import Op
from tracejit.ir.poly import Poly, terms_of
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import as_function
from tracejit.ir.python.interrupts import is_asynchronous
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.support import MISS
from tracejit.ir.values import INT, INT_MAX, INT_MIN, Value, is_dynamic
from tracejit.runtime.tracebacks import DRIVER_FILE

_ORDERINGS = {Basic.EQUAL: "eq", Basic.LESS: "slt", Basic.AT_LEAST: "sge"}


def _is_int(operand: Any) -> bool:
    return type(operand) in (int, Poly) or (type(operand) is Value and operand.type == INT)


def _in_python(operation: Operation, count: int) -> Callable[..., Any]:
    """The operation as a function, which gives `MISS` where a driver's guard would."""
    function = as_function(operation, count, DRIVER_FILE)

    def step(*operands: Any) -> Any:
        try:
            return function(operands)
        except Exception as error:
            if is_asynchronous(error):
                raise
            return MISS

    return step


class NativeGuard:
    """Writes the guard, and then knows each value that it has read, as an object or as an int."""

    def __init__(self, out: ShortcutWriter, trace: Trace) -> None:
        self.out, self.fn, self._trace = out, out.fn, trace
        self.objects: dict[Value, Reg] = {}
        self._ints: dict[Value, Reg] = {}
        #: The class that the guard has found each value to have.
        self._classes: dict[Value, type] = {}
        #: How many steps call Python on every call.
        self.steps_in_python = 0
        #: The values that are only compared, and to which no reference is kept.
        self._brief: set[Value] = set()
        self._keywords: tuple[str, ...] = ()
        self._uses = collections.Counter(
            x
            for node in (*trace.body[0].body, *trace.body[1:])
            for x in (*node.reads(), *node.recalls())
        )

    def write(self) -> None:
        steps, (positional, named) = self._trace.body[0].body, self._trace.parameters
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            first = step.inputs[0] if step.inputs else None
            if first is positional or first is named:
                self._take_arguments(step)
            elif step.op is Op.REQUIRE:
                self._test(step.fn, step.inputs)
            elif type(step.fn) is py.Unpacked and step.fn.sequence == py.SHAPE:
                array = self.object(first)
                self._ints |= {x: objects.array_axis(array, k) for k, x in enumerate(step.results)}
            elif type(step.fn) is py.Unpacked:
                items = self._from_python(step.fn.sequence, step.inputs)
                self.out.require_class(items, tuple)
                self.out.require(self.fn.icmp("eq", objects.length_of(items), len(step.results)))
                self.objects |= {
                    x: objects.tuple_item(items, k) for k, x in enumerate(step.results)
                }
            elif (
                step.fn == py.LEN
                and type(first) is Value
                and self._classes.get(first) in (list, tuple, dict)
            ):
                self._ints[step.result] = objects.length_of(self.object(first))
            else:
                is_brief = following is not None and self._only_compares(following, step.result)
                self._brief.update(step.results * is_brief)
                self.objects[step.result] = self._read(step.fn, step.inputs, keeps=not is_brief)

    def _only_compares(self, step: Node, value: Value) -> bool:
        return step.fn is Basic.IS and step.inputs[0] is value and self._uses[value] == 1

    def _take_arguments(self, step: Node) -> None:
        out, fn = self.out, self.fn
        if step.fn == py.HAS_LENGTH:
            out.require(fn.icmp("eq", out.count, step.inputs[1]))
        elif step.fn is py.NOT:
            out.require(is_null(out.keywords))
        elif step.fn == HAS_KEYS:
            self._keywords = step.inputs[1]
            out.require(~is_null(out.keywords))
            out.require(
                out.truth(objects.compare_equal(out.keywords, out.constant(self._keywords)))
            )
        elif step.fn is py.GET_ITEM:
            position = out.count + self._keywords.index(step.inputs[1])
            self.objects[step.result] = out.argument(position)
        elif type(step.fn) is py.Unpacked:
            self.objects |= {x: out.argument(k) for k, x in enumerate(step.results)}
        else:
            raise NotNative

    # Operands

    def object(self, operand: Any) -> Reg:
        """A reference that lasts until the shortcut ends."""
        if not is_dynamic(operand):
            return self.out.constant(operand)
        value = operand.atom if type(operand) is Poly else operand
        if value in self.objects:
            return self.objects[value]
        if not _is_int(operand):
            raise NotNative
        boxed = self.out.own(self.out.raise_if_null(self.out.boxed(self.int64(operand))))
        if value is not None:
            self.objects[value] = boxed
        return boxed

    @contextlib.contextmanager
    def in_branch(self) -> Iterator[None]:
        """Forget afterwards what is boxed or unboxed inside, since not every call gets there."""
        before = dict(self.objects), dict(self._ints)
        yield
        self.objects, self._ints = before

    def lasting(self) -> list[Value]:
        """The values that the guard has read and that may still be asked for."""
        return [x for x in {**self.objects, **self._ints} if x not in self._brief]

    def int64(self, operand: Any) -> Reg:
        """An int that is known to fit, so that wrapping on the way does no harm."""
        return self._integer(operand, "i64")

    def _atom(self, atom: Value) -> Reg:
        if atom not in self._ints:
            if atom not in self.objects:  # The trace computes it later.
                raise NotNative
            self._ints[atom], fits = objects.int_value(self.objects[atom])
            self.out.require(fits)
        return self._ints[atom]

    def _integer(self, operand: Any, elem: str) -> Reg:
        fn, total = self.fn, self.fn.const(elem, 0)
        index = Poly.of(operand) if type(operand) is Value else operand
        for monomial, factor in terms_of(index).items():
            if not INT_MIN <= factor <= INT_MAX:
                raise NotNative
            term = fn.const("i64", factor) if abs(factor) == 1 else self.out.number(factor)
            term = fn.convert("sext", term, elem)
            for atom in monomial:
                term *= fn.convert("sext", self._atom(atom), elem)
            total += term
        return total

    def _compare(self, predicate: str, left: Any, right: Any) -> None:
        """Compare in enough bits that nothing can wrap."""
        polys = [x for x in (left, right) if type(x) is Poly and not x.atom]
        degree = max((len(monomial) for x in polys for monomial in x.terms), default=-1)
        elem = f"i{64 * (degree + 2)}"
        self.out.require(self.fn.icmp(predicate, *(self._integer(x, elem) for x in (left, right))))

    # Tests

    def _test(self, test: Operation, operands: Sequence[Any]) -> None:
        out, fn, first = self.out, self.fn, operands[0]
        if type(test) is py.TypeIs:
            if not (_is_int(first) and first in self._ints and operands[1] is int):
                out.require_class(self.object(first), operands[1])
            if type(first) is Value:
                self._classes[first] = operands[1]
            if test.then == py.HAS_LENGTH and issubclass(operands[1], tuple):
                length = objects.length_of(self.object(first))
                out.require(fn.icmp("eq", length, out.number(operands[2])))
            elif test.then is not None:
                self._test(test.then, [first, *operands[2:]])
        elif test is Basic.BETWEEN and all(map(_is_int, operands)):
            self._compare("sge", first, operands[1])
            self._compare("sle", first, operands[2])
        elif test in _ORDERINGS and all(map(_is_int, operands)):
            self._compare(_ORDERINGS[test], *operands)
        elif test is Basic.EQUAL and type(operands[1]) in (str, bytes):
            out.require(out.truth(objects.compare_equal(*map(self.object, operands))))
        elif test is Basic.HAS_LAYOUT:
            out.require_layout(self.object(first), *operands[1:])
        elif py.outermost(test) is Basic.IS:
            out.require(fn.icmp("eq", *self._operands(test, operands)))
        elif py.outermost(test) in (Basic.CONTAINS, Basic.LACKS):
            found = self._contains(*self._operands(test, operands))
            out.require(found if py.outermost(test) is Basic.CONTAINS else ~found)
        elif test in (HAS_PLAIN_KEYS, HAS_STRING_KEYS):
            self._unless(out.has_string_keys(self.object(first)), test, operands)
        elif type(first) is ClassRecord and test == py.CallMethod("holds"):
            self._unless(self._is_unchanged(first), test, operands)
        elif test == HAS_KEYS and self._classes.get(first) is dict:
            self._unless(out.has_keys(self.object(first), operands[1]), test, operands)
        else:
            self.steps_in_python += 1
            self.require_in_python(test, [self.object(x) for x in operands])

    def _contains(self, container: Reg, item: Reg) -> Reg:
        return self.out.truth(self.fn.call("PySequence_Contains", "i32", container, item))

    def _is_unchanged(self, record: ClassRecord) -> Reg:
        if (seen := record.version_seen()) is None:
            return self.fn.const("i1", 0)
        tag = self.out.unsigned_at(record.version_address, record)
        return self.fn.icmp("eq", tag, self.out.number(seen))

    def _unless(self, is_sure: Reg, test: Operation, operands: Sequence[Any]) -> None:
        given = [self.object(x) for x in operands]
        with self.fn.when(~is_sure, rare=True):
            self.require_in_python(test, given)

    def require_in_python(self, test: Operation, operands: Sequence[Reg]) -> None:
        out = self.out
        outcome = out.own(out.raise_if_null(out.call(_in_python(test, len(operands)), operands)))
        out.require(~out.same(outcome, MISS))
        out.require(out.truth(self.fn.call("PyObject_IsTrue", "i32", outcome)))

    # Reads

    def _operands(self, operation: Operation, operands: Sequence[Any]) -> list[Reg]:
        if type(operation) is not py.Nested:
            return [self.object(x) for x in operands]
        return [self._read(part, own) for part, own in operation.split(operands)]

    def _from_python(self, operation: Operation, operands: Sequence[Any]) -> Reg:
        out, given = self.out, [self.object(x) for x in operands]
        outcome = out.own(out.raise_if_null(out.call(_in_python(operation, len(given)), given)))
        out.require(~out.same(outcome, MISS))
        return outcome

    def _read(self, operation: Operation, operands: Sequence[Any], keeps: bool = True) -> Reg:
        """With `keeps` false, the reference need only last until the next call into Python."""
        out, fn, first = self.out, self.fn, operands[0] if operands else None
        if operation is Basic.COPY:
            return self.object(first)
        if operation is Basic.CONTAINS:
            found = self._contains(*map(self.object, operands))
            return fn.select(found, out.constant(True), out.constant(False))
        if (borrowed := self._borrow(operation, operands)) is not None:
            return out.own(objects.incref(borrowed)) if keeps else borrowed
        if type(operation) is py.GetAttr:
            name = out.name(operation.name)
            return out.own(out.found(fn.call("PyObject_GetAttr", "ptr", self.object(first), name)))
        if type(first) is ClassRecord and operation == py.CallMethod("entry"):
            return self._class_entry(first, operands[1])
        self.steps_in_python += 1
        return self._from_python(operation, operands)

    def _class_entry(self, record: ClassRecord, name: str) -> Reg:
        fn, place = self.fn, self.fn.alloca("ptr")
        is_unchanged = self._is_unchanged(record)  # Its tag is read first, so is never too new.
        fn.store(self.out.constant(record.entry(name)), place)
        with fn.when(~is_unchanged, rare=True):
            fn.store(self._from_python(py.CallMethod("entry"), [record, name]), place)
        return fn.load(place, "ptr")

    def _borrow(self, operation: Operation, operands: Sequence[Any]) -> Reg | None:
        """What the read gives, if that can be found in place."""
        if not operands:
            return None
        out, fn, owner, cls = (
            self.out,
            self.fn,
            operands[0],
            self._classes.get(operands[0]) if type(operands[0]) is Value else type(operands[0]),
        )
        if operation is Basic.GET_ITEM and cls is dict:
            if type(operands[1]) is str:
                return out.named_item(self.object(owner), operands[1])
            return out.dict_item(*map(self.object, operands))
        if operation is Basic.GET_ITEM and cls in (list, tuple) and _is_int(operands[1]):
            return out.item(self.object(owner), cls, self.int64(operands[1]))
        if operation is Basic.GET_CELL:
            out.require_class(cell := self.object(owner), types.CellType)
            return out.contents(cell)
        if type(operation) is py.GetClosureCell and cls is types.FunctionType:
            cells = out.function_field(self.object(owner), "__closure__")
            out.require_class(cells, tuple)
            return out.item(cells, tuple, fn.const("i64", operation.position))
        if type(operation) is not py.GetAttr:
            return None
        if cls is types.FunctionType and operation.name in FUNCTION_FIELDS:
            return out.function_field(self.object(owner), operation.name)
        is_variable = type(owner) is types.ModuleType and operation.name in vars(owner)
        if is_variable and not hasattr(types.ModuleType, operation.name):
            out.require_class(self.object(owner), types.ModuleType)
            return out.named_item(out.constant(vars(owner)), operation.name)
        return None
