"""Hand a frame back to CPython, at any point and with any state.

CPython trusts its own bytecode: a stack of the wrong depth, a stray NULL, a non-iterator
under a loop or a non-cell under a cell's name crashes the process. So the state is checked
here first, and a mistake in it is an exception.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any

from tracejit import hidden_frames
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode.hooks import Hooks
from tracejit.frontend.bytecode.instructions import NULL as NULL
from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.frontend.bytecode.stack import ITERATOR_PARAMETER, Slot, shapes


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
    hooks: Hooks | None = None,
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
    With `hooks`, it may return a `Stop` at the header of a loop: see `hooked.py`.
    """
    entry = prepare(code, index, local_values, stack, pending is not None, hooks)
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
    closure = (*[CellType() for _ in code.co_freevars], CellType(state))
    function = FunctionType(entry.code, globals, None, None, closure)
    del state
    return function(None) if code.co_argcount else function()


def generator(
    code: CodeType,
    globals: dict[str, Any],
    index: int,
    names: list[str],
    nulls: list[bool],
    pending: bool,
) -> tuple[Any, list[object]]:
    """A generator that, when it is first advanced, goes on from instruction `index`.

    Before then, the list has to be filled: with the values of `names`, the pending call or the
    prelude, and the stack from the top down. `nulls` says which slots of the stack are empty.
    """
    key, entries = (index, tuple(names), tuple(nulls), pending), _entries(code)
    if key not in entries:
        entries[key] = _Entry(bytecode.build_entry(code, *key), (), ())
    state: list[object] = []
    closure = (*[CellType() for _ in code.co_freevars], CellType(state))
    function = FunctionType(entries[key].code, globals, None, None, closure)
    return function(None) if code.co_argcount else function(), state


def prepare(
    code: CodeType,
    index: int,
    names: Iterable[str],
    stack: list[object],
    pending: bool,
    hooks: Hooks | None = None,
) -> _Entry:
    """Make the code that `resume` needs. The first time, that takes milliseconds."""
    key = (index, tuple(names), tuple([each is NULL for each in stack]), pending)
    entries = _entries(code) if hooks is None else hooks.entries
    if key not in entries:
        entries[key] = _build(code, *key, hooks)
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
    hooks: Hooks | None,
) -> _Entry:
    decoded = bytecode.listing(code)
    instruction = decoded.instructions[index]
    problem = f"cannot resume {code.co_qualname} at instruction {index}"
    if not (can_continue(code, index) if pending else instruction.resumable):
        raise ValueError(f"{problem}: CPython cannot take over there")
    if unknown := set(names).difference(decoded.slots):
        raise ValueError(f"{problem}: it has no local {min(unknown)!r}")

    shape = shapes(code).get(index)
    if shape is None:
        shape = (Slot.VALUE_OR_NULL,) * len(nulls)
    elif pending:
        shape = shape[: len(shape) - stack_effect(instruction)[0]]
    if len(shape) != len(nulls):
        raise ValueError(f"{problem}: the stack has {len(nulls)} slots, not {len(shape)}")
    if any(null and not slot.may_be_null for null, slot in zip(nulls, shape, strict=True)):
        raise ValueError(f"{problem}: the stack has NULL in place of a value")

    # A comprehension may borrow a cell's slot for a plain variable of the same name.
    borrowed = {each.arg for each in decoded.instructions if each.opcode is Opcode.SAVE_LOCAL}
    cells = decoded.cells - borrowed
    iterators = [place for place, name in enumerate(names) if name == ITERATOR_PARAMETER]
    iterators += [-1 - place for place, slot in enumerate(shape) if slot is Slot.ITERATOR]
    resumed = bytecode.build_entry(code, index, names, nulls, pending, hooks)
    return _Entry(
        hidden_frames.hide_calls(resumed) if hidden_frames.is_ours(code.co_filename) else resumed,
        tuple((place, name) for place, name in enumerate(names) if name in cells),
        tuple(iterators),
    )
