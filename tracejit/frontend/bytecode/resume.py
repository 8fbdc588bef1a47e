"""Hand a frame back to CPython, at any point and with any state.

CPython trusts its own bytecode: a stack of the wrong depth, a stray NULL, a non-iterator
under a loop or a non-cell under a cell's name crashes the process. So the state is checked
here first, and a mistake in it is an exception.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any, Final

from tracejit import hidden_frames
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import Instruction, Opcode, next_indices, stack_effect


class _Null(enum.Enum):
    NULL = enum.auto()

    def __repr__(self) -> str:
        return "NULL"


#: Stands for an empty slot of the value stack.
NULL: Final = _Null.NULL

#: The parameter through which a comprehension gets its iterator, where it is a function.
_ITERATOR_PARAMETER = ".0"


class _Slot(enum.Enum):
    """What CPython assumes of a slot of the stack."""

    VALUE = enum.auto()
    VALUE_OR_NULL = enum.auto()
    ITERATOR = enum.auto()


@dataclass(frozen=True, slots=True)
class _Entry:
    """The code that resumes at one point, and what it assumes of the state that it is given."""

    code: CodeType
    cells: tuple[tuple[int, str], ...]
    iterators: tuple[int, ...]


@dataclass(eq=False)
class Position:
    """The state of a frame between two instructions, as `resume` takes it."""

    index: int
    locals: dict[str, object]
    stack: list[object]


@hidden_frames.calls_unseen("function")
def resume(
    code: CodeType,
    globals: dict[str, Any],
    index: int,
    local_values: dict[str, object],
    stack: list[object],
    pending: Callable[[], object] | None = None,
    *,
    prelude: Iterable[object] = (None,),
    hook: Any = None,
) -> object:
    """Run the rest of a frame in CPython, and return its result.

    `local_values` holds the bound locals, with real cells for cell and free variables; a
    cell that is left out starts empty. `stack` may hold `NULL`. Both are emptied.

    Without `pending`, instruction `index` is resumable and runs next. With it, that
    instruction is in progress and its operands are already popped. The frame calls
    `pending()` at the instruction's place in the source and under its handler, takes the
    result for the instruction's own if it has one, and carries on. In particular:

    - for a conditional jump, `pending` returns the condition;
    - for UNPACK, it returns the items to unpack;
    - for FOR_ITER, the iterator stays on the stack, and `pending` returns the next item or
      raises StopIteration.

    Without `pending`, the frame first draws the one item of `prelude`, which may raise.
    With a `hook`, it may stop at the header of a loop: see `loop_hooks.py`.
    """
    entry = prepare(code, index, local_values, stack, pending is not None, hook and hook.ignored)
    state = [*local_values.values(), prelude if pending is None else pending, *reversed(stack)]
    local_values.clear()  # From here on, only the frame keeps them alive.
    stack.clear()
    for place, name in entry.cells:
        if type(state[place]) is not CellType:
            raise TypeError(f"cannot resume {code.co_qualname}: {name!r} must be a cell")
    for place in entry.iterators:
        if not hasattr(type(state[place]), "__next__"):
            kind = type(state[place]).__name__
            raise TypeError(f"cannot resume {code.co_qualname}: got {kind} for an iterator")
    if hook is not None:
        state.insert(0, hook)
    closure = (*[CellType() for _ in code.co_freevars], CellType(state))
    function = FunctionType(entry.code, globals, None, None, closure)
    del state
    return function(None) if code.co_argcount else function()


def prepare(
    code: CodeType,
    index: int,
    names: Iterable[str],
    stack: list[object],
    pending: bool,
    unhooked: frozenset[int] | None,
) -> _Entry:
    """Make the code that `resume` needs. The first time, that takes milliseconds.

    With a hook, `unhooked` holds the headers at which it is not to be consulted.
    """
    key = (index, tuple(names), tuple([each is NULL for each in stack]), pending, unhooked)
    entries = _entries(code)
    if key not in entries:
        entries[key] = _build(code, *key)
    return entries[key]


def can_continue(code: CodeType, index: int) -> bool:
    """Say whether `resume` accepts `pending` at instruction `index`."""
    return bytecode.can_finish(code, index)


@bytecode.per_code
def _entries(code: CodeType) -> dict[tuple[Any, ...], _Entry]:
    return {}


def _build(
    code: CodeType,
    index: int,
    names: tuple[str, ...],
    nulls: tuple[bool, ...],
    pending: bool,
    unhooked: frozenset[int] | None,
) -> _Entry:
    decoded = bytecode.listing(code)
    instruction = decoded.instructions[index]
    problem = f"cannot resume {code.co_qualname} at instruction {index}"
    if not (can_continue(code, index) if pending else instruction.resumable):
        raise ValueError(f"{problem}: CPython cannot take over there")
    if unknown := set(names).difference(decoded.slots):
        raise ValueError(f"{problem}: it has no local {min(unknown)!r}")

    shape = _stack_shapes(code).get(index)
    if shape is None:
        shape = (_Slot.VALUE_OR_NULL,) * len(nulls)
    elif pending:
        shape = shape[: len(shape) - stack_effect(instruction)[0]]
    if len(shape) != len(nulls):
        raise ValueError(f"{problem}: the stack has {len(nulls)} slots, not {len(shape)}")
    if any(
        null and slot is not _Slot.VALUE_OR_NULL for null, slot in zip(nulls, shape, strict=True)
    ):
        raise ValueError(f"{problem}: the stack has NULL in place of a value")

    # A comprehension may borrow a cell's slot for a plain variable of the same name.
    borrowed = {each.arg for each in decoded.instructions if each.opcode is Opcode.SAVE_LOCAL}
    cells = decoded.cells - borrowed
    iterators = [place for place, name in enumerate(names) if name == _ITERATOR_PARAMETER]
    iterators += [-1 - place for place, slot in enumerate(shape) if slot is _Slot.ITERATOR]
    hooked = None if unhooked is None else _hookable(code, unhooked)
    resumed = bytecode.build_entry(code, index, names, nulls, pending, hooked)
    return _Entry(
        hidden_frames.hide_calls(resumed) if hidden_frames.is_ours(code.co_filename) else resumed,
        tuple((place, name) for place, name in enumerate(names) if name in cells),
        tuple(iterators),
    )


def _hookable(code: CodeType, unhooked: frozenset[int]) -> dict[int, int]:
    """The headers at which a frame can give up its state, each with the depth of its stack."""
    if hidden_frames.is_ours(code.co_filename):  # The hook could not find a frame that is hidden.
        return {}
    decoded, shapes = bytecode.listing(code), _stack_shapes(code)
    # Where a comprehension has a cell, or hides one, a variable's name does not tell what it holds.
    if any(name.endswith(".inner") for name in decoded.slots) or any(
        at.opcode is Opcode.MAKE_CELL
        or (at.opcode is Opcode.SAVE_LOCAL and at.arg in decoded.cells)
        for at in decoded.instructions[decoded.body :]
    ):
        return {}
    headers = (block.start for block in cfg.analyse(code).blocks if block.is_loop_header)
    headers = (index for index in headers if index not in unhooked)
    return {
        index: len(shapes[index])
        for index in headers
        if index in shapes and (bytecode.CAN_PASS_NULL or _Slot.VALUE_OR_NULL not in shapes[index])
    }


@bytecode.per_code
def _stack_shapes(code: CodeType) -> dict[int, tuple[_Slot, ...]]:
    """Find the stack before each instruction that can be reached through supported ones."""
    instructions = bytecode.decode(code)
    shapes: dict[int, tuple[_Slot, ...]] = {0: ()}
    work = [0]
    while work:
        index = work.pop()
        instruction, before = instructions[index], shapes[index]
        if instruction.opcode is Opcode.UNSUPPORTED:
            continue
        if instruction.opcode is Opcode.FOR_ITER:
            # The loop that stands in for `any(generator)` does not call `iter` first.
            before = shapes[index] = (*before[:-1], _Slot.ITERATOR)
        after = _shape_after(instruction, before)
        for target in next_indices(instruction, index):
            if target not in shapes:
                exhausted = instruction.opcode is Opcode.FOR_ITER and target == instruction.arg
                shapes[target] = before[:-1] if exhausted else after
                work.append(target)
    return shapes


def _shape_after(instruction: Instruction, before: tuple[_Slot, ...]) -> tuple[_Slot, ...]:
    opcode, arg = instruction.opcode, instruction.arg
    if opcode is Opcode.SWAP:
        slots = list(before)
        slots[-1], slots[-arg] = slots[-arg], slots[-1]
        return tuple(slots)
    if opcode in (Opcode.NULL, Opcode.SAVE_LOCAL):
        pushed = _Slot.VALUE_OR_NULL
    elif (opcode is Opcode.APPLY and arg[0] is iter) or (
        opcode is Opcode.LOAD_LOCAL and arg == _ITERATOR_PARAMETER
    ):
        pushed = _Slot.ITERATOR
    else:
        pushed = _Slot.VALUE
    pops, pushes = stack_effect(instruction)
    return before[: len(before) - pops] + (pushed,) * pushes
