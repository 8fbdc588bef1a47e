"""What a driver calls to make the stores that a loop has put off.

A *slot* is one global, attribute, cell or dict item that a loop keeps in a variable. Signal
handlers and other threads may write to the real place meanwhile. A slot notices that, and then
makes no further store: the other write counts as the later one.

CPython looks for signals, and changes threads, after a call of anything but a Python function. The
functions that run between a kernel and its last store make no such call, so nobody sees the stores
half made.
"""

from __future__ import annotations

import functools
import itertools
from types import CellType
from typing import Any

from tracejit.hidden_frames import starts_uninterrupted
from tracejit.ir.originals import np
from tracejit.ir.python.interrupts import is_same
from tracejit.ir.support import subscripted

ABSENT = object()
#: How an empty dict item, attribute and cell show.
_EMPTY = (KeyError, AttributeError, ValueError)


class Slot:
    """The place `mapping[key]`, with what it held at first and when it was last seen."""

    __slots__ = ("afterwards", "key", "mapping", "original", "seen", "skipped_looks")

    def __init__(self, mapping: Any, key: Any, *read: Any) -> None:
        """`read` is the value with which the loop starts, if it has read one."""
        self.mapping, self.key = mapping, key
        #: In a loop's first slot: a function and its argument, to call once the stores are made.
        self.afterwards: Any = None
        #: In that slot too: how often the kernel has kept other threads out since its last store.
        self.skipped_looks = 0
        self.original = self.seen = now = self.get()
        if read and now is not read[0] and now is not ABSENT and not is_same(now, read[0]):
            self.seen = self  # It has been written since that read.

    @starts_uninterrupted
    def get(self) -> Any:
        try:
            return self.mapping[self.key]
        except _EMPTY:
            return ABSENT


@starts_uninterrupted
def put(slot: Slot, is_stored: int, value: Any) -> None:
    """Make a place hold `value`, or else what it held at first, since an exit may go back."""
    if slot.get() is not slot.seen:
        return
    slot.skipped_looks = 0
    if not is_stored:
        value = slot.original
    if value is not ABSENT:
        slot.mapping[slot.key] = slot.seen = value
    elif slot.seen is not ABSENT:
        del slot.mapping[slot.key]
        slot.seen = ABSENT


@starts_uninterrupted
def put_in_order(*stores: tuple[int, int, Slot, int, Any]) -> None:
    """`put` each of `(rank, position, slot, is_stored, value)`, in the order of the ranks."""
    _put_each(_SORTED[stores])


@starts_uninterrupted
def _put_each(stores: list[tuple[int, int, Slot, int, Any]]) -> None:
    if stores:  # A loop would look for signals at its jump back.
        _, _, slot, is_stored, value = stores[0]
        put(slot, is_stored, value)
        _put_each(stores[1:])


@starts_uninterrupted
def conclude(first: Slot, _stores: Any) -> None:
    """Do what the loop's kernel has put off until after the stores."""
    if first.afterwards:
        function, argument = first.afterwards
        function(argument)


def are_undisturbed(*slots: Slot) -> bool:
    return all(slot.get() is slot.seen for slot in slots)


@functools.lru_cache(maxsize=256)
def _by_owner(descriptor: Any) -> Any:
    return subscripted(
        descriptor.__get__, __setitem__=descriptor.__set__, __delitem__=descriptor.__delete__
    )


def member_slot(owner: Any, name: str, *read: Any) -> Slot:
    """The slot for a cell's contents, or for an attribute that is named in `__slots__`."""
    cls = type(owner)
    return Slot(_by_owner(vars(cls)[name] if cls is CellType else getattr(cls, name)), owner, *read)


_CASTS: tuple[Any, ...] = (None, *map(subscripted, (bool, int, float, complex)))
_SORTED = subscripted(sorted)
_NEW_DATES = subscripted(functools.partial(itertools.starmap, np.int64.view))
_NEW_TUPLES = subscripted(functools.partial(itertools.starmap, tuple.__new__))


@starts_uninterrupted
def named_tuple(cls: type, items: tuple[Any, ...]) -> Any:
    (made,) = _NEW_TUPLES[[(cls, items)]]
    return made


@starts_uninterrupted
def date(ticks: Any, code: str) -> Any:
    (made,) = _NEW_DATES[[(ticks, code)]]
    return made


@starts_uninterrupted
def untagged(tag: int, number: Any) -> Any:
    """A number of varying type as itself. The tags are those of `symbolic.tag_of`."""
    return _CASTS[tag][number if tag == len(_CASTS) - 1 else number.real] if tag else number
