"""Keeping a transposed twin of a matrix that a loop reads by column and writes by element.

A column takes a cache line for each element, and cannot be loaded as a vector. Each store goes
to both twins, which costs little where there are many more loads than stores.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Iterator, Sequence

from tracejit.analysis.alias import Aliases
from tracejit.analysis.costs import likely_trips
from tracejit.ir.nodes import Node, Op, defined_in, walk
from tracejit.ir.poly import atoms
from tracejit.ir.values import Array, Value
from tracejit.lowering.columns import READS_PER_COPY, repays_transposing
from tracejit.passes.polls import poll_for_changes
from tracejit.passes.writer import Writer


def mirror_matrices(body: list[Node], aliases: Aliases) -> None:
    result: list[Node] = []
    for node in body:
        if node.op is not Op.LOOP:
            mirror_matrices(node.body, aliases)
        elif any(x.op is Op.LOOP and "nest" not in x.attrs for x in walk([node])):
            for matrix, loads in _worth_mirroring(node, aliases).items():
                _mirror(matrix, loads, node, Writer(result, aliases))
        result.append(node)
    body[:] = result


def _accesses(
    body: Sequence[Node], trips: int, by_lane: Value | None
) -> Iterator[tuple[Node, int, Value | None]]:
    """Each load and store, how often it is likely to run, and the index that is vectorised."""
    for node in body:
        if node.op in (Op.LOAD, Op.STORE):
            yield node, trips, by_lane
        elif node.op is Op.LOOP and not node.attrs.get("threads"):
            index = node.attrs["index"] if "lanes" in node.attrs else by_lane
            yield from _accesses(node.body, trips * likely_trips(node), index)
        else:
            yield from _accesses(node.body, trips, by_lane)


def _worth_mirroring(loop: Node, aliases: Aliases) -> dict[Value, list[Node]]:
    """Matrices, with the loads that would read their twins."""
    loads: dict[Value, list[Node]] = collections.defaultdict(list)
    gains: collections.Counter[Value] = collections.Counter()
    written = set()
    # An index that passes the end of a row means something only in the matrix's own order.
    overrun: set[Value] = set()
    for node, trips, by_lane in _accesses([loop], 1, None):
        array = node.inputs[0]
        if node.op is Op.STORE:
            written.add(array)
            overrun.update([array] if node.attrs.get("merged") else ())
            gains[array] -= READS_PER_COPY * trips
        elif array.type.ndim == 2 and by_lane is not None and not node.attrs.get("merged"):
            outer, inner = (atoms(node.inputs[1 + axis]) for axis in array.type.order)
            if by_lane in outer and by_lane not in inner:
                loads[array].append(node)
                gains[array] += trips
    made = defined_in([loop])
    # No poll could tell a signal handler's write to the matrix from the loop's own.
    is_polled = poll_for_changes(loop.attrs.get("original", loop)) is not None
    return {
        array: nodes
        for array, nodes in loads.items()
        if array not in made
        and repays_transposing(array, gains[array])
        and not any(x is not array and aliases.may_alias(x, array) for x in written)
        and array not in overrun
        and not (is_polled and aliases.may_be_input(array))
    }


def _mirror(matrix: Value, loads: Sequence[Node], loop: Node, writer: Writer) -> None:
    kind, writer.origin = matrix.type, loop
    twin = writer.allocate(Array.dense(kind.dtype, kind.shape, kind.order[::-1]))
    with writer.loop(kind.shape[0]) as row, writer.loop(kind.shape[1]) as column:
        writer.store(twin, [row, column], writer.load(matrix, [row, column]))

    def redirected(node: Node) -> Node:
        other = copy.copy(node)
        other.inputs = [twin, *node.inputs[1:]]
        return other

    # The nodes themselves may belong to the kernel, which must stay as it is.
    for region in [node.body for node in walk([loop]) if node.body]:
        nodes, region[:] = list(region), []
        for node in nodes:
            region.append(redirected(node) if node in loads else node)
            if node.op is Op.STORE and node.inputs[0] is matrix:
                region.append(redirected(node))
