"""Memory for results, from the spare blocks of `memory.py`. Both functions need the GIL.

Between two calls, `malloc` often returns the last result's pages to the system. Faulting them in
again takes ten times as long as a simple kernel. So a result of middling size gets a scratch block,
and a NumPy memory handler (NEP 49) that puts the block among the spares when the array goes.

`ptr tj_result_memory(i64 bytes)` gives a block, or null if NumPy is to allocate as usual: for other
sizes, under a handler of the user's, and while tracemalloc is on.
`void tj_adopt_memory(ptr array, ptr block)` makes a new array over that block its owner. Either
may be null.
"""

from __future__ import annotations

import ctypes
import functools

from tracejit.backend.abi import layouts
from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.native import memory
from tracejit.backend.native.system import process_state
from tracejit.numpy_internals import OWNS_DATA

_STATE = "tracejit.results"
# A `PyDataMem_Handler` is a name, a version, a context and four functions. Then come our own
# fields: the capsule that holds the handler, and the name that NumPy asks of that capsule.
_VERSION, _FUNCTIONS, _CAPSULE, _CAPSULE_NAME, _SIZE = 127, 136, 168, 176, 192
_FUNCTION_NAMES = "handler_malloc", "handler_calloc", "handler_realloc", "handler_free"


@functools.cache
def create_state() -> None:
    state = process_state(_STATE, _SIZE)
    for offset, text in (0, b"tracejit"), (_VERSION, b"\x01"), (_CAPSULE_NAME, b"mem_handler"):
        ctypes.memmove(state + offset, text, len(text))


def build(module: Module) -> None:
    _build_handler(module)
    _build_result_memory(module.function("tj_result_memory", "ptr", ["i64"], public=True))
    _build_adopt(module.function("tj_adopt_memory", "void", ["ptr", "ptr"], public=True))


def _is_given(pointer: Reg) -> Reg:
    return pointer.fn.icmp("ne", pointer, pointer.fn.const("ptr", 0))


def _field(fn: Function, offset: int) -> Reg:
    return fn.offset(fn.symbol(_STATE), offset)


def _build_handler(module: Module) -> None:
    """NumPy also calls these to resize the array, and for the buffers of a sort."""
    fn = module.function("handler_malloc", "ptr", ["ptr", "i64"])
    fn.ret(fn.call("tj_allocate_closely", "ptr", fn.parameters[1]))

    fn = module.function("handler_calloc", "ptr", ["ptr", "i64", "i64"])
    size = fn.parameters[1] * fn.parameters[2]  # NumPy has checked that this fits.
    with fn.when(_is_given(block := fn.call("tj_allocate_closely", "ptr", size))):
        fn.call("memset", "ptr", block, fn.const("i32", 0), size)
    fn.ret(block)

    fn = module.function("handler_realloc", "ptr", ["ptr", "ptr", "i64"])
    _, old, size = fn.parameters
    with fn.when(_is_given(block := fn.call("tj_allocate_closely", "ptr", size)) & _is_given(old)):
        fn.call("memcpy", "ptr", block, old, fn.intrinsic("umin", size, memory.size_of(old)))
        fn.call("tj_free", "void", old)
    fn.ret(block)

    fn = module.function("handler_free", "void", ["ptr", "ptr", "i64"])
    fn.call("tj_free", "void", fn.parameters[1])
    fn.ret()


def _build_result_memory(fn: Function) -> None:
    (size,), null = fn.parameters, fn.const("ptr", 0)
    with fn.when(~memory.is_middling(size)):
        fn.ret(null)
    fn.call("Py_DecRef", "void", current := fn.call("numpy.PyDataMem_GetHandler", "ptr"))
    default = fn.load(fn.symbol("numpy.PyDataMem_DefaultHandler"), "ptr")
    with fn.when(fn.icmp("ne", current, default) | memory.is_traced(fn)):
        fn.ret(null)
    with fn.when(~_is_given(fn.load(_field(fn, _CAPSULE), "ptr")), rare=True):
        for k, name in enumerate(_FUNCTION_NAMES):
            fn.store(fn.symbol(name), _field(fn, _FUNCTIONS + 8 * k))
        capsule = fn.call("PyCapsule_New", "ptr", _field(fn, 0), _field(fn, _CAPSULE_NAME), null)
        with fn.when(~_is_given(capsule)):
            fn.call("PyErr_Clear", "void")
            fn.ret(null)
        fn.store(capsule, _field(fn, _CAPSULE))
    fn.ret(fn.call("tj_allocate_closely", "ptr", size))


def _build_adopt(fn: Function) -> None:
    array, block = fn.parameters
    with fn.when(~_is_given(array) | ~_is_given(block)):
        fn.call("tj_free", "void", block)
        fn.ret()
    fn.call("Py_IncRef", "void", capsule := fn.load(_field(fn, _CAPSULE), "ptr"))
    fn.store(capsule, fn.offset(array, layouts.ARRAY_HANDLER))
    flags = fn.offset(array, layouts.ARRAY_FLAGS)
    fn.store(fn.load(flags, "i32") | OWNS_DATA, flags)
    fn.ret()
