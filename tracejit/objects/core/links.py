"""What a program assumes of globals, classes and functions, as a table that machine code can test.

Each assumption is a *link*: a question, and the answer that the code was compiled for. A link gives
rows of `(address, mask, expected)`. While memory still matches those, the answer still holds. When
it does not, `relink` asks again, and usually finds the same answers at new addresses.
"""

from __future__ import annotations

import ctypes
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from tracejit.backend.abi.objects import word
from tracejit.frontend.classes import ABSENT, in_class
from tracejit.objects.native import layout

Row = tuple[int, int, int]
_WHOLE, _LOW_HALF = -1, (1 << 32) - 1
#: A link may come to need this many more rows, as when a builtin gives way to a global.
_SPARE_ROWS = 7


class Answer(NamedTuple):
    value: Any
    rows: list[Row]
    #: For a variable, the address of its value.
    address: int = 0


class Unlinkable(Exception):
    """Nothing in memory would show a change to this answer."""


def _as_now(address: int, mask: int = _WHOLE) -> Row:
    return address, mask, word(address) & mask


def _find(table: dict[str, Any], name: str) -> tuple[int, list[Row]]:
    """The address of the value of `name`, or 0, and the rows that say so."""
    keys = word(id(table) + layout.DICT_KEYS)
    if type(table) is not dict or layout.byte(keys + layout.KEYS_KIND) != 1:
        raise Unlinkable
    # A new table may have the old one's address, so its size is tested before any entry is.
    rows = [_as_now(id(table) + layout.DICT_KEYS), _as_now(keys + layout.KEYS_SIZE_BITS, 0xFFFFFF)]
    start, step, count = layout.entries_of(keys)
    if (key := next((x for x in list(table) if x == name), None)) is None:
        return 0, [*rows, _as_now(keys + layout.KEYS_ENTRY_COUNT)]
    present = (ctypes.c_ssize_t * (2 * count)).from_address(start)[::2]
    if id(key) not in present:  # Another thread is changing it.
        raise Unlinkable
    entry = start + step * present.index(id(key))
    return entry + 8, [*rows, (entry, _WHOLE, id(key))]


def _find_global(namespace: dict[str, Any], name: str, or_builtin: bool) -> tuple[int, list[Row]]:
    address, rows = _find(namespace, name)
    if address or not or_builtin:
        return address, rows
    builtins = namespace.get("__builtins__")
    address, more = _find(vars(builtins) if type(builtins) is types.ModuleType else builtins, name)  # type: ignore[arg-type]
    return address, rows + more


def constant(namespace: dict[str, Any], name: str, or_builtin: bool) -> Answer:
    """A global that is taken to keep its value."""
    address, rows = _find_global(namespace, name, or_builtin)
    if not address:
        return Answer(ABSENT, rows)
    value = layout.object_at(address)
    return Answer(value, [*rows, (address, _WHOLE, id(value))])


def variable(namespace: dict[str, Any], name: str, or_builtin: bool) -> Answer:
    """A global that is read where it lies. The answer is only whether it exists."""
    address, rows = _find_global(namespace, name, or_builtin)
    return Answer(bool(address), rows, address)


def _class_rows(cls: type, name: str, is_written: bool) -> list[Row]:
    """One row for the version of a class, unless the program itself keeps changing that."""
    if not is_written and (tag := layout.version_tag(cls)):
        return [(id(cls) + layout.TYPE_VERSION, _LOW_HALF, tag)]
    bases = cls.__mro__
    rows = [_as_now(id(cls) + layout.TYPE_MRO), _as_now(id(bases) + layout.LENGTH)]
    for k, base in enumerate(bases):
        rows.append(_as_now(id(bases) + layout.TUPLE_ITEMS + 8 * k))
        if not base.__flags__ & layout.IS_IMMUTABLE:
            rows += constant(layout.class_dict(base), name, False).rows
    return rows


def class_entry(cls: type, is_written: bool, name: str) -> Answer:
    return Answer(in_class(cls, name), _class_rows(cls, name, is_written))


def entry_after(cls: type, is_written: bool, name: str, start: type) -> Answer:
    """What `super(start, instance)` finds."""
    later = cls.__mro__[cls.__mro__.index(start) + 1 :] if start in cls.__mro__ else ()
    found = next((vars(base)[name] for base in later if name in vars(base)), ABSENT)
    return Answer(found, _class_rows(cls, name, is_written))


def bases_of(cls: type, is_written: bool) -> Answer:
    return Answer(cls.__mro__, _class_rows(cls, "__class__", is_written))


def pattern_flags(cls: type) -> Answer:
    """Whether it is a sequence or a mapping to `match`. Registering it with an ABC changes that."""
    mask = 3 << 5
    return Answer(cls.__flags__ & mask, [_as_now(id(cls) + layout.TYPE_FLAGS, mask)])


def shared_position(cls: type, name: str) -> Answer:
    """Where instances keep an attribute among their values, or None. A position never changes."""
    rows = [_as_now(layout.shared_keys(cls) + layout.KEYS_ENTRY_COUNT)]
    names = layout.shared_names(cls)
    return Answer(names.index(name), []) if name in names else Answer(None, rows)


def field(holder: object, offset: int) -> Answer:
    """A reference that an object holds, such as a function's code or a cell's contents."""
    row = _as_now(id(holder) + offset)
    return Answer(layout.object_at(row[0]) if row[2] else ABSENT, [row])


class Link(NamedTuple):
    question: Callable[..., Answer]
    args: tuple[Any, ...]
    #: The answer. Holding it keeps any other object from getting its address.
    value: Any
    #: What is to be compiled more generally if the answer changes.
    blame: Hashable


class Links:
    def __init__(self) -> None:
        self._links: dict[tuple[Any, ...], Link] = {}
        self._variables: dict[tuple[Any, ...], int] = {}
        self._table: Any = None
        self._room = 0

    @staticmethod
    def _key(question: Callable[..., Answer], args: tuple[Any, ...]) -> tuple[Any, ...]:
        return question, id(args[0]), *args[1:]

    def ask(self, question: Callable[..., Answer], *args: Any, blame: Hashable = None) -> Any:
        """The answer, which the program assumes from now on."""
        if (key := self._key(question, args)) not in self._links:
            answer = question(*args)
            self._links[key] = Link(question, args, answer.value, blame)
            self._room += len(answer.rows) + _SPARE_ROWS
        return self._links[key].value

    def offset_of_variable(self, *args: Any) -> int:
        """Where, counting back from the table, the address of a global's value is kept."""
        self.ask(variable, *args)
        return -8 * self._variables.setdefault(self._key(variable, args), len(self._variables) + 1)

    def allocate(self) -> int:
        """The address of the table, which fails until `relink` has filled it."""
        size = len(self._variables) + 3 * self._room + 4
        self._table = (ctypes.c_ssize_t * size)()
        start = len(self._variables)
        self._table[start : start + 3] = ctypes.addressof(self._table), 0, 1
        return ctypes.addressof(self._table) + 8 * start

    def relink(self) -> Iterator[Link]:
        """Yield the links whose answers have changed. If there are none, refresh the table."""
        rows: dict[Row, None] = {}
        addresses, is_whole = [0] * len(self._variables), True
        for key, link in self._links.items():
            try:
                answer = link.question(*link.args)
            except Unlinkable:
                answer = Answer(Unlinkable, [])
            rows |= dict.fromkeys(answer.rows)
            if answer.value is not link.value or len(rows) > self._room:
                is_whole = False
                yield link
            if key in self._variables:
                addresses[-self._variables[key]] = answer.address
        if is_whole:  # One assignment, so that no other thread finds half a table.
            words = [*addresses, *(x for row in rows for x in row), 0]
            self._table[: len(words)] = words
