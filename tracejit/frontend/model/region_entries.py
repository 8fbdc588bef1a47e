"""Where a region is entered, and where it ends. `interpreter/loop_entry.py` traces it."""

from __future__ import annotations

import types
from dataclasses import dataclass
from typing import Any

from tracejit.frontend.bytecode import resume
from tracejit.frontend.model.symbolic import UNBOUND

#: The attribute that holds its entry, on a function that stands for a region.
ATTRIBUTE = "tracejit_region"
#: A loop's keyword argument with what few traces read, and so few have to guard. Its attributes are
#: the variables that the code never loads again, and the iterator that has been taken apart.
SPARE, REAL_ITERATOR = ".spare", ".iterator"


@dataclass(frozen=True, eq=False)
class LoopEntry:
    """A loop as a function. It takes the stack by position, and the locals by name."""

    code: types.CodeType
    globals: dict[str, Any]
    header: int
    #: True if the loop's iterator is given as a description, for `loop_entry.reopen`.
    has_parts: bool
    #: Whether one iteration takes too long for several to run at a time.
    has_long_iterations: bool
    #: Whether an exit must keep the finished iterations, even where CPython could redo them.
    keeps_place: bool


@dataclass(frozen=True, eq=False)
class FunctionEntry:
    """A function of the user's that takes all its parameters, and its free cells, by position."""

    code: types.CodeType
    globals: dict[str, Any]


def ending(index: int, names: tuple[str, ...], state: tuple[Any, ...]) -> resume.Position:
    """Where a loop has ended. `state` has the values of these variables, and then the stack."""
    bound = {name: x for name, x in zip(names, state, strict=False) if x is not UNBOUND}
    return resume.Position(index, bound, list(state[len(names) :]))
