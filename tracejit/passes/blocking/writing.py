"""Writing array nodes into a kernel, and copies of its nodes for some rows or another iteration."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Container, Iterator, Sequence
from typing import Any

from tracejit.analysis.dependence import through_views
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, dot, split, substitute
from tracejit.ir.python.expressions import estimate
from tracejit.ir.substitution import replaced
from tracejit.ir.values import AXES, BOOL, INT, Array, Operand, Scalar, Value, is_array
from tracejit.ops.views import AXIS, view_order
from tracejit.passes.writer import Writer


def bytes_in(array: Value) -> int:
    return int(estimate(array.type.size) * array.type.dtype.itemsize)


def located(array: Value) -> tuple[Value, tuple[Index, ...]]:
    """The array that this one is a view of, or else itself, and its indices there."""
    return through_views(array, AXIS[: array.type.ndim])


def is_under_try(body: Sequence[Node]) -> bool:
    """Whether a `MemoryError` has to exit, for which a new allocation would have no safepoint."""
    return any(x.can_exit and x.snapshot.is_protected for x in walk(body))


def has_parts(node: Node) -> bool:
    """Whether a reduction's result can be combined from those of parts, cut along axis 0."""
    is_ordered = node.fn is np.multiply and node.array.type.dtype.kind in "fc"
    return 0 in node.axes and isinstance(node.fn, np.ufunc) and not is_ordered


def keeps_rows(array: Value) -> bool:
    """Whether row `i` of an array lies in row `i` of its root, and both have as many rows."""
    base, indices = located(array)
    return (
        base is root_of(array)
        and array.type.shape[:1] == base.type.shape[:1]
        and indices[:1] == (AXIS[0],)
        and not any(AXES[0] in atoms(x) for x in indices[1:])
    )


class ArrayWriter(Writer):
    """Also writes the nodes of an unlowered kernel: views, array operations, and control flow."""

    def view(self, array: Value, shape: Sequence[Index], indices: Sequence[Index]) -> Value:
        base, indices = through_views(array, indices)
        kind, offset = base.type, dot(indices, base.type.strides)
        strides = tuple((split(offset, axis) or (0, 0))[0] for axis in AXES[: len(shape)])
        order = view_order(kind, indices, len(shape))
        kind = dataclasses.replace(kind, shape=tuple(shape), strides=strides, order=order)
        return self.emit(Op.VIEW, [base, *indices]).define(kind)

    def rows(self, array: Value, start: Index, count: Index) -> Value:
        indices = [start + AXIS[0], *AXIS[1 : array.type.ndim]]
        return self.view(array, [count, *array.type.shape[1:]], indices)

    def put(self, array: Value, first: Sequence[Index], value: Operand) -> None:
        """`array[first] = value`"""
        if not is_array(value):
            self.store(array, first, value)
            return
        target = self.view(array, value.type.shape, [*first, *AXIS[: value.type.ndim]])
        self.emit(Op.ASSIGN, [target, value])

    def like(self, node: Node, inputs: Sequence[Operand], kind: Scalar | Array) -> Value:
        """The same operation on other operands."""
        self.body.append(copy := Node(node.op, inputs, node.fn, **node.attrs))
        copy.where = node.where
        return copy.define(kind)

    def size(self, fn: Any, *operands: Index, likely: int) -> Index:
        """An integer that is never negative, and that later choices take to be `likely`."""
        value = self.emit(Op.MAP, operands, fn, data=True).define(INT)
        value.low, value.example = 0, likely
        return Poly.of(value)

    @contextlib.contextmanager
    def repeat(self, count: Index) -> Iterator[Poly]:
        loop = self.emit(Op.LOOP, [count], atomic=True)
        loop.index = Value(INT, loop)
        loop.index.low = 0
        with self.inside(loop):
            yield Poly.of(loop.index)
            self.emit(Op.JUMP, target=loop)

    def count_pieces(self, length: Index, piece: int) -> Index:
        likely = -(-estimate(length) // piece)
        return self.size(np.floor_divide, length + piece - 1, piece, likely=likely)

    @contextlib.contextmanager
    def each_piece(
        self, pieces: Index, length: Index, piece: int
    ) -> Iterator[tuple[Index, Index, Index]]:
        """A loop that gives the number, the start and the length of each piece."""
        with self.repeat(pieces) as number:
            start = number * piece
            yield number, start, self.size(np.minimum, length - start, piece, likely=piece)

    def leave_if(self, condition: Operand, block: Node, *passed: Operand) -> None:
        self.emit(Op.IF, [condition]).body = [Node(Op.JUMP, passed, target=block)]

    @contextlib.contextmanager
    def unless(self, condition: Operand) -> Iterator[None]:
        with self.inside(block := self.emit(Op.BLOCK)):
            self.leave_if(condition, block)
            yield
            self.emit(Op.JUMP, target=block)


class Rows:
    """Copies the `members` for some of their rows. Other arrays are read at those rows.

    A member must read another only where `keeps_rows` holds. `scalars` replaces other operands.
    """

    def __init__(
        self, writer: ArrayWriter, members: Container[Node], start: Index, count: Index,
        scalars: dict[Value, Operand] | None = None,
    ) -> None:  # fmt: skip
        self._writer, self._members, self._start, self._count = writer, members, start, count
        self._scalars, self._copies = scalars or {}, dict[Value, Value]()

    def copy(self, node: Node) -> Value:
        """Copy a node. The members that it reads must have been copied."""
        whole = node.inputs[1:] if node.op is Op.ROUTINE else []
        cut = node.inputs[: len(node.inputs) - len(whole)]
        inputs = [self.of(x) if is_array(x) else replaced(x, self._scalars) for x in cut]
        kind = node.result.type
        if 0 not in node.axes:
            kind = Array.dense(kind.dtype, [self._count, *kind.shape[1:]], kind.order)
        self._copies[node.result] = self._writer.like(node, [*inputs, *whole], kind)
        return self._copies[node.result]

    def of(self, array: Value) -> Value:
        if array not in self._copies:
            base, indices = located(array)
            if base.node in self._members:
                shape = [self._count, *array.type.shape[1:]]
                self._copies[array] = self._writer.view(self._copies[base], shape, indices)
            else:
                self._copies[array] = self._writer.rows(array, self._start, self._count)
        return self._copies[array]


class Speculation:
    """Copies what a loop's body computes, for an iteration that has not come.

    None of that iteration's checks has run. So each access is tested, and the speculative `block`
    is left if one is out of bounds. `known` gives the index, and anything else not to be copied.
    """

    def __init__(
        self, writer: ArrayWriter, block: Node, made: Container[Value], known: dict[Value, Operand]
    ) -> None:
        self._writer, self._block, self._made, self._known = writer, block, made, known

    def of(self, operand: Any) -> Any:
        for value in [operand] if type(operand) is Value else atoms(operand):
            if value in self._made and value not in self._known:
                self._known[value] = self._copy(value.node).operand
        return replaced(operand, self._known)

    def require(self, condition: Operand) -> None:
        self._writer.leave_if(self._writer.map(np.logical_not, BOOL, condition), self._block, False)

    def require_within(self, index: Index, size: Index) -> None:
        writer = self._writer
        if not (isinstance(index, int) and index >= 0):
            self.require(writer.map(np.greater_equal, BOOL, index, 0))
        if not (isinstance(room := size - index, int) and room > 0):
            self.require(writer.map(np.less, BOOL, index, size))

    def require_inside(self, base: Value, indices: Sequence[Index], shape: Sequence[Index]) -> None:
        """Test the first and last element along each axis. Slopes must be constants."""
        for index, size in zip(indices, base.type.shape, strict=True):
            slopes = [(split(index, axis) or (0, 0))[0] for axis in AXES[: len(shape)]]
            for is_last in False, True:
                ends = [(n - 1) * ((x > 0) == is_last) for x, n in zip(slopes, shape, strict=True)]  # type: ignore[operator]
                corner = substitute(index, dict(zip(AXES, ends, strict=False)))
                self.require_within(corner, size)

    def _copy(self, node: Node) -> Value:
        kind = node.result.type
        if node.op is Op.MAP:
            inputs = [*map(self.of, node.inputs)]
            if isinstance(kind, Array):
                kind = Array.dense(kind.dtype, [*map(self.of, kind.shape)], kind.order)
            return self._writer.like(node, inputs, kind)
        base, indices = through_views(node.array, node.indices)
        base, indices = self.of(base), tuple(map(self.of, indices))
        shape = [*map(self.of, kind.shape)] if node.op is Op.VIEW else []
        self.require_inside(base, indices, shape)
        if node.op is Op.VIEW:
            return self._writer.view(base, shape, indices)
        return self._writer.like(node, [base, *indices], kind)
