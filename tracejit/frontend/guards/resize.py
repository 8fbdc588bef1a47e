"""Leaving to Python a call that may use `ndarray.resize` with its reference check.

That method refuses an array that has another name. Compiled code drops some references and adds
others, so the whole call falls back before any of it has run. The decision is made where the
method is looked up, since it may be stored and called out of the tracer's sight.
"""

from __future__ import annotations

import types
from typing import Any

from tracejit.frontend.bytecode.instructions import JUMPS, Instruction, Opcode, stack_effect
from tracejit.frontend.model.state import Frame
from tracejit.ir.originals import np
from tracejit.ops.recorder import LimitReached
from tracejit.reasons import Reason


def check_lookup(frame: Frame, cls: type | None) -> None:
    """Fall back if `frame` may be looking up an array's `resize`. `cls` is None if unknown."""
    if cls is not None and not issubclass(cls, np.ndarray):
        return
    if following := _from_its_call(frame):
        before, call, after = following
        is_off = call.arg[1][-1:] == ("refcheck",) and before.opcode is Opcode.CONST
        if is_off and not before.arg:
            return
        # An array's `resize` gives None, so a result that is used is another class's.
        if cls is None and after.opcode not in (Opcode.POP, Opcode.RETURN):
            return
    raise LimitReached(Reason.COUNTS_REFERENCES)


def check_value(found: Any) -> None:
    """Fall back if a value that is read from outside is the method itself."""
    is_method = type(found) is types.BuiltinMethodType and isinstance(found.__self__, np.ndarray)
    if found is np.ndarray.resize or (is_method and found.__name__ == "resize"):
        raise LimitReached(Reason.COUNTS_REFERENCES)


def _from_its_call(frame: Frame) -> tuple[Instruction, ...]:
    """The CALL of the attribute that is being loaded, and the instruction on either side of it."""
    instructions = [x for x in frame.flow.instructions[frame.index :] if x.opcode is not Opcode.NOP]
    depth = 1  # The slots from the attribute's to the top of the stack.
    for k, at in enumerate(instructions[1:] if instructions[0].arg == "resize" else (), 1):
        if at.opcode in (*JUMPS, Opcode.UNSUPPORTED):
            break
        pops, pushes = stack_effect(at)
        if pops >= depth:
            is_callee = at.opcode is Opcode.CALL and depth > at.arg[0]
            return tuple(instructions[k - 1 : k + 2]) if is_callee else ()
        depth += pushes - pops
    return ()
