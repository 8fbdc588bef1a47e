"""Going back to compiled code, at the header of a loop that CPython has taken over.

After a poll has exited, the frame runs in CPython with a `_Hook`, which counts loop headers. Once
a loop has shown itself to be hot, the frame stops at its header, and the loop alone is called as a
jitted function of the frame's locals. That returns where the frame is to go on, in CPython again.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg, resume
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.resume import NULL, Position
from tracejit.frontend.interpreter import loop_entry
from tracejit.frontend.interpreter.loop_entry import LoopEntry
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.originals import np
from tracejit.runtime import held_signals, late_errors, policy
from tracejit.runtime.jitted import dispatcher_of

_RANGE_ITERATOR, _SEQUENCE_ITERATOR = type(iter(range(0))), type(iter(np.empty(0)))


@dataclasses.dataclass(eq=False)
class _Onward(Position):
    """Where CPython is to go on. `pending` and `prelude` are as `resume.resume` takes them."""

    pending: Callable[[], object] | None = None
    prelude: Iterable[object] = (None,)
    #: Whether `index` is the header of a loop that must now run its iterations one by one.
    has_long_iterations: bool = False
    #: The header of a loop that has just run compiled, to its end.
    ended: int | None = None


class _Hot(_Onward):
    """A stop at the header of a loop that has become hot, and so is to run compiled."""


class _Hook:
    """What a frame consults at each loop header. See `bytecode/loop_hooks.py`."""

    def __init__(self, code: CodeType, at: _Onward, ignored: frozenset[int]) -> None:
        self._code, self.ignored = code, ignored
        largest = max((x.size for x in at.locals.values() if type(x) is np.ndarray), default=0)
        self._left = 0 if at.has_long_iterations else policy.iterations_before_reentry(largest)
        self._taken: list[object] = []
        blocks = cfg.analyse(code).blocks
        inner = next((block for block in blocks if block.start == at.ended), None)
        #: The loops around one that has run compiled are hot already.
        self._hot = {block.start for block in blocks if block is not inner and inner in block.loop}

    def is_due(self, header: int) -> bool:
        self._left -= 1
        if is_due := self._left < 0 or header in self._hot:
            held_signals.hold()  # The frame is about to return, without running its `finally`.
        return is_due

    def __call__(self, slot: object = NULL) -> None:
        self._taken.append(slot)

    def leave(self, header: int) -> _Hot:
        decoded, taken = bytecode.listing(self._code), self._taken
        found = sys._getframe(1).f_locals
        variables = {name: found[name] for name in decoded.slots if name in found}
        cells = (name for name in reversed(decoded.slots) if name in decoded.cells)
        variables |= {name: taken.pop() for name in cells}
        self._taken = []
        return _Hot(header, variables, taken[::-1])


class Loops:
    """The jitted loops at which calls have re-entered compiled code, after one trace's exits."""

    def __init__(self, jit: Callable[[Any], Any], is_loop: bool) -> None:
        """`jit` wraps a loop's function. `is_loop` says that the trace is itself a re-entry."""
        self._jit, self._is_loop = jit, is_loop
        self._jitted: dict[tuple[Any, ...], Any] = {}

    @calls_unseen("resume", "_enter")
    def run_frame(
        self,
        long_iterations_at: int | None,
        depth: int,
        code: CodeType,
        globals: dict[str, Any],
        *state: Any,
        **more: Any,
    ) -> Any:
        """Like `resume.resume`. The frame at depth `long_iterations_at` enters its loop at once."""
        at = _Onward(*state, **more, has_long_iterations=depth == long_iterations_at)  # type: ignore[misc]
        if self._is_loop and not depth:  # The call that entered the loop runs this frame.
            return at
        ignored: set[int] = set()
        hook: _Hook | None = _prepared_hook(code, at, ignored)
        try:
            while True:
                state = at.index, at.locals, at.stack, at.pending
                prelude = held_signals.then_release(at.prelude)
                outcome = resume.resume(code, globals, *state, prelude=prelude, hook=hook)
                if type(outcome) is not _Hot:
                    return outcome
                outcome.has_long_iterations, at = at.has_long_iterations, outcome
                del outcome
                try:
                    held_signals.release()
                    at = self._enter(code, globals, at, ignored)
                    held_signals.hold()
                    hook = _prepared_hook(code, at, ignored)
                except BaseException as error:  # The frame's own handlers must get it.
                    held_signals.hold()
                    at.prelude, hook = late_errors.at_once(error), None
                    if at.pending is not None:
                        at.pending = functools.partial(list, held_signals.then_release(at.prelude))
        except BaseException:
            held_signals.release()
            raise

    @calls_unseen("outcome")
    def _enter(
        self,
        code: CodeType,
        globals: dict[str, Any],
        at: _Onward,
        ignored: set[int],
    ) -> _Onward:
        """Run a loop compiled. If it only ever falls back, its header joins `ignored`."""
        graph = cfg.analyse(code)
        is_counted = graph.instructions[at.index].opcode is Opcode.FOR_ITER
        parts = _iterator_parts(at.stack, len(at.stack) - 1) if is_counted else None
        entry = LoopEntry(code, globals, at.index, parts is not None, at.has_long_iterations)
        stack = at.stack if parts is None else [*at.stack[:-1], parts]
        # A variable that the loop leaves alone waits here, unless something reads it later.
        needed = graph.live(at.index) | graph.block_at[at.index].assigned
        waiting = {name: x for name, x in at.locals.items() if name not in needed}
        given = {name: x for name, x in at.locals.items() if name in graph.live(at.index)}
        loop = self._jitted_for(entry)
        outcome: Position = loop(*stack, **given)
        if type(outcome) is not _Onward:
            outcome = _Onward(outcome.index, outcome.locals, outcome.stack, ended=at.index)
        elif all(x.fallback for x in dispatcher_of(loop).traces):
            ignored.add(at.index)
        outcome.locals = waiting | outcome.locals
        return outcome

    def _jitted_for(self, entry: LoopEntry) -> Any:
        key = (
            entry.code,
            id(entry.globals),
            entry.header,
            entry.has_parts,
            entry.has_long_iterations,
        )
        if key not in self._jitted:
            self._jitted[key] = self._jit(_in_python(entry))
        return self._jitted[key]


def _prepared_hook(code: CodeType, at: _Onward, ignored: set[int]) -> _Hook:
    hook = _Hook(code, at, frozenset(ignored))
    resume.prepare(code, at.index, at.locals, at.stack, at.pending is not None, hook.ignored)
    return hook


def _in_python(entry: LoopEntry) -> Callable[..., Any]:
    """The plain function behind a loop's jitted one, which hands the loop back to its frame."""

    def loop(*stack: Any, **variables: Any) -> _Onward:
        return _Onward(entry.header, variables, entry.stack(stack, operator.call))

    line = bytecode.decode(entry.code)[entry.header].line
    loop.__code__ = loop.__code__.replace(co_name=entry.code.co_name)
    loop.__qualname__ = f"{entry.code.co_qualname} (loop at line {line})"
    vars(loop)[loop_entry.ATTRIBUTE] = entry
    return loop


def _iterator_parts(holder: Any, position: int, is_copy: bool = False) -> tuple[Any, ...] | None:
    """How to make an iterator like `holder[position]`, in terms that the tracer can count.

    The new one takes the place of the old, so nothing but `holder` may refer to that. With
    `is_copy`, `holder` is a temporary tuple, and the iterator's real owner refers to it too.
    """
    if _references(holder, position) > _references([object()], 0) + is_copy:
        return None
    iterator = holder[position]
    if type(iterator) not in (_RANGE_ITERATOR, _SEQUENCE_ITERATOR, enumerate, zip):
        return None
    _, parts, *state = iterator.__reduce__()
    if type(iterator) is enumerate:
        inner = _iterator_parts(parts, 0, is_copy=True)
        return inner and ("enumerate", inner, parts[1])
    if type(iterator) is zip:  # `parts` is the zip's own tuple.
        inners = [_iterator_parts(parts, k) for k in range(len(parts))]
        return ("zip", *inners) if all(inners) and not any(state) else None
    if type(parts[0]) not in (range, np.ndarray):
        return None
    rest: Any = parts[0][state[0] if state else 0 :]
    return ("range", rest.start, rest.stop, rest.step) if type(rest) is range else ("array", rest)


def _references(holder: Any, position: int) -> int:
    return sys.getrefcount(holder[position])
