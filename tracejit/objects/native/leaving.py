"""Shared machine code for exits, polls, and the test of a program's assumptions.

An exit or a poll is given a buffer of words: borrowed references, then owned ones, then numbers.
A reference may be null.
"""

from __future__ import annotations

from tracejit.backend.abi import layouts
from tracejit.backend.builder import Module, Reg
from tracejit.objects.native import access
from tracejit.objects.native.access import Callback, Context, Memory, is_null, read, write
from tracejit.objects.native.boxes import RESERVE, define

#: The iterations between polls.
TICKS_PER_POLL = 1 << 14
#: What a function gives in place of an object when it has returned a number, or a poll carries on.
FINE = "objects.fine"
_PARAMETERS = ("ptr", "ptr", "i64", "i64", "i64", "i64")


def callback(context: Reg, which: Callback) -> Reg:
    return read(read(context, Context.POOL, "ptr", Memory.CONTEXT), 8 * which, "ptr", Memory.HEAD)


def _item(buffer: Reg, position: Reg) -> Reg:
    return buffer.fn.load(buffer.fn.offset(buffer, position, "ptr"), "ptr")


def _take_error(module: Module) -> None:
    """The exception that is being raised, or None."""
    fn = define(module, "py_take_error", "ptr")
    places = [fn.alloca("ptr") for _ in range(3)]
    fn.call("PyErr_Fetch", "void", *places)
    fn.call("PyErr_NormalizeException", "void", *places)
    cls, error, traceback = (fn.load(place, "ptr") for place in places)
    with fn.when(~is_null(traceback)):
        fn.call("PyException_SetTraceback", "i32", error, traceback)
    for spare in (cls, traceback):
        fn.call("Py_DecRef", "void", spare)
    fn.ret(_or_none(error))


def _or_none(item: Reg) -> Reg:
    fn, none = item.fn, item.fn.symbol("python.None")
    with fn.when(is_null(item)):
        access.incref(none)
    return fn.select(is_null(item), none, item)


def _leave(module: Module) -> None:
    """Call Python with `[*objects, numbers as bytes, error, exit]`, and give what it returns."""
    fn = define(module, "py_leave", "ptr", *_PARAMETERS)
    context, buffer, number, borrowed, objects, words = fn.parameters
    zero = fn.const("i64", 0)
    with fn.count(zero, borrowed) as k:
        fn.call("Py_IncRef", "void", _item(buffer, k))
    error, record = fn.call("py_take_error", "ptr"), fn.call("py_list", "ptr", objects + 3)
    with fn.count(zero, objects) as k:
        fn.store(_or_none(_item(buffer, k)), access.list_slot(record, k))
    numbers = fn.call("py_bytes", "ptr", fn.offset(buffer, objects, "ptr"), words * 8)
    for position, extra in enumerate((numbers, error, fn.call("py_int", "ptr", number))):
        fn.store(extra, access.list_slot(record, objects + position))
    outcome = fn.call("PyObject_CallOneArg", "ptr", callback(context, Callback.LEAVE), record)
    fn.call("Py_DecRef", "void", record)
    write(context, Context.IS_DIRTY, fn.const("i64", 1), Memory.CONTEXT)
    write(context, Context.TICKS, zero, Memory.CONTEXT)  # Its caller may have to leave too.
    fn.ret(outcome)


def _fingerprint(module: Module) -> None:
    """A digest of what compiled code remembers of these objects, and other code could change."""
    fn = module.function("fingerprint", "i64", ["ptr", "i64"])
    buffer, objects = fn.parameters
    total = fn.variable(fn.const("i64", 0))

    def add(word: Reg) -> None:
        fn.store(fn.load(total, "i64") * 31 + word, total)

    with fn.count(fn.const("i64", 0), objects) as k, fn.when(~is_null(item := _item(buffer, k))):
        add(fn.convert("ptrtoint", access.class_of(item), "i64"))
        with fn.when(access.has_class(item, "numpy.PyArray_Type")):
            add(access.widened(item, layouts.ARRAY_RANK, "i32"))
            add(read(item, layouts.ARRAY_DESCRIPTOR, "i64", Memory.HEAD))
    fn.ret(fn.load(total, "i64"))


def _poll(module: Module) -> None:
    """Let signal handlers, other threads and the collector run. Gives `FINE`, or else leaves."""
    fn = define(module, "py_poll", "ptr", *_PARAMETERS)
    context, buffer, number, borrowed, objects, words = fn.parameters
    zero, leave = fn.const("i64", 0), fn.label()

    def require(condition: Reg) -> None:
        fn.branch(condition, onward := fn.label(), leave)
        fn.begin(onward)

    write(context, Context.TICKS, fn.const("i64", TICKS_PER_POLL), Memory.CONTEXT)
    write(context, Context.IS_DIRTY, fn.const("i64", 1), Memory.CONTEXT)
    with fn.count(zero, borrowed) as k:
        fn.call("Py_IncRef", "void", _item(buffer, k))
    before = fn.call("fingerprint", "i64", buffer, objects)
    with fn.when(is_null(fn.load(fn.symbol(RESERVE), "ptr")), rare=True):
        fn.call("PyErr_NoMemory", "ptr")
        fn.jump(leave)
    must_leave = fn.call("PyObject_CallNoArgs", "ptr", callback(context, Callback.POLL))
    fn.call("Py_DecRef", "void", must_leave)
    require(fn.icmp("eq", must_leave, fn.symbol("python.False")))
    require(fn.icmp("eq", fn.call("fingerprint", "i64", buffer, objects), before))
    require(fn.icmp("ne", fn.call("py_links_hold", "i32", context), 0))
    # A borrowed object is safe to give back only if something else still refers to it.
    with fn.count(zero, borrowed) as k, fn.when(~is_null(item := _item(buffer, k))):
        fn.store(zero, ours := fn.alloca("i64"))
        with fn.count(zero, borrowed) as j:
            is_same = fn.convert("zext", fn.icmp("eq", _item(buffer, j), item), "i64")
            fn.store(fn.load(ours, "i64") + is_same, ours)
        count = fn.convert("zext", access.count_of(item), "i64")
        require(fn.icmp("ugt", count, fn.load(ours, "i64")))
    with fn.count(zero, borrowed) as k:
        fn.call("Py_DecRef", "void", _item(buffer, k))
    fn.ret(fn.symbol(FINE))
    fn.begin(leave)
    fn.ret(fn.call("py_leave", "ptr", context, buffer, number, zero, objects, words))


def _links_hold(module: Module) -> None:
    """Test the table of `(address, mask, expected)`, which a null address ends, in its order."""
    fn = define(module, "py_links_hold", "i32", "ptr")
    (context,) = fn.parameters
    fn.store(read(context, Context.LINKS, "ptr", Memory.CONTEXT), cursor := fn.alloca("ptr"))
    fn.begin(step := fn.label())
    row = fn.load(cursor, "ptr")
    with fn.when(is_null(address := fn.load(row, "ptr"))):
        write(context, Context.IS_DIRTY, fn.const("i64", 0), Memory.CONTEXT)
        fn.ret(fn.const("i32", 1))
    mask, expected = (fn.load(fn.offset(row, at), "i64") for at in (8, 16))
    with fn.when(fn.icmp("ne", fn.load(address, "i64") & mask, expected), rare=True):
        fn.ret(fn.const("i32", 0))
    fn.store(fn.offset(row, 24), cursor)
    fn.jump(step)


def add_to(module: Module) -> None:
    for part in (_links_hold, _take_error, _leave, _fingerprint, _poll):
        part(module)
