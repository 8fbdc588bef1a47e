"""Finding the matrices that a loop reads by column so often that a transposed copy pays."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from tracejit.analysis.alias import may_be_absent
from tracejit.analysis.costs import likely_trips
from tracejit.ir.nodes import VIEWS, WRITES, Node, Op, defined_in, walk
from tracejit.ir.poly import atoms
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import AXES, Value, is_array
from tracejit.lowering.materialise import Plan
from tracejit.passes.polls import can_be_watched, poll_for_changes

#: It takes this many reads along columns to repay the writing of one transposed element.
READS_PER_COPY = 6


def _reads(body: Sequence[Node], trips: int) -> Iterator[tuple[Value, int]]:
    """Each array operand of an array op, with the number of elements likely to be read."""
    for node in body:
        if node.op is Op.LOOP:
            yield from _reads(node.body, trips * likely_trips(node))
        elif node.op not in (*VIEWS, Op.LOAD, Op.JUMP):
            yield from ((x, trips * estimate(x.type.size)) for x in node.inputs if is_array(x))
            yield from _reads(node.body, trips)


def _is_column(view: Value) -> bool:
    base, *indices = view.node.inputs
    outer, inner = (atoms(indices[axis]) for axis in base.type.order)
    return view.type.ndim == 1 and AXES[0] in outer and AXES[0] not in inner


def read_by_column(loop: Node, plan: Plan) -> list[Value]:
    made = defined_in([loop])
    written = [node.inputs[0] for node in walk([loop]) if node.op in WRITES]
    gains: collections.Counter[Value] = collections.Counter()
    for operand, count in _reads([loop], 1):
        base = operand.node.inputs[0] if operand.node.op is Op.VIEW else operand
        if base.type.ndim == 2 and base not in made and base not in plan.virtual:
            gains[base] += count if base is not operand and _is_column(operand) else -count
    return [
        array
        for array, gain in gains.items()
        if repays_transposing(array, gain)
        and (poll_for_changes(loop) is None or can_be_watched(array, plan.aliases))
        and not any(plan.aliases.may_alias(array, target) for target in written)
    ]


def repays_transposing(matrix: Value, reads: int) -> bool:
    """Whether it can be copied before its loop, and so many reads by column make up for that."""
    return (
        reads >= READS_PER_COPY * estimate(matrix.type.size)
        and matrix.node.op is not Op.ALIAS  # It may be a view that the loop makes.
        and 0 not in matrix.type.strides
        and not may_be_absent(matrix)
    )
