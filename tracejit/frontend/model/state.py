"""The interpreter's state, and what it remembers from one trace to the next."""

from __future__ import annotations

import abc
import contextlib
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tracejit.frontend.bytecode.cfg import Flow
from tracejit.frontend.bytecode.instructions import Instruction
from tracejit.frontend.model import examples
from tracejit.frontend.model.class_record import ClassRecord
from tracejit.frontend.model.symbolic import Heap, Ref, Site, Sym, reachable
from tracejit.ir.nodes import Location, Node, Snapshot
from tracejit.ir.python.effects import ANYTHING, Place
from tracejit.ir.values import next_serial
from tracejit.ops.recorder import LimitReached, Recorder
from tracejit.reasons import Note, Unsupported

#: How many traces one place may ask for, where only speed is at stake.
_MAX_FIXED = 3


@dataclass
class Memory:
    """Lessons about one function. They hold no array or object of the user's."""

    #: Jits a function with the same options. The runtime supplies it.
    wrap: Callable[[Any], Any] | None = None
    #: False for a gradient. See `Recorder.has_plain_function`.
    has_plain_function: bool = True

    # These come from the restarts of one trace, and hold only for that trace.
    #: Where an object must be created for real, because it escapes or changes shape.
    real: set[Site] = field(default_factory=set)
    unrolled: set[Site] = field(default_factory=set)
    #: Where CPython takes over for the rest of the call, and why.
    handovers: dict[Site, Note] = field(default_factory=dict)
    #: Branches that a guard decides, because their arms build different containers.
    decided: set[Site] = field(default_factory=set)
    #: Helpers that are too large to copy at each call, with an example of their result.
    separate: dict[types.CodeType, Any] = field(default_factory=dict)
    #: Variables that must outlast their last use, for a finaliser or a callee to find.
    kept: dict[types.CodeType, set[str]] = field(default_factory=dict)
    #: Where Python is given an array to keep.
    escapes: set[Site] = field(default_factory=set)

    #: Code that calls itself, and so is specialised on the values that steer it.
    recursive: set[types.CodeType] = field(default_factory=set)
    #: The jitted function through which each separate helper is called.
    wrappers: dict[types.CodeType, Any] = field(default_factory=dict)
    #: Stand-ins for what turned up at run time, where tracing could not tell.
    observed: dict[Site, Any] = field(default_factory=dict)
    #: Guards whose assumptions have failed.
    loose: set[Site] = field(default_factory=set)
    #: The constants seen in each place. One that keeps changing is generalised.
    seen: dict[Site, set[Any]] = field(default_factory=dict)
    #: The labels of the ints that traces must no longer take for constants.
    varying: set[str] = field(default_factory=set)
    _frames: dict[Any, Site] = field(default_factory=dict)

    def begin_trace(self) -> None:
        for lessons in (self.real, self.unrolled, self.handovers, self.decided, self.separate):
            lessons.clear()
        self.kept.clear()
        self.escapes.clear()

    def frame_site(self, caller: Site, code: types.CodeType) -> Site:
        """A short name for a call. Hashing code takes time in proportion to its length."""
        return self._frames.setdefault((caller, code), (len(self._frames),))

    def learn(self, site: Site, value: Any) -> bool:
        """Remember what turned up at `site`. Returns whether a new trace could use that."""
        found = examples.remembered(value)
        if site in self.observed:
            found = examples.widened(self.observed[site], found)
            if found is self.observed[site]:
                return False
        self.observed[site] = found
        return True

    def is_steady(self, site: Site, value: Any, allowed: int) -> bool:
        values = self.seen.setdefault(site, set())
        if len(values) <= allowed:
            values.add(value)
        return len(values) <= allowed


class Restart(Exception):
    """Something was learnt that changes earlier code, so tracing starts again."""


class Unreachable(Exception):
    """Every path through this operation has left the trace."""


@dataclass(eq=False)
class Frame:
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
class Anchor:
    """The point since which some part of the outside world has not changed."""

    #: Reads go here. None until there is a snapshot for it to exit to.
    guard: Node | None = None
    #: What the change itself stored, by the `outside.identity` of the load that would find it.
    written: dict[Any, Sym] = field(default_factory=dict)


@dataclass(eq=False)
class State:
    """All that can differ between two paths through one frame."""

    locals: dict[str, Sym]
    stack: list[Sym]
    heap: Heap
    anchors: dict[Any, Anchor]
    snapshot: Snapshot | None

    def anchor(self, place: Place) -> Anchor:
        return self.anchors.get(place, self.anchors[ANYTHING])


class Tracer(Recorder):
    def __init__(self, memory: Memory, signature: Site = ()) -> None:
        super().__init__(memory.has_plain_function)
        self.memory = memory
        #: The types of the arguments. What is learnt under one signature stays with it.
        self.signature = signature
        #: Whether some value's type is unknown only until this trace has run.
        self.is_learning = False
        #: The number of nodes that each inlined call of a function came to.
        self.inlined: dict[types.CodeType, dict[Site, int]] = {}
        self.frames: list[Frame] = []
        self.outermost: Frame | None = None
        self.heap: Heap = {}
        #: By place. `ANYTHING` stands for all the rest, and `ITEMS` for every `Item`.
        self.anchors: dict[Any, Anchor] = {}
        #: What has been asked about each class, by its identity.
        self.classes: dict[int, ClassRecord] = {}
        #: For a call that is under way already: by `outside.read_key`, a tuple that starts with
        #: what each read gave when the call began.
        self.past: dict[Any, tuple[Any, ...]] = {}
        self.breaks: list[Note] = []
        self.entry: Node = NotImplemented
        #: The outermost frame at its first instruction. See `polls.note_start`.
        self.start: Snapshot | None = None
        #: Why the last attempt at a lowering or an inlining was given up.
        self.declined: Unsupported = NotImplemented
        self.branches = 0
        #: The branches on data that a guard could have decided, each with its place.
        self.decidable: list[tuple[int, Site]] = []
        self.steps = 0
        #: Set while a call is only part of what its instruction does.
        self.sealed = False
        #: The value last stored under each key, as an example for later reads.
        self.stored: dict[Any, Sym] = {}
        #: The plain array over each memmap that the trace has cut from another.
        self.plain_arrays: dict[Sym, Sym] = {}
        #: Where each partial was made, in case it escapes and so needs an identity.
        self.partials: dict[Sym, Site] = {}
        #: Each tuple, slice or constant that stands for an argument, with the argument, by its id.
        self.originals: dict[int, tuple[Sym, Sym]] = {}
        #: The objects whose release may run a finaliser.
        self.watched: set[Sym] = set()
        #: The place behind each read of the outside world so far, in order.
        self.places_read: list[Place] = []
        #: Where each `map` was made, by its function, and those whose function is now running.
        self.maps: dict[int, Site] = {}
        self.mapping: list[Site] = []
        #: How often the items of a list or dict from outside have been asked for.
        self.item_reads = 0
        #: The real containers that held only numbers and strings when they were made.
        self.inert: set[Sym] = set()
        #: The factory of each defaultdict that the trace has made.
        self.factories: dict[Sym, type] = {}
        #: Examples of the attributes or items of objects that have no example themselves.
        self.fields: dict[Sym, dict[Any, Sym]] = {}
        #: What each loop was found to carry and change when it was last traced.
        self.guesses: dict[Site, Any] = {}
        self._pinned: list[Sym] = []

    @abc.abstractmethod
    def invoke(self, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
        """Trace a call of anything, as the last act of the current instruction unless sealed.

        Nearly every part of the frontend makes calls, so only `tracer.py`, at the top, defines it.
        """

    def call(self, function: Sym, /, *args: Sym, **kwargs: Sym) -> Sym:
        with self.sealing():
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

    def anchor(self, place: Place) -> Anchor:
        self.places_read.append(place)
        return self.anchors.get(place, self.anchors[ANYTHING])

    def may_fix(self, example: Any) -> bool:
        return self.memory.is_steady((self.site, "fixed"), example, _MAX_FIXED)

    def observe(self, node: Node, site: Site) -> None:
        """Have the driver report the node's result, so that a later trace knows its type."""
        if site not in self.memory.observed:
            node.observe = site
            self.is_learning = True

    def new(self, cls: type, contents: Sym, site: Site | None = None) -> Ref:
        ref = Ref(cls, site or self.site)
        self.heap[ref] = contents
        return ref

    def roots(self, frames: list[Frame]) -> list[Sym]:
        """The values that these frames, or the tracer itself, may still use."""
        found = [*self._pinned, *(frame.consumer for frame in self.frames)]
        for frame in frames:
            live = frame.flow.live(frame.index)
            found += [*frame.stack, *(x for name, x in frame.locals.items() if name in live)]
        return found

    def is_held(self, iterator: Ref) -> bool:
        """Whether the user's code can still reach an iterator after this instruction."""
        held = self.roots([frame for frame in self.frames if not frame.trusted])
        return any(value is iterator for value in reachable(held, self.heap))

    def realise(self, ref: Ref) -> Restart:
        """The exception that has `ref` created for real from the start."""
        self.memory.real.add(ref.site)
        return Restart()

    def save(self) -> State:
        frame = self.frame
        return State(
            dict(frame.locals),
            list(frame.stack),
            dict(self.heap),
            dict(self.anchors),
            self.snapshot,
        )

    def restore(self, state: State) -> None:
        self.frame.locals, self.frame.stack = dict(state.locals), list(state.stack)
        self.heap, self.anchors = dict(state.heap), dict(state.anchors)
        self.snapshot = state.snapshot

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
        """Make items from `source`. It and the earlier items stay in use, though in no frame."""
        start = len(self._pinned)
        self._pinned.append(source)
        try:
            for make in makers:
                self._pinned.append(make())
            return tuple(self._pinned[start + 1 :])
        finally:
            del self._pinned[start:]

    @contextlib.contextmanager
    def sealing(self, sealed: bool = True) -> Iterator[None]:
        before, self.sealed = self.sealed, sealed
        try:
            yield
        finally:
            self.sealed = before


DECLINED = object()


def attempt(t: Tracer, action: Callable[[], Sym]) -> Sym:
    """The result of `action`; or, with all trace of it undone, `DECLINED`."""
    roll_back = t.checkpoint()
    try:
        return action()
    except LimitReached:
        raise
    except Unsupported as error:
        roll_back()
        t.declined = error
        return DECLINED
