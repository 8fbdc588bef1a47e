"""Running a function through the object compiler alone, and comparing that with plain Python.

    check(function, lambda: ([1, 2.5], 3), lambda: ([], 0))

Each lambda makes fresh arguments for one call. The tracer, the budget and the verdict on the gain
are bypassed. `check_exits` also makes the machine code exit at each of its checkpoints in turn.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import math
import sys
from collections.abc import Callable, Iterator
from unittest import mock

from objects.outcomes import outcome_of

from tracejit import tuning
from tracejit.backend import compiler
from tracejit.objects.core.path import Path
from tracejit.runtime import held_signals, tracebacks
from tracejit.runtime.budget import Budget
from tracejit.runtime.object_tier import finishing, target, tier, verdict
from tracejit.runtime.object_tier.calls import ObjectCalls
from tracejit.runtime.object_tier.tier import ObjectTier
from tracejit.runtime.options import Options

Maker = Callable[[], tuple]
_FORCED = "a test has forced it"
_MOST_WORK = 10_000 * tuning.MILLISECOND
#: The checkpoints and polls that are left until the forced exit.
_countdown = ctypes.c_int64(0)
#: The cache of attribute look-ups keeps names alive.
_clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


class Declined(AssertionError):
    """No machine code has run."""


class Compiled:
    """A function whose calls go straight to the object compiler."""

    def __init__(self, function: Callable) -> None:
        compiler.load_numba()
        self.function, self.file = function, function.__code__.co_filename
        budget = Budget(Options(strict=True))
        settings = target.Settings(
            budget.share, self.file.__eq__, False, lambda **counts: None, int, is_automatic=False
        )
        self.tier = ObjectTier(settings)
        self._calls = ObjectCalls(function, None, self.tier, int)

    def __call__(self, *args, **kwargs):
        for _ in range(8):  # A run that exits before it has done anything is declined.
            chosen, values = self._calls.find(args, kwargs) or (None, None)
            is_ready = chosen is not None and chosen.prepare(values) is not None
            if is_ready and not chosen.may_compile:
                chosen.compiled.is_outdated = False  # It has to serve as it is.
            if is_ready and (outcome := chosen.run(values)) is not target.DECLINED:
                break
        else:
            raise Declined([str(x.refusal) for x in self.tier.targets if x.refusal])
        del args, kwargs, values  # A traceback of the user's may keep this frame alive.
        if type(outcome) is not target.Left:
            return outcome
        try:
            return held_signals.releasing(outcome.rest(finishing.unwatched))
        except Exception as error:
            tracebacks.hide_machinery(error)
            raise

    @property
    def exits(self) -> list[str]:
        """The cause of each exit so far."""
        return [why for x in self.tier.targets for why, _ in x.exits.elements()]

    @property
    def compiles(self) -> int:
        return sum(x.compiles for x in self.tier.targets)

    @property
    def left_to_python(self) -> set[str]:
        """The calls in loops that the latest programs have CPython make."""
        records = [x.compiled.record for x in self.tier.targets if x.compiled]
        return {step.detail for record in records for step in verdict.slow_steps(record)}


@contextlib.contextmanager
def unlimited(compiles: int = 40) -> Iterator[None]:
    """Compile whatever the gain, and however often the code exits."""
    with (
        mock.patch.object(verdict, "objection", lambda *args, **kwargs: None),
        mock.patch.object(tier, "_hides_variables", lambda *args: False),
        mock.patch.multiple(
            target, _MOST_EXITS=math.inf, _MOST_WORK=_MOST_WORK, _MOST_COMPILES=compiles
        ),
    ):
        yield


def _then_count_down(method: Callable) -> Callable:
    def replacement(p: Path, *args, **kwargs) -> None:
        method(p, *args, **kwargs)
        address = p.fn.convert("inttoptr", p.word(ctypes.addressof(_countdown)), "ptr")
        p.fn.store(left := p.fn.load(address, "i64") - 1, address)
        p.expect(p.fn.icmp("ne", left, 0), _FORCED)

    return replacement


def _poll(compiled) -> bool:
    gc.collect(0)  # It visits the young objects, which have to be whole.
    _countdown.value -= 1
    return compiled.must_leave or not _countdown.value


@contextlib.contextmanager
def _counting_down() -> Iterator[None]:
    """Code compiled here polls at every chance, and exits when the countdown reaches zero."""
    with (
        mock.patch.multiple(
            Path,
            take_checkpoint=_then_count_down(Path.take_checkpoint),
            has_given=_then_count_down(Path.has_given),
            tick=lambda p, count=0: p.word(-1),
        ),
        mock.patch.object(target._Compiled, "poll", _poll),
    ):
        yield


def _compare(compiled: Compiled, make: Maker, expected: list[str], when: str) -> None:
    require_same(expected, outcome_of(compiled, make, compiled.file, Declined), when)


def require_same(expected: list[str], found: list[str], when: str) -> None:
    if found != expected:
        pairs = zip([*expected, "nothing"], [*found, "nothing"], strict=False)
        plain, ours = next((x, y) for x, y in pairs if x != y)
        raise AssertionError(f"{when}:\n   plain: {plain[:900]}\ncompiled: {ours[:900]}")


def _require_no_leak(compiled: Compiled, make: Maker) -> None:
    """A leak loses a block in every call. Caches stop growing."""
    gc.freeze()  # A full collection, which empties the free lists, is then quick.
    try:
        counts = []
        for _ in range(12):
            for _ in range(3):
                outcome_of(compiled, make, compiled.file, Declined)
            _clear_caches()
            gc.collect()
            counts.append(sys.getallocatedblocks())
            if counts[1:] and counts[-1] - counts[-2] < 3:
                return
    finally:
        gc.unfreeze()
    raise AssertionError(f"each call leaks {(counts[-1] - counts[-2]) // 3} blocks")


def _settle(compiled: Compiled, makers: tuple[Maker, ...]) -> list[list[str]]:
    """Make the calls until they cause no more compiles, and give what plain Python does."""
    expected = [outcome_of(compiled.function, make, compiled.file) for make in makers]
    for attempt in range(12):
        before = compiled.compiles
        for number, make in enumerate(makers):
            _compare(compiled, make, expected[number], f"call {number}, attempt {attempt}")
        if compiled.compiles == before:
            break
    return expected


def check(
    function: Callable, *makers: Maker, is_native: bool = False, compiles: int = 40
) -> Compiled:
    """With `is_native`, the first call must at last neither exit nor call CPython in a loop."""
    with unlimited(compiles):
        expected = _settle(compiled := Compiled(function), makers)
        before = len(compiled.exits)
        _compare(compiled, makers[0], expected[0], "call 0, at last")
        if is_native:
            assert len(compiled.exits) == before, f"it exits: {set(compiled.exits)}"
            assert not compiled.left_to_python, f"CPython calls {compiled.left_to_python}"
        for make in makers:
            _require_no_leak(compiled, make)
    return compiled


def check_many(function: Callable, calls: list[tuple], compiles: int) -> None:
    """Make many calls with immutable arguments, and stop learning after so many compiles."""
    with unlimited(compiles):
        compiled = Compiled(function)
        for args in calls:
            expected = outcome_of(function, lambda args=args: args, compiled.file)
            _compare(compiled, lambda args=args: args, expected, f"called with {args}")


def check_exits(
    function: Callable, *makers: Maker, most: int = 150, compiles: int = 40
) -> Compiled:
    """Exit at each of a call's first checkpoints and polls, and at later ones, `most` in all."""
    with unlimited(compiles), _counting_down():
        _countdown.value = 0
        expected = _settle(compiled := Compiled(function), makers)
        for number, make in enumerate(makers):
            _countdown.value = 0
            _compare(compiled, make, expected[number], f"call {number}, with polls")
            passed, first = -_countdown.value, most // 2
            later = range(first + 1, passed + 1, passed // first | 1)
            for count in [*range(1, min(passed, first) + 1), *later]:
                _countdown.value = count
                _compare(compiled, make, expected[number], f"call {number}, exit {count}")
    assert _FORCED in compiled.exits
    return compiled
