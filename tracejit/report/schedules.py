"""A kernel's schedule as text: a line for each loop, indented as the loops are nested."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tracejit.ir.names import printable
from tracejit.ir.ops import Op
from tracejit.lowering.loop_tree import Item, Level, Loop, Nest, Region
from tracejit.lowering.schedule import Entry, Schedule, Transform


def format_schedule(name: str, schedule: Schedule) -> str:
    rows = [
        ("  " * depth + _describe(loop), _entries(loop, schedule))
        for loop, depth in _loops(schedule.tree, 1)
    ]
    width = max((len(label) for label, _ in rows), default=0)
    lines = [f"{label:{width}}  {entries}" for label, entries in rows] or ["  no loops"]
    return "\n".join(map(printable, [name, *lines]))


def _loops(items: Sequence[Item | Level], depth: int) -> Iterator[tuple[Loop, int]]:
    for item in items:
        item = item.top if isinstance(item, Nest) else item
        if isinstance(item, Level) or (isinstance(item, Region) and item.node.op is Op.LOOP):
            yield item, depth
            yield from _loops(item.items, depth + 1)
        elif isinstance(item, Region):
            yield from _loops(item.items, depth)


def _describe(loop: Loop) -> str:
    """The kind of a loop and its first line, or the span of lines that were fused into it."""
    if isinstance(loop, Level):
        kind, where = "array", loop.statements[-1].origin.where
    else:
        kind = "array" if loop.node.atomic else "for" if loop.is_counted else "while"
        where = loop.node.where
    if where is None:
        return f"{kind} loop"
    lines = [x for x in loop.lines if (x.file, x.function) == (where.file, where.function)]
    first, last = min(lines, key=lambda x: x.line), max(x.line for x in lines)
    return f"{kind} loop at {first.place}" + f"-{last}" * (kind == "array" and last > first.line)


def _entries(loop: Loop, schedule: Schedule) -> str:
    found = (Entry(x, loop, schedule.get(x, loop)) for x in Transform if schedule.has(x, loop))
    return ", ".join(map(str, found)) or "in order"
