"""Scalar replacement: keeping each element of an example's tiny arrays in a scalar of its own.

    y = start[i].copy()             y0, y1 = start[i, 0], start[i, 1]
    while y @ y < 4:        ->      while y0 * y0 + y1 * y1 < 4:
        y += step(y)                    y0, y1 = ...

Only a loop of scalars can give each example a lane. An array that is too long for this, or whose
indices are not constants, is *expanded*: it becomes a row of one that is made before the loop.

A region passes on elements in place of an array. That is the same as long as no array that is
written has two names, which `rewrite.py` has checked.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.analysis.dependence import through_views
from tracejit.autodiff.annotations import stops
from tracejit.autodiff.batching.cloning import Cloner, NotRewritable
from tracejit.autodiff.common import emit, memory
from tracejit.ir.nodes import Node, defined_in, jumps_to, passed, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, dot
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import (
    Array,
    DType,
    Operand,
    Scalar,
    Value,
    is_array,
    sizes_in,
    type_of,
    value_in,
)
from tracejit.ops import facts
from tracejit.ops.recorder import Recorder

_UNSUPPORTED = (Op.GATHER, Op.SCATTER, Op.ROUTINE, Op.PYTHON)


class _NeedsMemory(Exception):
    """The root that is its argument has an index that is not a constant."""


def scalarise(rec: Recorder, loop: Node) -> None:
    """Record a batch's loop with no arrays of its own."""
    assert loop.trip_count is not None
    written = memory.written_by(loop.body)
    copies = {x.result for x in loop.body if _copies_input(loop, x) and x.result not in written}
    nodes = [x for x in walk(loop.body) if copies.isdisjoint(x.results)]
    results = {x.value: x for x in loop.body if x.op is Op.ASSIGN and _is_result(loop, x)}
    worked = [
        array
        for node in nodes
        if not (node.op.is_view or node.op.accesses_element or _is_blank(node))
        and not (node in results.values() and _is_blank(value_in(node.value).node))
        for array in (*node.inputs, *node.results)
        if is_array(array)
    ]
    counts = [example_of(rec.canonical(x).type.size) for x in worked]
    if (
        not any(is_array(x) and not node.op.is_view for node in nodes for x in node.results)
        or estimate(loop.trip_count) < tuning.MIN_SCALARISED_BATCH
        or any(node.op in _UNSUPPORTED for node in nodes)
        or not all(count and count <= tuning.MAX_SCALARISED for count in counts)
    ):
        raise NotRewritable
    sizes = dict.fromkeys(n for x in worked for n in x.type.shape if not isinstance(n, int))
    if sizes and not rec.may_fix(tuple(map(example_of, sizes))):
        raise NotRewritable
    for size in sizes:
        facts.assumed_equal(rec, size, example_of(size))
    in_memory = {x.result for x in nodes if _is_blank(x) and not _is_tiny(rec.canonical(x.result))}
    while True:
        holder = Node(Op.BLOCK)
        try:
            with rec.elsewhere(holder):
                _Scalariser(rec, loop, in_memory, results, copies).record()
        except _NeedsMemory as lesson:
            in_memory.update(lesson.args)
        else:
            break
    if sum(1 for _ in walk(holder.body)) > tuning.MAX_SCALARISED_NODES:
        raise NotRewritable
    rec.body += holder.body


def _is_result(loop: Node, store: Node) -> bool:
    """Whether a store copies an array to its stack, which is the loop's only way out."""
    outside = root_of(store.array).node not in walk(loop.body)
    return outside and is_array(store.value) and store.value.node in loop.body


def _copies_input(loop: Node, node: Node) -> bool:
    """Whether a node copies part of an array that the loop only reads."""
    if node.fn is not Fn.CAST or not is_array(source := node.inputs[0]) or stops(node):
        return False
    is_outside = root_of(source).node not in walk(loop.body)
    return is_outside and source.type.dtype == node.result.type.dtype


def _is_blank(node: Node) -> bool:
    """Whether a node makes an array that is empty, or filled with a constant."""
    is_fill = node.fn is Fn.CAST and isinstance(node.inputs[0], np.generic | float | int)
    return node.op is Op.ALLOC or (is_fill and is_array(node.result))


def _is_tiny(array: Value) -> bool:
    return isinstance(size := array.type.size, int) and 0 < size <= tuning.MAX_SCALARISED


class _Scalariser(Cloner):
    def __init__(
        self,
        rec: Recorder,
        loop: Node,
        in_memory: set[Value],
        results: dict[Any, Node],
        copies: set[Value],
    ) -> None:
        super().__init__(rec, defined_in([loop]), {})
        self.loop, self.in_memory = loop, in_memory
        #: Copies that are never written, and whose originals are read in their place.
        self.copies = copies
        #: For an array in memory that is a result, the store that would copy it to its stack.
        self.results = {x: store for x, store in results.items() if x in in_memory}
        #: The current elements of each root that is not in memory, by their indices.
        self.elements: dict[Value, dict[tuple[Index, ...], Operand]] = {}
        #: For each region, the older roots that it writes, whose elements it therefore passes on.
        self.updated: dict[Node, list[Value]] = {}

    def record(self) -> None:
        rec, loop = self.rec, self.loop
        stacks = {x: self._expand(x) for x in sorted(self.in_memory, key=lambda x: x.serial)}
        copy = self.emit_like(loop, [self.get(loop.trip_count)])
        self.updated[loop] = []
        with rec.inside(copy):
            for root, stack in stacks.items():
                is_result = root in self.results
                place = self.get(self.results[root].array) if is_result else None
                self.env[root] = place or emit.row(rec, stack, Poly.of(copy.index))
            needless = [*self.results.values(), *(x.node for x in self.copies)]
            self.body([x for x in loop.body if x not in needless])

    def _expand(self, root: Value) -> Value:
        """The memory that holds this array for all the examples. A result's is its stack."""
        rec, kind, node = self.rec, self.kind(root), root.node
        if not self.inside.isdisjoint(sizes_in(kind)) or node.op.is_region:
            raise NotRewritable
        if root in self.results:
            stack = root_of(self.results[root].array)
        else:
            shape, order = [self.get(self.loop.trip_count), *kind.shape], range(1, kind.ndim + 1)
            stack = rec.value(Array.dense(kind.dtype, shape, [*order, 0]), Op.ALLOC)
            if estimate(stack.type.size) > tuning.MAX_EXPANDED:
                raise NotRewritable
        if self._is_filled_early(node):
            emit.write(rec, Op.ASSIGN, [stack, emit.cast(rec, node.inputs[0], kind.dtype)])
        return stack

    def _is_filled_early(self, node: Node) -> bool:
        is_once = node.op is Op.MAP and node in self.loop.body
        return is_once and _is_blank(node) and node.result in self.in_memory

    def _indices(self, array: Value) -> list[tuple[int, ...]]:
        shape = self.kind(array).shape
        if not all(isinstance(size, int) for size in shape):
            raise NotRewritable
        return list(itertools.product(*map(range, shape)))

    def _locate(self, array: Value, index: Sequence[Index]) -> tuple[Value, tuple[Index, ...]]:
        """The root that holds an element, and the element's index there."""
        while array.node.op.is_view:
            if array.node.op is Op.VIEW:
                array, index = through_views(array, index)
                continue
            base, kind = self.kind(array.node.array), self.kind(array)
            place = self.get(dot(index, kind.strides))
            is_plain = array.node.fn is Fn.RESHAPE and base.is_dense() and kind.is_dense()
            if not is_plain or not isinstance(place, int):
                raise NotRewritable
            array = array.node.array
            index = self._indices(array)[place]
        if array in self.copies:
            return self._locate(array.node.inputs[0], index)
        return array, tuple(map(self.get, index))

    def _held(self, root: Value, index: tuple[Index, ...]) -> bool:
        if root in self.elements and index not in self.elements[root]:
            raise _NeedsMemory(root)
        return root in self.elements

    def _read(self, operand: Any, index: Sequence[Index]) -> Operand:
        if not is_array(operand):
            return emit.cast(self.rec, self.get(operand), type_of(operand).dtype)
        root, place = self._locate(operand, index)
        if self._held(root, place):
            return self.elements[root][place]
        return emit.load(self.rec, self.get(root), *place)

    def _write(self, array: Value, index: Sequence[Index], value: Operand) -> None:
        root, place = self._locate(array, index)
        if self._held(root, place):
            self.elements[root] = {**self.elements[root], place: value}
        else:
            emit.write(self.rec, Op.STORE, [self.get(root), value, *place])

    def _set(self, root: Value, values: Sequence[Operand]) -> None:
        """Give a new array its elements."""
        pairs = zip(self._indices(root), values, strict=True)
        if root not in self.in_memory:
            self.elements[root] = dict(pairs)
            return
        for index, value in pairs:
            self._write(root, index, value)

    def _apply(self, node: Node, fn: Any, dtype: DType, *operands: Operand) -> Operand:
        if fn is Fn.CAST and type_of(operands[0]) == Scalar(dtype) and not stops(node):
            return operands[0]
        attrs = {"data": True, "quiet": node.quiet, "annotation": node.annotation}
        return self.rec.value(Scalar(dtype), Op.MAP, operands, fn, **attrs)

    def node(self, node: Node) -> None:
        op, is_whole = node.op, any(map(is_array, node.results))
        if op is Op.LOAD:
            self.env[node.result] = self._read(node.array, node.indices)
        elif op is Op.STORE:
            self._write(node.array, node.indices, self._read(node.value, ()))
        elif op is Op.ASSIGN:
            self._assign(node)
        elif op is Op.REDUCE:
            self._reduce(node)
        elif op.is_control_flow:
            self._region(node)
        elif op is Op.JUMP:
            self.emit_like(node, self._passed(node, node.target))
        elif not is_whole:
            super().node(node)
        elif not (
            self._is_filled_early(node) or (op is Op.ALLOC and node.result in self.in_memory)
        ):
            self._set(node.result, [self._element(node, x) for x in self._indices(node.result)])

    def _element(self, node: Node, index: tuple[int, ...]) -> Operand:
        dtype = node.result.type.dtype
        if node.op is not Op.MAP:
            constant: Operand = dtype.type(index[0] if node.op is Op.IOTA else 0)
            return constant
        return self._apply(node, node.fn, dtype, *(self._read(x, index) for x in node.inputs))

    def _assign(self, node: Node) -> None:
        indices, dtype = self._indices(node.array), node.array.type.dtype
        values = [self._read(node.value, index) for index in indices]
        for k, index in enumerate(indices if node.mask is not None else ()):
            mask, old = self._read(node.mask, index), self._read(node.array, index)
            values[k] = self._apply(node, Fn.WHERE, dtype, mask, values[k], old)
        for index, value in zip(indices, values, strict=True):
            self._write(node.array, index, value)

    def _reduce(self, node: Node) -> None:
        dtype = node.result.type.dtype
        if isinstance(node.fn, Fn) or dtype == np.float16 or dtype != node.array.type.dtype:
            raise NotRewritable
        terms: dict[tuple[int, ...], list[Operand]] = {}
        for index in self._indices(node.array):
            kept = tuple(k for axis, k in enumerate(index) if axis not in node.axes)
            terms.setdefault(kept, []).append(self._read(node.array, index))
        combine = functools.partial(self._apply, node, node.fn, dtype)
        totals = [functools.reduce(combine, each) for each in terms.values()]
        if is_array(node.result):
            self._set(node.result, totals)
        else:
            self.env[node.result] = totals[0]

    def _region(self, node: Node) -> None:
        if node.op is Op.LOOP and self._is_worth_unrolling(node):
            self._unroll(node)
            return
        before = dict(self.elements)
        self._note_updates(node)
        inputs = [self.get(x) for x in node.inputs[:1]]
        copy = self.emit_like(
            node, inputs + (self._passed(node, node) if node.op is Op.LOOP else [])
        )
        if node.op is Op.LOOP:
            self._define_results(copy, node)
            before = dict(self.elements)
        with self.rec.inside(copy):
            self.body(node.body)
        self.elements = before
        if node.op is Op.BLOCK:
            self._define_results(copy, node)

    def _note_updates(self, region: Node) -> None:
        written = dict.fromkeys(root_of(x.array) for x in walk(region.body) if x.op.writes)
        made = defined_in([region])
        self.updated[region] = [x for x in written if x in self.elements and x not in made]

    def _elements_for(self, result: Value, operand: Operand | None) -> list[Operand]:
        given = result.type.dtype.type(0) if operand is None else operand
        return [self._read(given, index) for index in self._indices(result)]

    def _passed(self, node: Node, region: Node) -> list[Any]:
        found: list[Any] = []
        for result, operand in [*passed(node), *((x, x) for x in self.updated[region])]:
            if not is_array(result):
                found.append(self.get(operand))
            else:
                found += self._elements_for(result, operand)
        return found

    def _define_results(self, copy: Node, region: Node) -> None:
        for result in [*region.results, *self.updated[region]]:
            if is_array(result):
                kind = Scalar(result.type.dtype)
                self._set(result, [copy.define(kind) for _ in self._indices(result)])
            else:
                self.define(copy, result)

    def _is_worth_unrolling(self, loop: Node) -> bool:
        """Whether a short loop's index picks elements, which would otherwise need memory."""
        count = self.get(loop.trip_count)
        if not (isinstance(count, int) and count <= tuning.MAX_SCALARISED_TRIPS):
            return False
        picks = (x for x in walk(loop.body) if x.op is Op.VIEW or x.op.accesses_element)
        indices = (k for x in picks if root_of(x.array) in self.inside for k in x.indices)
        return jumps_to(loop.body, [loop]) and any(loop.index in atoms(k) for k in indices)

    def _unroll(self, loop: Node) -> None:
        """Write out each iteration as a block, which a jump to the next iteration leaves."""
        for result, operand in passed(loop):
            if is_array(result):
                self._set(result, self._elements_for(result, operand))
            else:
                self.env[result] = self.get(operand)
        self._note_updates(loop)
        for k in range(self.get(loop.trip_count)):
            self.env[loop.index], before = k, dict(self.elements)
            block = self.targets[loop] = self.rec.emit(Op.BLOCK)
            with self.rec.inside(block):
                self.body([x for x in loop.body if x.op is not Op.POLL])
            self.elements = before
            self._define_results(block, loop)
