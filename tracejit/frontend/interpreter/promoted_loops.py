"""Beginning and ending a loop whose stores are put off. See `objects/promotion.py`.

Each outermost loop is first traced as if it could be promoted, which shows the places that it
writes. It is then traced again, after a slot has been made for each. If it turns out to run
Python, it is traced with plain stores, and the loops inside it take their turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tracejit.frontend.effects import reify
from tracejit.frontend.guards import outside, rechecks
from tracejit.frontend.model import finalisers, slots, snapshots
from tracejit.frontend.model.pending import NOTHING_PENDING, Part, Pending, Role
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Mixed, Sym
from tracejit.frontend.model.wrapped import whole_array
from tracejit.frontend.objects import places
from tracejit.frontend.objects.places import Kind
from tracejit.frontend.objects.promotion import (
    NEXT_RANK,
    NotPromotable,
    Promotion,
    Stored,
    TraceAgain,
    can_be_pending,
    making,
)
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import NAMES, World
from tracejit.ir.python.interrupts import has_peer_threads, runs_alone
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import DTYPES, Object, Value, is_array, is_dynamic
from tracejit.ops.facts import require
from tracejit.ops.recorder import LimitReached
from tracejit.reasons import Unsupported

T = TypeVar("T")
#: Each attempt finds at least one more place, alias or first read, and most loops need two.
_MAX_ATTEMPTS = 8
#: How many times a promoted loop's body is traced, at worst, for most loops.
_LIKELY_ITERATIONS = 5
_PLAIN = frozenset({bool, int, float, complex, str, type(None), object, np.ndarray, *DTYPES})


def trace(t: Tracer, trace_loop: Callable[[], T]) -> tuple[T, Promotion | None]:
    """Trace a loop. If it is promoted, the caller must `finish` each path that leaves it."""
    if not _may_promote(t):
        return trace_loop(), None
    site, had_handlers, roll_back = t.site, t.entry.has_handlers, t.checkpoint()
    promotion = Promotion(t)
    for _ in range(_MAX_ATTEMPTS):
        t.promotion, work = promotion, _work(t)
        try:
            start = _begin(t, promotion)
            result = trace_loop()
            if not promotion.stored:
                return result, None
            nodes = list(walk(t.body[start:]))
            if any(map(_needs_python, nodes)):
                break
            if any(map(_is_library_call, nodes)) and not runs_alone():
                break  # It would fail the guard that `passes/promotion.py` adds.
            if loop := next((x for x in nodes if x.op is Op.LOOP), None):
                loop.slots, loop.updates = promotion.slots, _updates_a_place(promotion)
            return result, promotion
        except TraceAgain:
            if not promotion.slots and not _is_affordable(t, _work(t) - work):
                break
            roll_back()
        except NotPromotable as refusal:
            t.profile.unpromoted.update(refusal.args)
            break
        except Unsupported as error:
            if isinstance(error, LimitReached) or not promotion.stored:
                raise
            break
        finally:
            t.promotion = None
    roll_back()
    t.entry.has_handlers = had_handlers
    t.profile.unpromoted.add(site)
    if _updates_a_place(promotion) and has_peer_threads():  # Trace again once they have ended.
        outside.test_answer(t, has_peer_threads, True)
    return trace_loop(), None


def _site(t: Tracer) -> Any:
    """The site of the guard on a loop's slots."""
    return t.site, Promotion.__name__


def _work(t: Tracer) -> int:
    return t.profile.spent + t.work


def _is_affordable(t: Tracer, one_iteration: int) -> bool:
    """Whether the trace can still end within its budget, if the loop is promoted."""
    return _work(t) + _LIKELY_ITERATIONS * one_iteration <= t.profile.allowance


def _may_promote(t: Tracer) -> bool:
    """A gradient has no plain function to exit to, and its checks look at each store."""
    if t.promotion is not None or t.gradient_depth or not t.has_plain_function:
        return False
    if t.site in t.profile.unpromoted or _site(t) in t.profile.loose:
        return False
    return not t.frame.trusted and snapshots.if_rebuildable(t) is not None


def _needs_python(node: Node) -> bool:
    if node.op.is_jump_target:
        return any(type(x.type) is Object for x in node.results)
    return node.op in (Op.PYTHON, Op.REQUIRE) and not node.removable


def _is_library_call(node: Node) -> bool:
    return node.op is Op.PYTHON and any(map(is_array, node.results))


def _updates_a_place(promotion: Promotion) -> bool:
    """Whether the loop has a step like `self.n += 1`, which another thread may be doing too.

    CPython in practice loses none of those, so the loop's kernel keeps the GIL between looks. That
    would stall peer threads, whose array work can otherwise run beside it.
    """
    return not promotion.first_reads.keys().isdisjoint(promotion.stored)


def _can_wait(*made: slots.Slot) -> bool:
    """Whether nothing could tell that the stores to these slots come late."""
    for slot in made:
        if type(slot.mapping) is not dict and isinstance(slot.mapping, dict):
            return False
        if type(slot.original) not in _PLAIN and finalisers.has_finaliser(slot.original):
            return False
    return True


def _begin(t: Tracer, promotion: Promotion) -> int:
    """Record the guards and slots for the places known so far. Returns where the loop starts."""
    promotion.is_outdated = False
    if not promotion.stored:
        return len(t.body)
    if _updates_a_place(promotion):
        if has_peer_threads():
            raise NotPromotable
        outside.test_answer(t, has_peer_threads, False, World.SETTINGS)
    names = dict.fromkeys(x.access.name for x in promotion.stored.values())
    groups = [list(promotion.accesses[name].values()) for name in names]
    adding = {x.access.route[1]: x.access for x in promotion.stored.values() if x.adds_key}
    if adding and promotion.key_readers:
        groups.append([*adding.values(), *promotion.key_readers.values()])
    if not all(places.guard_homes(t, group) for group in groups):
        raise NotPromotable
    parts: dict[Part, Sym] = {NEXT_RANK: 0} if promotion.has_ranks else {}
    made = []
    for place, stored in promotion.stored.items():
        first: list[Sym] = []
        if place in promotion.first_reads:
            try:
                first = [promotion.first_reads[place]()]
            except outside.Missing:
                raise NotPromotable from None
            if not can_be_pending(t, first[0]):
                raise NotPromotable
            parts[Part(place, Role.VALUE)] = first[0]
        if first and not stored.may_inherit:
            stored.is_filled = True
        elif stored.is_filled:
            places.guard_filled(t, stored.access)
        parts[Part(place, Role.COUNT)] = int(bool(first) and stored.is_filled)
        if promotion.has_ranks and stored.adds_key:
            parts[Part(place, Role.RANK)] = 0
        made.append(_new_slot(t, stored, first))
    guard = snapshots.new_guard(t)
    guard.site, guard.slots = _site(t), made
    guard.why = "a finaliser, a signal handler or a thread could tell that a loop's stores wait"
    require(guard, py.Apply(_can_wait), *made)
    # A poll makes the stores, so no exit may go back to a snapshot that could not undo them.
    # This effect also keeps earlier work out of the loop's kernel, which may be redone.
    # Its operands are for later polls, which watch what the loop has stored (`guards/polls.py`).
    _effect(t, py.COPY, [x for each in promotion.to_stored for x in (each.base, *each.keys)])
    for stored, slot in zip(promotion.stored.values(), made, strict=True):
        stored.slot = slot
    t.pending, t.entry.has_handlers = Pending(parts), True
    t.snapshot = snapshots.here(t)
    t.emit(Op.SAFEPOINT, why="it was interrupted, or ran out of memory", expected=True)
    return len(t.body)


def _is_remade_exactly(value: Sym) -> bool:
    """Whether `is_same` can compare the value, made anew, with the object that was read."""
    if isinstance(value, tuple):
        return all(map(_is_remade_exactly, value))
    return is_dynamic(whole_array(value)) or type(value) in (
        bool,
        int,
        float,
        str,
        type(None),
        Mixed,
    )


def _new_slot(t: Tracer, stored: Stored, first: list[Sym]) -> Value:
    access = stored.access
    make = py.Apply(slots.member_slot if access.kind is Kind.MEMBER else slots.Slot)
    operands = [access.base, access.name]
    first = [x for x in first if _is_remade_exactly(x)]
    operation = make.of(access.home, py.COPY, *(making(t, x, operands) for x in first))
    slot = reify.create(t, slots.Slot, operation, *operands)
    slot.node.removable = False  # It reads the place, so it must stay here.
    t.watched.discard(slot)
    return slot


def _effect(t: Tracer, operation: Operation, operands: list[Any]) -> None:
    node = t.emit(Op.PYTHON, operands, operation, effect=True)
    node.snapshot = t.snapshot = None
    node.define(Object())


def finish(t: Tracer, promotion: Promotion) -> None:
    """Make the stores, on a path that has left the loop. The frame is at its next instruction."""
    t.promotion = promotion
    t.snapshot = snapshots.if_rebuildable(t) or t.snapshot
    t.promotion = None
    if t.snapshot is not None:
        t.emit(Op.SAFEPOINT, why="it was interrupted", expected=True)
    operands: list[Any] = promotion.slots[:1]
    _effect(t, py.Apply(slots.conclude).of(py.COPY, promotion.stores(operands)), operands)
    rechecks.escapes(t, operands)
    t.written.append(None)
    _note_stores(t, promotion)
    t.pending = NOTHING_PENDING


def _note_stores(t: Tracer, promotion: Promotion) -> None:
    """Have later reads find the new values."""
    accesses = promotion.to_stored
    changed = {place for access in accesses for place in access.versions}
    if any(x.adds_key for x in promotion.stored.values()):
        changed.add(NAMES)
    if any(x.kind is Kind.ITEM and type(x.base) is Value for x in accesses):
        changed |= {World.ITEMS, World.CONTENTS}
    for place in sorted(changed, key=repr):
        outside.invalidate(t, place)
    for access in (x for x in accesses if promotion.has_value(x.place)):
        value = t.pending.parts[Part(access.place, Role.VALUE)]
        is_named = access.kind is not Kind.MEMBER and type(access.name) is str
        t.stored[access.name if is_named or type(access.load) is py.GetAttr else access.base] = (
            value
        )
        for place in access.versions if promotion.is_surely_stored(access.place) else ():
            t.versions[place].written[access.identity] = value
