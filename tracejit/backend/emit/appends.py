"""Appends to Python lists, which are buffered without the GIL and made in batches.

An entry in the buffer is the number of its APPEND node, the list, and two words for each item.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from tracejit.backend.builder import Function, Reg
from tracejit.backend.emit import python_api
from tracejit.backend.emit.python_api import is_null
from tracejit.backend.emit.scope import Scope
from tracejit.ir.nodes import Node
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.values import Scalar, type_of

#: The buffer's size. It is large, since each batch may wait a whole switch interval for the GIL.
_BYTES = 32 << 10
_ITEM = 16


def _size(node: Node) -> int:
    return _ITEM * len(node.inputs)


class PendingAppends:
    """The buffer, on the kernel's stack, and the native function that empties it."""

    def __init__(self, scope: Scope, nodes: Sequence[Node]) -> None:
        self._scope, self._nodes, fn = scope, list(nodes), scope.fn
        self._entries = fn.alloca("i8", count=_BYTES + max(map(_size, nodes)))
        self._used = fn.variable(scope.i64(0))
        self._write_replay(fn.module.function("replay", "i1", ["ptr", "i64"]))

    def note(self, node: Node) -> Reg:
        """Buffer one append. Returns whether the buffer is now full."""
        scope, fn, target, items = self._scope, self._scope.fn, node.container, node.arguments
        entry = fn.offset(self._entries, used := fn.load(self._used, "i64"))
        fn.store(scope.i64(self._nodes.index(node)), entry)
        fn.store(scope.values[target], fn.offset(entry, 8))
        for k, item in enumerate(items, 1):
            python_api.write(fn.offset(entry, k * _ITEM), scope.element(item))
        fn.store(used := used + _size(node), self._used)
        return fn.icmp("sge", used, _BYTES)

    def has_entries(self) -> Reg:
        return self._scope.fn.icmp("ne", self._scope.fn.load(self._used, "i64"), 0)

    def replay(self) -> Reg:
        """Make the buffered appends, with the GIL held. Returns whether that failed."""
        fn = self._scope.fn
        failed = fn.call("replay", "i1", self._entries, fn.load(self._used, "i64"))
        fn.store(self._scope.i64(0), self._used)
        return failed

    def _write_replay(self, fn: Function) -> None:
        fn.attributes.append("noinline")
        (entries, used), position = fn.parameters, fn.variable(fn.const("i64", 0))
        fn.begin(again := fn.label())
        entry = fn.offset(entries, start := fn.load(position, "i64"))
        with fn.when(fn.icmp("sge", start, used)):
            fn.ret(fn.const("i1", 0))
        for number, node in enumerate(self._nodes):
            with fn.when(fn.icmp("eq", fn.load(entry, "i64"), number)):
                item = _item_of(node, entry)
                _fail_if(is_null(item))
                status = fn.call("PyList_Append", "i32", fn.load(fn.offset(entry, 8), "ptr"), item)
                fn.call("Py_DecRef", "void", item)
                _fail_if(fn.icmp("ne", status, 0))
                fn.store(start + _size(node), position)
        fn.jump(again)


def _fail_if(condition: Reg, *owned: Reg) -> None:
    fn = condition.fn
    with fn.when(condition, rare=True):
        for instance in owned:
            fn.call("Py_DecRef", "void", instance)
        fn.ret(fn.const("i1", 1))


def _item_of(node: Node, entry: Reg) -> Reg:
    fn, kinds = entry.fn, [type_of(item) for item in node.arguments]
    made = py.COPY if node.fn is py.Basic.APPEND else node.fn.parts[1]
    is_tuple = py.outermost(made) == py.TUPLE

    def boxed(k: int) -> Reg:
        number = python_api.read(fn.offset(entry, (k + 1) * _ITEM), kinds[k].dtype)
        part = cast(py.Nested, made).parts[k] if is_tuple else made
        kind = Scalar(np.dtype(part.code)) if type(part) is py.AsDate else kinds[k]
        return python_api.box(fn, number, kind)

    if not is_tuple:
        return boxed(0)
    _fail_if(is_null(result := fn.call("PyTuple_New", "ptr", fn.const("i64", len(kinds)))))
    for k in range(len(kinds)):
        _fail_if(is_null(part := boxed(k)), result)
        fn.call("PyTuple_SetItem", "i32", result, fn.const("i64", k), part)
    return result
