"""The shortcut of a function that has nothing to gain: count the call, and run the plain function.

Running the plain function is always right, so the trace's guard is skipped. The shortcut only
looks for signs that a call may be worth compiling: an argument of another class, or a larger one.
"""

from __future__ import annotations

import array
from typing import Any

from tracejit.backend import machine
from tracejit.backend.abi import layouts
from tracejit.backend.builder import Module, Reg
from tracejit.backend.calls import objects
from tracejit.backend.calls.shapes import LARGEST, CallShape, Measure, measure_of
from tracejit.backend.calls.table import Shortcut, Table, add_to, missed, new_shortcut, word
from tracejit.backend.emit.python_api import is_null

_NAME = "call_plain"
#: Each call in progress takes some of the C stack, so deeper ones are left to Python.
MAX_DEPTH = 16
# The table's words. Three for each argument follow: its class, a `Measure` and its largest size.
_TARGET, _CALLS, _RUNNING, _COUNT, _KEYWORDS, _TOTAL, _ARGUMENTS = range(7)


def shortcut(
    target: Any, limits: CallShape, count_call: Any, running: array.array[int], cache: bool
) -> Shortcut:
    """A shortcut for the calls that `limits` covers. `running` counts those in progress."""
    table, (keywords, classes, sizes) = Table(), limits
    table.object(target)
    table.counter(count_call)
    table.cell(running)
    table.number(len(classes) - len(keywords))
    table.pointer(id(keywords) if keywords else 0, keywords)
    table.number(len(classes))
    for cls, largest in zip(classes, sizes, strict=True):
        table.object(cls)
        table.number(measure_of(cls))
        table.number(min(largest, LARGEST))
    return Shortcut(machine.load_fixed(_NAME, _build, cache), _NAME, table)


def _size(argument: Reg, measure: Reg) -> Reg:
    fn, size = argument.fn, argument.fn.alloca("i64")
    fn.store(fn.const("i64", 0), size)
    with fn.when(fn.icmp("eq", measure, Measure.LENGTH)):
        fn.store(objects.length_of(argument), size)
    with fn.when(fn.icmp("eq", measure, Measure.ELEMENTS)):
        fn.store(fn.const("i64", 1), size)
        with fn.count(fn.const("i64", 0), objects.int_field(argument, layouts.ARRAY_RANK)) as axis:
            fn.store(fn.load(size, "i64") * objects.array_axis(argument, axis), size)
    with fn.when(fn.icmp("eq", measure, Measure.MAGNITUDE)):
        value, fits = objects.int_value(argument)
        fn.store(fn.select(fits, fn.intrinsic("smax", value, -value), LARGEST), size)
    return fn.load(size, "i64")


def _build() -> Module:
    module = Module(machine.host_features())
    fn = new_shortcut(module, _NAME)
    table, arguments, count, keywords = fn.parameters

    def miss_if(condition: Reg) -> None:
        with fn.when(condition):
            fn.ret(missed(fn))

    miss_if(fn.icmp("ne", count, word(table, _COUNT, "i64")))
    with fn.when(fn.icmp("ne", keywords, expected := word(table, _KEYWORDS))):
        miss_if(is_null(keywords) | is_null(expected))
        miss_if(fn.icmp("ne", objects.length_of(keywords), objects.length_of(expected)))
        with fn.count(fn.const("i64", 0), objects.length_of(keywords)) as k:
            names = objects.tuple_item(keywords, k), objects.tuple_item(expected, k)
            with fn.when(fn.icmp("ne", *names)):
                miss_if(fn.icmp("ne", fn.call("PyUnicode_Compare", "i32", *names), 0))
    with fn.count(fn.const("i64", 0), word(table, _TOTAL, "i64")) as k:
        argument, limits = word(arguments, k), fn.offset(table, 3 * k + _ARGUMENTS, "i64")
        miss_if(fn.icmp("ne", objects.class_of(argument), word(limits, 0)))
        miss_if(fn.icmp("sgt", _size(argument, word(limits, 1, "i64")), word(limits, 2, "i64")))
    running = word(table, _RUNNING)
    miss_if(fn.icmp("sge", fn.load(running, "i64"), MAX_DEPTH))
    add_to(word(table, _CALLS), 1)
    add_to(running, 1)
    outcome = fn.call(
        "PyObject_Vectorcall", "ptr", word(table, _TARGET), arguments, count, keywords
    )
    add_to(running, -1)
    fn.ret(outcome)
    return module
