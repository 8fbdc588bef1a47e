"""Joining strings, in place where CPython would do so."""

from __future__ import annotations

import operator

from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.objects.core import boxing
from tracejit.objects.core.narrowing import class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model.kinds import STR
from tracejit.objects.model.values import NONE, Outcome, Ref, Value
from tracejit.objects.native import access
from tracejit.objects.operations.registry import intrinsic


def _take_from_variable(p: Path, text: Ref, other: Ref) -> bool:
    """In `text += other`, take the path's only reference to the old string, if it has one."""
    state, frame = p.state, p.frame
    following = frame.flow.instructions[frame.index + 1]
    is_stored = frame.instruction.opcode is Opcode.APPLY and following.opcode is Opcode.STORE_LOCAL
    if not is_stored or frame.instruction.protected or text.name not in state.owned:
        return False
    if following.arg not in frame.locals:
        return False
    kept = frame.locals[following.arg], frame.stack[-2]
    frame.locals[following.arg] = frame.stack[-2] = NONE
    if text.name in (refs := state.refs(other)):
        frame.locals[following.arg], frame.stack[-2] = kept
        return False
    p.secure_leaves(refs.values())
    del state.owned[text.name]
    return True


@intrinsic(operator.add, operator.iadd)
def _concatenate(p: Path, left: Value, right: Value) -> Outcome:
    """Growing a string by copies would take a loop quadratic time."""
    if class_of(p, left) is not str or class_of(p, right) is not str:
        return None
    fn, text, other = p.fn, boxing.real(p, left), boxing.real(p, right)
    p.tick(8)
    if _take_from_variable(p, text, other):
        fn.store(text.reg, fn.buffer(0))
        fn.call("PyUnicode_Append", "void", fn.buffer(0), other.reg)
        made = fn.load(fn.buffer(0), "ptr")
        p.effect()
    else:
        made = fn.call("PyUnicode_Concat", "ptr", text.reg, other.reg)
    p.raised_if(access.is_null(made))
    return p.made(made, STR)
