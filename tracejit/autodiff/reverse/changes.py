"""Testing at run time that no signal handler or thread has written to an array that is read again.

    for i in range(n):              before = checksum(c)
        x = x * c[0]                for i in range(n):
    (backward pass)         ->          x = x * c[0]
                                    (backward pass)
                                    assert checksum(c) == before

A replay takes an array from outside to be as the forward loop found it. Handlers run only in long
loops, so a call skips the checksums if its loops have little work. A program with one thread and no
handler of its own has no checksums at all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.analysis.costs import is_array_work, work_of
from tracejit.autodiff.annotations import annotate
from tracejit.autodiff.common import emit, memory
from tracejit.autodiff.errors import GradientError
from tracejit.ir.nodes import Node, defined_in, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms, dot, interval
from tracejit.ir.python import operations as py
from tracejit.ir.values import BOOL, Object, Operand, Scalar, Value, is_array
from tracejit.ops import views
from tracejit.ops.recorder import Recorder

_WHY = (
    "an array that the gradient reads was changed by a signal handler or another thread while "
    "this loop ran. Pass a copy, or loop outside the gradient"
)
_WORD, _HALF = Scalar(np.dtype(np.uint64)), np.uint64(32)
#: An odd number with well mixed bits: 2**64 over the golden ratio.
_MIXER = 0x9E3779B97F4A7C15


class ChangeTest:
    """For the forward pass `nodes`. Make it before the sweep, which rewrites their loops."""

    def __init__(
        self, rec: Recorder, nodes: Sequence[Node], runs_alone: Callable[[], bool]
    ) -> None:
        self._rec, self._nodes = rec, nodes
        self._loops = [x for x in nodes if any(map(_may_poll, walk([x])))]
        self._work: Index = 0
        if self._loops and not runs_alone():
            unknown = defined_in(nodes[nodes.index(self._loops[0]) :])
            with emit.inserting(rec, rec.body, self._loops[0]):
                self._work = _work(rec, self._loops, unknown)

    def append(
        self,
        backward: Sequence[Node],
        sources: Sequence[Value],
        copies: Mapping[tuple[Node, Value], Value],
    ) -> None:
        """`copies` are those that the sweep made before a node, of arrays that are overwritten."""
        if not backward or interval(self._work)[1] < tuning.MIN_CHECKED_WORK:
            return
        rec, nodes, aliases = self._rec, self._nodes, Aliases(self._rec.body)
        own = defined_in(backward) | memory.written_by(backward)
        inputs = (x for node in walk(backward) for x in node.inputs if is_array(x))
        read = dict.fromkeys(x for x in inputs if x not in own and root_of(x) not in own)
        later = [*nodes[nodes.index(self._loops[0]) :], backward[0]]
        sets = [defined_in([x]) | memory.written_by([x], aliases) for x in later[:-1]]
        tests = []
        for array in read:
            if aliases.may_be_input(array) or root_of(array) in sources:
                ready = [k + 1 for k, x in enumerate(sets) if array in x or root_of(array) in x]
                if array.node not in rec.body[rec.body.index(later[max(ready, default=0)]) :]:
                    before = self._checksum_at(later[max(ready, default=0)], array)
                    tests.append((before, self._checksum(array)))
        for (node, array), copy in copies.items():
            is_replayed = node in self._loops and copy in map(root_of, read)
            if is_replayed and aliases.may_be_input(array) and array not in sets[later.index(node)]:
                before = self._checksum_at(copy.node, array)
                tests.append((before, self._checksum_at(node, array, after=True)))
        if tests:
            same = [rec.map(BOOL, np.equal, pair) for pair in tests]
            self._require(functools.reduce(lambda *x: rec.map(BOOL, np.logical_and, x), same))

    def _require(self, is_same: Operand) -> None:
        """An exit is best, since CPython then starts the gradient again from the new elements."""
        rec = self._rec
        if rec.snapshot is not None and (rec.has_plain_function or rec.avoids_python):
            rec.exiting(Op.CHECK, [is_same], why=_WHY, deferred=False, expected=True)
        else:
            loop = next(filter(_may_poll, walk(self._loops)))
            call = emit.python(rec, py.CALL, _must_be_same, loop.where, is_same, effect=True)
            annotate(call, custom=True).define(Object())

    def _checksum_at(self, node: Node, array: Value, after: bool = False) -> Operand:
        with emit.inserting(self._rec, self._rec.body, node, after):
            return self._checksum(array)

    def _checksum(self, array: Value) -> Operand:
        """Zero if the loops are short, or have too little work to repay reading the array."""
        rec = self._rec
        share = rec.canonical(array).type.size * tuning.CHECKED_WORK_PER_ELEMENT
        limits = [share + tuning.MIN_CHECKED_WORK, tuning.MAX_UNCHECKED_WORK]
        least = rec.integer(np.minimum, limits)
        is_long = rec.map(BOOL, np.greater_equal, [self._work, least], scalar=True)
        block = rec.emit(Op.BLOCK)
        with rec.inside(block):
            with rec.inside(rec.emit(Op.IF, [is_long])):
                emit.jump(rec, block, [_hash(rec, array)])
            emit.jump(rec, block, [np.uint64(0)])
        return block.define(_WORD)


def _must_be_same(where: Any, is_same: bool) -> None:
    if not is_same:
        raise GradientError(f"{_WHY}.", where)


def _may_poll(node: Node) -> bool:
    if node.op is not Op.LOOP or node.atomic:
        return False
    is_long = node.trip_count is None or interval(node.trip_count)[1] > tuning.FEW_TRIPS
    return is_long or any(x.effect for x in walk(node.body))


def _work(rec: Recorder, nodes: Sequence[Node], unknown: set[Value]) -> Index:
    """A bound on the work of `nodes`, up to `MAX_UNCHECKED_WORK`."""
    most = tuning.MAX_UNCHECKED_WORK

    def capped(count: Index | None) -> Index:
        if count is None:
            return most
        if isinstance(count, int) or not unknown.isdisjoint(atoms(count)):
            return int(min(max(interval(count)[1], 0), most))
        return rec.integer(np.minimum, [rec.integer(np.maximum, [count, 0]), most])

    total: Index = 0
    for node in nodes:
        if node.op is Op.LOOP:
            total += capped(node.trip_count) * _work(rec, node.body, unknown)
        elif is_array_work(node):
            sizes = dict.fromkeys(x.type.size for x in (*node.inputs, *node.results) if is_array(x))
            total += sum(map(capped, sizes)) * work_of(node)
        elif node.op is Op.PYTHON:
            total += most
        else:
            total += work_of(node) * tuning.SCALAR_PENALTY + _work(rec, node.body, unknown)
    return capped(total)


def _hash(rec: Recorder, array: Value) -> Operand:
    """The sum of the elements' bits, each scrambled with its position."""
    dtype = array.type.dtype
    if not array.type.ndim:
        array = views.view(rec, array, [1], [])
    shape, apply = array.type.shape, functools.partial(emit.apply, rec)

    def scrambled(x: Operand) -> Operand:
        """The product is of the two halves, since vectors multiply those fastest."""
        low, high = apply(np.bitwise_and, x, np.uint64(2**32 - 1)), apply(np.right_shift, x, _HALF)
        x = apply(np.add, x, apply(np.multiply, low, high))
        return apply(np.bitwise_xor, x, apply(np.right_shift, x, _HALF))

    steps = [pow(_MIXER, k + 1, 2**62) for k in range(len(shape))]
    positions = emit.positions(rec, dot(views.AXIS[: len(shape)], steps), shape)
    mixed = emit.cast(rec, positions, _WORD.dtype)
    halves = (views.part(rec, array, x) for x in (Fn.REAL, Fn.IMAG))
    for part in halves if dtype.kind == "c" else [array]:
        if dtype.kind in "fc":
            part = views.reinterpret(rec, part, np.dtype(f"u{part.type.dtype.itemsize}"))
        mixed = scrambled(apply(np.add, emit.cast(rec, part, _WORD.dtype), mixed))
    return emit.total(rec, mixed, range(len(shape)))
