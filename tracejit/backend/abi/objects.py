"""Byte offsets of the fields of CPython's objects, and a test of them against live objects."""

from __future__ import annotations

import builtins
import ctypes
import functools
import itertools
import sys
import types
from typing import Any

from tracejit.backend.abi.layouts import OBJECT_HEAD

#: `ob_type` ends the head of an object in every build of CPython.
CLASS = OBJECT_HEAD - 8
#: The length of a tuple, a list or a dict.
LENGTH = OBJECT_HEAD
#: A tuple holds its items, and a list the address of its items.
TUPLE_ITEMS, LIST_ITEMS = tuple.__basicsize__, OBJECT_HEAD + 8
#: A cell's contents, and the first of an object's `__slots__` in alphabetical order.
CONTENTS = OBJECT_HEAD
#: The next number of an `itertools.count`.
COUNT = OBJECT_HEAD
#: A builtin function's `__self__`, and some attributes of a Python function. Null stands for None.
BUILTIN_SELF = OBJECT_HEAD + 8
_OF_FUNCTIONS = (
    "globals",
    "builtins",
    "name",
    "qualname",
    "code",
    "defaults",
    "kwdefaults",
    "closure",
)
FUNCTION_FIELDS = {f"__{name}__": OBJECT_HEAD + 8 * k for k, name in enumerate(_OF_FUNCTIONS)}
#: A dict's table of keys. Its kind is zero unless each key is exactly a `str`.
DICT_KEYS, KEYS_KIND = OBJECT_HEAD + 16, 10
#: In a table of this kind, an entry is a key and its value. The entries follow the indices, whose
#: size in bytes the table gives as a power of two.
WITH_VALUES, KEYS_INDEX_BITS, KEYS_ENTRY_COUNT, KEYS_INDICES = 1, 9, 24, 32
#: Where a class says at which offset its instances keep their vectorcall function.
_VECTORCALL_OFFSET = OBJECT_HEAD + 40


def word(location: int) -> int:
    return ctypes.c_ssize_t.from_address(location).value


def vectorcall_offset() -> int:
    """Where a Python function keeps the C function through which it is called."""
    return word(id(types.FunctionType) + _VECTORCALL_OFFSET)


def _byte_of_keys(table: dict[Any, Any], offset: int) -> int:
    return ctypes.c_ubyte.from_address(word(id(table) + DICT_KEYS) + offset).value


def _dicts_are_as_expected() -> bool:
    table, text = {"a": None, "b": ...}, type("Text", (str,), {})("a")
    kinds = [_byte_of_keys(x, KEYS_KIND) for x in (table, {1: 2}, {text: 1})]
    keys = word(id(table) + DICT_KEYS)
    if kinds != [WITH_VALUES, 0, 0] or word(keys + KEYS_ENTRY_COUNT) != len(table):
        return False
    entries = keys + KEYS_INDICES + (1 << _byte_of_keys(table, KEYS_INDEX_BITS))
    return [word(entries + 8 * k) for k in range(4)] == [id(x) for xs in table.items() for x in xs]


def _functions_are_as_expected(item: object) -> bool:
    def function(a: int = 1, *, b: int = 2) -> object:
        return item

    fields = FUNCTION_FIELDS.items()
    return (
        all(word(id(function) + offset) == id(getattr(function, name)) for name, offset in fields)
        and word(id(len) + BUILTIN_SELF) == id(builtins)
        and OBJECT_HEAD < vectorcall_offset() < types.FunctionType.__basicsize__
    )


@functools.cache
def are_as_expected() -> bool:
    """Whether the offsets hold. Plain fields are tested before any pointer is followed."""
    if OBJECT_HEAD != 16 or hasattr(sys, "gettotalrefcount") or sys.byteorder != "little":
        return False  # Free-threaded and debug builds count references in other ways.
    item = object()
    holder: Any = type("Holder", (), {"__slots__": ("b", "a")})()
    holder.a, cell = item, types.CellType(item)
    pair, items, table = (None, item), [None, item], {"a": 1, "b": 2}
    counter = itertools.count(93)
    return (
        all(word(id(x) + CLASS) == id(type(x)) for x in (pair, items, table))
        and all(word(id(x) + LENGTH) == 2 for x in (pair, items, table))
        and all(word(id(x) + CONTENTS) == id(item) for x in (cell, holder))
        and word(id(counter) + COUNT) == 93
        and word(id(pair) + TUPLE_ITEMS + 8) == id(item)
        and word(word(id(items) + LIST_ITEMS) + 8) == id(item)
        and _functions_are_as_expected(item)
        and dict.__basicsize__ == DICT_KEYS + 16
        and _dicts_are_as_expected()
    )
