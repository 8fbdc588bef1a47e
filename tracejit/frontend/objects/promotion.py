"""Scalar promotion: a loop keeps the globals, attributes, cells and items it writes in variables.

    for x in a:                         total = self.total
        self.total += x         ->      for x in a:
                                            total += x
                                        self.total = total

The loop then has no Python in it, and can be a kernel. Its stores are *pending*: each snapshot
holds them, and they are made at the loop's end, at an exit, and at each poll.

That is sound if nothing else in the loop can look at those places. So the loop may run no Python,
and each read in it that could find one of them is either served from the variable, or guarded to
be of another place. A read of which neither is true stops the promotion.

This module follows the loads and stores. `interpreter/promoted_loops.py` begins and ends the loop.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tracejit.frontend.effects import lifetimes
from tracejit.frontend.guards import outside
from tracejit.frontend.model import slots
from tracejit.frontend.model.pending import Part, Pending, Role
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Choice,
    Compound,
    Mixed,
    Ref,
    Site,
    Sym,
    class_of,
    is_concrete,
    reachable,
)
from tracejit.frontend.model.wrapped import Date, whole_array
from tracejit.frontend.objects import places
from tracejit.frontend.objects.merging import Edge
from tracejit.frontend.objects.places import Access, Kind
from tracejit.ir.nodes import Node, walk
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, interval
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import DICT_ITEMS, ITEMS, NAMES, Field, Places
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Value, index_in, is_array, next_serial
from tracejit.ops import facts, numbers

T = TypeVar("T")
#: Each exit of a kernel hands over all of these, so more would take too long to compile.
MAX_ARRAYS = 64
NEXT_RANK = Part(None, Role.RANK)
_PRESENCE_TESTS = (Basic.CONTAINS, Basic.LACKS)


class TraceAgain(Exception):
    """The loop must be traced again, with what has been learnt of it."""


class NotPromotable(Exception):
    """The loop must be traced again, with each store made where it stands.

    The arguments are the sites of any loops inside it of which the same is true.
    """


@dataclass(eq=False)
class Stored:
    """A place that the loop writes."""

    access: Access
    #: Whether it holds something before the loop.
    is_filled: bool
    #: Whether a load finds something else, such as the class's attribute, while it is empty.
    may_inherit: bool
    #: Its `slots.Slot` at run time.
    slot: Value | None = None

    @property
    def adds_key(self) -> bool:
        return not self.is_filled and self.access.kind is not Kind.MEMBER


def _tested(test: Operation, base: Sym, *operands: Any) -> tuple[Any, ...] | None:
    """If this tests whether a place is filled: the load of that place, and its operands."""
    if test in _PRESENCE_TESTS and class_of(base) is dict:
        return py.GET_ITEM, base, operands[0]
    if test in [x.of(py.GetAttr("__dict__")) for x in _PRESENCE_TESTS]:
        return py.GetAttr(operands[0]), base
    return None


@dataclass(frozen=True)
class Watched:
    """What a poll needs of a promotion. It holds no example, as a node may outlive the tracer."""

    slots: list[Value]
    routes: frozenset[Any]

    def covers(self, read: Operation, base: Sym, *operands: Any) -> bool:
        """Whether a read is of a promoted place, which a poll watches through its slot instead."""
        load = _tested(read, base, *operands) or (read, base, *operands)
        return places.route_of(*load) in self.routes


class Promotion:
    """What is known of the places that one loop uses, with the loops and calls inside it.

    It is `t.promotion` while that loop is traced. It only grows, and the loop is traced again
    until it has stopped growing.
    """

    def __init__(self, t: Tracer) -> None:
        self.t, self.serial = t, next_serial()
        #: In the order of the first stores.
        self.stored: dict[Any, Stored] = {}
        #: By name, and then by route.
        self.accesses: dict[Any, dict[Any, Access]] = {}
        #: The dicts whose length or keys are read, by route.
        self.key_readers: dict[Any, Access] = {}
        #: How to read each place whose value from before the loop may be used.
        self.first_reads: dict[Any, Callable[[], Sym]] = {}
        #: Whether the order in which new keys are added depends on the data.
        self.has_ranks = False
        #: Whether the attempt in progress began with less knowledge than there is now.
        self.is_outdated = False
        self._open_loops: list[tuple[Site, Node]] = []
        #: Each loop and place where an iteration may read what an earlier one has stored.
        self._exposed: set[tuple[Site, Any]] = set()
        self._with_arrays: set[Any] = set()
        self._is_reading = False

    def _count(self, place: Any) -> Index:
        return index_in(self.t.pending.parts.get(Part(place, Role.COUNT), 0))

    def is_surely_stored(self, place: Any) -> bool:
        return interval(self._count(place))[0] > 0

    def has_value(self, place: Any) -> bool:
        return Part(place, Role.VALUE) in self.t.pending.parts

    def _access(self, load: Operation, base: Sym, *keys: Any) -> Access | None:
        """Like `places.access_of`, for a base that is the same throughout the loop."""
        if type(base) is Value and base.since >= self.serial:
            return None
        access = self._plainly(lambda: places.access_of(self.t, load, base, *keys))
        if access is not None:
            known = self.accesses.setdefault(access.name, {})
            if known.setdefault(access.route, access) is access:
                self.is_outdated |= any(x.place in self.stored for x in known.values())
        return access

    def _unstored_loops(self, place: Any) -> list[Site]:
        """The open loops whose current iteration may not have stored to a place yet."""
        since = self.t.pending.since.get(place, 0)
        return [site for site, loop in self._open_loops if since < loop.serial]

    # Loads

    @property
    def follows_reads(self) -> bool:
        """Whether `outside.py` is to pass each read to `load`, and each test to `check_read`."""
        return bool(self._open_loops) and not self._is_reading

    def load(
        self, read: Callable[[], Sym], changed_by: Places, load: Operation, base: Sym, *keys: Any
    ) -> Sym:
        """What `outside.read` gives: the pending value, or else `read()`."""
        if load is Basic.CONTAINS and self.is_pending(py.GET_ITEM, base, *keys):
            return self._contains(read, base, *keys)
        if (access := self._access(load, base, *keys)) is None:
            self.check_read(changed_by, load, base, *keys)
            return self._plainly(read)
        t, place = self.t, access.place
        self._exposed.update((site, place) for site in self._unstored_loops(place))
        if not self.has_value(place):
            value = self._plainly(read)
            self._needs_first_value(place, read)
            return value
        if place not in self.first_reads and not self.is_surely_stored(place):
            if self.stored[place].is_filled or self.stored[place].may_inherit:
                self._needs_first_value(place, read)
            is_stored = facts.compare(t, np.greater, self._count(place), 0)
            t.check(is_stored, f"{access.name!r} has not been assigned")
        return t.pending.parts[Part(place, Role.VALUE)]

    def _contains(self, read: Callable[[], Sym], table: Sym, key: Any) -> Sym:
        """`key in table`, for an item that the loop stores."""
        access, was_there = self._access(py.GET_ITEM, table, key), self._plainly(read)
        if access is None or type(was_there) is not bool:
            raise NotPromotable
        if was_there:
            return True
        self._exposed.update((site, access.place) for site in self._unstored_loops(access.place))
        return facts.compare(self.t, np.greater, self._count(access.place), 0)

    def _plainly(self, read: Callable[[], T]) -> T:
        self._is_reading = True
        try:
            return read()
        finally:
            self._is_reading = False

    def _needs_first_value(self, place: Any, read: Callable[[], Sym]) -> None:
        if place not in self.first_reads:
            self.first_reads[place] = read
            self.is_outdated |= place in self.stored

    def is_pending(self, load: Operation, base: Sym, *keys: Any) -> bool:
        access = places.access_of(self.t, load, base, *keys)
        return access is not None and self.has_value(access.place)

    def check_read(self, changed_by: Places, read: Operation, base: Sym, *operands: Any) -> None:
        """Give up if a read that is no plain load, or a test, could find a pending store."""
        if isinstance(base, type):
            return
        pending = [x for place, x in self.stored.items() if self.has_value(place)]
        if (tested := _tested(read, base, *operands)) and (access := self._access(*tested)):
            is_affected = any(x.access.place == access.place and not x.is_filled for x in pending)
        else:
            # A key that is not plain may still equal one that is: 1.0 == 1.
            is_item = read is py.GET_ITEM and class_of(base) is dict
            is_affected = self._sees_new_key(changed_by, base, pending) or any(
                Field(x.access.name) in changed_by or (is_item and x.access.kind is Kind.ITEM)
                for x in pending
            )
        if is_affected:
            raise NotPromotable

    def _sees_new_key(self, changed_by: Places, base: Sym, pending: list[Stored]) -> bool:
        """Whether a read of a dict's length or keys could find one that the loop has added."""
        homes = [x.access.place[0] for x in pending if x.adds_key]
        is_dict = class_of(base) is dict
        if NAMES not in changed_by and not (is_dict and {ITEMS, DICT_ITEMS} & {*changed_by}):
            return False
        if not is_dict or (type(base) is Value and base.since >= self.serial):
            return bool(homes)
        access = Access(Kind.ITEM, base, None, outside.example(base))
        if self.key_readers.setdefault(access.route, access) is access:
            self.is_outdated |= any(x.adds_key for x in self.stored.values())
        return access.place[0] in homes

    def for_poll(self) -> Watched:
        return Watched(self.slots, frozenset(access.route for access in self.to_stored))

    @property
    def to_stored(self) -> list[Access]:
        """Each way in which the loop reaches a place that it writes."""
        accesses = (x for named in self.accesses.values() for x in named.values())
        return [x for x in accesses if x.place in self.stored]

    # Stores

    def store(self, store: Operation, *operands: Sym, may_inherit: bool = False) -> bool:
        """Put off a store, or return False if it has to be made here."""
        t, (base, *keys, value) = self.t, operands
        load = py.load_for(store)
        assert load is not None
        if t.gradient_depth or not self._open_loops or not can_be_pending(t, value):
            return False
        if (access := self._access(load, base, *keys)) is None:
            return False
        if (known := self.stored.get(place := access.place)) is not None:
            # The first store to run decides whether the new key is `1` or `True`.
            if known.adds_key and repr(known.access.name) != repr(access.name):
                raise NotPromotable
        else:
            if lifetimes.may_finalise(t, operands, access.versions, drops=False):
                return False
            self.stored[place] = Stored(access, places.is_filled(t, access), may_inherit)
            self.is_outdated = True
            if len(self.stored) == 1:
                self.check_effects()
        if is_array(whole_array(value)):
            self._with_arrays.add(place)
            if len(self._with_arrays) > MAX_ARRAYS:
                raise NotPromotable
        if type(value) is Value and not value.label and type(access.name) is str:
            value.label = access.name
        parts: dict[Part, Sym] = {Part(place, Role.VALUE): value}
        is_first = not self.is_surely_stored(place)
        if is_first and self.stored[place].adds_key:
            parts |= self._ranked(place)
        if is_first or any((x, place) not in self._exposed for x in self._unstored_loops(place)):
            parts[Part(place, Role.COUNT)] = self._count(place) + 1
        t.pending = Pending(t.pending.parts | parts, t.pending.since | {place: next_serial()})
        return True

    def check_effects(self) -> None:
        """Give up, as early as can be, on each open loop that has stores and a side effect."""
        found = [
            site
            for (site, _), loop in (self._open_loops if self.stored else ())
            if any(x.effect and x.op.runs_python for x in walk(loop.body))
        ]
        if found:
            raise NotPromotable(*found)

    def _ranked(self, place: Any) -> dict[Part, Sym]:
        """Keys are added in the order of `stored`, unless this store may come before its turn."""
        t, parts, own = self.t, self.t.pending.parts, Part(place, Role.RANK)
        if not self.has_ranks:
            keys = [key for key, x in self.stored.items() if x.adds_key]
            if self.stored[place].slot is not None:
                self.has_ranks = not all(map(self.is_surely_stored, keys[: keys.index(place)]))
                self.is_outdated |= self.has_ranks
        if own not in parts:
            return {}
        is_new, rank = facts.compare(t, np.equal, self._count(place), 0), index_in(parts[NEXT_RANK])
        return {own: numbers.select(t, is_new, rank, index_in(parts[own])), NEXT_RANK: rank + 1}

    def stores(self, operands: list[Any]) -> Operation:
        """The operation that makes the stores pending here. Its operands join `operands`."""
        parts, each = self.t.pending.parts, []
        for position, (place, stored) in enumerate(self.stored.items()):
            if stored.slot is None:  # It was found in this attempt, which will not be kept.
                continue
            order = (parts.get(Part(place, Role.RANK), 0), position) if self.has_ranks else ()
            operands += (*order, stored.slot, self._count(place))
            value = making(self.t, parts.get(Part(place, Role.VALUE)), operands)
            store = py.TUPLE if self.has_ranks else py.Apply(slots.put)
            each.append(store.of(*[py.COPY] * (len(order) + 2), value))
        return (py.Apply(slots.put_in_order) if self.has_ranks else py.TUPLE).of(*each)

    # Loops

    @property
    def slots(self) -> list[Value]:
        return [x.slot for x in self.stored.values() if x.slot is not None]

    @property
    def carries_state(self) -> bool:
        """Whether a loop that begins now is the outermost, and reads what it has stored before."""
        return not self._open_loops and not self.first_reads.keys().isdisjoint(self.stored)

    @contextlib.contextmanager
    def iteration(self, site: Site, loop: Node) -> Iterator[None]:
        """Wraps one attempt at the body of the promoted loop, or of a loop inside it."""
        self._open_loops.append(((site, len(self._open_loops)), loop))
        try:
            yield
        finally:
            self._open_loops.pop()

    def end_early(self) -> None:
        """After an iteration in an outdated attempt. That of the outermost loop ends it."""
        if not self._open_loops:
            raise TraceAgain

    def mark_last_values(
        self, site: Site, loop: Node, results: dict[Part, list[Value]], ends: Sequence[Edge]
    ) -> None:
        """Note a loop's results for each place that no iteration reads from an earlier one."""
        site, groups, serials = (site, len(self._open_loops)), [], {}
        for place in (x for x in self.stored if (site, x) not in self._exposed):
            if count := results.get(Part(place, Role.COUNT)):
                groups.append([*count, *results.get(Part(place, Role.VALUE), ())])
                serials[count[0]] = max(
                    (x.state.pending.since.get(place, 0) for x in ends), default=0
                )
        loop.last_values, loop.last_stores = groups, serials


def can_be_pending(t: Tracer, value: Sym) -> bool:
    """Whether `making` can make a value, and nobody could tell when it is freed."""
    return not any(
        type(x) in (Ref, slice)
        or (isinstance(x, Compound) and type(x) is not Date and not is_array(whole_array(x)))
        or (type(x) is Value and x in t.watched)
        for x in reachable([value], {})
    )


def making(t: Tracer, value: Sym, operands: list[Any]) -> Operation:
    """An operation that makes the real value, with no call at which a signal handler could run."""
    if type(value) is Mixed:
        operands += value.tag, value.payload
        return py.Apply(slots.untagged).of(py.COPY, py.COPY)
    if type(value) is Choice:
        table = [making(t, x, operands) for option in value.options.items() for x in option]
        operands.append(value.tag)
        return py.GET_ITEM.of(py.Build(dict).of(*table))
    if type(value) is Date:
        operands += value.ticks, value.code
        return py.Apply(slots.date).of(py.COPY, py.COPY)
    value = whole_array(value)
    if not isinstance(value, tuple) or is_concrete(value):
        operands.append(value)
        return py.COPY
    if type(value) is tuple:
        return py.TUPLE.of(*(making(t, item, operands) for item in value))
    operands.append(type(value))
    return py.Apply(slots.named_tuple).of(py.COPY, making(t, tuple(value), operands))
