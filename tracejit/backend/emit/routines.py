"""Calls of the compiled routines of NumPy and SciPy. See `ir/compiled_routines.py`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence

from tracejit.analysis.costs import routine_work
from tracejit.backend.abi import layouts
from tracejit.backend.abi.ufunc_loops import call_loop, loop_arguments, loop_symbol
from tracejit.backend.builder import Reg
from tracejit.backend.emit import python_api
from tracejit.backend.emit.python_api import is_null, null
from tracejit.backend.emit.scope import Scope
from tracejit.backend.emit.supported import dtypes_of
from tracejit.backend.native import products
from tracejit.ir.compiled_routines import Lapack, PairwiseSum, Partition, Sort
from tracejit.ir.nodes import Node
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.values import Array, Operand, is_array, type_of

#: NumPy's `NPY_INTROSELECT`.
_INTROSELECT = 0


class RoutineCall:
    """Emits one ROUTINE. `fail_if` is given the condition that it has run out of memory."""

    def __init__(self, scope: Scope, node: Node, fail_if: Callable[[Reg], None]) -> None:
        self._scope, self._fn, self._node, self._fail_if = scope, scope.fn, node, fail_if
        count = node.in_place
        self._arguments = [*node.results[:count], *node.inputs[count:], *node.results[count:]]
        self._batch: Sequence[Index] = self._axis_last(node.result.type).shape[: node.batch]
        self._kinds = [self._as_array(x) for x in self._arguments]
        self.work = scope.index(routine_work(node))

    def _axis_last(self, kind: Array) -> Array:
        if (axis := self._node.axis) is None:
            return kind
        shape, strides = ((*x[:axis], *x[axis + 1 :], x[axis]) for x in (kind.shape, kind.strides))
        return dataclasses.replace(kind, shape=shape, strides=strides)

    def _as_array(self, argument: Operand) -> Array:
        """A number is passed as an array that repeats it for each item of the batch."""
        if is_array(argument):
            return self._axis_last(argument.type)
        rank = len(self._batch)
        return Array(type_of(argument).dtype, tuple(self._batch), (0,) * rank, tuple(range(rank)))

    def _address(self, argument: Operand) -> Reg:
        if is_array(argument):
            return self._scope.handle(argument).data
        python_api.write(slot := self._fn.alloca("i64", count=2), self._scope.element(argument))
        return slot

    def _step(self, kind: Array, axis: int) -> Reg:
        return self._scope.index(kind.byte_strides[axis])

    def _copy(self, target: Reg, source: Reg, kind: Array) -> None:
        size = self._scope.index(kind.size * kind.dtype.itemsize)
        self._fn.call("memcpy", "ptr", target, source, size)

    def emit(self) -> None:
        fn, node = self._fn, self._node
        pointers = [*map(self._address, self._arguments)]
        for k in range(node.in_place):
            self._copy(pointers[k], self._address(node.inputs[k]), self._kinds[k])
        # The flags that a quiet routine raises are dropped.
        earlier = fn.call("tj_take_flags", "i32") if node.quiet else None
        if isinstance(node.fn, Lapack):
            fn.call(f"lapack.{node.fn.name}", "void", *(pointers[k] for k in node.fn.places))
        elif isinstance(node.fn, Partition):
            self._partition(*pointers)
        elif isinstance(node.fn, Sort):
            self._for_each(range(node.batch), pointers, self._sort)
        elif isinstance(node.fn, PairwiseSum):
            self._for_each(range(node.batch), pointers, self._sum)
        else:  # A ufunc's loop goes over the last axis of the batch by itself.
            self._for_each(range(node.batch - 1), pointers, self._ufunc)
        if earlier is not None:
            fn.call("tj_take_flags", "i32")
            fn.call("tj_raise_flags", "void", earlier)

    def _for_each(self, axes: range, pointers: list[Reg], call: Callable[..., None]) -> None:
        """Loop over these axes of the batch, and emit `call` on the addresses of each item."""
        if not axes:
            return call(*pointers)
        fn, scope = self._fn, self._scope
        steps = [self._step(kind, axes[0]) for kind in self._kinds]
        with fn.count(scope.i64(0), scope.index(self._batch[axes[0]])) as k, scope.nested():
            moved = [fn.offset(p, k * step) for p, step in zip(pointers, steps, strict=True)]
            return self._for_each(axes[1:], moved, call)

    def _ufunc(self, *pointers: Reg) -> None:
        fn, scope, node, kinds = self._fn, self._scope, self._node, self._kinds
        batch, symbol = node.batch, loop_symbol(node.fn, dtypes_of(node))
        assert symbol is not None
        sizes: dict[str, Index] = {}
        for core, kind in zip(re.findall(r"\((.*?)\)", node.fn.signature), kinds, strict=True):
            sizes.update(zip(re.findall(r"\w+", core), kind.shape[batch:], strict=True))
        steps = [self._step(kind, batch - 1) if batch else scope.i64(0) for kind in kinds]
        steps += [self._step(kind, k) for kind in kinds for k in range(batch, kind.ndim)]
        dimensions = [scope.index(n) for n in (self._batch[-1] if batch else 1, *sizes.values())]
        call_loop(fn, symbol, pointers, dimensions, steps)
        if node.strong:
            arguments = loop_arguments(fn, pointers, dimensions, steps)
            fn.call(products.NAMES[node.result.type.dtype], "void", fn.symbol(symbol), *arguments)

    def _sum(self, row: Reg, total: Reg) -> None:
        """The loop of `np.add` sums pairwise when its result is its first operand, unmoving."""
        kind, zero = self._kinds[0], self._scope.i64(0)
        symbol = loop_symbol(np.add, (kind.dtype,) * 3)
        assert symbol is not None
        python_api.write(total, self._scope.element(kind.dtype.type(0)))
        length, step = self._scope.index(kind.shape[-1]), self._step(kind, -1)
        call_loop(self._fn, symbol, [total, row, total], [length], [zero, step, zero])

    def _sort(self, *pointers: Reg) -> None:
        fn, routine, kind = self._fn, self._node.fn, self._kinds[0]
        length = self._scope.index(kind.shape[-1])
        if routine.gives_indices:
            with fn.count(self._scope.i64(0), length) as k:
                fn.store(k, fn.offset(pointers[1], k, "i64"))
        name = f"{routine.__name__}.{'stable' if routine.is_stable else 'quick'}.{kind.dtype.char}"
        with fn.when(fn.icmp("sgt", length, 1)), self._scope.nested():
            self._fail_if(fn.icmp("slt", fn.call(name, "i32", *pointers, length, null(fn)), 0))

    def _partition(self, *pointers: Reg) -> None:
        """NumPy exports its selection only for ndarrays, so two are made over our memory."""
        fn, scope, kind = self._fn, self._scope, self._kinds[0]
        positions = self._kinds[1] if is_array(self._arguments[1]) else None
        array = python_api.new_array(scope, Array.dense(kind.dtype, kind.shape), pointers[0])
        kth = python_api.new_array(
            scope, positions or Array.dense(np.dtype(np.intp), ()), pointers[1]
        )
        with fn.when(~is_null(array) & ~is_null(kth)), scope.nested():
            arguments = array, kth, fn.const("i32", kind.ndim - 1), fn.const("i32", _INTROSELECT)
            if self._node.fn.gives_indices:
                found = fn.call("numpy.PyArray_ArgPartition", "ptr", *arguments)
                with fn.when(~is_null(found)), scope.nested():
                    data = python_api.field(found, layouts.ARRAY_DATA)
                    self._copy(pointers[2], data, self._kinds[2])
                fn.call("Py_DecRef", "void", found)
            else:
                fn.call("numpy.PyArray_Partition", "i32", *arguments)
        for instance in array, kth:
            fn.call("Py_DecRef", "void", instance)
        self._fail_if(~is_null(fn.call("PyErr_Occurred", "ptr")))
