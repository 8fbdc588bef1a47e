"""The loop tree: a kernel after fusion, and before any choice of lanes or threads.

for t in range(steps):          Region: the user's loop
    s = 0.5 * t                     Node: scalar work, as in the kernel
    u += s * v                      Nest
                                        Level: for each row
                                            Level: for each column
                                                Step: u[i, j] += s * v[i, j]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from tracejit.analysis.dependence import ArrayAccess
from tracejit.ir.nodes import Location, Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, atoms, dot, product, split
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import LEVELS, Array, Value, is_array
from tracejit.lowering.statements import Statement


@dataclass(eq=False)
class Step:
    """A statement's work on one element, or the start or the end of a total in a register."""

    part: Literal["element", "begin", "finish"]
    statement: Statement
    reads: Sequence[ArrayAccess] = ()
    writes: Sequence[ArrayAccess] = ()


@dataclass(eq=False)
class Level:
    """A loop along one axis of some fused statements. Its variable is `LEVELS[depth]`."""

    extent: Index
    depth: int
    outer: Level | None
    items: list[Step | Level] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)

    @property
    def inner(self) -> list[Level]:
        return [item for item in self.items if isinstance(item, Level)]

    @property
    def lines(self) -> set[Location]:
        return {where for statement in self.statements for where in statement.lines}

    def steps(self) -> Iterator[Step]:
        for item in self.items:
            yield from item.steps() if isinstance(item, Level) else (item,)


class Private(NamedTuple):
    """An array that lives within one iteration of `level`, and so needs only these axes."""

    level: Level
    axes: list[int]


@dataclass(eq=False)
class Nest:
    """The loops that some fused array statements share."""

    top: Level
    #: The steps that begin and finish totals over the whole nest.
    around: list[Step]
    private: dict[Value, Private]
    #: The number of the user's loops around it.
    depth: int

    @property
    def work(self) -> Index:
        each = ((x.extents, -(-x.cost * x.width // 8)) for x in self.top.statements)
        return sum(product(extents) * work for extents, work in each)

    @property
    def likely_size(self) -> int:
        """The elements of its largest statement, for sizes like the example's."""
        return max(estimate(product(x.extents)) for x in self.top.statements)

    @property
    def totals(self) -> list[Statement]:
        """The statements that reduce along the outermost loop."""
        return [x for x in self.top.statements if 0 in x.reduced]

    def offset(self, access: ArrayAccess) -> Index:
        """The part of an address, in elements, that the indices decide."""
        kind, index = access.array.type, [0 if x is None else x for x in access.index or ()]
        if access.array not in self.private:
            return dot(index, kind.strides)
        axes = self.private[access.array].axes
        return dot([index[k] for k in axes], contracted_type(kind, axes).strides)

    def strides(self, level: Level) -> list[Index]:
        """How far each access in a loop moves from one iteration to the next."""
        return [slope(self.offset(access), level) for access in accesses_in(level)]

    def is_strided(self, level: Level) -> bool:
        return any(stride not in (0, 1) for stride in self.strides(level))


@dataclass(eq=False)
class Region:
    """One of the user's loops, blocks or branches."""

    #: The lowered node, which has no body yet.
    node: Node
    items: list[Item]
    #: The number of the user's loops around it.
    depth: int

    @property
    def is_counted(self) -> bool:
        return self.node.op is Op.LOOP and self.node.trip_count is not None

    @property
    def trip_count(self) -> Index:
        assert self.node.trip_count is not None
        return self.node.trip_count

    @property
    def poll(self) -> Node | None:
        first = self.items[0] if self.items else None
        return first if isinstance(first, Node) and first.op is Op.POLL else None

    @property
    def lines(self) -> set[Location]:
        return {node.where for node in walk([self.node.original]) if node.where}


#: A `Step` stands here for a statement on a single element, which needs no loop.
Item: TypeAlias = Node | Step | Nest | Region
Loop: TypeAlias = Level | Region


def walk_tree(items: Sequence[Item]) -> Iterator[Item]:
    """Every item, in program order, a region before its contents."""
    for item in items:
        yield item
        if isinstance(item, Region):
            yield from walk_tree(item.items)


def outermost_user_loops(items: Sequence[Item]) -> Iterator[Region]:
    for item in items:
        if isinstance(item, Region):
            yield from [item] if item.node.op is Op.LOOP else outermost_user_loops(item.items)


def accesses_in(item: Item | Level, only_writes: bool = False) -> list[ArrayAccess]:
    """The accesses to arrays that an item makes itself. A region makes none."""
    if isinstance(item, Region):
        return []
    if isinstance(item, Node):
        counts = item.op.accesses_element and (item.op.writes or not only_writes)
        return [ArrayAccess(item.array, tuple(item.indices))] if counts else []
    item = item.top if isinstance(item, Nest) else item
    steps = item.steps() if isinstance(item, Level) else (item,)
    found = (x for step in steps for x in (*(() if only_writes else step.reads), *step.writes))
    return [access for access in found if is_array(access.array)]


def walks_column(access: ArrayAccess, variable: Value | None) -> bool:
    """Whether a variable moves an access of a matrix along its outer axis, and only that."""
    if variable is None or access.index is None or access.array.type.ndim != 2:
        return False
    parts = (access.index[axis] for axis in access.array.type.order)
    outer, inner = (() if part is None else atoms(part) for part in parts)
    return variable in outer and variable not in inner


def slope(expression: Index, level: Level) -> Index:
    return (split(expression, LEVELS[level.depth]) or (0, 0))[0]


def contracted_type(kind: Array, axes: Sequence[int], lanes: int = 1) -> Array:
    """A dense array of only these axes, and an innermost one for the lanes if there are several."""
    sizes = [kind.shape[k] for k in axes] + [lanes] * (lanes > 1)
    order = [axes.index(k) for k in kind.order if k in axes] + [len(axes)] * (lanes > 1)
    return Array.dense(kind.dtype, sizes, order)
