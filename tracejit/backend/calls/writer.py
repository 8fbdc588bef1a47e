"""Writing a shortcut that reads, tests and builds Python objects."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracejit.backend.abi import layouts, objects
from tracejit.backend.builder import Module, Reg
from tracejit.backend.calls import dicts
from tracejit.backend.calls.objects import (
    class_of,
    decref,
    incref,
    int_field,
    length_of,
    list_item,
    tuple_item,
)
from tracejit.backend.calls.table import Table, add_to, missed, new_shortcut, word
from tracejit.backend.emit.python_api import field, is_null, null
from tracejit.ir.originals import np

NAME = "shortcut"
#: The references that one call may hold. It also bounds the time that compiling takes.
_MOST_OWNED = 400
_c_function_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCFunction_GetFunction", ctypes.pythonapi)
)


class NotNative(Exception):
    """A trace has a part that only a driver in Python can do."""


class ShortcutWriter:
    """Straight-line code that leaves at the first test to fail.

    A read that raises is a miss, as in a driver's guard. The references that `own` is given are
    released wherever the shortcut ends.
    """

    def __init__(self, module: Module) -> None:
        self.fn = fn = new_shortcut(module, NAME)
        self._words, self._arguments, self.count, self.keywords = fn.parameters
        self.table = Table()
        self._positions: dict[int, int] = {}
        self._owned = fn.alloca("ptr", count=_MOST_OWNED)
        self._owned_count, self._outcome = fn.variable(fn.const("i64", 0)), fn.variable(null(fn))
        self._owners = 0
        self._missed, self._raised, self._end = fn.label(), fn.label(), fn.label()

    # The table

    def constant(self, value: object) -> Reg:
        if id(value) not in self._positions:
            self._positions[id(value)] = self.table.object(value)
        return word(self._words, self._positions[id(value)])

    def number(self, value: int) -> Reg:
        return word(self._words, self.table.number(value), "i64")

    def unsigned_at(self, location: int, owner: object) -> Reg:
        """The 32 bits that are at an address when the shortcut runs."""
        return int_field(word(self._words, self.table.pointer(location, owner)), 0)

    def name(self, text: str) -> Reg:
        return self.constant(sys.intern(text))

    def count_call(self, increment: Any) -> None:
        add_to(word(self._words, self.table.counter(increment)), 1)

    def argument(self, position: Reg | int) -> Reg:
        return word(self._arguments, position)

    # Leaving

    def _leave_if(self, condition: Reg, label: str) -> None:
        self.fn.branch(condition, label, onward := self.fn.label(), rare=True)
        self.fn.begin(onward)

    def require(self, condition: Reg) -> None:
        self._leave_if(~condition, self._missed)

    def raise_if_null(self, instance: Reg) -> Reg:
        self._leave_if(is_null(instance), self._end)
        return instance

    def found(self, instance: Reg) -> Reg:
        """Miss if a read gave null, with or without an exception."""
        self._leave_if(is_null(instance), self._raised)
        return instance

    def truth(self, answer: Reg) -> Reg:
        """Of a C function that gives 1 or 0, or -1 with an exception."""
        self._leave_if(self.fn.icmp("slt", answer, 0), self._raised)
        return self.fn.icmp("ne", answer, 0)

    def _has_raised(self, cls: type[BaseException]) -> Reg:
        matches = self.fn.call("PyErr_ExceptionMatches", "i32", self.constant(cls))
        return self.fn.icmp("ne", matches, 0)

    @contextlib.contextmanager
    def catching(self, outcome: Reg, cls: type[BaseException]) -> Iterator[Reg]:
        """The block runs if a call gave null by raising `cls`, and gets the exception."""
        fn = self.fn
        with fn.when(is_null(outcome), rare=True), fn.when(self._has_raised(cls)):
            kind, value, traceback = places = [fn.alloca("ptr") for _ in range(3)]
            fn.call("PyErr_Fetch", "void", *places)
            fn.call("PyErr_NormalizeException", "void", *places)
            for place in kind, traceback:
                fn.call("Py_DecRef", "void", fn.load(place, "ptr"))
            yield self.own(fn.load(value, "ptr"))

    def forward(self, function: Reg) -> None:
        """End with whatever comes of calling `function` with the shortcut's own arguments."""
        given = function, self._arguments, self.count, self.keywords
        self.fn.store(self.fn.call("PyObject_Vectorcall", "ptr", *given), self._outcome)
        self.fn.jump(self._end)

    def finish(self, result: Reg) -> None:
        """Return a new reference, and write the endings."""
        fn = self.fn
        fn.store(result, self._outcome)
        fn.jump(self._end)
        fn.begin(self._raised)
        with fn.when(self._has_raised(Exception)):
            fn.call("PyErr_Clear", "void")
        self._leave_if(~is_null(fn.call("PyErr_Occurred", "ptr")), self._end)
        fn.begin(self._missed)
        fn.store(missed(fn), self._outcome)
        fn.begin(self._end)
        with fn.count(fn.const("i64", 0), fn.load(self._owned_count, "i64")) as k:
            decref(word(self._owned, k))
        fn.ret(fn.load(self._outcome, "ptr"))

    # References

    def own(self, instance: Reg) -> Reg:
        """Take over a new reference."""
        fn, count = self.fn, self.fn.load(self._owned_count, "i64")
        self._owners += 1
        if self._owners > _MOST_OWNED:
            raise NotNative
        fn.store(instance, fn.offset(self._owned, count, "ptr"))
        fn.store(count + 1, self._owned_count)
        return instance

    # Tests

    def same(self, instance: Reg, value: object) -> Reg:
        return self.fn.icmp("eq", instance, self.constant(value))

    def require_class(self, instance: Reg, cls: type) -> None:
        self.require(self.same(class_of(instance), cls))

    def require_layout(self, instance: Reg, dtype: Any, ndim: int, mask: int, flags: int) -> None:
        """Stricter than `HAS_LAYOUT`, which also passes a copy of the dtype."""
        self.require_class(instance, np.ndarray)
        self.require(
            self.same(field(instance, layouts.ARRAY_DESCRIPTOR), dtype)
            & self.fn.icmp("eq", int_field(instance, layouts.ARRAY_RANK), ndim)
            & self.fn.icmp("eq", int_field(instance, layouts.ARRAY_FLAGS) & mask, flags)
        )

    def has_string_keys(self, table: Reg) -> Reg:
        """True only if each key of a dict is exactly a `str`."""
        kind = self.fn.offset(field(table, objects.DICT_KEYS), objects.KEYS_KIND)
        return self.fn.icmp("ne", self.fn.load(kind, "i8"), 0)

    def _names(self, names: Sequence[str]) -> Reg:
        """The address of some strings that machine code may swap for equal ones."""
        return field(self.constant([*map(sys.intern, names)]), objects.LIST_ITEMS)

    def has_keys(self, table: Reg, names: Sequence[str]) -> Reg:
        """True only if a dict's keys are these, in this order."""
        return dicts.has_keys(table, self._names(names), len(names))

    def same_items(self, left: Reg, right: Reg) -> Reg:
        """Whether two lists hold the very same objects."""
        fn, length = self.fn, length_of(right)
        self.require_class(left, list)
        fn.store(is_alike := fn.icmp("eq", length_of(left), length), same := fn.alloca("i1"))
        with fn.count(fn.const("i64", 0), fn.select(is_alike, length, 0)) as k:
            is_same = fn.icmp("eq", list_item(left, k), list_item(right, k))
            fn.store(fn.load(same, "i1") & is_same, same)
        return fn.load(same, "i1")

    # Reads, which give borrowed references

    def dict_item(self, table: Reg, key: Reg) -> Reg:
        return self.found(self.fn.call("PyDict_GetItemWithError", "ptr", table, key))

    def named_item(self, table: Reg, name: str) -> Reg:
        guess = self.fn.offset(self._words, self.table.number(0), "i64")
        return self.found(dicts.look_up(table, self._names([name]), guess))

    def function_field(self, function: Reg, name: str) -> Reg:
        found = field(function, objects.FUNCTION_FIELDS[name])
        return self.fn.select(is_null(found), self.constant(None), found)

    def check_signals(self) -> None:
        self._leave_if(self.fn.icmp("ne", self.fn.call("PyErr_CheckSignals", "i32"), 0), self._end)

    def item(self, items: Reg, cls: type, index: Reg) -> Reg:
        """An item of a list or a tuple."""
        fn, length = self.fn, length_of(items)
        position = fn.select(fn.icmp("slt", index, 0), index + length, index)
        self.require(fn.icmp("ult", position, length))
        return (list_item if cls is list else tuple_item)(items, position)

    def contents(self, cell: Reg) -> Reg:
        return self.found(field(cell, objects.CONTENTS))

    # Calls and new objects, which give new references

    def _array_of(self, operands: Sequence[Reg]) -> Reg:
        places = self.fn.alloca("ptr", count=len(operands) + 1)
        for k, operand in enumerate(operands):
            self.fn.store(operand, self.fn.offset(places, k, "ptr"))
        return places

    def call(self, function: Callable[..., Any], operands: Sequence[Reg]) -> Reg:
        fn, count = self.fn, self.fn.const("i64", len(operands))
        given = self.constant(function), self._array_of(operands), count, null(fn)
        return fn.call("PyObject_Vectorcall", "ptr", *given)

    def call_builtin(self, function: Any, operands: Sequence[Reg]) -> Reg:
        """Call the C function inside a builtin that `machine.python_function` made."""
        code = word(self._words, self.table.pointer(_c_function_of(function), function))
        given = self._array_of(operands), self.fn.const("i64", len(operands))
        return self.fn.call(code, "ptr", self.constant(function.__self__), *given)

    def dictionary(self, items: Sequence[Reg]) -> Reg:
        """A dict of alternating keys and values, which the shortcut owns."""
        fn = self.fn
        made = self.own(self.raise_if_null(fn.call("PyDict_New", "ptr")))
        for pair in zip(items[::2], items[1::2], strict=True):
            self._leave_if(
                fn.icmp("ne", fn.call("PyDict_SetItem", "i32", made, *pair), 0), self._end
            )
        return made

    def boxed(self, number: Reg) -> Reg:
        return self.fn.call("PyLong_FromLongLong", "ptr", number)

    def sequence(self, cls: type, items: Sequence[Reg]) -> Reg:
        """A list or a tuple of borrowed items, or null."""
        fn, name = self.fn, "PyList_New" if cls is list else "PyTuple_New"
        made = fn.call(name, "ptr", fn.const("i64", len(items)))
        with fn.when(~is_null(made)):
            is_list = cls is list
            start = (
                field(made, objects.LIST_ITEMS) if is_list else fn.offset(made, objects.TUPLE_ITEMS)
            )
            for k, item in enumerate(items):
                fn.store(incref(item), fn.offset(start, k, "ptr"))
        return made
