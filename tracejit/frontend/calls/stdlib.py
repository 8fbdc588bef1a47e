"""Functions of the standard library and NumPy whose only effects are on their arguments."""

from __future__ import annotations

import bisect
import copy
import functools
import heapq
from collections.abc import Callable
from typing import Any

from tracejit.frontend.calls import library
from tracejit.frontend.effects import contents, opaque, reify
from tracejit.frontend.model.examples import UNKNOWN, Instance
from tracejit.frontend.model.state import DECLINED, Tracer
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import containers
from tracejit.ir.originals import np
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.values import is_array, is_scalar
from tracejit.ops.table import registers

#: By the function that each one traces. `callees.py` merges these tables.
HANDLERS: dict[Any, Callable[..., Sym]] = {}
handles = functools.partial(registers, HANDLERS)


@handles(copy.copy, copy.deepcopy)
def _copy(t: Tracer, value: Sym, /) -> Sym:
    if is_scalar(value):
        return value
    return t.call(np.copy, value) if is_array(value) else DECLINED


def _reads(function: Any, found: Any) -> None:
    """Register a function that changes nothing. `found` is an example of its result."""

    @handles(function)
    def handler(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
        if not library.is_data(t, [*args, *kwargs.values()]):
            return DECLINED
        return contents.call(t, function, args, kwargs, found)


def _rearranges(function: Any, gives_item: bool) -> None:
    """Register a function that changes the list that is its first argument."""

    @handles(function)
    def handler(t: Tracer, items: Sym, /, *args: Sym) -> Sym:
        if class_of(items) is not list or not library.is_data(t, args):
            return DECLINED
        items = reify.real(t, items)
        if args:
            t.stored[items] = args[0]
        found = containers.item_example(t, items) if gives_item else None
        changes = contents.changes(t, args, contents.may_run_code(t, [items, *args]))
        return opaque.effect_call(t, function, [items, *args], {}, changes, found)


def _seeds(function: Any, found: Any) -> None:
    """Register a function that seeds or creates a random generator."""

    @handles(function)
    def handler(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
        if not library.is_data(t, [*args, *kwargs.values()]):
            return DECLINED
        changes = [ANYTHING] * contents.may_run_code(t, [*args, *kwargs.values()], True)
        return opaque.effect_call(t, function, args, kwargs, changes, found, keeps=False)


for _cls in containers.COLLECTIONS:
    _reads(_cls, Instance(_cls))
_reads(bisect.bisect_left, 0)
_reads(bisect.bisect_right, 0)
_reads(np.fromiter, UNKNOWN)
for _function in (heapq.heapify, heapq.heappush, bisect.insort_left, bisect.insort_right):
    _rearranges(_function, gives_item=False)
for _popping in (heapq.heappop, heapq.heappushpop, heapq.heapreplace):
    _rearranges(_popping, gives_item=True)
_seeds(np.random.seed, None)
_seeds(np.random.default_rng, Instance(np.random.Generator))
_seeds(np.random.RandomState, Instance(np.random.RandomState))
