"""The results of a loop that runs out of order, which are what its last iterations assigned.

    for i in range(n):                  for task in range(tasks), on threads:
        t = a[i] * 2            ->          for i in share(task): t = a[i] * 2; ...
        ...                                 kept[task] = t
                                        t = the last of `kept` that was assigned

OpenMP calls such a variable *lastprivate*. See `LoopAttrs.last_values`.
"""

from __future__ import annotations

from tracejit import tuning
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, substitute
from tracejit.ir.substitution import replace_in
from tracejit.ir.values import BOOL, Array, Operand, Scalar, Value, index_in
from tracejit.passes.writer import Writer

#: An operand for each result of the user's loop.
Carried = dict[Value, Operand]


def at_start(loop: Node) -> Carried:
    """What a loop is given. A filler stands for what no path has assigned yet."""
    pairs = zip(loop.results, loop.passed, strict=True)
    return {result: result.type.cls(0) if x is None else x for result, x in pairs}


def _latest(loop: Node, writer: Writer, before: Carried, new: Carried, old: Carried) -> Carried:
    """`new`, for each group whose count is no longer as `before`, and `old` for the others."""
    chosen = {}
    for count, *values in loop.last_values:
        is_new = writer.map(np.not_equal, BOOL, new[count], before[count])
        for x in (x for x in (count, *values) if x in before):
            chosen[x] = writer.map(Fn.WHERE, x.type, is_new, new[x], old[x])
    return {x: chosen[x] for x in before}


class TaskResults:
    """Memory in which each task leaves its results."""

    def __init__(self, writer: Writer, before: Carried) -> None:
        self._writer, self._before = writer, before
        self._kept = {
            x: writer.allocate(Array.dense(x.type.dtype, [tuning.MAX_LONG_TASKS])) for x in before
        }

    def write_share(self, loop: Node, task: Index) -> None:
        """Write one task's loop, with results of its own, and keep those."""
        writer, groups = self._writer, loop.last_values
        loop.results, loop.passed = [], list(self._before.values())
        own = {x: loop.define(x.type) for x in self._before}
        renamed = {x: result.operand for x, result in own.items()}
        for node in walk(loop.body):  # Not the snapshots, which the kernel's own nodes share.
            replace_in(node, renamed)
        loop.last_values = [[own[x] for x in group if x in own] for group in groups]
        writer.body.append(loop)
        for x, result in own.items():
            number = writer.map(Fn.CAST, Scalar(x.type.dtype), result.operand)
            writer.store(self._kept[x], [task], number)

    def gather(self, original: Node, tasks: Index) -> Carried:
        writer = self._writer
        if not self._before:
            return {}
        with writer.loop(tasks) as task:
            scan = loop_of(task)
            scan.passed = list(self._before.values())
            old: Carried = {x: scan.define(x.type).operand for x in self._before}
            new = {
                x: writer.map(Fn.CAST, x.type, writer.load(kept, [task]))
                for x, kept in self._kept.items()
            }
            chosen = _latest(original, writer, self._before, new, old)
            writer.emit(Op.JUMP, list(chosen.values()), target=scan)
        return old


def loop_of(index: Poly) -> Node:
    assert index.atom is not None
    loop: Node = index.atom.node
    return loop


def after_block(
    original: Node, writer: Writer, before: Carried, first: Index, count: Index
) -> Carried:
    """The results after `count` iterations from `first`, where the loop `has_closed_form`."""
    counts, new = {group[0] for group in original.last_values}, {}
    for result, x in zip(original.results, original.body[-1].passed, strict=True):
        if result in counts:
            new[result] = index_in(before[result]) + count
        else:
            new[result] = substitute(index_in(x), {original.index: first + count - 1})
    return _latest(original, writer, before, dict(new), before)
