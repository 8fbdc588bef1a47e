"""The products of a matrix with the vectors of a block of iterations. See `iterations.py`.

    for i in range(n):                          vectors[k] = x[:, first + k], for each k
        y = x[:, i] @ a[:, i:]          ->      ahead = vectors @ a[:, first:]

Each iteration may take its own part of the matrix. The one product covers all those parts, and
each vector is padded with zeros. Infinity or NaN in the matrix could then spoil a result that it
has no part in, so the block fails unless all results are finite.
"""

from __future__ import annotations

from collections.abc import Callable

from tracejit import tuning
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import AXES, BOOL, INT, Array, Scalar, Value, is_array, values_in
from tracejit.ops.views import AXIS
from tracejit.passes.blocking.foresight import Foresight
from tracejit.passes.blocking.writing import ArrayWriter, Speculation, located


def find_products(foresight: Foresight, is_supported: Callable[[Node], bool]) -> list[Product]:
    found = []
    for node in foresight.loop.body:
        foresight.follow(node)
        for matrix, inner, vector, along in _factors(node):
            if foresight.holds(matrix) and foresight.holds(vector):
                axes = _axes_in_base(matrix, foresight.made)
                if axes and is_supported(_matmul(matrix, matrix, matrix.type)):
                    found.append(Product(foresight, node, matrix, inner, vector, along, axes))
                    break
    return found


def _factors(node: Node) -> list[tuple[Value, int, Value, int]]:
    """The ways to read a node as a matrix times a vector, each with the axis that is summed."""
    if not node.results or not is_array(node.result) or node.result.type.dtype.char not in "fd":
        return []
    if node.op is Op.ROUTINE and node.fn is np.matmul and not (node.batch or node.strong):
        matrix, column = node.inputs
        is_column = node.result.type.shape[1] == 1 and matrix.type.shape[1] == column.type.shape[0]
        return [(matrix, 1, column, 0)] if is_column else []
    if not node.product or node.array.node.fn is not np.multiply or node.array.type.ndim != 2:
        return []
    (inner,), terms = node.axes, node.array.node
    if not all(is_array(x) and x.type.shape == node.array.type.shape for x in terms.inputs):
        return []
    pairs = terms.inputs, terms.inputs[::-1]
    return [(a, inner, b, inner) for a, b in pairs if b.type.strides[1 - inner] == 0]


def _axes_in_base(matrix: Value, made: set[Value]) -> list[int] | None:
    """The axes along which a matrix is a plain part of a large, older one that suits BLAS."""
    base, indices = located(matrix)
    moving = [[k for k, x in enumerate(indices) if axis in atoms(x)] for axis in AXES[:2]]
    if base in made or base.type.is_packed or [*map(len, moving)] != [1, 1]:
        return None
    axes, kind = [x[0] for x in moving], base.type
    starts = [indices[k] - axis for k, axis in zip(axes, AXIS, strict=False)]
    others = [x for k, index in enumerate(indices) if k not in axes for x in values_in(index)]
    if any(x in AXES for start in starts for x in atoms(start)) or not made.isdisjoint(others):
        return None
    sides = [estimate(kind.shape[k]) for k in axes]
    is_large = sides[0] * sides[1] >= tuning.MIN_BLOCKED_ELEMENTS
    is_wide = min(sides) >= tuning.MIN_BLOCKED_TRIPS * tuning.MATRIX_TO_BLOCK
    has_rows = any(
        kind.strides[a] == 1 and estimate(kind.strides[b]) >= estimate(kind.shape[a])
        for a, b in (axes, axes[::-1])
    )
    return axes if is_large and is_wide and has_rows else None


def _matmul(left: Value, right: Value, kind: Array) -> Node:
    (node := Node(Op.ROUTINE, [left, right], np.matmul)).define(kind)
    return node


class Product:
    """A `Batch` of one product. Pairs hold the summed axis first, and then the result's."""

    def __init__(
        self, foresight: Foresight, node: Node, matrix: Value, inner: int, vector: Value,
        along: int, axes: list[int],
    ) -> None:  # fmt: skip
        self._foresight, self._vector, self._along = foresight, vector, along
        self.nodes, self.sources = [node], foresight.behind([matrix, vector])
        self._base, self._indices = located(matrix)
        self._axes = axes[inner], axes[1 - inner]
        self._starts = [self._indices[axes[k]] - AXIS[k] for k in (inner, 1 - inner)]
        self._lengths = [matrix.type.shape[k] for k in (inner, 1 - inner)]
        self._sides = [self._base.type.shape[k] for k in self._axes]

    def prepare(self, writer: ArrayWriter) -> Index:
        """The block is so small that its vectors and results take less memory than the matrix."""
        side = writer.integer(np.minimum, *self._sides)
        most = writer.integer(np.floor_divide, side, tuning.MATRIX_TO_BLOCK)
        most = writer.integer(np.maximum, most, 1)
        size = writer.size(
            np.minimum, most, tuning.BLOCKED_PRODUCTS, likely=tuning.BLOCKED_PRODUCTS
        )
        self._kept = writer.allocate(Array.dense(self._base.type.dtype, [size, self._sides[1]]))
        return size

    def place(self, writer: ArrayWriter, node: Node, slot: Index) -> tuple[Value, list[Index]]:
        if node.op is Op.REDUCE and root_of(node.array) in self._foresight.made:
            node.array.node.seldom = True
        return writer.view(
            self._kept, node.result.type.shape, [slot, self._starts[1] + AXIS[0]]
        ), []

    def _ahead(self, writer: ArrayWriter, block: Node, iteration: Index) -> Speculation:
        return Speculation(
            writer, block, self._foresight.made, {self._foresight.loop.index: iteration}
        )

    def fill(self, writer: ArrayWriter, block: Node, first: Index, count: Index) -> None:
        dtype, (lows, sizes) = self._base.type.dtype, self._cover(writer, block, first, count)
        vectors = writer.allocate(Array.dense(dtype, [count, sizes[0]]))
        writer.emit(Op.ASSIGN, [vectors, dtype.type(0)])
        with writer.repeat(count) as k:
            ahead = self._ahead(writer, block, first + k)
            shape, own = (
                [ahead.of(self._lengths[0])],
                [AXIS[0] * (x == self._along) for x in (0, 1)],
            )
            offset = ahead.of(self._starts[0]) - lows[0]
            source = writer.view(ahead.of(self._vector), shape, own)
            writer.emit(Op.ASSIGN, [writer.view(vectors, shape, [k, offset + AXIS[0]]), source])
        indices = list(self._indices)
        for axis, low, step in zip(self._axes, lows, AXIS, strict=False):
            indices[axis] = low + step
        tester = self._ahead(writer, block, first)
        tester.require_inside(self._base, indices, sizes)
        matrix = writer.view(self._base, sizes, indices)
        results = writer.emit(Op.ROUTINE, [vectors, matrix], np.matmul)
        shape = results.define(Array.dense(dtype, [count, sizes[1]])).type.shape
        kept = writer.view(self._kept, shape, [AXIS[0], lows[1] + AXIS[1]])
        writer.emit(Op.ASSIGN, [kept, results.result])
        finite = writer.emit(Op.MAP, results.results, np.isfinite).define(
            Array.dense(BOOL.dtype, shape)
        )
        every = writer.emit(Op.REDUCE, [finite], np.logical_and, axes=(0, 1))
        tester.require(every.define(Scalar(BOOL.dtype)))

    def _cover(
        self, writer: ArrayWriter, block: Node, first: Index, count: Index
    ) -> tuple[list[Index], list[Index]]:
        """The start and size of what covers all the iterations' parts, if little is waste."""
        found = writer.allocate(Array.dense(INT.dtype, [5]))

        def get(place: int) -> Index:
            return writer.integer(Fn.CAST, writer.load(found, [place]))

        def keep(*numbers: Index) -> None:
            for place, number in enumerate(numbers):
                writer.store(found, [place], number)

        keep(*self._sides, 0, 0, 0)
        with writer.repeat(count) as k:
            ahead = self._ahead(writer, block, first + k)
            starts, lengths = [*map(ahead.of, self._starts)], [*map(ahead.of, self._lengths)]
            ends = [start + length for start, length in zip(starts, lengths, strict=True)]
            for numbers in starts, lengths, ends:
                for number, side in zip(numbers, self._sides, strict=True):
                    ahead.require_within(number, side + 1)
            lows = [writer.integer(np.minimum, get(x), starts[x]) for x in (0, 1)]
            highs = [writer.integer(np.maximum, get(2 + x), ends[x]) for x in (0, 1)]
            keep(*lows, *highs, get(4) + product(lengths))
        lows = [get(0), get(1)]
        sizes = [
            writer.size(np.maximum, get(2 + x) - lows[x], 0, likely=estimate(self._sides[x]))
            for x in (0, 1)
        ]
        pays = writer.map(np.less_equal, BOOL, count * product(sizes), tuning.MAX_WASTE * get(4))
        self._ahead(writer, block, first).require(pays)
        return lows, sizes
