"""Bounding the work of one iteration of a loop before it starts, to space its polls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.analysis import costs
from tracejit.analysis.costs import is_array_work, is_bounded_by_sizes
from tracejit.ir.elements import flags_of
from tracejit.ir.nodes import Node, defined_in, poll_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, interval, split, substitute
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Operand, Value, is_array, is_scalar, values_in
from tracejit.passes.writer import Writer


def walks_memory(loop: Node) -> bool:
    """Whether a loop has no more iterations than some array has elements."""
    if loop.trip_count is None:
        return False
    accesses = (x for x in loop.body if "indices" in x.op.operands)
    indices = (x for node in accesses for x in node.indices)
    slopes = (split(x, loop.index) for x in indices if type(x) is Poly)
    return is_bounded_by_sizes(loop.trip_count) or any(
        isinstance(slope[0], int) and slope[0] for slope in slopes if slope
    )


def has_known_work(loop: Node) -> bool:
    """Whether, before the loop starts, each loop inside it has a bound."""
    writer = Writer([], NotImplemented)
    writer.origin, made = loop, defined_in([loop])
    return all(
        walks_memory(x) or _bound(x.trip_count, made, writer) is not None
        for x in walk(loop.body)
        if x.op is Op.LOOP and poll_of(x)
    )


def _bound(count: Index | None, made: set[Value], writer: Writer) -> Index | None:
    """The most that a count can be, in terms of what is not `made` inside the loop."""
    while count is not None and (moving := [x for x in atoms(count) if x in made]):
        atom = max(moving, key=lambda x: x.since)
        slope, rest = split(count, atom) or (None, 0)
        if (lifted := _lifted(atom, made, writer, tuning.MAX_BOUND_DEPTH)) is not None:
            count = substitute(count, {atom: lifted})
        elif isinstance(slope, int) and (limits := atom.above if slope > 0 else atom.below):
            count = rest + slope * limits[0]
        elif isinstance(slope, int) and slope < 0 <= atom.low:
            count = rest
        else:
            return high if (high := interval(count)[1]) < tuning.LONG_ITERATION else None
    return count


def _lifted(value: Value, made: set[Value], writer: Writer, depth: int) -> Operand | None:
    """A scalar that each iteration computes alike, computed ahead of the loop; or None."""
    node = value.node
    if not depth or node.op is not Op.MAP or not is_scalar(value) or flags_of(node):
        return None
    inner = {x for operand in node.inputs for x in values_in(operand) if x in made}
    sources: dict[Value, Any] = {x: _lifted(x, made, writer, depth - 1) for x in inner}
    if any(x is None for x in sources.values()):
        return None
    operands = [
        substitute(x, sources) if type(x) is Poly else sources.get(x, x) for x in node.inputs
    ]
    return writer.emit(Op.MAP, operands, node.fn, **node.attrs).define(value.type).operand


def work_of_iteration(loop: Node, writer: Writer) -> Index:
    """Write nodes that bound the work of one iteration, up to `tuning.LONG_ITERATION`.

    The loop is the kernel's own, before lowering.
    """
    made = defined_in([loop])

    def capped(number: Index) -> Index:
        if isinstance(number, int):
            return min(max(number, 0), tuning.LONG_ITERATION)
        found = writer.integer(np.maximum, number, 0)
        return writer.integer(np.minimum, found, tuning.LONG_ITERATION)

    def times(count: Index | None, guess: int, work: Index) -> Index:
        bound = _bound(count, made, writer)
        return capped(capped(guess if bound is None else bound) * capped(work))

    def work_of(body: Sequence[Node]) -> Index:
        total: Index = 0
        by_size: dict[Index, int] = {}
        for node in body:
            own = costs.work_of(node)
            if node.op is Op.LOOP:
                total += times(node.trip_count, costs.likely_trips(node), work_of(node.body))
            elif is_array_work(node):
                sizes = [x.type.size for x in (*node.inputs, *node.results) if is_array(x)]
                size = max(sizes, key=estimate)
                by_size[size] = by_size.get(size, 0) + own
            else:
                total += own * tuning.SCALAR_PENALTY + work_of(node.body)
        return sum((times(size, estimate(size), each) for size, each in by_size.items()), total)

    return capped(work_of(loop.body))
