"""One function or loop that the object compiler serves, through all its compiles."""

from __future__ import annotations

import array
import collections
import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

from tracejit import locks, tuning
from tracejit.frontend import bytecode
from tracejit.hidden_frames import calls_unseen, stand_in, starts_uninterrupted
from tracejit.ir.nodes import Location
from tracejit.ir.originals import replaced_builtin
from tracejit.objects import program
from tracejit.objects.core.exits import UNWINDING, Cause, Moment
from tracejit.objects.core.path import Step
from tracejit.objects.graph import LOOP_HAS_ENDED
from tracejit.objects.model.shapes import Knowledge, Shape
from tracejit.objects.native import layout, leaving, library
from tracejit.objects.native.access import Callback
from tracejit.objects.operations.flows import ITERATORS
from tracejit.objects.program import Draft, Start
from tracejit.objects.rebuilding import Rebuilder, Resumption
from tracejit.reasons import Note, Reason, Unavailable, Unsupported
from tracejit.runtime import faults, held_signals, hooks
from tracejit.runtime.budget import Budget
from tracejit.runtime.collector import freeing_examples
from tracejit.runtime.object_tier import finishing, verdict
from tracejit.runtime.signal_relay import SignalRelay

logger = logging.getLogger("tracejit")

#: A further reason not to have a program, given its record.
Objection = Callable[[Sequence[Step]], Note | None]

#: The work of interpreting one instruction, and of having LLVM compile one of its own.
_STEP, _NATIVE_INSTRUCTION = 60 * tuning.MICROSECOND, 45 * tuning.MICROSECOND
#: The share of a round's code that the last round is expected to have, at least.
_LEAST_KEPT = 0.8
#: The most work for one compile, and the most compiles of one target.
_MOST_WORK, _MOST_COMPILES = 2200 * tuning.MILLISECOND, 8
#: After so many exits that teach nothing, and more than one for so many runs, it is given up.
_MOST_EXITS, _RUNS_PER_EXIT = 64, 2
#: The machine stack that recursion may use, in other threads and in the main one. CPython goes
#: deeper.
_STACK_BYTES = 128 << 10, 640 << 10
#: The most programs that may be running in one thread. Each may use a part of its stack.
_MOST_NESTED = 2
#: A run may be put off, to refresh its links or to be compiled again, so many times.
_MOST_ATTEMPTS = 8
#: After so many runs, they are judged by whether they were long enough to repay being started.
_RUNS_PER_VERDICT = 128


class _Thread(threading.local):
    def __init__(self) -> None:
        self.nested = 0
        self.stack_bytes = _STACK_BYTES[threading.current_thread() is threading.main_thread()]


_this_thread = _Thread()


@dataclass(eq=False)
class Settings:
    """What the targets of one jitted function have in common."""

    new_budget: Callable[[], Budget]
    is_users: Callable[[str], bool]
    cache: bool
    #: Adds to the statistics, and counts the run of a loop or callee there.
    count: Callable[..., None]
    count_region: Callable[[], Any]
    #: False if the user has asked for compiled code, however short the calls.
    is_automatic: bool = True
    lock: Any = field(default_factory=locks.RLock)


@dataclass(eq=False)
class Left:
    """What a program returns when it has exited: the frames that CPython is to go on with."""

    frames: list[Resumption]
    moment: Moment
    result: Any
    error: Any
    cause: Cause
    #: Whether it had done nothing yet.
    is_at_start: bool

    @property
    def has_ended_loop(self) -> bool:
        return self.cause.why == LOOP_HAS_ENDED

    def rest(self, runner: finishing.Runner) -> finishing.Thunk:
        frames, result, error = self.frames, self.result, self.error
        self.frames, self.result, self.error = [], None, None
        return finishing.rest_of(frames, self.moment, result, error, runner)


class _Compiled:
    """A loaded program. Its machine code calls the last three methods."""

    def __init__(self, target: Target, draft: Draft, cache: bool) -> None:
        self._target, self.unit, self.record = weakref.ref(target), draft.unit, draft.record
        self._knowledge = target.knowledge
        #: Whether a run has learnt what would make a better program, and whether runs are to leave.
        self.is_outdated = self.must_leave = False
        self._blamed: set[Any] = set()
        #: Its iterations and calls, since they were last judged.
        self.ticks = array.array("q", [0])
        self.least_ticks = verdict.least_ticks(draft.record)
        callbacks = {
            Callback.LEAVE: self.leave,
            Callback.POLL: self._poll_in_sight() if hooks.is_sampling else self.poll,
            Callback.TICKS: self.ticks.buffer_info()[0],
            Callback.OBSERVE: self.observe,
        }
        self.run, self.is_from_disk = draft.load(callbacks, cache)

    def learn(self, shape: Shape | None, subject: Any, blame: Any) -> bool:
        knowledge, before = self._knowledge, self._knowledge.growth
        if shape is not None:
            knowledge.sample(shape, [subject])
        is_news = knowledge.growth != before or not (blame is None or blame in self._blamed)
        if blame is not None and blame not in self._blamed:
            self._blamed.add(blame)
            knowledge.generalise(blame)
        if is_news and (target := self._target()) is not None:
            self.is_outdated, self.must_leave = True, self.must_leave or target.may_compile
        return is_news

    def poll(self) -> bool:
        _: set[None] = set()  # Before 3.12, only the allocation of a container starts a collection.
        self.ticks[0] += leaving.TICKS_PER_POLL
        return self.must_leave

    def _poll_in_sight(self) -> Callable[[], bool]:
        """Samples fall only on polls, so for the profiler they pose as the busiest line."""
        where = verdict.busiest_place(self.record)
        code = compile("lambda: poll()", "", "eval").co_consts[0]
        code = stand_in(code, where.file, where.function, where.line, [where.line])
        return FunctionType(code, {"poll": self.poll, "__name__": hooks.OBJECT_CODE})

    def observe(self, pending: list[Shape], value: Any) -> None:
        if pending:
            self.learn(pending.pop(), value, None)

    @starts_uninterrupted
    @calls_unseen("releasing")
    def leave(self, record: list[Any]) -> Any:
        exit = self.unit.exits[record[-1]]
        if exit.is_protected:
            held_signals.hold()
        try:
            *objects, words, error, _ = record
            record.clear()
            rebuilder, point = Rebuilder(exit, objects, words), exit.point
            cause = self.unit.causes[rebuilder.cause]
            result = point.result and rebuilder.value(point.result)
            left = Left(
                rebuilder.frames(),
                point.moment,
                result,
                error,
                cause,
                point is self.unit.first_point,
            )
            is_news = self.learn(cause.shape, objects[0], cause.blame)
            if (target := self._target()) is not None and cause.why not in (
                LOOP_HAS_ENDED,
                UNWINDING,
            ):
                target.has_exited(cause, is_news or error is not None)
            del objects, rebuilder, result, error
            if exit.is_last:
                return left
            rest = left.rest(finishing.unwatched)
        except BaseException:
            held_signals.release()
            raise
        return held_signals.releasing(rest)


class Target:
    def __init__(self, start: Start, knowledge: Knowledge, settings: Settings) -> None:
        self.start, self.knowledge, self._settings = start, knowledge, settings
        self._budget, self._count = settings.new_budget(), settings.count
        self.compiled: _Compiled | None = None
        #: What became of the instructions in its latest program.
        self.record: Sequence[Step] = ()
        #: Why it is left to Python, if it is.
        self.refusal: Note | None = None
        self.runs = self.compiles = self._price = self._exits = 0
        self.compile_seconds, self.recompiled_because = 0.0, ""
        #: The arguments of its first call, if it serves whole calls of a jitted function.
        self.signature: str | None = None
        #: How often it has exited, for each cause at each line.
        self.exits: collections.Counter[tuple[str, Location]] = collections.Counter()

    @classmethod
    def like(cls, other: Target, budget: Budget) -> Target:
        """A target for the same code that shares nothing with the other, and counts nothing."""
        settings = replace(other._settings, new_budget=lambda: budget, count=lambda **_: None)
        return cls(other.start, Knowledge(), settings)

    @property
    def where(self) -> Location:
        code, header = self.start.code, self.start.header
        line = code.co_firstlineno if header is None else bytecode.decode(code)[header].line
        return Location(code.co_filename, code.co_name, line)

    @property
    def _name(self) -> str:
        name = self.start.code.co_qualname
        return name if self.start.header is None else f"The loop at {self.where.place}"

    @property
    def may_compile(self) -> bool:
        return (
            self.refusal is None
            and self.compiles < _MOST_COMPILES
            and self._price <= self._budget.left
        )

    @property
    def mostly_draws(self) -> bool:
        """Whether it is an innermost loop over an iterator that allocates, as `zip` does.

        A whole call's code would need neither the iterator nor its items.
        """
        places = [name for name in self.start.names if type(name) is int]
        if not places or not self.runs or any(step.depth > 1 for step in self.record):
            return False
        iterators = self.knowledge.shape(self.start).part(max(places)).predicted()
        return any(kind.cls not in ITERATORS.values() for kind in iterators)

    def has_exited(self, cause: Cause, is_excused: bool) -> None:
        where = Location(cause.code.co_filename, cause.code.co_name, cause.line)
        if not self.exits[cause.why, where]:
            logger.info("%s exits at %s: %s.", self._name, where.place, cause.why)
        self.exits[cause.why, where] += 1
        self._count(exits=1)
        self._exits += not is_excused
        if self._exits > _MOST_EXITS and self._exits * _RUNS_PER_EXIT > self.runs:
            self._refuse(Note(Reason.EXITS, cause.why, where, is_fallback=True))

    def _refuse(self, note: Note) -> None:
        logger.info("%s is not compiled for its objects: %s.", self._name, note.cause)
        if self.compiled is not None:
            self.compiled.must_leave = True
        self.refusal, self.compiled = note, None

    def _draft(self, values: Sequence[Any], objection: Objection | None) -> Draft:
        allowance, spent = min(self._budget.left, _MOST_WORK), 0

        def spend(size: int, work: int = _STEP) -> None:
            """`size` is that of the code so far. A later round's is seldom much less."""
            nonlocal spent
            if (spent := spent + work) + size * _NATIVE_INSTRUCTION * _LEAST_KEPT > allowance:
                raise Unsupported(Reason.LIMIT, "instructions that its budget allows")

        def judge(record: Sequence[Step], is_final: bool) -> None:
            note = verdict.objection(record, is_final=is_final)
            if note is None and is_final and objection is not None:
                note = objection(record)
            if note is not None:
                raise _NoGain(note)

        program.sample(self.knowledge, self.start, values)
        try:
            draft = program.draft(self.knowledge, self.start, self._settings.is_users, spend, judge)
            spend(0, draft.unit.module.size * _NATIVE_INSTRUCTION)
        finally:
            self._price = min(spent, int(allowance))
            self._budget.spend(self._price)
        return draft

    def _compile(self, values: Sequence[Any], objection: Objection | None, loads: bool) -> None:
        started, self.compiles = time.perf_counter(), self.compiles + 1
        if self.compiled is not None:
            self.recompiled_because = "a run showed other types, or changed a global"
        try:
            with SignalRelay(), freeing_examples():
                draft = self._draft(values, objection)
                self.record = draft.record
                if loads:
                    self.compiled = _Compiled(self, draft, self._settings.cache)
                    self._count(traces=1, kernels=1, disk_hits=int(self.compiled.is_from_disk))
                    logger.info("%s is compiled for its objects.", self._name)
        except _NoGain as error:
            self._refuse(error.args[0])
        except (Unsupported, Unavailable) as error:
            self._refuse(Note(error.reason, error.detail, self.where, is_fallback=True))
        except RecursionError:  # The user's code may need less of the stack than ours.
            self.compiles -= 1
        except Exception as error:
            self._refuse(faults.note_of(error, self.where.function, self.where))
        finally:
            self._budget.conclude(is_compiled=self.compiled is not None)
            self.compile_seconds += (seconds := time.perf_counter() - started)
            self._count(compile_seconds=seconds)

    @property
    def _is_due(self) -> bool:
        return (self.compiled is None or self.compiled.is_outdated) and self.may_compile

    def prepare(
        self, values: Sequence[Any], objection: Objection | None = None
    ) -> _Compiled | None:
        """The program to run, which is compiled first if it is missing or out of date."""
        if self._is_due and replaced_builtin() is None and layout.is_as_expected():
            with self._settings.lock:
                if self._is_due:  # Another thread may have just done it.
                    self._compile(values, objection, loads=True)
        return self.compiled

    def preview(self, values: Sequence[Any], objection: Objection | None) -> bool:
        """Make only the `record` of a program. False if there would be none."""
        if layout.is_as_expected():
            self._compile(values, objection, loads=False)
        return bool(self.record)

    @calls_unseen("run")
    def run(self, values: Sequence[Any]) -> Any:
        """The result, or `Left`, or else `DECLINED` if nothing has been done."""
        thread = _this_thread
        for _ in range(_MOST_ATTEMPTS):
            if (compiled := self.compiled) is None or compiled.is_outdated:
                compiled = self.prepare(values)
            if compiled is None or thread.nested >= _MOST_NESTED or not library.keep_reserve():
                break
            thread.nested += 1
            try:
                outcome = compiled.run(thread.stack_bytes, *values)
            finally:
                thread.nested -= 1
            if outcome is library.FINE:
                for link in list(compiled.unit.links.relink()):
                    compiled.learn(None, None, link.blame)
                    compiled.is_outdated = True
                continue
            if type(outcome) is not Left:
                self.runs += 1
                if not self.runs % _RUNS_PER_VERDICT and self._settings.is_automatic:
                    self._judge_length(compiled)
            elif outcome.is_at_start and compiled.is_outdated and outcome.error is None:
                held_signals.release()
                continue
            else:
                self.runs += 1
            return outcome
        return DECLINED

    def _judge_length(self, compiled: _Compiled) -> None:
        ticks, compiled.ticks[0] = compiled.ticks[0], 0
        if ticks < compiled.least_ticks * _RUNS_PER_VERDICT:
            self._refuse(Note(Reason.SHORT_CALL, where=self.where, is_fallback=True))


DECLINED = object()


class _NoGain(Exception):
    pass
