"""Raising an exception and catching it in an `except` of an inlined frame, with no exit.

The exception stays virtual, and the thread is never told that it is being handled. So this holds
only while nothing could look: a handler that uses its exception, or calls Python code, makes the
`raise` exit as usual. An exit from inside a handler sets up what CPython would have by then.

Like those of `match`, a handler's instructions have no translation, and change the stack here.
"""

from __future__ import annotations

from typing import Any

from tracejit.frontend import bytecode
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.classes import ABSENT
from tracejit.objects.composites import protocols
from tracejit.objects.core import boxing, links
from tracejit.objects.core.exits import AN_EXCEPTION
from tracejit.objects.core.narrowing import class_of, resolve
from tracejit.objects.core.path import Path
from tracejit.objects.model.kinds import BOOL
from tracejit.objects.model.values import Call, Const, Form, Num, Thing, Value, Virtual
from tracejit.objects.operations import sequences

#: These only keep their arguments.
_PLAIN = (
    *(BaseException, Exception, ArithmeticError, AssertionError, IndexError, KeyError, LookupError),
    *(OverflowError, RuntimeError, StopIteration, TypeError, ValueError, ZeroDivisionError),
)


def _is_plain(p: Path, cls: Any) -> bool:
    """Whether it is a class of exceptions that can be made late, or never."""
    if type(cls) is not type or not issubclass(cls, BaseException):
        return False
    new, initialise = p.in_class(cls, "__new__"), p.in_class(cls, "__init__")
    is_inherited = any(new is x.__new__ and initialise is x.__init__ for x in _PLAIN)
    return is_inherited and p.in_class(cls, "__del__") is ABSENT


def new_exception(p: Path, cls: type, call: Call) -> Value | None:
    """One that is about to be raised."""
    is_raised = p.frame.flow.instructions[p.frame.index + 1].opcode is Opcode.RAISE
    if not is_raised or call.keywords or not _is_plain(p, cls):
        return None
    return p.virtual(Form.CALL, (cls,), dict(enumerate(call.args)))


def _class_of_error(p: Path, error: Value) -> Any:
    return error.value if type(error) is Const else class_of(p, error)


def _is_stepping(p: Path) -> bool:
    """Whether the frame is a `__next__` that a loop has called."""
    *callers, frame = p.state.frames
    is_drawn = bool(callers) and callers[-1].instruction.opcode is Opcode.FOR_ITER
    is_guarded = bytecode.listing(frame.code).origins[frame.index][-1].handler is not None
    return is_drawn and not (is_guarded or frame.is_ours or frame.is_generator)


def goes_on(p: Path) -> bool:
    """Whether to compile code from which every path ends in `raise`."""
    return _is_stepping(p) or p.is_catching or (p.frame.is_ours and p.catcher() is not None)


def ends_loop(p: Path, error: Value) -> bool:
    return _is_stepping(p) and _class_of_error(p, resolve(p, error)) is StopIteration


def throw(p: Path, error: Value) -> int:
    """Unwind to the frame that catches it, and give the index of the handler there."""
    if p.frame.code is not protocols.throw.__code__:  # That one has what CPython has raised.
        cls = _class_of_error(p, error := resolve(p, error))
        # One that was made earlier may be looked at later, and so has to get its traceback.
        is_new = p.frame.flow.instructions[p.frame.index - 1].opcode is Opcode.CALL
        if type(error) is Const:
            is_unseen = _is_plain(p, cls)
        else:
            is_unseen = is_new and issubclass(cls or object, BaseException)
        if not is_unseen:
            raise p.exit(AN_EXCEPTION)
    if (depth := p.catcher()) is None or p.site in p.unit.opaque:
        raise p.exit(AN_EXCEPTION)
    frames = p.state.frames
    places = [(x.code, x.globals, x.instruction) for x in frames[depth:] if not x.is_ours]
    caught = p.virtual(
        Form.CAUGHT, (p.unit.tracebacks.setdefault(p.site, places),), {"error": error}
    )
    del frames[depth + 1 :]
    frame = p.frame
    handler = bytecode.listing(frame.code).origins[frame.index][-1].handler
    assert handler is not None and frame.instruction.handler is not None
    frame.stack[handler.depth :] = [caught]
    return frame.instruction.handler


def _enter_handler(p: Path) -> None:
    stack = p.frame.stack
    if (caught := p.state.thing(stack[-1], Form.CAUGHT)) is None:
        raise p.exit(AN_EXCEPTION)
    p.state.heap[saved := Virtual()] = Thing(Form.HANDLING, (), {"caught": stack[-1]}, caught.site)
    stack.insert(-1, saved)


def _test_class(p: Path) -> None:
    stack = p.frame.stack
    caught, wanted = p.state.thing(stack[-2], Form.CAUGHT), resolve(p, stack[-1])
    found = [resolve(p, x) for x in sequences.known_items(p, wanted) or [wanted]]
    bases = [x.value for x in found if type(x) is Const and issubclass(type(x.value), type)]
    are_valid = len(bases) == len(found) and all(issubclass(x, BaseException) for x in bases)
    if caught is None or not are_valid:
        raise p.exit(AN_EXCEPTION)
    if (cls := _class_of_error(p, error := caught.fields["error"])) is not None:
        stack[-1] = Const(
            any(x is base for x in p.assume_of_class(links.bases_of, cls) for base in bases)
        )
    else:
        regs = boxing.real(p, error).reg, p.constant(tuple(bases))
        matches = p.fn.call("PyErr_GivenExceptionMatches", "i32", *regs)
        stack[-1] = Num(BOOL, p.fn.icmp("ne", matches, 0))


HANDLERS = {
    "PUSH_EXC_INFO": _enter_handler,
    "CHECK_EXC_MATCH": _test_class,
    "POP_EXCEPT": lambda p: p.frame.stack.pop(),
}
