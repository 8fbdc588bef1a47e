"""Deciding which arrays get memory, and which are computed wherever they are read.

    t = x * 2
    y = t + 1       ->      for i: y[i] = x[i] * 2 + 1

An array can be *virtual*, and never exist, if each of its readers can compute its elements and
nothing writes what it is computed from before the last of them has run.
"""

from __future__ import annotations

import collections
import mmap
from collections.abc import Sequence
from typing import NamedTuple

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.analysis.costs import likely_trips
from tracejit.analysis.dependence import through_views
from tracejit.ir import elements
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import math, np
from tracejit.ir.poly import Poly, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import AXES, Value, is_array, sizes_in, value_in


class _Use(NamedTuple):
    node: Node
    #: The view through which the node reads.
    operand: Value
    #: The node could compute the elements itself.
    inlines: bool
    is_recall: bool = False


def reduced_size(node: Node) -> int | None:
    size = product(node.array.type.shape[axis] for axis in node.axes)
    return size if isinstance(size, int) else None


def is_expression(node: Node) -> bool:
    """Whether each element of the node's array can be computed on its own."""
    if node.op is Op.REDUCE and is_array(node.result):
        return (
            isinstance(node.fn, np.ufunc)
            and 0 < (reduced_size(node) or 0) <= tuning.SHORT_REDUCTION
        )
    return node.op in (Op.MAP, Op.IOTA, Op.GATHER) and is_array(node.result)


def _inlines(node: Node, position: int) -> bool:
    if node.op in (Op.ASSIGN, Op.SCATTER, Op.GATHER):
        return position > 0
    return node.op in (Op.MAP, Op.REDUCE)


def _is_reinterpreted(array: Value) -> bool:
    while array.node is not None and array.node.op.is_view:
        if array.node.op is Op.ALIAS and array.node.fn not in (Fn.REAL, Fn.IMAG):
            return True
        array = array.node.array
    return False


def is_slice(indices: Value) -> bool:
    """Whether an index array only counts along an axis that the key left whole."""
    return bool(root_of(indices).node.whole_axis)


def _takes_rows(gather: Node) -> bool:
    """Whether a gather picks long rows, each of which it reads straight through."""
    kind, picking = (
        gather.result.type,
        [x for x in map(value_in, gather.subscripts) if not is_slice(x)],
    )
    axis = kind.order[-1]
    is_long = estimate(kind.shape[axis]) >= tuning.SHORT_LOOP
    return is_long and all(x.type.strides[axis] == 0 for x in picking)


class Plan:
    """Which of a kernel's arrays are virtual, and how long each of the others is needed."""

    def __init__(self, body: Sequence[Node], outputs: Sequence[Value], aliases: Aliases) -> None:
        self.aliases = aliases
        #: The arrays that never exist.
        self.virtual: set[Value] = set()
        #: Arrays that must keep their full shape, since they are passed on as a whole.
        self.whole: set[Value] = {root_of(x) for x in outputs if is_array(x)}
        self.position: dict[Node, int] = {}
        #: The position of the last node that touches each array's memory.
        self.last_use: dict[Value, int] = {}
        #: Some element that might warn is never computed.
        self.skips_work = False
        self._end: dict[Node, int] = {}
        self._loops: dict[Node, tuple[Node, ...]] = {}
        self._uses: dict[Value, list[_Use]] = collections.defaultdict(list)
        self._writes: list[tuple[int, Value]] = []
        self._polls: list[int] = []
        self._leaves: dict[Value, set[Value]] = {}
        self._cost: dict[Value, tuple[int, int]] = {}
        self._survey(body, ())
        for node in self.position:
            if is_expression(node):
                self._decide(node)
        for node in reversed(self.position):
            for result in node.results:
                self._find_last_use(result)
        for node in self.position:
            self.whole.update(x for x in self.exports(node) if is_array(x))

    def _survey(self, body: Sequence[Node], loops: tuple[Node, ...]) -> None:
        for node in body:
            self.position[node], self._loops[node] = len(self.position), loops
            for k, operand in enumerate(node.inputs if not node.op.is_view else ()):
                if is_array(operand):
                    inlines = _inlines(node, k) and not _is_reinterpreted(operand)
                    self._uses[root_of(operand)].append(_Use(node, operand, inlines))
                    is_part = through_views(operand, ())[0] is not root_of(operand)
                    if node.op.passes_values or node.op is Op.ROUTINE or (is_part and not inlines):
                        self.whole.add(root_of(operand))
            for value in filter(is_array, node.recalls()):
                self._uses[root_of(value)].append(_Use(node, value, True, is_recall=True))
            if node.op.writes:
                self._writes.append((self.position[node], root_of(node.array)))
            elif node.op is Op.POLL:
                self._polls.append(self.position[node])
                self.whole.update(root_of(x) for x in node.published if is_array(x))
            self._survey(node.body, (*loops, node) if node.op is Op.LOOP else loops)
            self._end[node] = len(self.position)

    def _reach(self, use: _Use, depth: int) -> int:
        """The position up to which this use needs a value that is made `depth` loops deep."""
        loops = self._loops[use.node]
        return self._end[loops[depth]] if len(loops) > depth else self.position[use.node]

    def _measure(self, node: Node) -> tuple[set[Value], int, int]:
        """The memory that the whole expression reads, its cost and its depth."""
        leaves, cost, depth = set(), 0, 0
        for operand in dict.fromkeys(filter(is_array, node.inputs)):
            root = root_of(operand)
            inner = self._cost[root] if root in self.virtual else (tuning.MEMORY // 2, 0)
            leaves |= self._leaves[root] if root in self.virtual else {root}
            cost, depth = cost + inner[0], max(depth, inner[1])
        if node.op is Op.REDUCE:
            return leaves, (cost + 1) * (reduced_size(node) or 1), depth + 1
        if node.op is Op.GATHER and _takes_rows(node):
            return leaves, tuning.MEMORY, depth + 1
        own = elements.cost(node) if node.op is Op.MAP else tuning.GATHER * (node.op is Op.GATHER)
        return leaves, cost + own, depth + 1

    def _decide(self, node: Node) -> None:
        array, depth = node.result, len(self._loops[node])
        uses = self._uses[array]
        leaves, cost, height = self._measure(node)
        self._leaves[array], self._cost[array] = leaves, (cost, height)
        if array in self.whole or not all(use.inlines for use in uses):
            return
        start, stop = self.position[node], max((self._reach(u, depth) for u in uses), default=0)
        clobbering = (root for at, root in self._writes if start < at < stop)
        if any(self.aliases.may_alias(root, leaf) for root in clobbering for leaf in leaves):
            return
        is_polled = any(start < at < stop for at in self._polls)
        if is_polled and any(map(self.aliases.may_be_input, leaves)):
            return
        reads = {
            (use.node, use.operand) for use in uses if not use.is_recall and not use.node.seldom
        }
        is_trivial = not leaves and cost <= tuning.TRIVIAL
        if any(len(self._loops[user]) > depth for user, _ in reads) and not is_trivial:
            return
        size = estimate(array.type.size)
        reuse = sum(estimate(operand.type.size) for _, operand in reads) / size
        # A scatter may run on scalars, so costly work is better done before it, in vectors.
        if cost > tuning.MAX_SCATTERED_WORK and any(user.op is Op.SCATTER for user, _ in reads):
            return
        # Read at several offsets it cannot stay in registers, so storing it costs real traffic.
        is_stencil = len({x for _, x in reads}) > 1 and reuse < tuning.MAX_STENCIL_READS
        fits_cache = size * array.type.dtype.itemsize <= tuning.CORE_CACHE
        factor = tuning.STENCIL_IN_CACHE if fits_cache else tuning.STENCIL_IN_MEMORY
        if (
            cost * (reuse - 1) > tuning.REPEATABLE * (factor if is_stencil else 1)
            and not is_trivial
        ):
            return
        if cost <= tuning.MAX_EXPRESSION_WORK and height <= tuning.MAX_EXPRESSION_DEPTH:
            self.virtual.add(array)
            covered = any(
                x.type.size == array.type.size or x is array or _covers(x, array) for _, x in reads
            )
            self.skips_work |= not covered and cost > 0

    def _find_last_use(self, array: Value) -> None:
        ends = [self.position[array.node]] if array.node in self.position else []
        for use in self._uses.get(array, ()):
            inlined = use.node.results and use.node.result in self.virtual
            ends.append(self.last_use[use.node.result] if inlined else self.position[use.node])
        self.last_use[array] = max(ends, default=0)

    def is_written(self, array: Value) -> bool:
        """Whether anything may change an array after the node that computes it."""
        return array in self.whole or any(self.aliases.may_alias(x, array) for _, x in self._writes)

    def wants_zeroed(self, node: Node) -> bool:
        """Whether a node is `np.zeros` of an array that has to exist in full.

        The system hands out large blocks already zeroed, and only as they are touched.
        """
        array, (value, *_) = node.result, node.inputs or [None]
        is_zero = node.fn is Fn.CAST and isinstance(value, np.generic) and not any(value.tobytes())
        if not is_zero or (kind := array.type).order != tuple(range(kind.ndim)):
            return False
        size, uses = estimate(kind.size) * kind.dtype.itemsize, self._uses[array]
        depth, is_large = len(self._loops[node]), size >= tuning.MIN_LAZY_ZEROS
        if is_large and 2 * self._bytes_used(array, depth) < size:
            return True
        if depth or (isinstance(kind.size, int) and not is_large):
            return False  # Clearing memory that is in cache is quicker than getting a new block.
        return array in self.whole or any(
            self._loops[x.node] or x.node.op is Op.SCATTER for x in uses
        )

    def _bytes_used(self, array: Value, depth: int) -> int:
        names = [array, *(x for x in self.aliases.passed if array in self.aliases.origins(x))]
        return sum(self._bytes_touched(use, depth) for x in names for use in self._uses[x])

    def _bytes_touched(self, use: _Use, depth: int) -> int:
        """The memory in the pages that a use may touch, of an array made `depth` loops deep."""
        node, kind = use.node, use.operand.type
        if use.is_recall or node.op.passes_values:
            return 0
        if node.op.accesses_element:
            once = mmap.PAGESIZE
        elif node.op in (Op.GATHER, Op.SCATTER) and use.operand is node.array:
            once = mmap.PAGESIZE * max(estimate(value_in(x).type.size) for x in node.subscripts)
        else:
            once = estimate(kind.size) * kind.dtype.itemsize
        return once * math.prod(map(likely_trips, self._loops[node][depth:]))

    def exports(self, node: Node) -> list[Value]:
        """What a kernel hands over if it exits at `node`. The rest can be computed again."""
        found, pending = {}, node.recalls()
        while pending:
            value = pending.pop()
            if value not in found and value.node in self.position:
                found[value] = value not in self.virtual and not value.node.op.is_view
                pending += sizes_in(value.type) if found[value] else value.node.reads()
        return [value for value, is_needed in found.items() if is_needed]


def _covers(view: Value, array: Value) -> bool:
    """Whether a view is a transposition or broadcast of the whole array."""
    if view.node.op is not Op.VIEW or view.node.array is not array:
        return False
    sizes = dict(zip(map(Poly.of, AXES), view.type.shape, strict=False))
    pairs = zip(view.node.indices, array.type.shape, strict=True)
    return all(sizes.get(index, 1) == size for index, size in pairs)
