"""Checkpoints: what a loop keeps from each iteration for its backward pass.

    for i in range(n):              kept = np.empty(n)
        s = np.sin(s)         ->    for i in range(n):
                                        kept[i] = s
                                        s = np.sin(s)

The candidates are the values that the loop carries, the buffers that it writes and the results of
its side effects. With those and the values from outside, an iteration can be replayed exactly.
Only the candidates that the backward pass turns out to read are stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from tracejit.autodiff.annotations import annotate, annotation
from tracejit.autodiff.common import emit
from tracejit.ir.nodes import Node, defined_in, escaping, jumps_to, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms
from tracejit.ir.python import operations as py
from tracejit.ir.substitution import replace_values, replaced
from tracejit.ir.values import FLOAT, INT, Array, Object, Operand, Value, is_array, shape_of
from tracejit.ops import facts, numbers
from tracejit.ops.recorder import Recorder


class History:
    """One value of a loop, for every iteration. Nothing is stored until `keep` is called.

    The store is an array with a row per iteration, or a dict for objects and for changing shapes.
    """

    def __init__(self, rec: Recorder, loop: Node, value: Value, source: Node | None) -> None:
        self._rec, self._loop, self._value = rec, loop, value
        #: The node after which the value is taken; None for the start of the iteration.
        self._source = source
        is_call = source is not None and source.op is Op.PYTHON
        self._is_call_result = is_call and type(value.type) is Object
        self._is_dense = type(value.type) is not Object and has_fixed_shape(rec, value, loop)
        if self._is_dense:
            inner = value.type.order if is_array(value) else ()
            assert loop.trip_count is not None
            shape = [loop.trip_count, *shape_of(value)]
            self._maker = Node(Op.ALLOC)
            kind = Array.dense(value.type.dtype, shape, [0, *(axis + 1 for axis in inner)])
            self.store = self._maker.define(kind)
        else:
            self._maker = Node(Op.PYTHON, [dict], py.CALL, removable=True)
            self.store = self._maker.define(Object(dict))

    def fetch(self, index: Index, kind: Array | None = None) -> Operand:
        """The value in that iteration, in memory of its own. `kind` is its type there."""
        rec, own = self._rec, self._value.type
        if not self._is_dense:
            sizes = kind.shape if kind else ()
            node = emit.python(rec, py.CALL, _item, self.store, index, *sizes, removable=True)
            kept = node.define(kind or own)
            if self._is_call_result:
                return emit.python(rec, py.CALL, _detached, kept, removable=True).define(own)
            return emit.fresh(rec, kept) if is_array(kept) else kept.operand
        if is_array(self._value):
            return emit.fresh(rec, emit.row(rec, self.store, index))
        return emit.fresh(rec, numbers.convert(rec, emit.load(rec, self.store, index), own)).operand

    def keep(self, body: list[Node]) -> None:
        """Have the loop, which is in `body`, store the value."""
        rec, loop, value = self._rec, self._loop, self._value
        with emit.inserting(rec, body, loop):
            rec.body.append(self._maker)
        index = Poly.of(loop.index)
        with emit.inserting(rec, loop.body, self._source or loop.body[0], bool(self._source)):
            if not self._is_dense:
                kept = emit.fresh(rec, value) if is_array(value) else value.operand
                if self._is_call_result:
                    kept = emit.python(rec, py.CALL, _detached, kept, effect=True).define(Object())
                emit.python(rec, py.SET_ITEM, self.store, index, kept, effect=True)
            elif is_array(value):
                emit.write(rec, Op.ASSIGN, [emit.row(rec, self.store, index), value])
            else:
                scalar = emit.cast(rec, value.operand, value.type.dtype)
                emit.write(rec, Op.STORE, [self.store, scalar, index])


def _item(history: dict[int, Any], index: int, *_sizes: int) -> Any:
    """An array's sizes are given so that no pass can move them after it."""
    return history[index]


def _detached(result: Any) -> Any:
    """A call's result with its arrays copied, so that later stores do not change it."""
    if type(result) is tuple:
        return tuple(map(_detached, result))
    return result.copy("K") if type(result) is np.ndarray else result


def has_fixed_shape(rec: Recorder, value: Value, loop: Node) -> bool:
    """Whether a value has the same shape in every iteration."""
    sizes = [atom for size in shape_of(rec.canonical(value)) for atom in atoms(size)]
    return not sizes or defined_in([loop]).isdisjoint(sizes)


def always_run(loop: Node) -> Sequence[Node]:
    """The nodes at the top of the body that no `continue` skips."""
    for k, node in enumerate(loop.body):
        if jumps_to([node], [loop]):
            return loop.body[:k]
    return loop.body


def small_reads(rec: Recorder, loop: Node, root: Value) -> list[tuple[Node, int]] | None:
    """The reads of a buffer, as (node, input number), or None to keep it whole.

    Keeping the values read is cheaper if each is an element or a row, read once in every iteration.
    """
    top, reads = set(always_run(loop)), []
    for node in walk(loop.body):
        for k, operand in enumerate(() if node.op.is_view or node.effect else node.inputs):
            if is_array(operand) and root_of(operand) is root and (k or not node.op.writes):
                is_part = operand.type.ndim < root.type.ndim and has_fixed_shape(rec, operand, loop)
                if node not in top or node.body or not (node.op is Op.LOAD or is_part):
                    return None
                reads.append((node, k))
    return reads


def split_into_segments(rec: Recorder, body: list[Node], loop: Node) -> None:
    """Turn a loop of n iterations into segments of about √(2n) each.

    The backward pass then keeps the state at the start of each segment, and replays one segment at
    a time. So it holds about 2√n states and not n, at the price of running the loop once more.
    Segments are longer than √n since a checkpoint has the whole state, and an iteration often less.
    """
    count, index = loop.trip_count, loop.index
    assert count is not None
    with emit.inserting(rec, body, loop):
        root = rec.map(FLOAT, np.sqrt, [rec.map(FLOAT, Fn.CAST, [2 * count])])
        length = facts.bounded(rec.integer(Fn.CAST, [root]), 0, 2**24) + 1
        loop.trip_count = numbers.floor_divide(rec, count + length - 1, length)
    nodes, loop.body = loop.body, []
    outer = loop.index = Value(INT, loop)
    outer.low, outer.high = 0, 2**24
    saved, rec.snapshot = rec.snapshot, loop.snapshot
    with rec.elsewhere(loop):
        start = Poly.of(outer) * length
        trips = facts.bounded(rec.integer(np.minimum, [length, count - start]), 0, 2**24)
        inner = emit.counted_loop(rec, trips, [value.operand for value in loop.results])
        carried = [inner.define(value.type) for value in loop.results]
        emit.jump(rec, loop, [value.operand for value in carried])
    rec.snapshot = saved
    renamed: dict[Value, Operand] = {index: start + Poly.of(inner.index)}
    for old, new in zip(loop.results, carried, strict=True):
        renamed[old], new.low, new.high = new.operand, old.low, old.high
    inner.body = nodes
    annotate(loop, segment=True)
    annotate(inner, segment=True)
    initial = inner.inputs  # The inner loop starts from the outer one's values.
    replace_values([inner], renamed)
    inner.inputs = initial
    for node in walk(nodes):
        if rule := annotation(node).rule:
            annotate(node, rule=rule.renamed(lambda x: replaced(x, renamed)))
        if node.op is Op.JUMP and node.target is loop:
            node.target = inner


def keep_trip_count(block: Node) -> dict[Node, Index]:
    """Have a block also give the number of whole iterations of its first loop with an early exit.

    The replay then needs no dry run, and does not test again a flag that has since been set.
    """
    if not (path := _path_to_loop(block)):
        return {}
    loop, count = path[-1], cast(Index, 0)

    def visit(node: Node) -> None:
        nonlocal count
        if node is loop:
            loop.inputs.append(0)
            count = Poly.of(loop.define(INT))
        elif node.op is Op.JUMP and node.target in path:
            node.inputs.append(count + (node.target is loop))
        for inner in node.body:
            visit(inner)
        if node in path[:-1]:
            count = Poly.of(node.define(INT))

    visit(block)
    return {loop: facts.bounded(count, 0, 2**48)}


def _path_to_loop(node: Node) -> list[Node]:
    """The nested blocks from `node` down to a loop that a jump leaves, and that loop; or none."""
    if node.op is Op.LOOP:
        return [node] if escaping(node) else []
    paths = map(_path_to_loop, node.body if node.op is Op.BLOCK else ())
    return next(([node, *path] for path in paths if path), [])
