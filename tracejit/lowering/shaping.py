"""The form that each fused loop takes: merged with the next, unrolled, or vectorised."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tracejit.analysis.alias import Access
from tracejit.analysis.costs import SHORT_LOOP
from tracejit.ir.poly import Index, Poly, atoms, dot, product, split
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import LEVELS, Array, Value, is_array
from tracejit.lowering.fusion import Level
from tracejit.lowering.statements import Statement

_MAX_UNROLLED = 4
#: Nested loops are unrolled into no more copies than this.
_MAX_COPIES = 256
#: A body cheaper than this takes two registers' worth of elements at a time.
_LIGHT = 400
#: More lanes than this gain nothing where each has to be loaded on its own.
_MAX_SCATTERED = 16
#: Up to this length, windows are reduced side by side and not one after another.
_MAX_WINDOW = 256
#: How many rows are added into totals in memory at once, where the body is as cheap as this.
JAMMED, _JAMMED_COST = 4, 40


@dataclass
class Private:
    """An array that lives within one iteration of a loop, and needs only some of its axes."""

    level: Level
    #: The axes that remain.
    axes: list[int]
    in_registers: bool = False


@dataclass
class Shape:
    """The decisions about one nest."""

    vector_bytes: int
    #: Whether the nest is inside one of the user's loops.
    repeated: bool
    private: dict[Value, Private] = field(default_factory=dict)
    #: Loops that the next one in has absorbed.
    merged: set[Level] = field(default_factory=set)
    unrolled: set[Level] = field(default_factory=set)
    lanes: dict[Level, int] = field(default_factory=dict)
    #: Loops that take several iterations through their inner loops together.
    jammed: set[Level] = field(default_factory=set)
    #: The trip count of each loop that remains.
    extents: dict[Level, Index] = field(default_factory=dict)


def inner_levels(level: Level) -> list[Level]:
    return [item for item in level.items if isinstance(item, Level)]


def outermost_loop(top: Level, shape: Shape) -> tuple[Level, int]:
    """The first loop of a nest that has not been merged into the next, and its depth."""
    depth = 0
    while top in shape.merged:
        top, depth = inner_levels(top)[0], depth + 1
    return top, depth


def _accesses(level: Level) -> Iterator[Access]:
    for step in level.steps():
        yield from (x for x in (*step.reads, *step.writes) if is_array(x.array))


def shape_nest(top: Level, local: Sequence[Value], vector_bytes: int, repeated: bool) -> Shape:
    """`local` holds the arrays that nothing outside this nest touches."""
    shape = Shape(vector_bytes, repeated)
    _contract(top, 0, {array: list(range(array.type.ndim)) for array in local}, shape)
    _merge_and_unroll(top, 0, 1, shape)
    seen: dict[Value, bool] = {}
    _find_registers(top, 0, set(), shape, seen)
    for array, private in shape.private.items():
        private.in_registers = seen[array]
    _vectorise(top, 0, shape)
    return shape


def _contract(level: Level, depth: int, candidates: dict[Value, list[int]], shape: Shape) -> None:
    found: dict[Value, list[Access]] = collections.defaultdict(list)
    for access in _accesses(level):
        found[access.array].append(access)
    variable, contracted = Poly.of(LEVELS[depth]), {}
    for array, axes in candidates.items():
        indices = [access.index for access in found[array]]
        axis = next((k for k in axes if all(x and x[k] == variable for x in indices)), None)
        if indices and axis is not None:
            contracted[array] = [k for k in axes if k != axis]
            shape.private[array] = Private(level, contracted[array])
    for inner in inner_levels(level):
        counts = collections.Counter(access.array for access in _accesses(inner))
        inside = {a: axes for a, axes in contracted.items() if counts[a] == len(found[a])}
        _contract(inner, depth + 1, inside, shape)


def offset_of(access: Access, shape: Shape) -> Index:
    """The part of an address that loop variables decide."""
    kind, index = access.array.type, [0 if part is None else part for part in access.index or ()]
    if access.array not in shape.private:
        return dot(index, kind.strides)
    axes = shape.private[access.array].axes
    return dot([index[k] for k in axes], private_type(kind, axes).strides)


def private_type(kind: Array, axes: Sequence[int], lanes: int = 1) -> Array:
    sizes = [kind.shape[k] for k in axes] + [lanes] * (lanes > 1)
    order = [axes.index(k) for k in kind.order if k in axes] + [len(axes)] * (lanes > 1)
    return Array.dense(kind.dtype, sizes, order)


def _slope(expression: Index, depth: int) -> Index:
    return (split(expression, LEVELS[depth]) or (0, 0))[0]


def _merge_and_unroll(level: Level, depth: int, outer: Index, shape: Shape) -> None:
    inner = inner_levels(level)
    if len(level.items) == len(inner) == 1:
        offsets = [offset_of(access, shape) for access in _accesses(level)]
        offsets += [counter for statement in level.statements for counter in statement.counters]
        alike = all((depth in s.ordered) == (depth + 1 in s.ordered) for s in level.statements)
        own = any(private.level is level for private in shape.private.values())
        if (
            alike
            and not own
            and all(_slope(x, depth) == _slope(x, depth + 1) * inner[0].extent for x in offsets)
        ):
            shape.merged.add(level)
            _merge_and_unroll(inner[0], depth + 1, outer * level.extent, shape)
            return
    extent = shape.extents[level] = outer * level.extent
    for child in inner:
        _merge_and_unroll(child, depth + 1, 1, shape)
    if isinstance(extent, int) and extent <= _MAX_UNROLLED and not _loops_in(level, shape):
        shape.unrolled.update([level] if _copies(level, shape) <= _MAX_COPIES else ())


def _copies(level: Level, shape: Shape) -> int:
    """How often its innermost statements are written out, if no loop remains."""
    inner = max((_copies(child, shape) for child in inner_levels(level)), default=1)
    return inner * (1 if level in shape.merged else estimate(shape.extents[level]))


def _loops_in(level: Level, shape: Shape) -> list[Level]:
    """The loops that remain inside this one, at any depth."""
    found = []
    for inner in inner_levels(level):
        found += [inner] * (inner not in shape.merged and inner not in shape.unrolled)
        found += _loops_in(inner, shape)
    return found


def _find_registers(
    level: Level, depth: int, fixed: set[Value], shape: Shape, ok: dict[Value, bool]
) -> None:
    """Note for each private array whether all its indices become constants."""
    fixed = fixed | {LEVELS[depth]} if level in shape.unrolled else fixed
    for item in level.items:
        if isinstance(item, Level):
            _find_registers(item, depth + 1, fixed, shape, ok)
            continue
        for access in (*item.reads, *item.writes):
            array, index = access.array, access.index
            if array in shape.private and index is not None:
                private = shape.private[array]
                parts = [index[k] for k in private.axes]
                known = all(x is not None and fixed.issuperset(atoms(x)) for x in parts)
                # A register can be read in an inner loop, but not carried round one.
                direct = level is private.level or _is_unrolled_in(level, private.level, shape)
                direct = direct or access not in item.writes
                ok[array] = ok.get(array, True) and known and direct


def _is_unrolled_in(level: Level, outer: Level, shape: Shape) -> bool:
    return any(
        inner in shape.unrolled and (inner is level or _is_unrolled_in(level, inner, shape))
        for inner in inner_levels(outer)
    )


def _can_vectorise(statement: Statement, depth: int) -> bool:
    # Lanes that add into one total in memory need totals of their own, as threads have.
    shares_totals = depth in statement.reduced and depth < statement.accumulates_from
    return depth not in statement.ordered and (not shares_totals or 0 in statement.reduced)


def strided_accesses(level: Level, depth: int, shape: Shape) -> int:
    """How many accesses in a loop jump about as it runs."""
    return sum(_slope(offset_of(access, shape), depth) not in (0, 1) for access in _accesses(level))


def columns_of(top: Level, shape: Shape) -> list[Value]:
    """The arrays in which each iteration of an outermost loop touches another cache line."""
    steps = {x.array: estimate(_slope(offset_of(x, shape), 0)) for x in _accesses(top)}
    return [array for array, step in steps.items() if step * array.type.dtype.itemsize >= 64]


def _slides(level: Level, depth: int, shape: Shape) -> bool:
    """Whether its inner loops only reduce, over elements that lie beside the next iteration's."""
    inner = [statement for loop in inner_levels(level) for statement in loop.statements]
    reduces = all(x.accumulates_from == depth + 1 and depth not in x.gathers_at for x in inner)
    return bool(inner) and reduces and not strided_accesses(level, depth, shape)


def _beats_inner_loops(level: Level, depth: int, inner: list[Level], shape: Shape) -> bool:
    """Whether to vectorise this loop rather than those inside: they are short, or strided."""
    length = estimate(shape.extents[level])
    longest = max(estimate(shape.extents[loop]) for loop in inner)
    if longest < SHORT_LOOP and length > 2 * longest:
        return True
    if longest <= _MAX_WINDOW and length > 4 * longest and _slides(level, depth, shape):
        return True
    across = any(strided_accesses(loop, depth + 1, shape) for loop in inner_levels(level))
    return across and not strided_accesses(level, depth, shape) and length >= 4


def _lanes(level: Level, depth: int, is_innermost: bool, shape: Shape) -> int:
    lanes = shape.vector_bytes // max(statement.width for statement in level.statements)
    cost = sum(statement.cost for statement in level.statements)
    if is_innermost and lanes < 64 and cost < _LIGHT:
        lanes *= 2
    elif lanes <= 16 and _slides(level, depth, shape):  # Each lane's total waits for its last term.
        lanes *= 4 if cost <= _JAMMED_COST // 4 else 2 if cost <= _JAMMED_COST else 1
    slopes = [_slope(offset_of(access, shape), depth) for access in _accesses(level)]
    gathers = any(depth in statement.gathers_at for statement in level.statements)
    if gathers or not all(isinstance(x, int) for x in slopes):
        lanes = min(lanes, _MAX_SCATTERED)
    # The next call may bring a far longer array, but hardly far longer rows.
    extent = shape.extents[level]
    if shape.repeated or isinstance(extent, int) or level is not next(iter(shape.extents)):
        while lanes > shape.vector_bytes // 8 and lanes >= 2 * estimate(extent):
            lanes //= 2
    return lanes


def _vectorise(level: Level, depth: int, shape: Shape) -> None:
    if level in shape.unrolled:
        return
    inner, statements = _loops_in(level, shape), level.statements
    possible = level not in shape.merged and all(_can_vectorise(s, depth) for s in statements)
    is_asked = any(statement.lanes_at == depth for statement in statements)
    if possible and (not inner or is_asked or _beats_inner_loops(level, depth, inner, shape)):
        shape.lanes[level] = _lanes(level, depth, not inner, shape)
        return
    for child in inner_levels(level):
        _vectorise(child, depth + 1, shape)
    if (
        any(s.is_spread and depth in s.reduced for s in statements)
        # The first of equals wins, so each lane of a search must meet its elements in order.
        and not any(s.position is not None and depth in s.reduced for s in statements)
        and level not in shape.merged
        and inner
        and all(loop in shape.lanes for loop in inner)
        and sum(s.cost for s in statements) <= _JAMMED_COST
        and estimate(shape.extents[level]) >= SHORT_LOOP
    ):
        shape.jammed.add(level)


def work_of(level: Level) -> Index:
    """The cost of running the whole nest."""
    total: Index = 0
    for statement in level.statements:
        total = total + product(statement.extents) * -(-statement.cost * statement.width // 8)
    return total
