"""Random numbers that a loop draws, recorded as DRAW nodes that a kernel can run.

The arguments are checked first, so the draw itself cannot raise and its type needs no guard.
`numpy_methods` and `python_methods` check the arguments of each kind of generator, and `arrays`
builds shuffles and samples on them. `sampling` records the node, and `locking` says whether a
kernel may hold a generator's lock.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from tracejit import float_errors
from tracejit.frontend.calls import library
from tracejit.frontend.calls.draws import arrays, locking, numpy_methods, python_methods
from tracejit.frontend.guards import outside
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.state import DECLINED, Tracer
from tracejit.frontend.model.symbolic import Sym, class_of


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """Call a method of a random generator."""
    result = _native(t, receiver, name, args, kwargs)
    return library.draw(t, receiver, name, args, kwargs) if result is DECLINED else result


def through_class(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """A method of `Random` that is written in Python arrives unbound. May give `DECLINED`."""
    name = getattr(function, "__name__", "")
    if not args or class_of(args[0]) is not Random or getattr(Random, name, None) is not function:
        return DECLINED
    return _native(t, args[0], name, args[1:], kwargs)


def _native(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """The method's result, or `DECLINED` if a kernel cannot make this draw."""
    if (
        not t.avoids_python
        or t.snapshot is None
        or not t.has_plain_function
        or not snapshots.can_continue(t)
    ):
        return DECLINED
    # A kernel that draws cannot be redone, as it must be if an error has to raise.
    is_quiet = float_errors.are_quiet()
    outside.test_answer(t, float_errors.are_quiet, is_quiet)
    if not is_quiet:
        return DECLINED
    methods = python_methods if class_of(receiver) is Random else numpy_methods
    if methods is numpy_methods and not locking.may_hold_lock(t):
        return DECLINED
    result: Sym = methods.draw(t, receiver, name, args, kwargs)
    if result is None:
        result = (
            DECLINED if methods is python_methods else arrays.draw(t, receiver, name, args, kwargs)
        )
    if result is not DECLINED:
        t.snapshot = snapshots.after(t, result)
    return result
