"""Finding a string in a dict without hashing, where the dict is laid out as it was last time.

The shortcut keeps each string that it seeks in a *place*. On meeting an equal string in a dict, it
keeps that one instead, so that next time the two have one address.
"""

from __future__ import annotations

from tracejit.backend.abi import objects
from tracejit.backend.builder import Function, Reg
from tracejit.backend.calls.objects import decref, incref, length_of
from tracejit.backend.calls.table import word
from tracejit.backend.emit.python_api import field, is_null

_LOOK_UP = "look_up"


def _entries(table: Reg) -> tuple[Reg, Reg]:
    """A dict's keys and values in turn, and the number of entries. It may seem to have none."""
    fn, keys = table.fn, field(table, objects.DICT_KEYS)
    kind, bits = (
        fn.convert("zext", fn.load(fn.offset(keys, offset), "i8"), "i64")
        for offset in (objects.KEYS_KIND, objects.KEYS_INDEX_BITS)
    )
    count = fn.load(fn.offset(keys, objects.KEYS_ENTRY_COUNT), "i64")
    start = fn.offset(keys, (bits.like(1) << bits) + objects.KEYS_INDICES)
    return start, fn.select(fn.icmp("eq", kind, objects.WITH_VALUES), count, 0)


def _is_at(place: Reg, key: Reg) -> Reg:
    """Whether `key` equals the string in `place`."""
    fn, sought = key.fn, key.fn.load(place, "ptr")
    with fn.when(fn.icmp("ne", key, sought), rare=True):
        order = fn.call("PyUnicode_Compare", "i32", key, sought)
        with fn.when(fn.icmp("eq", order, 0)):
            fn.store(incref(key), place)
            decref(sought)
    return fn.icmp("eq", key, fn.load(place, "ptr"))


def has_keys(table: Reg, places: Reg, length: int) -> Reg:
    fn, (entries, count) = table.fn, _entries(table)
    is_alike = fn.icmp("eq", count, length) & fn.icmp("eq", length_of(table), length)
    fn.store(is_alike, same := fn.alloca("i1"))
    with fn.count(fn.const("i64", 0), fn.select(is_alike, count, 0)) as k:
        is_same = _is_at(fn.offset(places, k, "ptr"), word(entries, 2 * k))
        fn.store(fn.load(same, "i1") & is_same, same)
    return fn.load(same, "i1")


def look_up(table: Reg, place: Reg, guess: Reg) -> Reg:
    """A borrowed item, or null. `guess` holds the entry to try first, and moves on if wrong."""
    module = table.fn.module
    if _LOOK_UP not in module.functions:
        _write_look_up(module.function(_LOOK_UP, "ptr", ["ptr"] * 3))
    return table.fn.call(_LOOK_UP, "ptr", table, place, guess)


def _write_look_up(fn: Function) -> None:
    table, place, guess = fn.parameters
    fn.attributes.append("noinline")
    (entries, count), position = _entries(table), fn.load(guess, "i64")
    with fn.when(is_inside := fn.icmp("slt", position, count)):
        key = word(entries, 2 * position)  # Null for an item that has been deleted.
        with fn.when(~is_null(key)), fn.when(_is_at(place, key)):
            fn.ret(word(entries, 2 * position + 1))
    fn.store(fn.select(is_inside, position + 1, 0), guess)
    name = incref(fn.load(place, "ptr"))  # A key's `__eq__` may let another thread swap it.
    found = fn.call("PyDict_GetItemWithError", "ptr", table, name)
    decref(name)
    fn.ret(found)
