"""Whether an operation on a real container can run the user's code.

`x in items`, `sum(items)` and `heappush(items, x)` call the operators of what `items` holds, and
those may change anything. A value is *inert* if it holds no object with operators of its own. We
know that of a container that the trace has filled itself, and a guard can scan for it where that
is cheap. Any other such operation is taken to change everything, but is no graph break.
"""

from __future__ import annotations

import collections
import gc
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tracejit.frontend.classes import has_equality_in_c, has_own_operators, is_immutable
from tracejit.frontend.effects import opaque
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Choice, Compound, Mixed, Ref, Sym, class_of, reachable
from tracejit.frontend.model.wrapped import Wrapped
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING, ITEMS, Place, World, reading
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import DTYPES, Value, is_numeric

_ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range, *DTYPES})
_CONTAINERS = (list, tuple, set, frozenset, dict, collections.deque, collections.defaultdict)
#: A scan of this many items costs less than reading everything again after the operation.
_SHORT = 16
#: A guard looks at the keys of a dict up to this long. For a longer one it trusts the traced call.
_MOST_KEYS = 64


def is_inert(container: Any, limit: int | None, keys_only: bool) -> bool:
    """Scan a real container for objects with operators. Give up, with False, after `limit`."""
    is_flat = keys_only or not isinstance(container, dict)
    if limit is not None and len(container) > limit:
        return False
    if is_flat and _ATOMS.issuperset(map(type, container)):  # The usual case, at half the cost.
        return True
    pending, seen, count = [container.keys() if keys_only else container], set[int](), 0
    for part in pending:
        count += len(part)
        if limit is not None and count > limit:
            return False
        if isinstance(part, dict):
            pending.append(part.values())
        for item in () if _ATOMS.issuperset(map(type, part)) else part:
            if (cls := type(item)) not in _CONTAINERS:
                if cls not in _ATOMS and (cls is not np.ndarray or item.dtype.hasobject):
                    return False
            elif id(item) not in seen:
                seen.add(id(item))
                pending.append(item)
    return True


def _doubtful(t: Tracer, values: Iterable[Sym]) -> Iterator[Sym]:
    """The parts of these values that are not known to be inert."""
    since = t.version(World.CONTENTS).guard
    for value in reachable(values, t.heap):
        cls = class_of(value)
        if is_numeric(value) or cls in _ATOMS or type(value) in (Choice, Mixed):
            continue
        if type(value) is Value:
            is_recent = since is not None and value.since >= since.serial
            if is_recent and value.node.removable and cls in _CONTAINERS:
                yield from _doubtful(t, value.node.inputs)  # The trace built it from these.
            elif not (is_recent and value in t.inert):
                yield value
        elif isinstance(value, tuple):
            if cls is not tuple and lookups.ask(t, type(value), has_own_operators):
                yield value
        elif type(value) is Ref:
            if cls not in (list, dict, Iterator):
                yield value
        elif not _is_inert_constant(value):
            yield value


def _is_known_inert(t: Tracer, values: Iterable[Sym]) -> bool:
    return not list(_doubtful(t, values))


def _is_inert_constant(value: Sym) -> bool:
    if isinstance(value, Compound):
        return value.cls in (object, range) or isinstance(
            value, Wrapped
        )  # The caller looks at its parts.
    cls = type(value)
    return cls is not types.FunctionType and (
        is_immutable(cls) or cls.__module__.startswith("numpy")
    )


def _scanned(t: Tracer, value: Sym, is_read_whole: bool, keys_only: bool = False) -> bool:
    """Whether a guard makes sure that a container is inert."""
    if type(value) is not Value or class_of(value) not in _CONTAINERS:
        return False
    example = outside.example(value)
    is_scanned_once = value.guard is t.version(World.CONTENTS).guard is t.entry
    if is_read_whole:
        limit = None
    elif not snapshots.can_continue(t):  # A loop must not scan a long one at each iteration.
        limit = None if is_scanned_once or not t.loop_depth else _MOST_KEYS
    elif is_scanned_once and example is not UNKNOWN:
        limit = _SHORT
    else:
        return False
    if example is not UNKNOWN and not is_inert(example, limit, keys_only):
        return False
    if t.snapshot is None or outside.guard_for(t, value, World.CONTENTS).site in t.profile.loose:
        return False
    outside.test(t, value, py.Apply(is_inert, declared=reading(World.CONTENTS)), limit, keys_only)
    return True


def may_run_code(t: Tracer, operands: Iterable[Sym], is_read_whole: bool = False) -> bool:
    """Whether comparing, converting or computing with what these hold may run the user's code.

    With `is_read_whole`, the operation takes far longer over each item than a scan does.
    """
    return not all(_scanned(t, x, is_read_whole) for x in _doubtful(t, operands))


def search_may_run_code(t: Tracer, container: Sym, key: Sym) -> bool:
    """Like `may_run_code`, for a search, in which a dict compares only its keys."""
    if not outside.is_object(container) or class_of(container) is not dict:
        return may_run_code(t, [container, key])
    is_safe = _is_known_inert(t, [container]) or _scanned(t, container, False, keys_only=True)
    return not is_safe or may_run_code(t, [key])


def _compare_plainly(keys: Iterable[Any]) -> bool:
    return _ATOMS.issuperset(map(type, keys)) or all(
        _compare_plainly(key) if type(key) in (tuple, frozenset) else has_equality_in_c(type(key))
        for key in keys
    )


def _has_plain_keys(table: dict[Any, Any]) -> bool:
    return len(table) > _MOST_KEYS or _compare_plainly(table)


#: The collector tracks any dict that holds an instance of a Python class, and is quick to ask.
HAS_PLAIN_KEYS = py.Basic.OR.of(
    py.NOT.of(py.Apply(gc.is_tracked).of(py.COPY)), py.Apply(_has_plain_keys).of(py.COPY)
)


def guard_plain_keys(t: Tracer, table: Value) -> bool:
    """Guard that no key of a dict has an `__eq__` in Python, and return False if one has.

    A look-up calls that method if the key's hash is the same as that of the key being sought.
    """
    if _is_known_inert(t, [table]):
        return True
    if (example := outside.example(table)) is UNKNOWN or _compare_plainly(example):
        outside.test(t, table, HAS_PLAIN_KEYS, table, changed_by=(World.CONTENTS,))
        return True
    return False


def changes(t: Tracer, stored: Sequence[Sym], runs_code: bool = False) -> list[Place]:
    """The places that are changed by putting these values in a real container."""
    if runs_code:
        return [ANYTHING]
    return [ITEMS] if _is_known_inert(t, stored) else [ITEMS, World.CONTENTS]


def evaluate(
    t: Tracer, runs_code: bool, operation: Operation, operands: Sequence[Sym], found: Any
) -> Sym:
    """Record an expression that changes nothing, unless it runs the user's code."""
    if runs_code:
        return opaque.effect(t, operation, operands, [ANYTHING], found, keeps=False)
    return opaque.pure(t, operation, operands, found)


def call(
    t: Tracer,
    function: Any,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    found: Any,
    is_read_whole: bool = False,
) -> Sym:
    """Call a function that changes nothing, but uses the operators of what it is given."""
    if may_run_code(t, [*args, *kwargs.values()], is_read_whole):
        return opaque.effect_call(t, function, args, kwargs, [ANYTHING], found, keeps=False)
    result = opaque.pure_call(t, function, args, kwargs, found)
    if outside.is_object(result) and class_of(result) in _CONTAINERS:
        t.inert.add(result)
    return result
