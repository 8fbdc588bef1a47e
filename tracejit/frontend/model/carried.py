"""Under a derivative, carrying an outside object's attribute round a loop, as a variable is.

    while model.t < 1:                  x = model.x
        model.x = step(model.x)   ->    while ...:
                                            model.x = x = step(x)

Each store is still made. But a load takes the value from a symbolic cell, so the derivative need
not pass through Python. Any other write that may reach the place empties the cell, and loads are
then real again. Globals, cells and dict items are carried in the same way.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import UNBOUND, Choice, Mixed, Ref, Sym, class_of
from tracejit.ir.python.effects import ANYTHING, ITEMS, OLD_ITEMS, Place, Places
from tracejit.ir.values import Value, is_numeric


class Carried(NamedTuple):
    cell: Ref
    #: The places whose writing may change the value.
    places: Places


def holdable(value: Sym) -> Sym:
    """A number, an array or a real list as it is. Else `UNBOUND`, which an empty cell holds."""
    if type(value) is Value and class_of(value) is list:
        return value
    options = value.options.values() if type(value) is Choice else (value,)
    return value if all(type(x) is Mixed or is_numeric(x) for x in options) else UNBOUND


def load(t: Tracer, key: Any) -> Sym:
    """The value of the read with this `outside.identity`, or `UNBOUND`."""
    return holdable(t.heap[t.carried[key].cell]) if key in t.carried else UNBOUND


def forget(t: Tracer, place: Place) -> None:
    """Note a write, for the cells and for the mirrors of lists."""
    for cell, places in t.carried.values():
        if place is ANYTHING or place in places:
            t.heap[cell] = UNBOUND
    for mirror in t.mirrors.values() if place in (ANYTHING, ITEMS, OLD_ITEMS) else ():
        if mirror in t.heap:
            t.heap[mirror] = replace(t.heap[mirror], is_current=False)


@contextlib.contextmanager
def storing(t: Tracer, key: Any, value: Sym) -> Iterator[None]:
    """Around a store. Guards have shown that no two cells stand for one place."""
    before = {cell: t.heap[cell] for cell, _ in t.carried.values()}
    yield
    if key in t.carried:
        t.heap.update(before | {t.carried[key].cell: holdable(value)})
