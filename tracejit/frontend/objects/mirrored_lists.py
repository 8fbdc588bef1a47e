"""Under a derivative, reading a real list from a stacked one that mirrors it.

    while model.t < 1:                      while model.t < 1:
        model.path.append(model.x)    ->        model.path.append(x); mirror.append(x)
    return np.sum(model.path)               return np.sum(mirror)

Each `append` and `clear` is still made on the real list. No read depends on it, so the derivative
need not pass through Python. After any other write that may reach the list, reads are real again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Ref, Sym, class_of
from tracejit.frontend.objects import stacked_lists
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import OLD_ITEMS
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Value, is_array


def start(t: Tracer, real: Value, site: Any, items: Sequence[Sym] = ()) -> Ref | None:
    """Mirror a list that holds these items, unless that has failed before."""
    if (site := (site, "mirror")) in t.profile.real or site in t.profile.unstacked:
        return None
    t.profile.stacked.setdefault(site, stacked_lists.Layout())
    mirror = t.mirrors[real] = t.new(list, (), site)
    stacked_lists.start(t, mirror, items)
    return mirror


def _as_rows(items: list[Any]) -> Any:
    """A list of floats, or of arrays that are alike, as an array. Else whether it is empty."""
    is_plain = all(type(x) in (float, int, np.float64, np.float32, np.ndarray) for x in items)
    kinds = {(np.shape(x), np.result_type(x, 0.0)) for x in items} if is_plain else set()
    return np.array(items) if len(kinds) == 1 else None if items else ()


_AS_ROWS = py.Apply(_as_rows)


def start_outside(t: Tracer, real: Value, may_have_changed: bool) -> None:
    """Mirror a list that the entry guard has read. An earlier attempt `may_have_changed` it."""
    if (mirror := start(t, real, real.label)) is None:
        return
    was_read = outside.read_key(_AS_ROWS, outside.example(real)) in t.first_reads
    rows = None
    if outside.guard_for(t, real, OLD_ITEMS) is t.entry and (was_read or not may_have_changed):
        rows = outside.read(
            t, real, _AS_ROWS, find=_as_rows, name=real.label, changed_by=(OLD_ITEMS,)
        )
    if is_array(rows):
        stacked_lists.call_method(t, mirror, "extend", [rows])
        t.mirrors_arrays |= rows.type.ndim > 1
    elif type(rows) is not tuple:
        t.heap[mirror] = replace(t.heap[mirror], is_current=False)


@contextlib.contextmanager
def changing(t: Tracer, real: Sym, method: str = "", args: Sequence[Sym] = ()) -> Iterator[None]:
    """Around a call of a real container's method that runs no other code, and changes only it."""
    mirrors = {x: y for x, y in t.mirrors.items() if y in t.heap and type(real) is Value}
    own = mirrors.pop(real, None) if type(real) is Value else None
    kept = [mirror for other, mirror in mirrors.items() if _are_two(t, real, other)]
    if own and method in ("append", "clear"):
        stacked_lists.call_method(t, own, method, args)
        kept.append(own)
    if method and class_of(real) is list:  # No carried value lies in a list.
        kept += [cell for cell, _ in t.carried.values()]
    before = {ref: t.heap[ref] for ref in kept}
    yield
    t.heap.update(before)


def _are_two(t: Tracer, container: Any, real: Value) -> bool:
    """Whether a container is surely another object than a mirrored list."""
    if class_of(container) is not list:
        return class_of(container) is not None
    pair = container, real
    if not all(x in t.list_sites or x.guard is t.entry for x in pair):
        return False
    if any(x in t.list_sites for x in pair):
        return True
    if outside.example(container) is outside.example(real):
        return False
    outside.test(t, container, Basic.IS_NOT, real, changed_by=())
    return True
