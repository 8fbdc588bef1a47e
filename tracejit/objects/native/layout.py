"""Byte offsets in CPython's objects, beyond those of `backend/abi/objects.py`, and their test."""

from __future__ import annotations

import array
import collections
import contextlib
import ctypes
import functools
import sys
import types
from typing import Any

from tracejit.backend.abi import objects
from tracejit.backend.abi.objects import word

VERSION = sys.version_info[:2]

CLASS, LENGTH, CONTENTS = objects.CLASS, objects.LENGTH, objects.CONTENTS
TUPLE_ITEMS, LIST_ITEMS, LIST_ROOM = objects.TUPLE_ITEMS, objects.LIST_ITEMS, 32
#: Since 3.14 a tuple keeps its hash, which starts as -1.
TUPLE_HASH = 24 if VERSION >= (3, 14) else 0
FLOAT_VALUE, BYTES_DATA = 16, 32
#: An int has 30-bit digits. Before 3.12 its size has its sign. Since, it is `digits << 3 | sign`.
INT_SIZE, INT_DIGITS, DIGIT_BITS = 16, 24, 30
HAS_TAGGED_INTS = HAS_IMMORTALS = VERSION >= (3, 12)
#: Before 3.12 the garbage collector may run in any allocation of a container.
COLLECTS_IN_ALLOCATION = VERSION < (3, 12)
#: Since 3.14 a frame that ends lets go of its last variable first.
CLEARS_FRAMES_BACKWARDS = VERSION >= (3, 14)

#: A string's state has the width of its characters in bits 2 to 4, and these flags.
STR_HASH, STR_STATE, IS_COMPACT, IS_ASCII = 24, 32, 32, 64
ASCII_DATA = "".__sizeof__() - 1
WIDE_DATA = ASCII_DATA + (16 if VERSION >= (3, 12) else 24)

DICT_KEYS, DICT_VALUES = objects.DICT_KEYS, objects.DICT_KEYS + 8
KEYS_SIZE_BITS, KEYS_INDEX_BITS, KEYS_KIND = 8, objects.KEYS_INDEX_BITS, objects.KEYS_KIND
KEYS_ENTRY_COUNT, KEYS_INDICES = objects.KEYS_ENTRY_COUNT, objects.KEYS_INDICES
SET_LENGTH, SET_MASK, SET_TABLE = 24, 32, 40
#: An `array.array` keeps its items as a list does, and a description of their type here.
ARRAY_TYPE = 40
BYTEARRAY_DATA = 40
#: The `maxlen` of a deque, or -1.
DEQUE_LIMIT = 64

FUNCTION = dict(objects.FUNCTION_FIELDS)
FUNCTION["__doc__"] = FUNCTION["__closure__"] + 8
FUNCTION["__annotations__"] = FUNCTION["__closure__"] + 40
FUNCTION["__annotate__"] = FUNCTION["__closure__"] + 48
METHOD_FUNCTION, METHOD_SELF = 16, 24
PROPERTY_GETTER, PROPERTY_SETTER = 16, 24
DEFAULT_FACTORY = dict.__basicsize__

TYPE_SIZE, TYPE_FLAGS, TYPE_NEXT, TYPE_NEW = 32, 168, 224, 312
TYPE_MRO, TYPE_VERSION = type.__weakrefoffset__ - 24, type.__weakrefoffset__ + 16
#: The names of the attributes of a class's instances, which keep only an array of values.
SHARED_KEYS = 872 if VERSION < (3, 12) else 880
_TYPE_GET, _TYPE_SET = 144, 152
IS_IMMUTABLE = 1 << 8
_HAS_MANAGED_DICT, HAS_INLINE_VALUES = 1 << 4, 1 << 2
#: Before an instance: its dict, if it has been given one, and in 3.11 its values. In 3.12 the two
#: share a word, which is odd for values. Since 3.13 the values follow the instance, after a head
#: of four bytes: room, count, whether embedded, and whether still in use.
INSTANCE_DICT, INSTANCE_VALUES = -24, -32
VALUES_HEAD = 8 if VERSION >= (3, 13) else 0
VALUES_ROOM, VALUES_IN_USE = 0, 3
#: An instance's count of attributes, and after it the position of each in the order of their first
#: stores. Before 3.13 these run backwards from before the values. Since, the positions follow
#: those.
VALUES_COUNT = 1 if VERSION >= (3, 13) else -2


def byte(location: int) -> int:
    return ctypes.c_ubyte.from_address(location).value


def object_at(location: int) -> Any:
    """The object whose address is stored at `location`. Raises ValueError if that is null."""
    return ctypes.py_object.from_address(location).value


def entries_of(keys: int) -> tuple[int, int, int]:
    """In a dict's table: the address of the first key, the bytes to the next, and their number."""
    is_general = not byte(keys + KEYS_KIND)  # Its entries begin with the hash.
    start = keys + KEYS_INDICES + (1 << byte(keys + KEYS_INDEX_BITS))
    return start + 8 * is_general, 16 + 8 * is_general, word(keys + KEYS_ENTRY_COUNT)


def shared_keys(cls: type) -> int:
    """The address of the class's table of attribute names, or 0 if its instances do not use one."""
    return word(id(cls) + SHARED_KEYS) if cls.__flags__ & _HAS_MANAGED_DICT else 0


def starts_with_values(cls: type) -> bool:
    """Whether a new instance has an array of values, and needs no dict."""
    if VERSION >= (3, 13):
        return bool(cls.__flags__ & HAS_INLINE_VALUES)
    return bool(shared_keys(cls)) and is_plain_class(cls)


def is_plain_class(cls: type) -> bool:
    """Whether `object` is its only base that is written in C."""
    return not any(base.__flags__ & IS_IMMUTABLE for base in cls.__mro__[:-1])


def shared_names(cls: type) -> list[str]:
    """Those names, in the order of an instance's values."""
    if not (keys := shared_keys(cls)):
        return []
    start, step, count = entries_of(keys)
    return [object_at(start + step * k) for k in range(count)]


def share_name(cls: type, name: str) -> None:
    """Give an attribute its position now, as its first store would. The class has no `__del__`."""
    if shared_keys(cls) and name not in shared_names(cls):
        with contextlib.suppress(TypeError, AttributeError):
            object.__setattr__(object.__new__(cls), name, None)


def own_dict(instance: object) -> dict[str, Any] | None:
    """The dict of an instance with shared keys. Unlike `vars`, this does not make it one."""
    found = word(id(instance) + INSTANCE_DICT)
    return object_at(id(instance) + INSTANCE_DICT) if found and not found & 1 else None


def has_shared_layout(instance: object) -> bool:
    """Whether the attributes of an instance with shared keys are in the order of those."""
    if (table := own_dict(instance)) is None:
        return True
    return word(id(table) + DICT_KEYS) == shared_keys(type(instance))


def attributes_of(instance: object, names: list[str]) -> list[tuple[str, Any]]:
    """An instance's attributes. `names` are those of its shared ones that no descriptor hides."""
    if (table := own_dict(instance)) is not None:
        return [item for item in list(dict.items(table)) if type(item[0]) is str]
    found = []
    for name in names:
        with contextlib.suppress(AttributeError):
            found.append((name, object.__getattribute__(instance, name)))
    return found


def slot_offset(member: types.MemberDescriptorType) -> int | None:
    """Where instances keep one of `__slots__`. None for a member of a class written in C."""
    definition = word(id(member) + 40)
    kind, flags = (ctypes.c_int.from_address(definition + at).value for at in (8, 24))
    holds_object = 16
    return word(definition + 16) if kind == holds_object and not flags else None


def reads_plainly(method: object) -> bool:
    """Whether this `__getattribute__` is `object`'s, as that of most builtin classes is."""
    if type(method) is not types.WrapperDescriptorType:
        return False
    return word(id(method.__objclass__) + _TYPE_GET) == word(id(object) + _TYPE_GET)


def writes_plainly(cls: type) -> bool:
    """Whether `object.__setattr__` accepts instances: no base in C has a way of its own."""
    written_in_c = (x for x in cls.__mro__ if x.__flags__ & IS_IMMUTABLE)
    return all(word(id(x) + _TYPE_SET) == word(id(object) + _TYPE_SET) for x in written_in_c)


def tuple_field(getter: object) -> int:
    """The position that a field of a named tuple reads."""
    return word(id(getter) + 16)


def class_dict(cls: type) -> dict[str, Any]:
    """The dict behind the read-only `vars` of a class that is written in Python."""
    return object_at(id(cls) + type.__dictoffset__)  # type: ignore[no-any-return]


def version_tag(cls: type) -> int:
    """A number that changes with the class and its bases. 0 if CPython has none to give."""
    _look_up(cls, "__init__")  # A look-up gives the class a tag.
    return ctypes.c_uint.from_address(id(cls) + TYPE_VERSION).value


_look_up = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("_PyType_Lookup", ctypes.pythonapi)
)
_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))


@functools.cache
def frames_left_offset() -> int | None:
    """Where a thread's state counts the frames that the recursion limit still allows."""

    def counts(depth: int) -> list[int]:
        return counts(depth - 1) if depth else list((ctypes.c_int * 20).from_address(state))

    state, limit = _thread_state(), sys.getrecursionlimit()
    near, far = counts(0), counts(7)
    found = (k for k in range(19) if near[k] - far[k] == 7 and near[k + 1] == limit)
    return next((4 * k for k in found), None)


def _numbers_are_as_expected() -> bool:
    number, real = -(5 << DIGIT_BITS) - 93, 9.25
    size = 2 << 3 | 2 if HAS_TAGGED_INTS else -2
    digits = (ctypes.c_uint * 2).from_address(id(number) + INT_DIGITS)
    return (
        word(id(number) + INT_SIZE) == size
        and list(digits) == [93, 5]
        and ctypes.c_double.from_address(id(real) + FLOAT_VALUE).value == real
    )


def _text_is_as_expected() -> bool:
    narrow, wide, data = "abc", "ab\u20ac", b"abc"
    states = [byte(id(text) + STR_STATE) & 0x7C for text in (narrow, wide)]
    return (
        states == [1 << 2 | IS_COMPACT | IS_ASCII, 2 << 2 | IS_COMPACT]
        and hash(narrow) == word(id(narrow) + STR_HASH)
        and ctypes.string_at(id(narrow) + ASCII_DATA, 3) == data
        and ctypes.string_at(id(wide) + WIDE_DATA, 6) == wide.encode("utf-16-le")
        and ctypes.string_at(id(data) + BYTES_DATA, 3) == data
    )


def _containers_are_as_expected() -> bool:
    members, items, numbers = {3}, [None] * 5, array.array("q", [93])
    queue, data = collections.deque("ab", 93), bytearray(b"abc")
    del data[0]  # Its data now start after its storage does.
    return (
        (word(id(members) + SET_LENGTH), word(id(members) + SET_MASK)) == (1, 7)
        and word(word(id(members) + SET_TABLE) + 3 * 16) == id(3)
        and word(id(items) + LIST_ROOM) == 5
        and (word(id(queue) + LENGTH), word(id(queue) + DEQUE_LIMIT)) == (2, 93)
        and byte(word(id(data) + BYTEARRAY_DATA)) == ord("b")
        and word(word(id(numbers) + LIST_ITEMS)) == 93
        and byte(word(id(numbers) + ARRAY_TYPE)) == ord("q")
    )


def _instances_are_as_expected() -> bool:
    holder, item = type("Holder", (), {})(), object()
    holder.a, holder.b = None, item
    if VERSION >= (3, 13):
        values = id(holder) + type(holder).__basicsize__
    else:
        tagged = VERSION == (3, 12)
        values = word(id(holder) + (INSTANCE_DICT if tagged else INSTANCE_VALUES)) + tagged
    if not values or word(values + VALUES_HEAD + 8) != id(item):
        return False
    order = values + VALUES_HEAD + 8 * byte(values) + 1 if VERSION >= (3, 13) else values - 4
    if (byte(values + VALUES_COUNT), byte(order)) != (2, 1):
        return False
    table = vars(holder)
    return (
        own_dict(holder) is table
        and word(id(type(holder)) + TYPE_MRO) == id(type(holder).__mro__)
        and class_dict(type(holder)) == vars(type(holder))
        and word(id(table) + DICT_VALUES) == values
        and has_shared_layout(holder)
        and shared_names(type(holder)) == ["a", "b"]
        and slot_offset(type("Slotted", (), {"__slots__": ("a",)}).a) == CONTENTS  # type: ignore[attr-defined]
    )


@functools.cache
def is_as_expected() -> bool:
    """Whether this interpreter's objects are laid out as the compiler assumes."""
    return (
        objects.are_as_expected()
        and sys.int_info.bits_per_digit == DIGIT_BITS
        and _numbers_are_as_expected()
        and _text_is_as_expected()
        and _containers_are_as_expected()
        and _instances_are_as_expected()
        and frames_left_offset() is not None
    )
