"""Checking arrays again after Python has run code of which nothing is known.

That code may reshape, resize, retype or lock any array that it can reach, whether or not it was
given it. Kernels rest on the types in the trace, so each such array that is still in use is tested
before the next instruction. If one has changed, CPython finishes the call.
"""

from __future__ import annotations

from collections.abc import Iterable

from tracejit.frontend.guards import outside
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.state import Tracer, Version
from tracejit.frontend.model.symbolic import Sym, reachable
from tracejit.frontend.model.wrapped import layout_test
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, atoms
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Access, Object, Operand, Value, is_array
from tracejit.numpy_internals import C_CONTIGUOUS, CONTIGUITY, WRITEABLE
from tracejit.ops.facts import require
from tracejit.reasons import Reason, Unsupported

#: A key in `t.versions` while a check is due, so that merging paths carries it along.
_DUE = "a check of the arrays"


def after_unknown_code(t: Tracer) -> None:
    """Note that anything may have changed: all that was read from outside, and any array."""
    outside.invalidate(t, ANYTHING)
    t.versions[_DUE] = Version()


def escapes(t: Tracer, values: Iterable[Sym]) -> None:
    """Note that Python may keep these values, and so reach arrays that the call has made.

    That is remembered for the whole trace, since a loop's body is traced again after it has
    called unknown code, and that call comes after this point in the next iteration.
    """
    if not t.profile.escapes and any(map(is_array, reachable(values, t.heap))):
        t.profile.escapes.add(t.site)


def check_if_due(t: Tracer) -> None:
    """Between instructions, test the arrays if there is a snapshot to exit to."""
    if _DUE not in t.versions:
        return
    if t.snapshot is None:
        if not t.frame.resumable and _exposed(t, t.roots([t.frame])):
            raise Unsupported(Reason.NO_SNAPSHOT, "this expression")
        return
    del t.versions[_DUE]
    arrays = _exposed(t, t.roots(t.frames))
    if not arrays:
        return
    shapes = [_readable_shape(t, t.canonical(array).type.shape) for array in arrays]
    guard = snapshots.new_guard(t)
    guard.why = "a call changed an array's shape, dtype or flags"
    for array, shape in zip(arrays, shapes, strict=True):
        _test(guard, array, shape)


def _exposed(t: Tracer, roots: list[Sym]) -> list[Value]:
    """The arrays that Python could reach, among these values and under their views."""
    arrays = list(filter(is_array, reachable(roots, t.heap)))
    bases = list(map(root_of, arrays))
    found = [*arrays, *bases] if t.profile.escapes else [x for x in bases if x.born == 0]
    return sorted(set(found), key=lambda array: array.serial)


def _readable_shape(t: Tracer, shape: tuple[Index, ...]) -> tuple[Index, ...] | Value:
    """A shape that a guard can test. One with a size from a kernel is first built as a tuple."""
    if all(atom.node.op is Op.PYTHON for size in shape for atom in atoms(size)):
        return shape
    node = t.emit(Op.PYTHON, shape, py.TUPLE, effect=False, removable=True)
    node.snapshot = None
    return node.define(Object(tuple))


def _test(guard: Node, array: Value, shape: tuple[Operand, ...] | Value) -> None:
    def expect(test: Operation, *operands: object) -> None:
        if array.node.op.is_jump_target:  # It is None while its variable is unbound, or None.
            require(guard, Basic.OR.of(py.IS, test), array, None, array, *operands)
        else:
            require(guard, test, array, *operands)

    kind = array.type
    per_axis = py.TUPLE.of_next(kind.ndim)
    flags = WRITEABLE if kind.access != Access.READ_ONLY else 0
    if kind.is_dense():
        flags |= C_CONTIGUOUS
    elif kind.is_dense(range(kind.ndim)[::-1]):
        flags |= CONTIGUITY & ~C_CONTIGUOUS
    elif array.node.op is Op.PYTHON:
        expect(py.EQUAL.of(py.GetAttr("strides"), per_axis), *kind.byte_strides)
    expect(layout_test(kind.dtype), kind.dtype, kind.ndim, flags, flags)
    if isinstance(shape, Value):
        expect(py.EQUAL.of(py.SHAPE), shape)
    elif kind.ndim == 1:
        expect(py.HAS_LENGTH, *shape)
    elif kind.ndim:
        expect(py.EQUAL.of(py.SHAPE, per_axis), *shape)
