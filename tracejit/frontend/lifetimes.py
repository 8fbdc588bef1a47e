"""Keeping an object alive for as long as a variable holds it.

The driver frees a value after its last use. That is too soon for a temporary file, the target of a
weak reference, or an array whose address Python has taken.
"""

from __future__ import annotations

from tracejit.frontend.state import Frame, Tracer
from tracejit.frontend.symbolic import Sym, class_of, reachable
from tracejit.ir import forms
from tracejit.ir.nodes import Op, root_of
from tracejit.ir.values import Object, Value, is_array

_PLAIN = (str, bytes, int, range, list, tuple, dict, set)


def rebind(t: Tracer, frame: Frame, name: str, value: Sym = None) -> None:
    """A variable lets go of what it held, and takes `value`."""
    frame.held[name] = [x for x in frame.held.get(name, ()) if not _release(t, x)]
    for item in () if frame.trusted else reachable([value], {}):
        is_object = type(item) is Value and type(item.type) is Object
        if is_object and class_of(item) not in _PLAIN and item.guard is not t.entry:
            _hold(frame, name, item)


def lend(t: Tracer, array: Value) -> None:
    """Python is taking the address of an array."""
    for frame in t.frames:
        for name, local in frame.locals.items():
            if is_array(local) and root_of(local) is root_of(array):
                _hold(frame, name, root_of(local))


def leave(t: Tracer, frame: Frame) -> None:
    """An inlined call has returned."""
    for name in frame.held:
        rebind(t, frame, name)


def _hold(frame: Frame, name: str, value: Value) -> None:
    if value.node is not None and value not in frame.held.setdefault(name, []):
        frame.held[name].append(value)
        value.node.attrs["holders"] = value.node.attrs.get("holders", 0) + 1


def _release(t: Tracer, value: Value) -> bool:
    """Use it one last time, unless it belongs to another region. It then lasts as the call does."""
    if not any(value.node is x or (x.op is Op.GUARD and value.node in x.body) for x in t.body):
        return False
    use = t.emit(Op.PYTHON, [value], forms.COPY, effect=False)
    use.snapshot = None
    use.define(Object())
    value.node.attrs["holders"] -= 1
    return True
