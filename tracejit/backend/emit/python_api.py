"""Calls into CPython and NumPy: numbers and arrays in and out, and the GIL."""

from __future__ import annotations

from tracejit.backend import elements
from tracejit.backend.abi import layouts
from tracejit.backend.builder import Function, Reg
from tracejit.backend.elements import Element
from tracejit.backend.elements.values import parts_of
from tracejit.backend.emit.scope import Handle, Scope
from tracejit.ir.originals import np
from tracejit.ir.values import BOOL, COMPLEX, FLOAT, INT, Access, Array, DType, Object, Scalar, Type
from tracejit.numpy_internals import WRITEABLE


def null(fn: Function) -> Reg:
    return fn.const("ptr", 0)


def is_null(pointer: Reg) -> Reg:
    return pointer.fn.icmp("eq", pointer, null(pointer.fn))


def field(instance: Reg, offset: int) -> Reg:
    return instance.fn.load(instance.fn.offset(instance, offset), "ptr")


def read(pointer: Reg, dtype: DType) -> Element:
    fn, elem = pointer.fn, elements.elem_of(dtype)
    if dtype.kind == "b":
        return fn.icmp("ne", fn.load(pointer, "i8"), 0)
    first = fn.load(pointer, elem)
    return (first, fn.load(fn.offset(pointer, 1, elem), elem)) if dtype.kind == "c" else first


def write(pointer: Reg, element: Element) -> None:
    fn = pointer.fn
    for k, part in enumerate(parts_of(element)):
        fn.store(
            fn.convert("zext", part, "i8") if part.elem == "i1" else part,
            fn.offset(pointer, k, part.elem),
        )


def unbox(instance: Reg, kind: Type) -> Element | Handle:
    fn = instance.fn
    if isinstance(kind, Object):
        return instance
    if isinstance(kind, Array):
        return Handle(instance, field(instance, layouts.ARRAY_DATA), fn.const("i1", 1))
    if kind == BOOL:
        return fn.icmp("eq", instance, fn.symbol("python.True"))
    if kind == INT:
        return fn.call("PyLong_AsLongLong", "i64", instance)
    # Python's float and complex keep their value where NumPy's scalars, their subclasses, do.
    return read(fn.offset(instance, layouts.SCALAR_VALUE), kind.dtype)


def box(fn: Function, element: Element, kind: Scalar) -> Reg:
    parts = parts_of(element)
    if kind == BOOL:
        return fn.call("PyBool_FromLong", "ptr", fn.convert("zext", parts[0], "i64"))
    if kind.weak:
        names = {
            INT: "PyLong_FromLongLong",
            FLOAT: "PyFloat_FromDouble",
            COMPLEX: "PyComplex_FromDoubles",
        }
        return fn.call(names[kind], "ptr", *parts)
    if kind.dtype.char == "d":  # The common case, at half the cost.
        made = fn.call("_PyObject_New", "ptr", fn.symbol("class.float64"))
        with fn.when(~is_null(made)):
            write(fn.offset(made, layouts.SCALAR_VALUE), element)
        return made
    write(slot := fn.alloca("i64", count=2), element)
    return fn.call("numpy.PyArray_Scalar", "ptr", slot, _descriptor(fn, kind.dtype), null(fn))


def _descriptor(fn: Function, dtype: DType) -> Reg:
    return fn.symbol(f"dtype.{dtype.str[1:] if dtype.kind in 'mM' else dtype.char}")


def new_array(
    scope: Scope, kind: Array, data: Reg | None = None, descriptor: Reg | None = None
) -> Reg:
    """A new ndarray over `data` or over memory of its own; null if that fails.

    Only records need to be given their `descriptor`.
    """
    fn, descriptor = scope.fn, descriptor or _descriptor(scope.fn, kind.dtype)
    strides = null(fn)
    if data is not None or kind.order != tuple(range(kind.ndim)):
        strides = scope.integers(list(kind.byte_strides))
    flags = WRITEABLE if data is not None and kind.access != Access.READ_ONLY else 0
    cls = "class.recarray" if kind.dtype.type is np.record else "numpy.PyArray_Type"
    fn.call("Py_IncRef", "void", descriptor)
    return fn.call(
        "numpy.PyArray_NewFromDescr", "ptr", fn.symbol(cls), descriptor,
        fn.const("i32", kind.ndim), scope.integers(list(kind.shape)), strides, data or null(fn),
        fn.const("i32", flags), null(fn),
    )  # fmt: skip


def new_zeros(scope: Scope, kind: Array) -> Reg:
    fn, descriptor = scope.fn, scope.fn.symbol(f"dtype.{kind.dtype.char}")
    fn.call("Py_IncRef", "void", descriptor)
    shape = fn.const("i32", kind.ndim), scope.integers(list(kind.shape))
    return fn.call("numpy.PyArray_Zeros", "ptr", *shape, descriptor, fn.const("i32", 0))


def box_array(scope: Scope, handle: Handle, kind: Array) -> Reg:
    fn = scope.fn
    fn.call("Py_IncRef", "void", handle.owner)
    if handle.is_whole.constant:
        return handle.owner
    result = fn.alloca("ptr")
    fn.store(handle.owner, result)
    with fn.when(~handle.is_whole), scope.nested():
        # An array that no jump passed is null, and nothing will look at it.
        fn.store(fn.symbol("python.None"), result)
        with fn.when(is_null(handle.owner)):
            fn.call("Py_IncRef", "void", fn.symbol("python.None"))
        with fn.when(~is_null(handle.owner)):
            is_records = kind.dtype.names is not None
            descriptor = field(handle.owner, layouts.ARRAY_DESCRIPTOR) if is_records else None
            fn.store(view := new_array(scope, kind, handle.data, descriptor), result)
            with fn.when(~is_null(view)):
                fn.call("numpy.PyArray_SetBaseObject", "i32", view, handle.owner)
    return fn.load(result, "ptr")


def box_owner(handle: Handle) -> Reg:
    """Like `box_array`, in less code, for an array that is either whole or absent."""
    fn, owner = handle.owner.fn, handle.owner
    fn.call(
        "Py_IncRef", "void", result := fn.select(is_null(owner), fn.symbol("python.None"), owner)
    )
    return result


class Gil:
    """Releases and takes the GIL, and tracks at run time whether this thread holds it."""

    def __init__(self, fn: Function, is_kept: bool) -> None:
        """With `is_kept` it is never released. Other threads then run only during callbacks."""
        self._fn, self._saved, self.is_kept = fn, fn.variable(null(fn)), is_kept

    def release(self, condition: Reg | None = None) -> None:
        if self.is_kept:
            return
        fn, held = self._fn, is_null(self._fn.load(self._saved, "ptr"))
        with fn.when(held if condition is None else held & condition):
            fn.store(fn.call("PyEval_SaveThread", "ptr"), self._saved)

    def acquire(self) -> Reg:
        """Take the GIL unless it is held. Returns whether it had been released."""
        fn, state = self._fn, self._fn.load(self._saved, "ptr")
        with fn.when(released := ~is_null(state)):
            fn.call("PyEval_RestoreThread", "void", state)
            fn.store(null(fn), self._saved)
        return released
