"""The totals of a block of iterations, a strip of the arrays at a time. See `iterations.py`.

    for k in range(count): low[k], high[k] = the scalars of iteration first + k
    for strip in strips:                                    # on threads
        for k in range(count):
            parts[k, strip] = x[strip][(low[k] <= r[strip]) & (r[strip] < high[k])].sum()
    ahead[:count] = parts.sum(axis=1)

A total that needs another, as a variance needs a mean, comes in a later *round* of the same.
"""

from __future__ import annotations

from tracejit import tuning
from tracejit.analysis.costs import likely_trips
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.poly import Index
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Array, Operand, Value, is_array, sizes_in, values_in
from tracejit.passes.blocking.foresight import Foresight, own_nodes
from tracejit.passes.blocking.sieve import Sieve
from tracejit.passes.blocking.writing import (
    ArrayWriter,
    Rows,
    Speculation,
    bytes_in,
    has_parts,
    keeps_rows,
    located,
)


def find_totals(foresight: Foresight) -> list[Totals]:
    """The loop's totals over arrays of one shape, if they are all that reads their elements."""
    loop, found = foresight.loop, dict[Node, list[Node]]()
    for node, _ in own_nodes(loop.body):
        foresight.follow(node)
        is_total = node.op is Op.REDUCE and not is_array(node.result) and has_parts(node)
        if not is_total or not foresight.holds(node.array) or not _is_large(node.array):
            continue
        is_alike = all(x.array.type.shape == node.array.type.shape for x in found)
        if is_alike and (maps := _maps_behind(node, foresight.made)):
            found[node] = maps
            foresight.assume(node.result)
    inner = {*found, *(x for maps in found.values() for x in maps)}
    others = (x for x in walk(loop.body) if x not in inner and not x.op.is_view)
    is_shared = any(root_of(x).node in inner for y in others for x in y.inputs if is_array(x))
    # A search may end at its first elements, and a total in a branch may seldom be wanted.
    is_wanted = any(x in loop.body for x in found) and any(
        x.result.type.dtype != bool for x in found
    )
    return [Totals(foresight, found)] if is_wanted and not is_shared else []


def _is_large(array: Value) -> bool:
    height, size = estimate(array.type.shape[0]), estimate(array.type.size)
    return size >= tuning.MIN_BLOCKED_ELEMENTS and height >= tuning.SHORT_LOOP


def _maps_behind(total: Node, made: set[Value]) -> list[Node] | None:
    """The loop's maps that give a total its terms, if each iteration reads the same elements."""
    maps, arrays = dict[Node, None](), [total.array]
    for array in arrays:
        base, indices = located(array)
        places = [*sizes_in(array.type), *(x for index in indices for x in values_in(index))]
        if not made.isdisjoint(places) or array.type.shape != total.array.type.shape:
            return None
        if base not in made:
            strides = [estimate(x) for x in array.type.strides]
            if array.type.strides[0] != 0 and strides[0] != max(strides):
                return None  # A strip would be spread over all of its memory.
        elif not keeps_rows(array):
            return None
        elif base.node not in maps:
            maps[base.node] = None
            arrays += filter(is_array, base.node.inputs)
    return list(maps)


class Totals:
    """A `Batch` of reductions to a number, each with the maps behind it."""

    def __init__(self, foresight: Foresight, maps: dict[Node, list[Node]]) -> None:
        self._foresight, self._maps, self.nodes = foresight, maps, list(maps)
        self.sources = foresight.behind([x.array for x in maps])
        self._order = [x for x, _ in own_nodes(foresight.loop.body)]
        rounds: dict[Node, int] = {}
        for node in maps:
            earlier = (rounds[x.node] for x in foresight.behind([node.array]) if x.node in rounds)
            rounds[node] = max(earlier, default=-1) + 1
        self._rounds = [[x for x in maps if rounds[x] == k] for k in sorted({*rounds.values()})]

    def prepare(self, writer: ArrayWriter) -> Index:
        size = tuning.BLOCKED_TOTALS
        self._kept = {
            x: writer.allocate(Array.dense(x.result.type.dtype, [size])) for x in self.nodes
        }
        return size

    def place(self, writer: ArrayWriter, node: Node, slot: Index) -> tuple[Value, list[Index]]:
        for each in self._maps[node]:
            each.seldom = True
        return self._kept[node], [slot]

    def fill(self, writer: ArrayWriter, block: Node, first: Index, count: Index) -> None:
        done: list[Node] = []
        for totals in self._rounds:
            members = {x for total in totals for x in self._maps[total]}
            maps = [x for x in self._order if x in members]
            operands = dict.fromkeys(x for node in maps for x in node.reads())
            made, index = self._foresight.made, self._foresight.loop.index
            tables = {
                x: writer.allocate(Array.dense(x.type.dtype, [tuning.BLOCKED_TOTALS]))
                for x in operands
                if x in made and not is_array(x)
            }
            with writer.repeat(count) as k:
                known: dict[Value, Operand] = {index: first + k}
                known |= {x.result: writer.load(self._kept[x], [k]) for x in done}
                ahead = Speculation(writer, block, made, known)
                for scalar, table in tables.items():
                    writer.store(table, [k], ahead.of(scalar.operand))
            # Operands in the loop have had their checks of shape there.
            leaves = [x for x in operands if is_array(x) and root_of(x).node not in members]
            for view in (x for x in leaves if x in made):
                tester = Speculation(writer, block, made, {})
                tester.require_inside(*located(view), view.type.shape)
            self._write_strips(
                writer, totals, maps, tables, count, _rows_of_strip(leaves, totals[0])
            )
            done += totals

    def _write_strips(
        self, writer: ArrayWriter, totals: list[Node], maps: list[Node],
        tables: dict[Value, Value], count: Index, rows: int,
    ) -> None:  # fmt: skip
        height, sieve = totals[0].array.type.shape[0], Sieve(totals, maps, tables)
        blocks = likely_trips(self._foresight.loop) // tuning.BLOCKED_TOTALS
        sifts = blocks >= tuning.MIN_SIFTED_BLOCKS and sieve.is_bounded()
        rows *= tuning.SIFTED_STRIPS if sifts else 1
        strips = writer.count_pieces(height, rows)
        parts = {
            x: writer.allocate(Array.dense(x.result.type.dtype, [count, strips])) for x in totals
        }
        if sifts:
            sieve.find_bounds(writer, count)
        with writer.each_piece(strips, height, rows) as (strip, start, length):
            if sifts:
                sieve.sift(writer, start, length)
            with writer.repeat(count) as k:
                scalars = {x: _loaded(writer, table, k, x) for x, table in tables.items()}
                if sifts:
                    copies = sieve.copy_totals(writer, scalars)
                else:
                    copier = Rows(writer, maps, start, length, scalars)
                    copies = {node: copier.copy(node) for node in (*maps, *totals)}
                for total in totals:
                    writer.store(parts[total], [k, strip], copies[total])
        for total in totals:
            whole = writer.like(
                total, [parts[total]], Array.dense(total.result.type.dtype, [count])
            )
            whole.node.axes = (1,)
            writer.emit(Op.ASSIGN, [writer.rows(self._kept[total], 0, count), whole])


def _loaded(writer: ArrayWriter, table: Value, k: Index, scalar: Value) -> Operand:
    value = writer.load(table, [k])
    return writer.map(Fn.CAST, scalar.type, value) if scalar.type.weak else value


def _rows_of_strip(leaves: list[Value], total: Node) -> int:
    """A power of two, with which all the operands fit in the first cache."""
    size = sum(map(bytes_in, {root_of(x): x for x in leaves}.values()))
    rows = estimate(total.array.type.shape[0]) * tuning.STRIP_BYTES // max(size, 1)
    return 1 << max(rows.bit_length() - 1, 0)
