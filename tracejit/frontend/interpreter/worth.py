"""Whether to inline a call, or to go on unrolling a loop.

Both copy code into the trace, and each copy has to be traced and compiled. No answer here changes
a result: what is not copied runs in Python. Under `strict` and under a gradient that would be an
error, so there the tracer copies whatever it can (see `Tracer.may_decline`).
"""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from tracejit import origins, tuning
from tracejit.frontend.classes import is_immutable
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.iterators import Cursor
from tracejit.frontend.model.packages import package_of
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Ref, Sym, class_of, reachable
from tracejit.frontend.objects import sequences
from tracejit.ir.nodes import walk
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import Value
from tracejit.ops.recorder import LimitReached
from tracejit.reasons import Note, Reason

#: The calls of a recursive function that are inlined, and how deep they may go.
MAX_RECURSIVE_CALLS, MAX_RECURSION_DEPTH = 64, 24
#: A loop over more items than this is unrolled only if that takes no more than so much work.
FEW_ITEMS, MAX_UNROLLING = 16, 60 * tuning.MILLISECOND


def is_inlined(t: Tracer, code: Any, args: Sequence[Sym]) -> bool:
    """Whether to look into a Python function or a class that is called with these arguments."""
    if (package := package_of(code)) in (origins.USER, origins.PLATFORM):
        return package == origins.USER
    _find_home(t, code)
    packages = t.packages
    if package in packages.own:
        return True
    classes = [
        x for x in map(class_of, args) if x is not None and package_of(x) != origins.PLATFORM
    ]
    foreign = [cls for cls in classes if not packages.is_inlined(cls)]
    if not foreign and packages.is_inlined(code):
        return True
    if t.may_decline or any(lookups.has(t, x, "__array_ufunc__") for x in foreign):
        return False
    return packages.is_pure_python(code)


def _find_home(t: Tracer, callee: Any) -> None:
    """Adopt the package of the outermost code that is not an adapter of ours."""
    for frame in t.frames:
        if origins.package_of(frame.code.co_filename) != origins.PLATFORM:
            t.packages.own.add(origins.package_of(origins.file_of_code(frame.code, frame.globals)))
            t.packages.own.discard(origins.PLATFORM)
            return
    t.packages.adopt(callee)


def against_recursion(t: Tracer, code: types.CodeType) -> Note | None:
    """Why not to inline this call, if data steers its recursion. A long one ends the trace."""
    notes = t.profile.not_inlined
    if notes and (note := notes.get((t.site, code)) or notes.get((None, code))):
        return note
    if code in t.profile.recursive and t.may_decline:
        if sum(frame.code is code for frame in t.frames) >= MAX_RECURSION_DEPTH:
            raise LimitReached(Reason.LIMIT, f"{MAX_RECURSION_DEPTH} levels of recursion")
        if len(t.inlined.get(code, ())) >= MAX_RECURSIVE_CALLS:
            raise LimitReached(Reason.LIMIT, f"{MAX_RECURSIVE_CALLS} recursive calls")
    return None


def give_up_recursion(t: Tracer, code: types.CodeType) -> Restart:
    """The exception to raise so that no level of a recursion that data steers is inlined.

    The first few levels are a small part of its work, and each would be compiled anew.
    """
    first = next(k for k, frame in enumerate(t.frames) if frame.code is code)
    # The jitted function is itself the first level, so all its calls of itself are meant.
    site = (t.frames[first - 1].site, t.frames[first - 1].index) if first else None
    t.profile.not_inlined[site, code] = Note(Reason.RECURSION, code.co_name, t.where)
    t.profile.recursive.discard(code)
    return Restart()


class Unrolling:
    """Watches what the copies of one loop's body cost, and stops early if there are many to go.

    Over dozens of objects, only a cheap body with no side effects is unrolled: that keeps a loop
    around it native. With side effects the copies would run in Python just as the loop does.
    """

    def __init__(self, t: Tracer, iterator: Ref) -> None:
        self._t, self._iterator, self._first_node = t, iterator, len(t.body)
        self._count = self._done = self._after_first = 0
        cursor: Cursor = t.heap[iterator]
        self._sequence = cursor.sequence
        if t.may_decline and not t.frame.trusted:
            self._count = example_of(sequences.raw_length(t, cursor.sequence)) or 0

    def check(self) -> None:
        """After an iteration: restart with a real iterator if the rest is not worth unrolling."""
        t = self._t
        self._done, spent = self._done + 1, t.profile.spent + t.work
        if self._done == 1:  # The first also pays for lessons, and for reading what all use.
            self._after_first = spent
            return
        allowed = max(t.profile.allowance - spent, 0)
        if self._count > FEW_ITEMS:
            is_pointless = self._done == 2 and self._has_effects() and self._has_like_objects()
            allowed = 0 if is_pointless else min(allowed, MAX_UNROLLING)
        if (spent - self._after_first) / (self._done - 1) * (self._count - self._done) > allowed:
            raise t.realise(self._iterator)

    def _has_effects(self) -> bool:
        return any(node.effect for node in walk(self._t.body[self._first_node :]))

    def _has_like_objects(self) -> bool:
        """Whether the items are instances of one class, so that one body can serve them all."""
        classes: set[type | None] = set()
        for part in reachable([self._sequence], {}):
            if type(part) is Value and class_of(part) in (list, tuple):
                items = outside.example(part)
                classes.update(() if items is UNKNOWN else map(type, items))
            elif type(part) is Ref and part.cls is list:
                classes.update(map(class_of, self._t.heap[part]))
            elif outside.is_object(part):
                classes.add(class_of(part))
        return sum(cls is not None and not is_immutable(cls) for cls in classes) == 1
