"""The code that a call meets first. It tries the function's shortcuts, unless a tool is watching.

There are two ways in. The jitted function begins by calling a builtin, with its `args` and
`kwargs`. And `hook` replaces its vectorcall pointer, so that callers in C, and from Python 3.12 on
all callers, skip its frame too. After a miss, the hook runs the jitted function as usual.

Every so many calls miss on purpose. The interpreter then gets to switch threads, and the
dispatcher sees a sample of the calls whose guard is being skipped.
"""

from __future__ import annotations

import array
import ctypes
import functools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.backend import machine, symbols
from tracejit.backend.abi import layouts, tools
from tracejit.backend.abi import objects as abi
from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.calls import objects
from tracejit.backend.calls.plain import MAX_DEPTH
from tracejit.backend.calls.table import Shortcut, Table, add_to, missed, word
from tracejit.backend.emit.python_api import field, is_null, null
from tracejit.ir.originals import np

_BUILTIN, _HOOK, _TRY = "shortcuts", "vectorcall", "try_shortcuts"
_STOCK = "python.function_vectorcall"
#: The hook finds the builtin in the first slot of the object in this cell of the closure.
CELL = 1
#: A call with keywords and more arguments than this misses.
_MAX_ARGUMENTS = 32
# The table's words. Each shortcut then has two: its function and its table.
_FUEL, _PERIOD, _PROFILE, _TRACE, _NAMES, _COUNT = range(6)
_DEPTH, _SWITCH, _CONTEXT, _LAST_KEYWORDS, _JITTED, _PLAIN, _SHORTCUTS = range(6, 13)


def _api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def is_available() -> bool:
    """Whether this interpreter is as the shortcuts assume. No tool may be on in this thread."""
    return abi.are_as_expected() and tools.places() is not None


@functools.cache
def _load(cache: bool) -> machine.Loaded:
    symbols.define(_STOCK, abi.word(id(_api) + abi.vectorcall_offset()))
    loaded = machine.load_fixed(_BUILTIN, _build, cache)
    # A function may be called through its hook until the very end of the process.
    _api("Py_IncRef", None, ctypes.py_object)(loaded)
    return loaded


def builtin(
    shortcuts: Sequence[Shortcut],
    period: int,
    depth: array.array[int],
    switch: array.array[int],
    context: Any,
    twins: tuple[Any, Any],
    cache: bool,
) -> Callable[[Any, Any], Any]:
    """A function of `args` and `kwargs` that gives the result of the call, or else `kwargs`.

    It misses once in each `period`. It always misses while `switch[0]` is set, or while `switch[1]`
    and the variable `context` both are. `depth` is for the hook's own use. Unless they are None,
    `twins` are a weak reference to a function, and another: it misses while their defaults differ.
    """
    table, places = Table(), tools.places()
    assert places is not None
    for number in period, period, *places.hooks, places.names, len(shortcuts):
        table.number(number)
    table.cell(depth)
    table.cell(switch)
    table.object(context)
    table.object([()])
    for twin in twins:
        table.object(twin)
    for shortcut in shortcuts:
        table.pointer(shortcut.code[shortcut.name], shortcut)
        table.number(shortcut.table.address)
    return machine.python_function(_load(cache), _BUILTIN, (np.array([table.address]), table))


def hook(function: types.FunctionType, cache: bool) -> None:
    location = _load(cache)[_HOOK]
    if sys.version_info >= (3, 12):
        _api("PyFunction_SetVectorcall", None, ctypes.py_object, ctypes.c_void_p)(
            function, location
        )
    else:
        ctypes.c_void_p.from_address(id(function) + abi.vectorcall_offset()).value = location


def _table_in(own: Reg) -> Reg:
    """From the builtin's `self`."""
    return word(field(objects.tuple_item(own, 0), layouts.ARRAY_DATA), 0)


def _build() -> Module:
    module = Module(machine.host_features())
    _write_try(module.function(_TRY, "ptr", ["ptr", "ptr", "i64", "ptr"]))
    _write_builtin(module.function(_BUILTIN, "ptr", ["ptr", "ptr", "i64"], public=True))
    _write_hook(module.function(_HOOK, "ptr", ["ptr", "ptr", "i64", "ptr"], public=True))
    return module


def _write_try(fn: Function) -> None:
    table, *call = fn.parameters

    def miss_if(condition: Reg) -> None:
        with fn.when(condition, rare=True):
            fn.ret(missed(fn))

    switch, thread = word(table, _SWITCH), fn.call("PyThreadState_Get", "ptr")
    watching = [word(switch, 0, "i64")]
    watching += [
        word(fn.offset(thread, word(table, k, "i64")), 0, "i64") for k in (_PROFILE, _TRACE)
    ]
    watching += [word(word(table, _NAMES), k, "i64") for k in tools.WATCHING_IDS]
    miss_if(fn.icmp("ne", functools.reduce(operator.or_, watching), 0))
    with fn.when(fn.icmp("ne", word(switch, 1, "i64"), 0), rare=True):
        miss_if(
            fn.icmp("ne", objects.context_value(word(table, _CONTEXT)), fn.symbol("python.False"))
        )
    with fn.when(fn.icmp("ne", word(table, _PLAIN), none := fn.symbol("python.None"))):
        twins = field(word(table, _JITTED), abi.CONTENTS), word(table, _PLAIN)
        miss_if(fn.icmp("eq", twins[0], none))
        for name in ("__defaults__", "__kwdefaults__"):
            miss_if(fn.icmp("ne", *(field(x, abi.FUNCTION_FIELDS[name]) for x in twins)))
    shortcuts = fn.offset(table, _SHORTCUTS, "i64")
    with fn.count(fn.const("i64", 0), word(table, _COUNT, "i64")) as k:
        outcome = fn.call(word(shortcuts, 2 * k), "ptr", word(shortcuts, 2 * k + 1), *call)
        with fn.when(fn.icmp("ne", outcome, missed(fn))):
            fn.ret(outcome)
    fn.ret(missed(fn))


def _write_builtin(fn: Function) -> None:
    table, args, kwargs = _table_in(fn.parameters[0]), *(word(fn.parameters[1], k) for k in (0, 1))
    count, named = objects.length_of(args), objects.length_of(kwargs)

    def give(outcome: Reg) -> None:
        with fn.when(fn.icmp("ne", outcome, missed(fn))):
            fn.ret(outcome)
        fn.ret(objects.incref(kwargs))

    with fn.when(fn.icmp("slt", add_to(fuel := fn.offset(table, _FUEL, "i64"), -1), 0), rare=True):
        fn.store(word(table, _PERIOD, "i64"), fuel)
        give(missed(fn))
    with fn.when(fn.icmp("eq", named, 0)):
        give(fn.call(_TRY, "ptr", table, fn.offset(args, abi.TUPLE_ITEMS), count, null(fn)))
    with fn.when(fn.icmp("sgt", count + named, _MAX_ARGUMENTS), rare=True):
        give(missed(fn))
    arguments, names = (fn.alloca("ptr", count=_MAX_ARGUMENTS) for _ in range(2))
    position = fn.variable(fn.const("i64", 0))
    with fn.count(fn.const("i64", 0), count) as k:
        fn.store(objects.tuple_item(args, k), fn.offset(arguments, k, "ptr"))
    with fn.count(fn.const("i64", 0), named) as k:
        places = fn.offset(names, k, "ptr"), fn.offset(arguments, count + k, "ptr")
        fn.call("PyDict_Next", "i32", kwargs, position, *places)
    keywords = _tuple_of(names, named, field(word(table, _LAST_KEYWORDS), abi.LIST_ITEMS))
    outcome = fn.call(_TRY, "ptr", table, arguments, count, keywords)
    objects.decref(keywords)
    give(outcome)


def _tuple_of(names: Reg, count: Reg, last: Reg) -> Reg:
    """A new reference to a tuple of these names. The one in `last` is used again if it fits."""
    fn, known, zero = names.fn, names.fn.load(last, "ptr"), count.like(0)
    fn.store(is_alike := fn.icmp("eq", objects.length_of(known), count), fits := fn.alloca("i1"))
    with fn.count(zero, fn.select(is_alike, count, 0)) as k:
        is_same = fn.icmp("eq", objects.tuple_item(known, k), word(names, k))
        fn.store(fn.load(fits, "i1") & is_same, fits)
    with fn.when(~fn.load(fits, "i1"), rare=True):
        with fn.when(is_null(made := fn.call("PyTuple_New", "ptr", count)), rare=True):
            fn.ret(made)
        with fn.count(zero, count) as k:
            fn.call("PyTuple_SetItem", "i32", made, k, objects.incref(word(names, k)))
        replaced = fn.load(last, "ptr")  # Allocating may have run the collector, and so any code.
        fn.store(made, last)
        objects.decref(replaced)
    return objects.incref(fn.load(last, "ptr"))


def _write_hook(fn: Function) -> None:
    function, arguments, flagged_count, keywords = fn.parameters
    stock, pointer = fn.symbol(_STOCK), fn.offset(function, abi.vectorcall_offset())
    cell = objects.tuple_item(field(function, abi.FUNCTION_FIELDS["__closure__"]), CELL)
    own = field(field(cell, abi.CONTENTS), abi.CONTENTS)
    with fn.when(fn.icmp("eq", own, fn.symbol("python.None")), rare=True):
        fn.store(stock, pointer)
        fn.ret(fn.call(stock, "ptr", *fn.parameters))
    objects.incref(own)  # The call may replace it.
    table = _table_in(field(own, abi.BUILTIN_SELF))
    with fn.when(fn.icmp("sge", add_to(fn.offset(table, _FUEL, "i64"), -1), 0)):
        outcome = fn.call(_TRY, "ptr", table, arguments, flagged_count & 2**63 - 1, keywords)
        with fn.when(fn.icmp("ne", outcome, missed(fn))):
            objects.decref(own)
            fn.ret(outcome)
    # CPython limits recursion through C, so a function that recurses deeply gives up the hook.
    with fn.when(fn.icmp("sgt", add_to(depth := word(table, _DEPTH), 1), MAX_DEPTH), rare=True):
        fn.store(stock, pointer)
    outcome = fn.call(stock, "ptr", *fn.parameters)
    add_to(depth, -1)
    objects.decref(own)
    fn.ret(outcome)
