"""Emitting reads and writes of objects' fields, and changes to their reference counts."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

from tracejit.backend.builder import Function, Reg
from tracejit.objects.native import layout


class Memory(enum.IntEnum):
    """Classes of memory that never overlap, so LLVM keeps one across a store to another."""

    COUNT = 1
    #: Classes, the values of boxed numbers, and the like.
    HEAD = 2
    #: Lengths, and the addresses of a container's storage.
    SIZE = 3
    #: The references that a container or an instance holds.
    SLOT = 4
    #: The elements of arrays.
    ELEMENT = 5
    CONTEXT = 6

    @property
    def tag(self) -> str:
        return f", !tbaa !{self.value}"


#: What a module needs at its end for those tags.
METADATA = '!0 = !{!"objects"}\n' + "\n".join(
    f'!{k + 10} = !{{!"{Memory(k).name}", !0}}\n!{k} = !{{!{k + 10}, !{k + 10}, i64 0}}'
    for k in map(int, Memory)
)
#: The weights of a branch that is almost always taken, and of one that almost never is.
METADATA += (
    '\n!20 = !{!"branch_weights", i32 2000, i32 1}\n!21 = !{!"branch_weights", i32 1, i32 2000}'
)


class Context(enum.IntEnum):
    """The byte offsets of the words that one run of a program shares among its functions."""

    #: Counts down to the next poll.
    TICKS = 0
    #: Set when other code may have run, so that the program's assumptions need testing again.
    IS_DIRTY = 8
    #: The lowest address that the machine's stack may reach.
    STACK_LIMIT = 16
    #: The address of the thread's count of the frames that it may yet enter.
    FRAMES_LEFT = 24
    #: The addresses of the program's constant objects, and of its table of assumptions.
    POOL = 32
    LINKS = 40
    SIZE = 48


class Callback(enum.IntEnum):
    """The first objects of every pool."""

    LEAVE = 0
    POLL = 1
    OBSERVE = 2
    #: An int: the address of the table of assumptions.
    LINKS = 3
    #: An int: the address of a word to which each run adds its ticks since the last poll.
    TICKS = 4


def null(fn: Function) -> Reg:
    return Reg(fn, "null", "ptr")


def is_null(pointer: Reg) -> Reg:
    return pointer.fn.icmp("eq", pointer, null(pointer.fn))


def at(base: Reg, offset: Reg | int) -> Reg:
    return base if isinstance(offset, int) and not offset else base.fn.offset(base, offset)


def read(base: Reg, offset: Reg | int, elem: str, memory: Memory) -> Reg:
    return base.fn.load(at(base, offset), elem, tags=memory.tag)


def write(base: Reg, offset: Reg | int, value: Reg, memory: Memory) -> None:
    base.fn.store(value, at(base, offset), memory.tag)


def widened(base: Reg, offset: int, elem: str, memory: Memory = Memory.HEAD) -> Reg:
    return base.fn.convert("zext", read(base, offset, elem, memory), "i64")


def class_of(instance: Reg) -> Reg:
    return read(instance, layout.CLASS, "ptr", Memory.HEAD)


def has_class(instance: Reg, symbol: str) -> Reg:
    return instance.fn.icmp("eq", class_of(instance), instance.fn.symbol(symbol))


def length_of(container: Reg) -> Reg:
    return read(container, layout.LENGTH, "i64", Memory.SIZE)


def list_slot(items: Reg, position: Reg | int) -> Reg:
    return items.fn.offset(read(items, layout.LIST_ITEMS, "ptr", Memory.SIZE), position, "ptr")


def tuple_slot(items: Reg, position: Reg | int) -> Reg:
    if isinstance(position, int):
        return at(items, layout.TUPLE_ITEMS + 8 * position)
    return items.fn.offset(at(items, layout.TUPLE_ITEMS), position, "ptr")


def held(slot: Reg) -> Reg:
    return read(slot, 0, "ptr", Memory.SLOT)


def count_of(instance: Reg) -> Reg:
    """The reference count, which is negative for an immortal object."""
    return read(instance, 0, "i32" if layout.HAS_IMMORTALS else "i64", Memory.COUNT)


def _step_count(instance: Reg, count: Reg, step: int) -> None:
    fn, stepped = instance.fn, count + step
    if layout.HAS_IMMORTALS:
        stepped = fn.select(fn.icmp("slt", count, 0), count, stepped)
    write(instance, 0, stepped, Memory.COUNT)


def incref(instance: Reg) -> Reg:
    _step_count(instance, count_of(instance), 1)
    return instance


def lend(instance: Reg) -> None:
    """Give up a reference that is known not to be the last."""
    _step_count(instance, count_of(instance), -1)


def decref(instance: Reg, context: Reg) -> None:
    fn, count = instance.fn, count_of(instance)
    _step_count(instance, count, -1)
    with fn.when(fn.icmp("eq", count, 1)):
        fn.call("py_free", "void", context, instance)


@contextlib.contextmanager
def collector_off(fn: Function) -> Iterator[None]:
    """Allocate containers with no risk that a collection runs finalisers meanwhile."""
    if not layout.COLLECTS_IN_ALLOCATION:
        yield
        return
    was_on = fn.call("PyGC_Disable", "i32")
    yield
    with fn.when(fn.icmp("ne", was_on, 0)):
        fn.call("PyGC_Enable", "i32")


def values_of(instance: Reg, cls: type) -> tuple[Reg, Reg]:
    """Where an instance keeps the values that it started with, and whether it still uses those."""
    fn = instance.fn
    if layout.VERSION >= (3, 13):
        found = at(instance, cls.__basicsize__)
        return found, fn.icmp("ne", read(found, layout.VALUES_IN_USE, "i8", Memory.SIZE), 0)
    if layout.VERSION == (3, 12):
        tagged = read(instance, layout.INSTANCE_DICT, "ptr", Memory.SIZE)
        return fn.offset(tagged, 1), fn.convert(
            "trunc", fn.convert("ptrtoint", tagged, "i64"), "i1"
        )
    found = read(instance, layout.INSTANCE_VALUES, "ptr", Memory.SIZE)
    return found, ~is_null(found)


def set_order(values: Reg, positions: list[int]) -> None:
    """Record in a new instance's values which attributes it has, in the order of their stores."""
    fn, start, step = values.fn, at(values, layout.VALUES_COUNT - 1), -1
    if layout.VERSION >= (3, 13):
        room = widened(values, layout.VALUES_ROOM, "i8", Memory.SIZE)
        start, step = at(values, room * 8 + layout.VALUES_HEAD), 1
    write(values, layout.VALUES_COUNT, fn.const("i8", len(positions)), Memory.SIZE)
    for k, position in enumerate(positions):
        write(start, k * step, fn.const("i8", position), Memory.SIZE)


#: What reading an int gives if it does not fit 64 bits. This one value counts as not fitting.
TOO_LARGE = -(1 << 63)


def short_int(instance: Reg) -> tuple[Reg, Reg]:
    """The value of an int that has at most one digit, and whether this one has."""
    fn, size = instance.fn, read(instance, layout.INT_SIZE, "i64", Memory.HEAD)
    digit = widened(instance, layout.INT_DIGITS, "i32")
    if layout.HAS_TAGGED_INTS:
        return (1 - (size & 3)) * digit, fn.icmp("ult", size, 2 << 3)
    return size * digit, fn.icmp("ult", size + 1, 3)
