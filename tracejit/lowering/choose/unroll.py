"""Choosing the levels of a nest to collapse, to unroll, and to unroll and jam."""

from __future__ import annotations

from collections.abc import Container

from tracejit import tuning
from tracejit.ir.poly import atoms
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import LEVELS, Value
from tracejit.lowering.loop_tree import Level, Nest, accesses_in, slope
from tracejit.lowering.schedule import Schedule, Transform


def collapse_and_unroll(nest: Nest, schedule: Schedule, kept: Container[Level] = ()) -> None:
    """Join loops that walk memory as one, and write out very short ones. Neither reorders.

    for i in range(n):                      for k in range(n * m):
        for j in range(m):          ->          y[0, k] = x[0, k]
            y[i, j] = x[i, j]

    The `kept` levels stay loops of their own.
    """
    _collapse_and_unroll(nest.top, nest, schedule, kept)
    ok: dict[Value, bool] = {}
    _find_registers(nest.top, set(), nest, schedule, ok)
    for array, (level, _) in nest.private.items():
        if ok[array]:
            others = schedule.get(Transform.SCALAR_REPLACE, level, ())
            schedule.set(Transform.SCALAR_REPLACE, level, (*others, array))


def _collapse_and_unroll(
    level: Level, nest: Nest, schedule: Schedule, kept: Container[Level]
) -> None:
    if _can_collapse(level, nest) and not any(x in kept for x in (level, *level.inner)):
        schedule.set(Transform.COLLAPSE, level)
    for inner in level.inner:
        _collapse_and_unroll(inner, nest, schedule, kept)
    count = schedule.trip_count(level)
    if (
        isinstance(count, int)
        and count <= _most_unrolled(nest)
        and level not in kept
        and not schedule.has(Transform.COLLAPSE, level)
        and not schedule.loops_in(level)
        and _copies(level, schedule) <= _most_copies(level)
    ):
        schedule.set(Transform.UNROLL, level, count)


def _most_unrolled(nest: Nest) -> int:
    """A large nest with temporaries repays more code, which keeps those in registers."""
    is_large = bool(nest.private) and nest.likely_size >= tuning.MIN_FUSED_ELEMENTS
    return tuning.MAX_UNROLLED_IF_LARGE if is_large else tuning.MAX_UNROLLED


def _most_copies(level: Level) -> int:
    """No CPU gathers elements of one or two bytes, so each copy may load its lanes one by one."""
    is_narrow = any(access.array.type.dtype.itemsize < 4 for access in accesses_in(level))
    return tuning.MAX_UNROLLED_NARROW_COPIES if is_narrow else tuning.MAX_UNROLLED_COPIES


def _can_collapse(level: Level, nest: Nest) -> bool:
    """Whether each address and counter moves by exactly one run of the inner loop."""
    if len(level.items) != 1 or not isinstance(inner := level.items[0], Level):
        return False
    offsets = [nest.offset(access) for access in accesses_in(level)]
    offsets += [counter for statement in level.statements for counter in statement.counters]
    return (
        all((level.depth in x.ordered) == (inner.depth in x.ordered) for x in level.statements)
        and not any(private.level is level for private in nest.private.values())
        and all(slope(x, level) == slope(x, inner) * inner.extent for x in offsets)
    )


def _copies(level: Level, schedule: Schedule) -> int:
    """How often a level's innermost statements are written out, if no loop remains."""
    inner = max((_copies(child, schedule) for child in level.inner), default=1)
    is_collapsed = schedule.has(Transform.COLLAPSE, level)
    return inner * (1 if is_collapsed else estimate(schedule.trip_count(level)))


def _find_registers(
    level: Level, fixed: set[Value], nest: Nest, schedule: Schedule, ok: dict[Value, bool]
) -> None:
    """Note for each private array whether unrolling makes all its indices constants."""
    fixed = fixed | {LEVELS[level.depth]} if schedule.has(Transform.UNROLL, level) else fixed
    for item in level.items:
        if isinstance(item, Level):
            _find_registers(item, fixed, nest, schedule, ok)
            continue
        for access in (*item.reads, *item.writes):
            array, index = access.array, access.index
            if array in nest.private and index is not None:
                owner, axes = nest.private[array]
                parts = [index[k] for k in axes]
                known = all(x is not None and fixed.issuperset(atoms(x)) for x in parts)
                # A register can be read in an inner loop, but not carried round one.
                is_direct = fixed.issuperset(LEVELS[owner.depth + 1 : level.depth + 1])
                is_fit = known and (is_direct or access not in item.writes)
                ok[array] = ok.get(array, True) and is_fit


def unroll_and_jam(level: Level, nest: Nest, schedule: Schedule) -> None:
    """Take several rows through the inner loops together, where they add into totals in memory.

        for i:                              for i in range(0, n, 4):
            for j: t[j] += a[i, j]    ->        for j: t[j] = t[j] + a[i, j] + ... + a[i + 3, j]

    Fusion left no dependence between rows but the totals, and each gets its terms in order. The
    same serves a large transposition, whose rows then use up each cache line while it is at hand.
    """
    if schedule.has(Transform.VECTORISE, level) or schedule.has(Transform.UNROLL, level):
        return
    for child in level.inner:
        unroll_and_jam(child, nest, schedule)
    inner, reducing = (
        schedule.loops_in(level),
        [x for x in level.statements if level.depth in x.reduced],
    )
    has_totals = any(x.totals_in_memory for x in reducing)
    if (
        (has_totals or (not reducing and _reads_across(level, inner, nest)))
        # The first of equals wins, so each lane of a search must meet its elements in order.
        and all(x.position is None for x in reducing)
        and not schedule.has(Transform.COLLAPSE, level)
        and inner
        and all(schedule.has(Transform.VECTORISE, loop) for loop in inner)
        and sum(x.cost for x in level.statements) <= tuning.CHEAP_BODY
        and estimate(schedule.trip_count(level)) >= tuning.SHORT_LOOP
    ):
        rows = tuning.JAMMED_ROWS if has_totals else tuning.JAMMED_COLUMNS
        schedule.set(Transform.UNROLL_AND_JAM, level, rows)


def _reads_across(level: Level, inner: list[Level], nest: Nest) -> bool:
    """Whether the inner loop takes a line for each element of a large array, as each row does."""
    if len(inner) != 1 or any(x.ordered for x in level.statements):
        return False
    return any(
        slope(offset := nest.offset(access), level) == 1
        and estimate(slope(offset, inner[0])) * size >= tuning.CACHE_LINE
        and estimate(access.array.type.size) * size >= tuning.CORE_CACHE
        for access in accesses_in(inner[0])
        for size in [access.array.type.dtype.itemsize]
    )
