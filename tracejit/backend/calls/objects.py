"""Reading the fields of Python objects in machine code, and counting references."""

from __future__ import annotations

from tracejit.backend.abi import layouts, objects
from tracejit.backend.builder import Reg
from tracejit.backend.calls.table import word
from tracejit.backend.emit.python_api import field, null

_EQUAL = 2  # Py_EQ


def class_of(instance: Reg) -> Reg:
    return field(instance, objects.CLASS)


def incref(instance: Reg) -> Reg:
    """`Py_INCREF`. The count is in the low half of the first word, and negative if immortal."""
    fn, count = instance.fn, instance.fn.load(instance, "i32")
    fn.store(fn.select(fn.icmp("slt", count, 0), count, count + 1), instance)
    return instance


def decref(instance: Reg) -> None:
    fn, count = instance.fn, instance.fn.load(instance, "i32")
    fn.store(fn.select(fn.icmp("sgt", count, 1), count - 1, count), instance)
    with fn.when(fn.icmp("eq", count, 1)):
        fn.call("Py_DecRef", "void", instance)


def length_of(container: Reg) -> Reg:
    return container.fn.load(container.fn.offset(container, objects.LENGTH), "i64")


def tuple_item(items: Reg, position: Reg | int) -> Reg:
    return word(items.fn.offset(items, objects.TUPLE_ITEMS), position)


def list_item(items: Reg, position: Reg | int) -> Reg:
    return word(field(items, objects.LIST_ITEMS), position)


def array_axis(instance: Reg, axis: Reg | int) -> Reg:
    return word(field(instance, layouts.ARRAY_DIMENSIONS), axis, "i64")


def int_field(instance: Reg, offset: int) -> Reg:
    fn = instance.fn
    return fn.convert("zext", fn.load(fn.offset(instance, offset), "i32"), "i64")


def int_value(instance: Reg) -> tuple[Reg, Reg]:
    """The value of a Python int, and whether it fits 64 bits."""
    fn, overflow = instance.fn, instance.fn.alloca("i32")
    value = fn.call("PyLong_AsLongLongAndOverflow", "i64", instance, overflow)
    return value, fn.icmp("eq", fn.load(overflow, "i32"), 0)


def context_value(variable: Reg) -> Reg:
    """The value of a context variable that has a default. The context keeps it alive."""
    fn = variable.fn
    fn.call("PyContextVar_Get", "i32", variable, null(fn), place := fn.alloca("ptr"))
    decref(value := fn.load(place, "ptr"))
    return value


def compare_equal(left: Reg, right: Reg) -> Reg:
    """1, 0, or -1 with an exception."""
    return left.fn.call(
        "PyObject_RichCompareBool", "i32", left, right, left.fn.const("i32", _EQUAL)
    )
