"""Array nodes as statements: loops around an assignment to one element.

    y = np.exp(x[1:]) * 2       ->      for i in range(n - 1): y[i] = exp(x[i + 1]) * 2

Views become indices, and an array that has no memory becomes its expression.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from tracejit import tuning
from tracejit.analysis.dependence import ArrayAccess, Wrap, through_views
from tracejit.ir.elements import cost
from tracejit.ir.nodes import Location, Node, located_by
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, dot, product, substitute
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import (
    INT,
    LEVELS,
    Array,
    DType,
    Operand,
    Scalar,
    Value,
    is_array,
    sizes_in,
    type_of,
    values_in,
)  # fmt: skip
from tracejit.lowering.materialise import Plan, is_slice
from tracejit.lowering.rotations import shift_of
from tracejit.ops.layout import ufunc_order

Indices = tuple[Index, ...]


class Elements:
    """Expands an element of an array into loads and scalar ops."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._expanded: dict[tuple[Value, Indices], Operand] = {}

    def load(self, array: Value, index: Indices) -> Operand:
        raise NotImplementedError

    def apply(self, fn: Any, kind: Scalar, operands: Sequence[Operand], origin: Node) -> Operand:
        raise NotImplementedError

    def counter(self, index: Index) -> Operand:
        return index

    def note_subscript(self, value: Operand, array: Value, index: Indices, size: Index) -> None:
        """Hear that `value` is this element of an index array, for an axis of that size."""

    def at(self, operand: Operand, index: Sequence[Index]) -> Operand:
        if not is_array(operand):
            return operand
        key = through_views(operand, index)
        if key not in self._expanded:
            self._expanded[key] = self._expand(*key)
        return self._expanded[key]

    def redirect(self, element: tuple[Value, Indices], copy: Value, index: Indices) -> None:
        """From now on, read this element from a copy."""
        self._expanded[element] = self.at(copy, index)

    def address(self, array: Value, indices: Sequence[Value], index: Indices, origin: Node) -> Any:
        """The element that index arrays pick, kept inside the array whatever they hold."""
        picked = []
        for operand, size in zip(indices, array.type.shape, strict=True):
            value = self.at(operand, index)
            # A slice's positions are a polynomial, unless they were given memory and are loaded.
            if not is_slice(operand) or type(value) is Value:
                value = self.apply(Fn.CLAMP, INT, [value, size - 1], origin)
                self.note_subscript(value, *through_views(operand, index), size)
            picked.append(value)
        return through_views(array, cast(list[Index], picked))

    def _expand(self, array: Value, index: Indices) -> Operand:
        node, kind = array.node, Scalar(array.type.dtype)
        if node.op is Op.ALIAS and node.fn in (Fn.REAL, Fn.IMAG):
            return self.apply(node.fn, kind, [self.at(node.array, index)], node)
        if array not in self._plan.virtual:
            return self.load(array, index)
        return self.computed(node, index)

    def computed(self, node: Node, index: Indices) -> Operand:
        kind = Scalar(node.result.type.dtype)
        if node.op is Op.IOTA:
            return self.counter(index[0])
        if node.op is Op.GATHER:
            return self.load(*self.address(node.array, node.inputs[1:], index, node))
        if node.op is Op.REDUCE:
            return self._folded(node, index, kind)
        operands = [self.at(operand, index) for operand in node.inputs]
        if node.fn is Fn.CAST and type_of(operands[0]).dtype == kind.dtype:
            return operands[0]
        return self.apply(node.fn, kind, operands, node)

    def _folded(self, node: Node, index: Indices, kind: Scalar) -> Operand:
        (source,), axes = node.inputs, node.axes
        terms = []
        for inner in np.ndindex(*(source.type.shape[axis] for axis in axes)):
            kept, reduced = iter(index), iter(inner)
            full = [next(reduced if axis in axes else kept) for axis in range(source.type.ndim)]
            terms.append(self.at(source, full))
        if node.fn is np.add and kind.dtype.kind in "fc":  # NumPy's sums start from +0.0.
            terms.insert(0, kind.dtype.type(0))
        return functools.reduce(lambda a, b: self.apply(node.fn, kind, [a, b], node), terms)


@dataclass(eq=False)
class Statement:
    """`target[...] = value[...]`, or with `fn` a reduction or a combining scatter."""

    origin: Node
    #: The trip count of each loop, outermost first.
    extents: list[Index]
    #: The index into the operands, in terms of `LEVELS`.
    index: Indices
    #: An array, or the scalar result of a reduction.
    target: Value
    value: Callable[[Elements, Indices], Operand]
    #: The element to write, given the index into the operands.
    place: Callable[[Elements, Indices], tuple[Value, Indices]]
    fn: Any = None
    #: The depths of the loops that are reduced over.
    reduced: frozenset[int] = frozenset()
    #: The position that `argmin` or `argmax` reports.
    position: Index | None = None
    #: The depths of the loops whose iterations must run one by one, in order.
    ordered: frozenset[int] = frozenset()
    #: The depth of the loop to vectorise, if the loops were ordered for an outer one.
    lanes_at: int | None = None
    #: The depths of the loops along which elements are picked by data.
    gathers_at: set[int] = field(default_factory=set)
    reads: list[ArrayAccess] = field(default_factory=list)
    write: ArrayAccess = NotImplemented
    #: Expressions that use a loop's variable as a number.
    counters: list[Index] = field(default_factory=list)
    #: The work for one element.
    cost: int = 0
    #: The widest item that the statement handles, in bytes.
    width: int = 1
    lines: set[Location] = field(default_factory=set)

    @property
    def accumulates_from(self) -> int:
        """The depth from which all loops are reduced, so that a register can hold the total."""
        depth = len(self.extents)
        while depth - 1 in self.reduced:
            depth -= 1
        return depth

    @property
    def totals_in_memory(self) -> bool:
        """Whether a reduced loop encloses a kept one, so that no register can hold the totals."""
        return any(depth < self.accumulates_from for depth in self.reduced)

    def index_at(self, variables: Sequence[Index]) -> Indices:
        values = dict(zip(LEVELS, variables, strict=False))
        return tuple(substitute(part, values) for part in self.index)


class _Survey(Elements):
    """Finds what a statement reads, and what it costs."""

    def __init__(self, plan: Plan, statement: Statement) -> None:
        super().__init__(plan)
        self._statement = statement
        #: The values that are computed in the nest, with the loop variables that they depend on.
        self._data: dict[Value, set[Value]] = {}
        self.scalars: dict[Value, None] = {}
        #: The subscripts that go round an axis, each with its index, shift and length.
        self._rotated: dict[Value, tuple[Index, Index, Index]] = {}

    def note_subscript(self, value: Operand, array: Value, index: Indices, size: Index) -> None:
        shift = shift_of(array, size, self._plan)
        if shift is not None and self._data.keys().isdisjoint(atoms(index[0])):
            self._rotated[values_in(value)[0]] = index[0], shift, size

    def access(self, array: Value, index: Indices) -> ArrayAccess:
        self.note(*index, *(x.operand for x in (*sizes_in(array.type), *located_by(array)[1:])))
        self._widen(array.type.dtype, index)
        known = tuple(None if self._data.keys() & atoms(part) else part for part in index)
        picked = [part for part, fixed in zip(index, known, strict=True) if fixed is None]
        depths = {LEVELS.index(level) for level in self._levels(picked)}
        self._statement.gathers_at |= depths
        is_scattered = len(self._statement.extents) - 1 in depths
        self._statement.cost += tuning.GATHER if is_scattered else tuning.MEMORY
        wraps = [
            Wrap(axis, base, *self._rotated[x])
            for axis, part in enumerate(index)
            for x in atoms(part)
            if x in self._rotated and self._data.keys().isdisjoint(atoms(base := part - Poly.of(x)))
        ]
        return ArrayAccess(array, known, tuple(wraps))

    def note(self, *operands: Operand) -> None:
        found = (value for operand in operands for value in values_in(operand))
        self.scalars.update({x: None for x in found if x not in self._data and x not in _LEVEL_SET})

    def _widen(self, dtype: DType, operands: Sequence[Operand]) -> None:
        """Raise the statement's `width`, except for int64s that the inner loop leaves fixed."""
        statement, innermost = self._statement, LEVELS[len(self._statement.extents) - 1]
        if dtype != INT.dtype or innermost in self._levels(operands):
            statement.width = max(statement.width, _part_size(dtype))

    def _levels(self, operands: Sequence[Operand]) -> set[Value]:
        found = [value for operand in operands for value in values_in(operand)]
        return _LEVEL_SET.intersection(found).union(*(self._data.get(x, ()) for x in found))

    def _made(self, kind: Scalar, operands: Sequence[Operand]) -> Operand:
        self._data[value := Value(kind)] = self._levels(operands)
        return value.operand

    def load(self, array: Value, index: Indices) -> Operand:
        self._statement.reads.append(self.access(array, index))
        return self._made(Scalar(array.type.dtype), index)

    def apply(self, fn: Any, kind: Scalar, operands: Sequence[Operand], origin: Node) -> Operand:
        statement = self._statement
        self.note(*operands)
        statement.cost += cost(origin) if origin.op is Op.MAP else 1
        self._widen(kind.dtype, operands)
        statement.lines.update([origin.where] if origin.where else ())
        return self._made(kind, operands)

    def counter(self, index: Index) -> Operand:
        self._statement.counters.append(index)
        return index


_LEVEL_SET = set(LEVELS)


def _part_size(dtype: DType) -> int:
    return int(dtype.itemsize // (2 if dtype.kind == "c" else 1))


def surveyed(statement: Statement, plan: Plan) -> Statement:
    """Fill in what the statement reads, writes and costs."""
    survey = _Survey(plan, statement)
    survey.note(statement.value(survey, statement.index), *statement.extents)
    statement.write = ArrayAccess(statement.target, None)
    if is_array(statement.target):
        statement.write = survey.access(*statement.place(survey, statement.index))
    statement.reads += [ArrayAccess(value, None) for value in survey.scalars]
    statement.counters += [] if statement.position is None else [statement.position]
    statement.lines.update([statement.origin.where] if statement.origin.where else ())
    return statement


def _loops(shape: Sequence[Index], order: Sequence[int]) -> tuple[list[int], list[Index], Indices]:
    """The axes that need a loop, their lengths, and the index that the loops give."""
    axes = [axis for axis in order if shape[axis] != 1]
    index = [Poly.of(LEVELS[axes.index(k)]) if k in axes else 0 for k in range(len(shape))]
    return axes, [shape[axis] for axis in axes], tuple(index)


def assignment(
    origin: Node, target: Value, value: Callable[[Elements, Indices], Operand]
) -> Statement:
    _, extents, index = _loops(target.type.shape, target.type.order)
    return Statement(origin, extents, index, target, value, lambda _, at: through_views(target, at))


def saving(statement: Statement, read: ArrayAccess) -> tuple[Statement, Statement] | None:
    """For a read that some loop repeats: a statement that saves it, and one that reads the copy.

                                        for i: t[i] = d[i, k]
    for i, j: d[i, j] += d[i, k]   ->   for i, j: d[i, j] += t[i]
    """
    if read.index is None or None in read.index:
        return None
    parts, origin = cast(Indices, read.index), statement.origin
    levels = [Poly.of(x) for x in LEVELS if any(x in atoms(part) for part in parts)]
    if len(levels) == len(statement.extents):
        return None
    axes = [statement.index.index(level) for level in levels]
    shape = [statement.target.type.shape[axis] for axis in axes]
    copy = Node(Op.ALLOC).define(Array.dense(read.array.type.dtype, shape))

    def element(index: Indices) -> tuple[Value, Indices]:
        values = {cast(Value, level.atom): x for level, x in zip(levels, index, strict=True)}
        return read.array, tuple(substitute(part, values) for part in parts)

    def value(elements: Elements, index: Indices) -> Operand:
        own = tuple(index[axis] for axis in axes)
        elements.redirect(element(own), copy, own)
        return statement.value(elements, index)

    save = assignment(origin, copy, lambda elements, at: elements.load(*element(at)))
    return save, assignment(origin, statement.target, value)


def copy_of(origin: Node, target: Value, source: Operand, mask: Operand | None = None) -> Statement:
    def value(elements: Elements, index: Indices) -> Operand:
        new = elements.at(source, index)
        if mask is None:
            return new
        options = elements.at(mask, index), new, elements.at(target, index)
        return elements.apply(Fn.WHERE, Scalar(target.type.dtype), options, origin)

    return assignment(origin, target, value)


def _is_tiled(node: Node, order: Sequence[int], repeated: bool) -> bool:
    """Whether short rows are added together, so that their totals can stay in registers.

    Otherwise each row takes them through memory, which suits long rows and threads.
    """
    shape, axes = node.array.type.shape, node.axes
    looped = [axis for axis in order if shape[axis] != 1]
    reduced = [axis for axis in looped if axis in axes]
    if not reduced or looped[-1] in axes or not (repeated or looped[0] not in axes):
        return False
    rows = estimate(product(shape[axis] for axis in reduced))
    are_short = estimate(shape[looped[-1]]) <= tuning.TILE_LENGTH
    return node.fn is np.add and are_short and rows <= tuning.TILE_ROWS


def reduction(node: Node, repeated: bool) -> Statement:
    (source,), result, axes = node.inputs, node.result, node.axes
    kind, locates = source.type, node.fn in (Fn.ARGMIN, Fn.ARGMAX)
    order = ufunc_order([kind])
    is_tiled = _is_tiled(node, order, repeated)
    if is_tiled:
        order = tuple(sorted(order, key=lambda axis: axis in axes))
    elif locates:  # The first of equals wins, so each search runs in index order.
        order = (*(axis for axis in order if axis not in axes), *axes)
    looped, extents, index = _loops(kind.shape, order)
    reduced = frozenset(depth for depth, axis in enumerate(looped) if axis in axes)

    def value(elements: Elements, at: Indices) -> Operand:
        return elements.at(source, at)

    def place(_: Elements, at: Indices) -> tuple[Value, Indices]:
        return result, tuple(part for axis, part in enumerate(at) if axis not in axes)

    statement = Statement(node, extents, index, result, value, place, node.fn, reduced)
    if is_tiled:
        statement.lanes_at = statement.accumulates_from - 1
    if locates:
        steps = Array.dense(kind.dtype, [kind.shape[axis] for axis in axes]).strides
        statement.position = dot(steps, [index[axis] for axis in axes])
    if node.fn is np.multiply and kind.dtype.kind in "fc":
        statement.ordered = reduced
    return statement


def scatter(node: Node, value: Operand, indices: Sequence[Value]) -> Statement:
    target, shape = node.array, indices[0].type.shape
    looped, extents, index = _loops(shape, range(len(shape)))
    # Only along a slice does each iteration surely have elements of its own.
    slices = [x.type.strides for x in indices if is_slice(x)]
    picked = {k for k, axis in enumerate(looped) if all(x[axis] == 0 for x in slices)}
    return Statement(
        node, extents, index, target, lambda elements, at: elements.at(value, at),
        lambda elements, at: elements.address(target, indices, at, node), node.fn,
        ordered=frozenset(() if node.distinct else picked),
    )  # fmt: skip
