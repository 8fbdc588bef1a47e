"""Keeping an update of a number, such as `self.calls += 1`, as atomic as CPython has it.

    r = np.exp(u).sum()                 calls = self.calls      # in the entry guard
    self.calls += 1             ->      r = kernel1(u)
                                        require self.calls == calls
                                        self.calls = calls + 1

CPython lets no thread or signal handler in between such a read and its store. A trace reads early,
and others run during its kernels. So it looks again just before the store, and exits on a change.
The next trace then makes that read where the program does.
"""

from __future__ import annotations

from typing import Any

from tracejit.frontend.guards import adopting, outside
from tracejit.frontend.model.snapshots import new_guard
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import Places
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Value, is_scalar, key_of, type_of
from tracejit.ops.facts import require


def before_store(t: Tracer, places: Places, load: Operation, base: Sym, *keys: Any) -> None:
    """If the call has read a number from this place, guard that the place still holds it."""
    is_new = type(base) is Value and base.born > 0
    if is_new or t.snapshot is None or t.gradient_depth or not t.has_plain_function:
        return
    key = outside.identity(load, base, *keys)
    if key not in t.read_sites or not is_scalar(number := _known(t, places, key, base)):
        return
    guard = new_guard(t)
    guard.site, guard.stays = t.read_sites[key], True
    guard.why = "a signal handler or another thread changed a number that the call updates"
    test, operands = py.EQUAL.of(load, py.COPY), [base, *keys, number]
    if type_of(number).dtype.kind in "fc":  # NaN equals nothing.
        test, operands = Basic.OR.of(test, py.NOT.of(py.EQUAL)), [*operands, number, number]
    require(guard, py.COPY, adopting.step(guard, test, *operands))


def _known(t: Tracer, places: Places, key: Any, base: Sym) -> Sym:
    """What a read would give without looking again, or None."""
    versions = [t.version(place) for place in places]
    if all(key in version.written for version in versions):
        return versions[0].written[key]
    if getattr(base, "guard", True) is None or any(x.guard is None for x in versions):
        return None
    return outside.guard_for(t, base, *places).cache.get(key)


def keep_read_in_place(t: Tracer, container: Value, key: Sym) -> None:
    """Before a store under a key that varies: the item's read must not move ahead of a kernel."""
    for node in reversed(t.body):
        if node.effect:
            return
        is_read = node.op is Op.PYTHON and node.fn is py.GET_ITEM and node.inputs[0] is container
        if is_read and key_of(node.inputs[1]) == key_of(key):
            node.stays = True
