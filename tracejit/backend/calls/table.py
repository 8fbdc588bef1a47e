"""A shortcut's data. Its code holds no address and no value of the user's, so it can be stored."""

from __future__ import annotations

import array
from typing import Any, NamedTuple

from tracejit.backend.abi import objects
from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.machine import Loaded

#: What a shortcut returns for a call that it does not serve. No object has this address.
MISSED = 1


class Table:
    """Words for machine code to read. It keeps alive whatever they point to."""

    def __init__(self) -> None:
        self._words = array.array("q")
        self._held: list[object] = []

    def number(self, value: int) -> int:
        """Add a word, and return its position."""
        self._words.append(value)
        return len(self._words) - 1

    def pointer(self, location: int, owner: object) -> int:
        self._held.append(owner)
        return self.number(location)

    def object(self, value: Any) -> int:
        return self.pointer(id(value), value)

    def cell(self, cell: array.array[int]) -> int:
        """Add the address of a counter that Python can read too."""
        return self.pointer(cell.buffer_info()[0], cell)

    def counter(self, increment: Any) -> int:
        """Add the address of the count in an `itertools.count`, given its `__next__`."""
        return self.pointer(id(increment.__self__) + objects.COUNT, increment)

    @property
    def address(self) -> int:
        """Valid until another word is added."""
        return self._words.buffer_info()[0]


class Shortcut(NamedTuple):
    code: Loaded
    name: str
    table: Table


def new_shortcut(module: Module, name: str) -> Function:
    return module.function(name, "ptr", ["ptr", "ptr", "i64", "ptr"], public=True)


def word(table: Reg, position: Reg | int, elem: str = "ptr") -> Reg:
    return table.fn.load(table.fn.offset(table, position, "i64"), elem)


def missed(fn: Function) -> Reg:
    return fn.convert("inttoptr", fn.const("i64", MISSED), "ptr")


def add_to(cell: Reg, amount: int) -> Reg:
    """Change a counter, which the GIL protects, and give its new value."""
    cell.fn.store(total := cell.fn.load(cell, "i64") + amount, cell)
    return total
