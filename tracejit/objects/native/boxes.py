"""Shared machine code that makes, frees and updates objects.

The functions that allocate never fail and run no Python code, so their callers need no exit. When
memory runs out they give up a reserve, try again, and have the next poll raise MemoryError.
"""

from __future__ import annotations

from collections.abc import Callable

from tracejit.backend.builder import Function, Module, Reg
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Context, Memory, has_class, held, is_null, read, write

#: The address of the reserve, or null once it has been given up.
RESERVE = "objects.reserve"
#: A container with more items is not searched for what its end would free.
_FEW_ITEMS = 16
#: CPython has one object for each of these ints.
_LEAST_SHARED, _SHARED_INTS = -5, 262


def define(module: Module, name: str, returns: str, *parameters: str) -> Function:
    return module.function(name, returns, parameters, public=True)


def _allocator(
    module: Module, name: str, parameters: list[str], attempt: Callable[..., Reg]
) -> None:
    fn = define(module, name, "ptr", *parameters)
    with fn.when(~is_null(made := attempt(fn, *fn.parameters))):
        fn.ret(made)
    fn.call("PyErr_Clear", "void")
    fn.call("PyMem_RawFree", "void", fn.load(fn.symbol(RESERVE), "ptr"))
    fn.store(access.null(fn), fn.symbol(RESERVE))
    with fn.when(is_null(made := attempt(fn, *fn.parameters))):
        fn.call("Py_FatalError", "void", fn.symbol("objects.no_memory"))
    fn.ret(made)


def _calling(api: str, *, may_collect: bool) -> Callable[..., Reg]:
    def attempt(fn: Function, *args: Reg) -> Reg:
        if not may_collect:
            return fn.call(api, "ptr", *args)
        with access.collector_off(fn):
            made = fn.call(api, "ptr", *args)
        return made

    return attempt


def _storing(api: str) -> Callable[..., Reg]:
    def attempt(fn: Function, holder: Reg, name: Reg, value: Reg) -> Reg:
        with access.collector_off(fn):
            status = fn.call(api, "i32", holder, name, value)
        return fn.select(fn.icmp("eq", status, 0), holder, access.null(fn))

    return attempt


def _bare_instance(fn: Function, cls: Reg, empty: Reg) -> Reg:
    """`object.__new__(cls)`, which is given the empty tuple for its arguments."""
    new = read(fn.symbol("PyBaseObject_Type"), layout.TYPE_NEW, "ptr", Memory.HEAD)
    with access.collector_off(fn):
        made = fn.call(new, "ptr", cls, empty, access.null(fn))
    return made


def _bare_array(fn: Function, dtype: Reg, rank: Reg, lengths: Reg) -> Reg:
    """`np.empty`, given the address of the lengths. NumPy takes over a reference to the dtype."""
    head, null = (fn.symbol("numpy.PyArray_Type"), access.incref(dtype)), access.null(fn)
    return fn.call(
        "numpy.PyArray_NewFromDescr", "ptr", *head, rank, lengths, null, null, rank.like(0), null
    )


def _allocators(module: Module) -> None:
    for name, api, parameters, may_collect in (
        ("py_int", "PyLong_FromLongLong", ["i64"], False),
        ("py_long", "_PyLong_FromByteArray", ["ptr", "i64", "i32", "i32"], False),
        ("py_float", "PyFloat_FromDouble", ["double"], False),
        ("py_char", "PyUnicode_FromOrdinal", ["i32"], False),
        ("py_bytes", "PyBytes_FromStringAndSize", ["ptr", "i64"], False),
        ("py_row", "PySequence_GetItem", ["ptr", "i64"], False),
        ("py_tuple", "PyTuple_New", ["i64"], True),
        ("py_list", "PyList_New", ["i64"], True),
        ("py_cell", "PyCell_New", ["ptr"], True),
        ("py_function", "PyFunction_New", ["ptr", "ptr"], True),
        ("py_allocate", "PyType_GenericAlloc", ["ptr", "i64"], True),
        ("py_make", "PyObject_Vectorcall", ["ptr", "ptr", "i64", "ptr"], True),
    ):
        _allocator(module, name, parameters, _calling(api, may_collect=may_collect))
    _allocator(module, "py_instance", ["ptr"] * 2, _bare_instance)
    _allocator(module, "py_array", ["ptr", "i32", "ptr"], _bare_array)
    _allocator(module, "py_add_attribute", ["ptr"] * 3, _storing("PyObject_GenericSetAttr"))
    _allocator(module, "py_add_item", ["ptr"] * 3, _storing("PyDict_SetItem"))


def _quiet_call(module: Module) -> None:
    """Call a builtin that runs no Python code, but may raise."""
    fn = define(module, "py_call", "ptr", "ptr", "ptr", "i64", "ptr")
    fn.ret(_calling("PyObject_Vectorcall", may_collect=True)(fn, *fn.parameters))


def is_leaf(instance: Reg) -> Reg:
    """Whether freeing it frees nothing else."""
    is_number = has_class(instance, "PyFloat_Type") | has_class(instance, "PyLong_Type")
    is_scalar = has_class(instance, "class.float64") | has_class(instance, "class.int64")
    return is_number | is_scalar | has_class(instance, "PyUnicode_Type")


def _free(module: Module) -> None:
    """Free an object whose count has reached zero, noting whether a finaliser may have run."""
    fn = define(module, "py_free", "void", "ptr", "ptr")
    context, instance = fn.parameters
    free, risky = fn.label(), fn.label()
    fn.branch(is_leaf(instance), free, container := fn.label())
    fn.begin(container)
    is_tuple = has_class(instance, "PyTuple_Type")
    fn.branch(is_tuple | has_class(instance, "PyList_Type"), sized := fn.label(), risky)
    fn.begin(sized)
    length = access.length_of(instance)
    fn.branch(fn.icmp("sle", length, _FEW_ITEMS), few := fn.label(), risky)
    fn.begin(few)
    with fn.count(fn.const("i64", 0), length) as k:
        inline, apart = access.at(instance, layout.TUPLE_ITEMS), access.list_slot(instance, 0)
        item = held(fn.offset(fn.select(is_tuple, inline, apart), k, "ptr"))
        survives = fn.icmp("ugt", access.count_of(item), _FEW_ITEMS)
        fn.branch(is_leaf(item) | survives, onward := fn.label(), risky)
        fn.begin(onward)
    fn.jump(free)
    fn.begin(risky)
    write(context, Context.IS_DIRTY, fn.const("i64", 1), Memory.CONTEXT)
    fn.begin(free)
    fn.call("_Py_Dealloc", "void", instance)
    fn.ret()


def _int_value(module: Module) -> None:
    """The value of an int, or `TOO_LARGE`."""
    fn = define(module, "py_int_value", "i64", "ptr")
    overflow = fn.alloca("i32")
    value = fn.call("PyLong_AsLongLongAndOverflow", "i64", fn.parameters[0], overflow)
    fn.ret(fn.select(fn.icmp("eq", fn.load(overflow, "i32"), 0), value, access.TOO_LARGE))


def _word_value(module: Module) -> None:
    """Store the value of an int as 128 bits, and say whether it has at most 64 beside its sign."""
    fn = define(module, "py_word_value", "i32", "ptr", "ptr")
    instance, place = fn.parameters
    size = read(instance, layout.INT_SIZE, "i64", Memory.HEAD)
    is_negative = fn.icmp("eq", size & 3, 2) if layout.HAS_TAGGED_INTS else fn.icmp("slt", size, 0)
    digits = size >> 3 if layout.HAS_TAGGED_INTS else fn.select(is_negative, -size, size)
    with fn.when(fn.icmp("ugt", digits, 3)):
        fn.ret(fn.const("i32", 0))
    total = fn.variable(fn.const("i128", 0))
    with fn.count(fn.const("i64", 0), digits) as k:
        digit = read(instance, (digits - k - 1) * 4 + layout.INT_DIGITS, "i32", Memory.HEAD)
        shifted = fn.load(total, "i128") << layout.DIGIT_BITS
        fn.store(shifted | fn.convert("zext", digit, "i128"), total)
    magnitude = fn.load(total, "i128")
    fn.store(fn.select(is_negative, -magnitude, magnitude), place)
    fn.ret(fn.convert("zext", fn.icmp("eq", magnitude >> 64, 0), "i32"))


def _replace(fn: Function, context: Reg, slot: Reg, made: Reg) -> None:
    old = held(slot)
    write(slot, 0, made, Memory.SLOT)
    access.decref(old, context)
    fn.ret()


def _setters(module: Module) -> None:
    """Put a number in a slot that holds one. A box that nothing else refers to is used again."""
    fn = define(module, "py_set_float", "void", "ptr", "ptr", "double")
    context, slot, value = fn.parameters
    _replace(fn, context, slot, fn.call("py_float", "ptr", value))

    fn = define(module, "py_set_int", "void", "ptr", "ptr", "i64")
    context, slot, value = fn.parameters
    old = held(slot)
    is_negative = fn.icmp("slt", value, 0)
    digit = fn.select(is_negative, -value, value)
    fits = fn.icmp("ult", digit, 1 << layout.DIGIT_BITS)
    is_own = fn.icmp("uge", value - _LEAST_SHARED, _SHARED_INTS)
    is_spare = fn.icmp("eq", access.count_of(old), 1) & has_class(old, "PyLong_Type")
    with fn.when(fits & is_own & is_spare):
        sizes = (1 << 3 | 2, 1 << 3) if layout.HAS_TAGGED_INTS else (-1, 1)
        size = fn.select(is_negative, fn.const("i64", sizes[0]), sizes[1])
        write(old, layout.INT_SIZE, size, Memory.HEAD)
        write(old, layout.INT_DIGITS, fn.convert("trunc", digit, "i32"), Memory.HEAD)
        fn.ret()
    _replace(fn, context, slot, fn.call("py_int", "ptr", value))


def _character(module: Module) -> None:
    """The code point at a position of a compact string."""
    fn = define(module, "py_character", "i64", "ptr", "i64")
    text, position = fn.parameters
    state = access.widened(text, layout.STR_STATE, "i8")
    is_ascii = fn.icmp("ne", state & layout.IS_ASCII, 0)
    data = fn.offset(
        text, fn.select(is_ascii, fn.const("i64", layout.ASCII_DATA), layout.WIDE_DATA)
    )
    for width in (1, 2):
        with fn.when(fn.icmp("eq", (state >> 2) & 7, width)):
            unit = read(data, position * width, f"i{8 * width}", Memory.HEAD)
            fn.ret(fn.convert("zext", unit, "i64"))
    fn.ret(fn.convert("zext", read(data, position * 4, "i32", Memory.HEAD), "i64"))


def add_to(module: Module) -> None:
    for part in (_allocators, _quiet_call, _free, _int_value, _word_value, _setters, _character):
        part(module)
