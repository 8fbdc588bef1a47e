"""A builder of scalar nodes and loops, for lowering and for the passes that add checks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import INT, Array, Operand, Scalar, Value, index_in, key_of


class Writer:
    """Appends nodes to a body, and reuses an equal map, or a load that is still good, if it can."""

    def __init__(self, body: list[Node], aliases: Aliases) -> None:
        self.body, self.aliases = body, aliases
        #: The node from which new nodes take their source location.
        self.origin: Node = NotImplemented
        #: Where new allocations exit to if there is no memory.
        self.safepoint: Node | None = None
        self._known: dict[Any, Operand] = {}

    def emit(self, op: Op, inputs: Sequence[Operand] = (), fn: Any = None, **attrs: Any) -> Node:
        node = Node(op, inputs, fn, **attrs)
        node.where = self.origin.where
        self.body.append(node)
        return node

    def map(self, fn: Any, kind: Scalar, *operands: Operand) -> Operand:
        key = (fn, kind, *map(key_of, operands))
        if key not in self._known:
            self._known[key] = self.emit(Op.MAP, operands, fn, data=True).define(kind).operand
        return self._known[key]

    def integer(self, fn: Any, *operands: Operand) -> Index:
        """`map`, for a result that is a Python int."""
        return index_in(self.map(fn, INT, *operands))

    def allocate(self, kind: Array) -> Value:
        array = self.emit(Op.ALLOC, safepoint=self.safepoint).define(kind)
        self.aliases.add(array)
        return array

    def load(self, array: Value, index: Sequence[Index]) -> Operand:
        key = (Op.LOAD, array, *index)
        if key not in self._known:
            node = self.emit(Op.LOAD, [array, *index])
            self._known[key] = node.define(Scalar(array.type.dtype))
        return self._known[key]

    def store(self, array: Value, index: Sequence[Index], value: Operand) -> None:
        self._drop_overwritten(array, list(index))
        self.emit(Op.STORE, [array, value, *index])
        self._forget(array)
        self._known[Op.LOAD, array, *index] = value

    def _drop_overwritten(self, array: Value, index: list[Index]) -> None:
        """Remove the last store to this element, if nothing can have read it."""
        for node in reversed(self.body[-tuning.DEAD_STORE_WINDOW :]):
            if node.op is Op.STORE and node.array is array and node.indices == index:
                self.body.remove(node)
                return
            reads = node.op is Op.LOAD and self.aliases.may_alias(node.array, array)
            if reads or node.op not in (Op.MAP, Op.LOAD, Op.STORE, Op.ACCUMULATE):
                return

    def _forget(self, array: Value | None) -> None:
        for key in [key for key in self._known if key[0] is Op.LOAD]:
            if array is None or self.aliases.may_alias(key[1], array):
                del self._known[key]

    @contextlib.contextmanager
    def loop(self, count: Index, **attrs: Any) -> Iterator[Poly]:
        node = self.emit(Op.LOOP, [count], **attrs)
        node.nest = True
        node.index = index = Value(INT, node)
        with self.inside(node):
            yield Poly.of(index)

    @contextlib.contextmanager
    def inside(self, region: Node) -> Iterator[None]:
        """Append to a region's body for a while."""
        self._forget(None)
        outer, known = self.body, dict(self._known)
        self.body = region.body
        yield
        self.body, self._known = outer, known
