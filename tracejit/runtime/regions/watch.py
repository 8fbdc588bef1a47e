"""The watched copies of the code that one jitted function runs, or that `auto` covers."""

from __future__ import annotations

import functools
import inspect
import logging
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from tracejit import hidden_frames
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg, hooked
from tracejit.frontend.bytecode.hooks import Hook, Hooks, original, with_nested
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.locks import RLock
from tracejit.runtime.eager import flag_from_environment
from tracejit.runtime.regions import callees, generators, thresholds
from tracejit.runtime.regions.loops import Loop
from tracejit.runtime.regions.spots import Function, Spot

if TYPE_CHECKING:
    from tracejit.runtime.budget import Budget
    from tracejit.runtime.object_tier.tier import ObjectTier
    from tracejit.runtime.options import Options
    from tracejit.runtime.statistics import TraceRow

#: Code that names one of these may depend on having one and the same frame throughout.
_KEEPS_FRAME = frozenset({"exec", "_getframe", "currentframe", "set_trace", "breakpoint"})
#: These only take a loop to its next item.
_STEPPING = frozenset({
    Opcode.FOR_ITER, Opcode.UNPACK, Opcode.STORE_LOCAL, Opcode.STORE_CELL, Opcode.STORE_GLOBAL,
    Opcode.JUMP, Opcode.NOP,
})  # fmt: skip


@functools.cache
def _frames() -> Any:
    """`frames.py`, which needs the compiler. None if the user's modules hide some that it needs."""
    try:
        from tracejit.runtime.regions import frames
    except (ImportError, AttributeError) as error:
        logging.getLogger("tracejit").warning("tracejit could not load its compiler: %s", error)
        return None
    return frames


def _can_watch(code: CodeType) -> bool:
    if not bytecode.SUPPORTED or hidden_frames.is_ours(code.co_filename):
        return False
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
    if is_function and not _KEEPS_FRAME.isdisjoint(code.co_names):
        return False
    if code.co_flags & inspect.CO_GENERATOR:
        return True
    return bytecode.listing(code).resumable and (is_function or code.co_name == "<module>")


class Watch:
    """The spots of one code object, and its hooks. A generator has stretches, or else calls."""

    def __init__(self, regions: Regions, code: CodeType, constants: tuple[Any, ...]) -> None:
        self.regions, self.code, self.slots = regions, code, bytecode.listing(code).slots
        graph = cfg.analyse(code)
        can_stop = bytecode.listing(code).resumable
        starts = hooked.loop_headers(code) if can_stop else ()
        headers = sorted((graph.block_at[index] for index in starts), key=lambda x: len(x.loop))
        unclaimed = [block for block in graph.blocks if not block.raises]

        def claim(blocks: Any) -> list[int]:
            own = [block for block in unclaimed if block in blocks]
            unclaimed[:] = [block for block in unclaimed if block not in blocks]
            return [index for block in own for index in range(block.start, block.stop)]

        #: By header, inner loops first.
        self.loops: dict[int, Loop] = {}
        for header in headers:
            inside = [
                x for block in header.loop for x in graph.instructions[block.start : block.stop]
            ]
            if not any(x.opcode is Opcode.LOAD_GLOBAL and x.arg in cfg.INSPECTING for x in inside):
                # The line of a `for` also has the calls that come before the loop.
                lines = {x.line for x in inside if x.opcode not in _STEPPING}
                loop = Loop(self, header.start, claim(header.loop), lines)
                for inner in self.loops.values():
                    inner.outer += [loop] * (graph.block_at[inner.header] in header.loop)
                self.loops[header.start] = loop
        self.function: Function | None = None
        if can_stop and hooked.has_hookable_entry(code) and not graph.inspects_frame:
            self.function = Function(self, claim(set(unclaimed)))
        self.offers = [] if can_stop else generators.offers_in(regions, code)
        sites = () if regions.is_lasting or self.offers else hooked.call_sites(code)
        self.calls = {index: callees.CallSite(regions) for index in sites}
        #: Set when an iteration proves too long to share a task. The next loop is entered at once.
        self.has_long_iterations = False
        self.hooks = Hooks(
            constants,
            Hook(functools.partial(_take_over, weakref.ref(self))),
            {header: (loop.arrivals, loop.hook) for header, loop in self.loops.items()},
            {index: site.hook for index, site in self.calls.items()},
            (self.function.hook, self.function.compiled) if self.function else None,
        )

    @functools.cached_property
    def copy(self) -> CodeType:
        """The code with its hooks, to be called in place of the user's."""
        if self.offers:
            return generators.offering(self.code, self.hooks.constants, self.offers)
        return hooked.hooked_copy(self.code, self.hooks)

    @property
    def spots(self) -> list[Spot]:
        return [*self.loops.values(), *([self.function] if self.function else [])]

    @property
    def is_idle(self) -> bool:
        """Whether every hook is off, so that the user's own code would do as well."""
        if self.function is not None and not self.function.is_settled:
            return False
        parts: list[Any] = [*self.loops.values(), *self.calls.values(), *self.offers]
        return not any(x.hook.is_on for x in parts)


@hidden_frames.calls_unseen("take_over")
def _take_over(watch: Callable[[], Any], stop: hooked.Stop) -> Any:
    return _frames().take_over(watch(), stop)


class Regions:
    """The watches of one jitted function, or those that last for the whole process under `auto`.

    `jit(function, regions)` makes the jitted function of a region. `is_users(function)` says which
    callees to watch. Without it none is, since `instrument` has reached them already.
    """

    def __init__(
        self,
        options: Options,
        jit: Callable[[Any, Regions], Any],
        is_users: Callable[[FunctionType], bool] | None = None,
        new_object_tier: Callable[[], ObjectTier] | None = None,
    ) -> None:
        self._new_object_tier = new_object_tier
        #: What all its regions draw on. Under `auto`, each has its own.
        self.budget: Budget | None = None
        self.options, self.jit, self._is_users = options, jit, is_users
        self.is_lasting = is_users is None
        #: By the id of the user's code, which each entry keeps alive.
        self._watches: dict[int, tuple[CodeType, Watch | None]] = {}
        #: The calls of the jitted function that have run watched code, and entries to its loops.
        self.calls = self.entries = 0
        #: How many of those entries were to the object compiler's code.
        self.object_runs = 0
        #: Once a whole call has exited from such code, its hot loops go to that compiler first.
        self.prefers_objects = False
        #: The dispatchers of the callees that have become hot.
        self.compiled_functions: list[Any] = []
        #: Once a check has failed, loops are traced so that exits keep finished iterations.
        self.keeps_place = False

    @property
    def threshold(self) -> int:
        return thresholds.hot(None if self.is_lasting else self.calls)

    @property
    def spots(self) -> list[Spot]:
        return [x for _, watch in list(self._watches.values()) if watch for x in watch.spots]

    def counted(self) -> int:
        return sum(spot.counted() for spot in self.spots)

    def work_in_python(self) -> int:
        """The part of what has been counted that CPython did, with that of calls and entries."""
        own = sum(spot.work_in_python() for spot in self.spots)
        return own + (self.entries + self.calls) * thresholds.ENTRY

    @property
    def dispatchers(self) -> list[Any]:
        return [x for spot in self.spots for x in spot.dispatchers()]

    def compiled_runs(self) -> int:
        """How often a region has run compiled."""
        return self.entries + sum(x.runs() for x in self.compiled_functions)

    def watch_of(self, hooked: CodeType) -> Watch | None:
        """The watch whose hooks this code has, if it is one of these."""
        code = original(hooked)
        return None if code is hooked else self._watches.get(id(code), (code, None))[1]

    def watch(self, code: CodeType) -> Watch | None:
        """The watch of the user's own `code`, if its frames can be watched."""
        if (found := self._watches.get(id(code))) is None:
            watch = Watch(self, code, self._constants(code)) if _can_watch(code) else None
            found = self._watches.setdefault(id(code), (code, watch))
        return found[1]

    def _constants(self, code: CodeType) -> tuple[Any, ...]:
        if not self.is_lasting:
            return code.co_consts
        return tuple(self.instrument(x) if type(x) is CodeType else x for x in code.co_consts)

    def instrument(self, code: CodeType) -> CodeType:
        """A watched copy of a module's or a function's code, with all the code that it defines."""
        watch = self.watch(code := original(code))
        if watch is None or not watch.spots:
            return with_nested(code, self._constants(code))
        return watch.copy

    def watched(self, callee: Any) -> Any:
        """A callable that acts like `callee`, but runs watched code, or else `callee` itself."""
        return callees.watched(self._watched_function, callee)

    def _watched_function(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        if id(code) not in self._watches:
            is_watched = original(code) is not code  # By `auto`.
            if is_watched or self._is_users is None or not self._is_users(function):
                return function
        if (watch := self.watch(code)) is None or watch.is_idle:
            return function
        return callees.copy_of(function, watch.copy)

    def spots_around(self, frame: FrameType | None) -> Iterator[Spot]:
        """The spots that a frame and its callers are in, as far as they are watched here."""
        while frame is not None and (watch := self.watch_of(frame.f_code)) is not None:
            if frame.f_code.co_flags & inspect.CO_GENERATOR:
                return  # Neither compiler can take a running generator into the loop around it.
            yield from (x for x in watch.loops.values() if frame.f_lineno in x.lines)
            yield from [watch.function] if watch.function else []
            frame = frame.f_back

    # These need the compiler.

    @functools.cached_property
    def object_tier(self) -> ObjectTier | None:
        """What serves the calls and loops that traces gain nothing on."""
        return self._new_object_tier and self._new_object_tier()

    @property
    def used_object_tier(self) -> ObjectTier | None:
        tier: ObjectTier | None = vars(self).get("object_tier")
        return tier

    @property
    def has_object_tier(self) -> bool:
        return self._new_object_tier is not None and not flag_from_environment("TRACEJIT_INTERPRET")

    @property
    def files(self) -> set[str]:
        return {code.co_filename for code, _ in list(self._watches.values())}

    def object_rows(self) -> tuple[TraceRow, ...]:
        """The statistics of the targets that the object compiler has made a program for."""
        if (tier := self.used_object_tier) is None:
            return ()
        from tracejit.runtime.object_tier.describing import row_of

        return tuple(row_of(target) for target in tier.targets if target.record)

    def after_fork(self) -> None:
        if (tier := self.used_object_tier) is not None:
            tier.settings.lock = RLock()

    def call_by_objects(self, spot: Function) -> Callable[..., Any]:
        call: Callable[..., Any] = _frames().call_by_objects(spot)
        return call

    def is_suspended(self) -> bool:
        return sys.is_finalizing() or _frames() is None or bool(_frames().is_suspended(self))

    def prepare_to_stop(self, frame: FrameType, loop: Loop) -> bool:
        return bool(_frames().prepare_to_stop(frame, loop))

    def jit_function(self, spot: Function, namespace: dict[str, Any]) -> Any:
        jitted = _frames().jit_function(spot, namespace)
        self.compiled_functions.append(jitted.stats.__self__)
        return jitted
