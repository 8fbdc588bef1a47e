"""Operations that CPython does, called from compiled code.

There are three ways to call, from the cheapest:

- *quietly*, where no Python code can run and no container's item is freed;
- *directly*, for a builtin on builtin objects. An item's `__eq__` or finaliser may still run;
- through *stubs*, which stand for the user's frames, so that a warning or a log has its right line.
"""

from __future__ import annotations

import collections
import itertools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import hidden_frames
from tracejit.backend.builder import Reg
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.translate import PREPARE_CALL
from tracejit.frontend.effects import stubs
from tracejit.ir.originals import np
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.exits import AN_EXCEPTION
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import NONE, Const, Ref, Value
from tracejit.objects.native import access
from tracejit.objects.native.access import Callback
from tracejit.objects.native.leaving import callback
from tracejit.objects.operations import examples, flows
from tracejit.reasons import Reason

#: What each way costs beyond CPython's own call, in nanoseconds. A stub's is for each frame.
_DIRECT, _STUB = 15, 60
#: How many results of one call a run looks at, where nothing predicts them.
_OBSERVATIONS = 4
_CONTAINERS = (
    list,
    tuple,
    dict,
    set,
    frozenset,
    collections.deque,
    collections.defaultdict,
    collections.OrderedDict,
)
_PLAIN = (*_CONTAINERS, *flows.VIEWS, range, slice, bytearray, collections.Counter, itertools.count)
_SILENT_MODULES = ("builtins", "_operator", "math", "cmath", "_heapq", "_bisect", "_functools")
_NOT_SILENT = (
    print,
    input,
    open,
    globals,
    locals,
    vars,
    eval,
    exec,
    compile,
    __import__,
    type,
    dir,
)


def describe(function: Any) -> str:
    name = getattr(function, "__qualname__", None) if kinds.is_named(function) else None
    return (
        f"{function.__qualname__ if type(function) is types.FunctionType else name or 'a call'}()"
    )


def _is_plain(kind: Kind | None) -> bool:
    if kind is None or kind in kinds.DTYPES:
        return False
    return kind in kinds.LEAVES or kind.cls in _PLAIN or kind.is_tuple or kind.is_one_object


def _is_silent(p: Path, function: Any, args: Sequence[Value]) -> bool:
    """Whether the call neither warns nor looks at its caller's frame."""
    if type(function) is types.MethodDescriptorType:
        return function.__objclass__ in (*_CONTAINERS, str, bytes, int, float)
    if any(function is x for x in _NOT_SILENT) or function is operator.invert:
        return False
    is_builtin = (
        type(function) is types.BuiltinFunctionType and function.__module__ in _SILENT_MODULES
    )
    is_class = type(function) is type and (function in _PLAIN or function in (int, float, str))
    return (is_builtin or is_class) and all(_is_plain(narrowing.kind_of(p, x)) for x in args)


def _stub(p: Path, count: int, has_keywords: bool) -> tuple[Callable[..., Any], int]:
    inner: Any = None
    frames = [x for x in p.state.frames if not x.is_ours]
    for frame in reversed(frames):
        place = frame.code, frame.globals, frame.instruction.line, frame.instruction.columns
        inner = stubs.call_stub(*place, stubs.Shape(None, count, has_keywords), inner)
        hidden_frames.starts_uninterrupted(inner)
    return inner, len(frames)


def result_of(p: Path, reg: Reg, shape: Shape | None, why: str = AN_EXCEPTION) -> Value:
    """Take a new reference from CPython, or exit with its exception. With no shape, it is None."""
    p.effect()
    p.raised_if(access.is_null(reg), why)
    if shape is None:
        access.lend(reg)
        return NONE
    p.has_given(ref := p.own(Ref(reg, shape)))
    return narrowing.narrowed(p, ref)


def status_of(p: Path, status: Reg) -> Value:
    """The same for a function that gives a negative number for an error."""
    p.effect()
    p.raised_if(p.fn.icmp("slt", status, 0))
    return NONE


def added(p: Path, status: Reg, *items: Ref) -> Value:
    """After CPython has put these in a container, the path can borrow them from there."""
    status_of(p, status)
    for item in items:
        if p.state.owned.pop(item.name, None):
            access.lend(item.reg)
    return NONE


def quietly(p: Path, function: Any, args: Sequence[Value], shape: Shape | None) -> Value:
    fn, regs = p.fn, [boxing.real(p, x).reg for x in args]
    operands = p.constant(function), boxing.vector(p, regs), p.word(len(regs)), access.null(fn)
    p.tick(8)
    return result_of(p, fn.call("py_call", "ptr", *operands), shape)


def observe(p: Path, reg: Reg, shape: Shape) -> None:
    """Have a run sample the first few objects here. Everything is owned already."""
    fn, pending = p.fn, p.constant([shape] * _OBSERVATIONS)
    is_wanted = fn.icmp("ne", access.length_of(pending), 0) & ~access.is_null(reg)
    with fn.when(is_wanted, rare=True):
        operands = boxing.vector(p, [pending, reg]), p.word(2), access.null(fn)
        done = fn.call(
            "PyObject_Vectorcall", "ptr", callback(fn.context, Callback.OBSERVE), *operands
        )
        with fn.when(access.is_null(done)):  # A signal's handler has raised.
            fn.call("Py_DecRef", "void", reg)
        p.raised_if(access.is_null(done))
        access.lend(done)


def leave_to_python(p: Path, function: Any, refs: Sequence[Ref], cost: int) -> None:
    """Record why this instruction is not native."""
    found = [x.kind for x in refs]
    step = p.step
    step.cost, step.detail = cost, describe(function)
    if any(x is not None and x.cls is np.ndarray for x in found):
        step.reason = Reason.ARRAYS_AMONG_OBJECTS
    else:
        step.reason = Reason.UNKNOWN_TYPE if None in found else Reason.LIBRARY_CALL


def _enters_block(p: Path, callee: Value) -> bool:
    """Whether this is a `with` statement's call of an `__enter__` in C, such as a lock's.

    No Python code may run from there until the block, or a signal would leave the lock held.
    """
    load = p.frame.flow.instructions[max(p.frame.index - len(PREPARE_CALL) - 1, 0)]
    is_with = load.opcode is Opcode.LOAD_SPECIAL and load.arg == "__enter__"
    in_c = types.MethodDescriptorType, types.BuiltinMethodType
    return is_with and narrowing.class_of(p, callee) in in_c


def call(p: Path, callee: Value, args: Sequence[Value], keywords: tuple[str, ...] = ()) -> Value:
    """Have CPython make a call."""
    fn, function = p.fn, callee.value if type(callee) is Const else None
    is_entering = _enters_block(p, callee)
    shape, is_direct = p.shape("result"), is_entering or _is_silent(p, function, args)
    examples.predict(p, tried := p.knowledge.new_shape(), function, args, keywords)
    refs = [boxing.real(p, x) for x in args]
    if not (is_known := flows.follow(p, shape, function, refs[: len(refs) - len(keywords)])):
        shape.unify(tried)
    for ref in refs if not is_known else ():
        p.knowledge.watch(ref.kind or kinds.NONE)
    target, cost = boxing.real(p, callee), _DIRECT
    leading = []
    if not is_direct:
        p.note_python_code()
        stub, frames = _stub(p, 1 + len(args) - len(keywords), bool(keywords))
        leading, target, cost = [target], Ref(p.constant(stub), shape), _STUB * frames
    leave_to_python(p, function, refs, cost)
    # Work on strings alone runs no Python code. That on ints may, as it looks for signals.
    is_harmless = is_direct and bool(shape.predicted()) and all(x.kind is kinds.STR for x in refs)
    if not is_harmless:
        p.before_other_code(*leading, *refs)
    names = p.constant(keywords) if keywords else access.null(fn)
    regs = [x.reg for x in (*leading, *refs)]
    operands = target.reg, boxing.vector(p, regs), p.word(len(regs) - len(keywords)), names
    made = fn.call("py_call" if is_harmless else "PyObject_Vectorcall", "ptr", *operands)
    if not (is_harmless or is_entering) and not shape.predicted() and p.uses_result:
        observe(p, made, shape)
    if is_harmless:
        p.tick()
    return result_of(p, made, shape)
