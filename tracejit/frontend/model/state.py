"""The state of the symbolic interpreter."""

from __future__ import annotations

import abc
import contextlib
import math
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, TypeVar

from tracejit import tuning
from tracejit.frontend.bytecode.cfg import Flow
from tracejit.frontend.bytecode.instructions import Instruction
from tracejit.frontend.model.class_record import ClassRecord
from tracejit.frontend.model.packages import Packages
from tracejit.frontend.model.pending import NOTHING_PENDING, Pending
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.model.symbolic import (
    Heap,
    Marker,
    Originals,
    Partial,
    Ref,
    Site,
    Sym,
    reachable,
)
from tracejit.ir.nodes import Location, Node, Snapshot
from tracejit.ir.poly import Index
from tracejit.ir.python.effects import ANYTHING, Place
from tracejit.ir.values import Value, next_serial
from tracejit.ops.recorder import LimitReached, OverBudget, Recorder
from tracejit.reasons import Note, Reason, Unsupported

#: This bounds an attempt that has no budget: under `strict`, or for a gradient.
MAX_STEPS = 400_000
#: How many traces one place may ask for, where only speed is at stake.
_MAX_FIXED = 3
T = TypeVar("T")


class Restart(Exception):
    """Something was learnt that changes earlier code, so tracing starts again.

    `since` is the serial of the earliest thing that changes. A `Retry` from before that can take
    the lesson, so that only one call or loop is traced again.
    """

    def __init__(self, since: int = 0) -> None:
        self.since = since


class Unreachable(Exception):
    """Every path through this operation has left the trace."""


@dataclass(eq=False)
class Frame:
    """One call that is being traced. Its locals and stack mirror CPython's, slot for slot."""

    code: types.CodeType
    flow: Flow
    globals: dict[str, Any]
    locals: dict[str, Sym]
    site: Site
    caller: Location | None
    #: Our own code: its globals never change, and its lines are not the user's.
    trusted: bool
    #: Whether CPython can take over here, and in every frame above.
    resumable: bool
    #: How many branches on data had been traced when it began.
    branches: int
    #: In a generator: takes each item, and returns whether to stop.
    consumer: Sym = None
    stack: list[Sym] = field(default_factory=list)
    index: int = 0

    @property
    def instruction(self) -> Instruction:
        return self.flow.instructions[self.index]

    def pop(self, count: int) -> list[Sym]:
        items = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return items


@dataclass(eq=False)
class Version:
    """A stretch of the trace over which one place in the outside world does not change.

    A write to the place starts a new version. All reads within a version give the same result, so
    each is made once, in the guard at its start.
    """

    #: None until the guard is recorded, which needs a snapshot to exit to.
    guard: Node | None = None
    #: What the write itself stored, by the `outside.identity` of the load that would find it.
    written: dict[Any, Sym] = field(default_factory=dict)


@dataclass(eq=False)
class State:
    """All that can differ between two paths through one frame."""

    locals: dict[str, Sym]
    stack: list[Sym]
    heap: Heap
    versions: dict[Any, Version]
    snapshot: Snapshot | None
    pending: Pending

    def version(self, place: Place) -> Version:
        return self.versions.get(place, self.versions[ANYTHING])


class Tracer(Recorder):
    """The state of one attempt at a trace: the frames being interpreted, and the heap.

    Every part of the frontend takes it, as `t`, and records nodes through its `Recorder` methods.
    A `Restart` throws it away, and only the profile is kept.
    """

    def __init__(self, profile: Profile, signature: Site = ()) -> None:
        super().__init__(profile.has_plain_function)
        self.profile, self.packages = profile, Packages()
        #: The types of the arguments. Every site includes it, so each signature learns apart.
        self.signature = signature
        self.frames: list[Frame] = []
        #: The jitted function's frame, kept so that a failed attempt can tell where it stopped.
        self.outermost: Frame | None = None
        self.heap: Heap = {}
        #: Set while a call is only part of what its instruction does. CPython cannot resume from
        #: the result of such a call, so no snapshot is taken after it.
        self.is_mid_instruction = False
        #: Why the last `attempt` was given up.
        self.declined: Unsupported = NotImplemented
        self.breaks: list[Note] = []
        #: Whether some value's type is unknown only until this trace has run.
        self.is_learning = False
        #: Values that the tracer is using, though no frame holds them.
        self._pinned: list[Sym] = []

        # Control flow, for `interpreter/`.
        #: How many instructions, and how many branches on data, have been traced.
        self.steps = self.branches = 0
        #: Whether a guard may fix an int for the sake of an object that has since become real.
        self.has_stale_guards = False
        #: The branches on data that a guard could have decided, each with its serial.
        self.decidable: list[tuple[int, Site]] = []
        #: The number of nodes that each inlined call of a function came to.
        self.inlined: dict[types.CodeType, dict[Site, int]] = {}
        #: The trip count of each enclosing loop. None for one that may end at any iteration.
        self.trip_counts: list[Index | None] = []
        #: The branches that exit to CPython. See `interpreter/rare_branches.py`.
        self.rare_exits: set[Site] = set()
        #: What each loop was found to carry and change when it was last traced.
        self.loop_guesses: dict[Site, Any] = {}
        #: The site of each loop under a derivative, which may need to have it unrolled.
        self.loop_sites: dict[Node, Site] = {}
        #: The same for each real list, which it may need to have kept as an array.
        self.list_sites: dict[Value, Site] = {}
        #: The nodes that copy an array into such a list, or out of one.
        self.listed: list[Node] = []
        #: The stacked list that mirrors each of some real ones, and whether one of those held
        #: arrays before the call. See `objects/mirrored_lists.py`.
        self.mirrors: dict[Value, Ref] = {}
        self.mirrors_arrays = False
        #: The `carried.Carried` of each read that a derivative's loops carry.
        self.carried: dict[Any, Any] = {}

        # The outside world, for `guards/`.
        #: The guard that decides whether the trace serves a call.
        self.entry: Node = NotImplemented
        #: The outermost frame at its first instruction. See `polls.note_start`.
        self.start: Snapshot | None = None
        #: By place. `ANYTHING` stands for all the rest, and `ITEMS` for every `Item`.
        self.versions: dict[Any, Version] = {}
        #: The place behind each read so far, in order.
        self.places_read: list[Place] = []
        #: By `outside.identity`, the site of the latest read. See `guards/updates.py`.
        self.read_sites: dict[Any, Any] = {}
        #: How often the items of a list or dict from outside have been asked for.
        self.item_reads = 0
        #: Inside a loop that may put its stores off, an `objects.promotion.Promotion`.
        self.promotion: Any = None
        self.pending = NOTHING_PENDING
        #: What has been asked about each class, by its id.
        self.classes: dict[int, ClassRecord] = {}
        #: For a gradient that is traced again in mid-call: by `outside.read_key`, a tuple that
        #: starts with what each read gave when the call began.
        self.first_reads: dict[Any, tuple[Any, ...]] = {}

        # Examples for later reads. Each is a symbolic value or an `Instance`.
        #: The value last stored under each name, or in each container.
        self.stored: dict[Any, Any] = {}
        #: The attributes or items of objects that have no example themselves.
        self.fields: dict[Sym, dict[Any, Any]] = {}

        # What is known of particular objects.
        self.originals: Originals = {}
        #: The objects whose release may run a finaliser. See `lifetimes.py`.
        self.watched: set[Value] = set()
        #: The real containers that held only numbers and strings when they were made.
        self.inert: set[Value] = set()
        #: Whether an array-like has escaped, so that this attempt serves only to find others.
        self.is_outdated = False
        #: The factory of each defaultdict that the trace has made.
        self.default_factories: dict[Sym, Sym] = {}
        #: Where each partial was made, in case it escapes and has to be made for real.
        self.partial_sites: dict[Partial, Site] = {}
        #: The same for each `map`, by the id of its function.
        self.map_sites: dict[int, Site] = {}
        #: The sites of the maps whose function is being traced now.
        self.running_maps: list[Site] = []

    @abc.abstractmethod
    def invoke(self, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
        """Trace a call of anything, whose result is by default that of the current instruction.

        Nearly every part of the frontend makes calls, so only `tracer.py`, at the top, defines it.
        """

    def call(self, function: Sym, /, *args: Sym, **kwargs: Sym) -> Sym:
        """Trace a call that is only a part of the current instruction."""
        with self.mid_instruction():
            return self.invoke(function, args, kwargs)

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def site(self) -> Site:
        return (self.frame.site, self.frame.index) if self.frames else self.signature

    @property
    def node_count(self) -> int:
        return self._count

    @property
    def may_decline(self) -> bool:
        """Whether to leave code to Python only because it would be slow to compile."""
        return self.profile.allowance < math.inf and not self.gradient_depth

    @property
    def work(self) -> int:
        """What this attempt has cost so far, with the parts that were undone."""
        counted = self.steps * tuning.TRACED_STEP + self._count * tuning.TRACED_NODE
        return tuning.TRACED_ATTEMPT + counted

    def count_steps(self, steps: int) -> None:
        """Pay for interpreting so many instructions, or stop if the trace has cost too much."""
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise LimitReached(Reason.LIMIT, f"{MAX_STEPS:,} instructions")
        # A trace that is full of array operations is likely to compile, and so may go on longer.
        allowance = self.profile.allowance
        allowance += min(len(self.made) * tuning.EARNED_BY_ARRAY, allowance, tuning.MOST_EARNED)
        if self.profile.spent + self.work > allowance:
            raise OverBudget

    def version(self, place: Place) -> Version:
        """The current version of a place, which is noted as read."""
        self.places_read.append(place)
        return self.versions.get(place, self.versions[ANYTHING])

    def may_fix(self, example: Any) -> bool:
        return self.profile.is_steady((self.site, "fixed"), example, _MAX_FIXED)

    def observe(self, node: Node, site: Site) -> None:
        """Have the driver report the node's result, so that a later trace knows its type."""
        if site not in self.profile.observed:
            node.observe = site
            self.is_learning = True

    def new(self, cls: type, contents: Sym, site: Site | None = None) -> Ref:
        ref = Ref(cls, site or self.site)
        self.heap[ref] = contents
        return ref

    def roots(self, frames: list[Frame]) -> list[Sym]:
        """The values that these frames, or the tracer itself, may still use."""
        found = [*self._pinned, *(frame.consumer for frame in self.frames)]
        found += self.pending.parts.values()
        for frame in frames:
            live = frame.flow.live(frame.index)
            found += [*frame.stack, *(x for name, x in frame.locals.items() if name in live)]
        return found

    def is_held(self, iterator: Ref) -> bool:
        """Whether the user's code can still reach an iterator after this instruction."""
        held = self.roots([frame for frame in self.frames if not frame.trusted])
        return any(value is iterator for value in reachable(held, self.heap))

    def realise(self, *refs: Ref) -> Restart:
        """The exception to raise so that the next attempt makes these real objects."""
        is_news = any(ref.site not in self.profile.real for ref in refs)
        self.profile.real.update(ref.site for ref in refs)
        return Restart(min(ref.serial for ref in refs) if is_news else 0)

    def save(self) -> State:
        frame = self.frame
        return State(
            dict(frame.locals),
            list(frame.stack),
            dict(self.heap),
            dict(self.versions),
            self.snapshot,
            self.pending,
        )

    def restore(self, state: State) -> None:
        self.frame.locals, self.frame.stack = dict(state.locals), list(state.stack)
        self.heap, self.versions = dict(state.heap), dict(state.versions)
        self.snapshot, self.pending = state.snapshot, state.pending

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes all that is traced from now on."""
        state, since, where = self.save(), next_serial(), self.where
        body, breaks, index = self.body, len(self.breaks), self.frame.index

        def roll_back() -> None:
            while body and body[-1].serial > since:
                body.pop()
            del self.breaks[breaks:]
            self.forget(since)
            self.restore(state)
            self.where, self.frame.index = where, index

        return roll_back

    def each_pinned(self, source: Sym, makers: Iterable[Callable[[], Sym]]) -> tuple[Sym, ...]:
        """Call each maker, while `source` and the earlier results count among the `roots`."""
        start = len(self._pinned)
        self._pinned.append(source)
        try:
            for make in makers:
                self._pinned.append(make())
            return tuple(self._pinned[start + 1 :])
        finally:
            del self._pinned[start:]

    @contextlib.contextmanager
    def mid_instruction(self, is_mid: bool = True) -> Iterator[None]:
        before, self.is_mid_instruction = self.is_mid_instruction, is_mid
        try:
            yield
        finally:
            self.is_mid_instruction = before


class Retry:
    """A point from which to trace again, after a lesson that changes nothing before it.

    A program with many small lists has as many lessons. Tracing all of it again for each would
    take quadratic time.
    """

    def __init__(self, t: Tracer) -> None:
        self._t, self.since, self.roll_back = t, next_serial(), t.checkpoint()
        self._branches = t.branches

    def take(self, lesson: Restart) -> None:
        """Go back to this point, or pass the lesson on if that is not far enough."""
        t = self._t
        if lesson.since < self.since or t.gradient_depth or not t.has_plain_function:
            raise lesson
        self.roll_back()
        t.branches = self._branches
        t.has_stale_guards |= t.last_fixed > lesson.since


DECLINED: Final = Marker.DECLINED


def attempt(t: Tracer, action: Callable[[], T]) -> T | Literal[Marker.DECLINED]:
    """The result of `action`; or, with all trace of it undone, `DECLINED`."""
    retry = Retry(t)
    while True:
        try:
            return action()
        except Restart as lesson:
            retry.take(lesson)
        except LimitReached:
            raise
        except Unsupported as error:
            retry.roll_back()
            t.declined = error
            return DECLINED
