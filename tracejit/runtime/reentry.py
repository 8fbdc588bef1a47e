"""Going back to compiled code, at the header of a loop that CPython has taken over.

After a poll has exited, the frame runs in CPython with a `_Hook`, which counts loop headers. Once
a loop has shown itself to be hot, the frame stops at its header, and the loop alone is called as a
jitted function of the frame's locals. That returns where the frame is to go on, in CPython again.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from tracejit.frontend import decode, flow, loop_entry, resume
from tracejit.frontend.instructions import Opcode
from tracejit.frontend.loop_entry import LoopEntry
from tracejit.frontend.resume import NULL, Position
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.originals import np
from tracejit.runtime import late_errors, wrapper
from tracejit.runtime.options import Options

#: A loop is entered after this many turns on scalars. So many elements count as one turn more.
_HOT_TURNS, _ELEMENTS_PER_TURN = 2000, 500
_RANGE_ITERATOR, _SEQUENCE_ITERATOR = type(iter(range(0))), type(iter(np.empty(0)))


@dataclasses.dataclass(eq=False)
class _Hot(Position):
    """The header of a loop that is worth entering."""

    has_long_turns: bool = False


class _Hook:
    """What a frame consults at each loop header. See `decode.loop_hooks`."""

    def __init__(self, code: CodeType, turns: int, ended: int | None = None) -> None:
        """`ended` is the header of a loop that has just run compiled."""
        self._code, self._turns = code, turns
        self._taken: list[object] = []
        blocks = flow.analyse(code).blocks
        inner = next((block for block in blocks if block.start == ended), None)
        #: The loops around that one are hot already.
        self._hot = {block.start for block in blocks if block is not inner and inner in block.loop}

    def is_due(self, header: int) -> bool:
        self._turns -= 1
        return self._turns < 0 or header in self._hot

    def __call__(self, slot: object = NULL) -> None:
        self._taken.append(slot)

    def leave(self, header: int) -> _Hot:
        decoded, taken = decode.listing(self._code), self._taken
        found = sys._getframe(1).f_locals
        variables = {name: found[name] for name in decoded.slots if name in found}
        variables |= {
            name: taken.pop() for name in reversed(decoded.slots) if name in decoded.cells
        }
        self._taken = []
        return _Hot(header, variables, taken[::-1])


def _hook_for(code: CodeType, variables: dict[str, Any], ended: int | None = None) -> _Hook:
    largest = max((x.size for x in variables.values() if type(x) is np.ndarray), default=0)
    return _Hook(code, max(_HOT_TURNS // (1 + largest // _ELEMENTS_PER_TURN), 2), ended)


class Loops:
    """The loops that the exits of one trace have come back to."""

    def __init__(self, options: Options, is_loop: bool) -> None:
        """With `is_loop`, the trace is itself of such a loop."""
        self._options = Options(fastmath=options.fastmath, threads=options.threads, cache=False)
        self._is_loop = is_loop
        self._jitted: dict[tuple[Any, ...], Any] = {}

    @calls_unseen("resume", "_enter")
    def run_frame(
        self,
        long_turns_at: int | None,
        depth: int,
        code: CodeType,
        globals: dict[str, Any],
        index: int,
        variables: dict[str, Any],
        *rest: Any,
        **more: Any,
    ) -> Any:
        """Like `resume.resume`. The frame at depth `long_turns_at` enters its loop at once."""
        hook = _Hook(code, 0) if depth == long_turns_at else _hook_for(code, variables)
        outcome = resume.resume(code, globals, index, variables, *rest, hook=hook, **more)
        if type(outcome) is _Hot:
            outcome.has_long_turns = depth == long_turns_at
        if self._is_loop and not depth:  # The call that entered the loop is waiting for this.
            return outcome
        held = []
        while type(outcome) is _Hot:
            live = flow.analyse(code).live(outcome.index)
            held += [outcome.locals.pop(name) for name in outcome.locals.keys() - live]
            outcome = self._enter(code, globals, outcome)
        return outcome

    @calls_unseen("outcome", "_go_on")
    def _enter(self, code: CodeType, globals: dict[str, Any], at: _Hot) -> Any:
        """Run a loop compiled, and then the frame as far as its end or the next hot loop."""
        try:
            is_counted = decode.decode(code)[at.index].opcode is Opcode.FOR_ITER
            recipe = _recipe(at.stack, len(at.stack) - 1) if is_counted else None
            entry = LoopEntry(code, globals, at.index, recipe is not None, at.has_long_turns)
            stack = at.stack if recipe is None else [*at.stack[:-1], recipe]
            loop = self._jitted_for(entry)
            loop.compile(*stack, **at.locals)
        except BaseException as error:  # It came from a signal, and the frame's handlers get it.
            return _go_on(code, globals, at, prelude=late_errors.at_once(error))
        outcome = loop(*stack, **at.locals)
        at.locals, at.stack, stack = {}, [], []
        return _go_on(code, globals, outcome, at.index) if type(outcome) is Position else outcome

    def _jitted_for(self, entry: LoopEntry) -> Any:
        key = entry.code, id(entry.globals), entry.header, entry.has_recipe, entry.has_long_turns
        if key not in self._jitted:
            self._jitted[key] = wrapper.wrap(_in_python(entry), self._options)
        return self._jitted[key]


@calls_unseen("resume")
def _go_on(
    code: CodeType, globals: dict[str, Any], at: Position, ended: int | None = None, **more: Any
) -> Any:
    try:
        hook = _hook_for(code, at.locals, ended)
        resume.prepare(code, at.index, at.locals, at.stack, pending=False, hook=True)
    except BaseException as error:  # It came from a signal, and the frame's handlers get it.
        hook, more = None, {"prelude": late_errors.at_once(error)}
    return resume.resume(code, globals, at.index, at.locals, at.stack, hook=hook, **more)


def _in_python(entry: LoopEntry) -> Callable[..., Any]:
    """The plain function that a loop's jitted one falls back on."""

    @calls_unseen("_go_on")
    def loop(*stack: Any, **variables: Any) -> Any:
        made = entry.stack(stack, lambda function, *args: function(*args))
        return _go_on(entry.code, entry.globals, Position(entry.header, variables, made))

    line = decode.decode(entry.code)[entry.header].line
    loop.__code__ = loop.__code__.replace(co_name=entry.code.co_name)
    loop.__qualname__ = f"{entry.code.co_qualname} (loop at line {line})"
    vars(loop)[loop_entry.ATTRIBUTE] = entry
    return loop


def _recipe(holder: Any, position: int, holders: int = 1) -> tuple[Any, ...] | None:
    """How to make an iterator like `holder[position]`, in terms that the tracer can count.

    The copy takes the place of the original, so only that many `holders` may refer to it.
    """
    if _references(holder, position) > _references([object()], 0) + holders - 1:
        return None
    iterator = holder[position]
    if type(iterator) not in (_RANGE_ITERATOR, _SEQUENCE_ITERATOR, enumerate, zip):
        return None
    _, parts, *state = iterator.__reduce__()
    if type(iterator) is enumerate:
        inner = _recipe(parts, 0, holders=2)
        return inner and ("enumerate", inner, parts[1])
    if type(iterator) is zip:
        inners = [_recipe(parts, k, holders=2) for k in range(len(parts))]
        return ("zip", *inners) if all(inners) and not any(state) else None
    if type(parts[0]) not in (range, np.ndarray):
        return None
    rest: Any = parts[0][state[0] if state else 0 :]
    return ("range", rest.start, rest.stop, rest.step) if type(rest) is range else ("array", rest)


def _references(holder: Any, position: int) -> int:
    return sys.getrefcount(holder[position])
