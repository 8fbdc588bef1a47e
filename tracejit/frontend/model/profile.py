"""What tracing and running a function have taught us, for its next trace to use."""

from __future__ import annotations

import hashlib
import math
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tracejit.frontend.model import examples
from tracejit.frontend.model.adapter import function_applying
from tracejit.frontend.model.symbolic import Site
from tracejit.reasons import Note


@dataclass
class Profile:
    """What is known of one jitted function. It keeps none of the user's arrays or objects alive.

    Most facts are about a `Site`, and make the next trace record something else there.
    """

    #: Jits a function with the same options. The runtime supplies it.
    wrap: Callable[[Any], Any] | None = None
    #: False for a gradient. See `Recorder.has_plain_function`.
    has_plain_function: bool = True
    #: The work that one trace may take with its restarts, and what the latest has taken.
    allowance: float = math.inf
    spent: int = 0
    #: The ids of the code objects for whose decoding that trace has paid.
    decoded: set[int] = field(default_factory=set)

    # These come from the restarts of one trace, and hold only for that trace.
    #: Where an object must be created for real, because it escapes or changes shape.
    real: set[Site] = field(default_factory=set)
    #: Loops to unroll, because they carry an object that the tracer cannot merge.
    unrolled: set[Site] = field(default_factory=set)
    #: Lists to keep as arrays, each with its `Layout`. See `objects/stacked_lists.py`.
    stacked: dict[Site, Any] = field(default_factory=dict)
    #: Lists for which that has failed.
    unstacked: set[Site] = field(default_factory=set)
    #: Loops whose first iteration is traced apart, because it alone reads a real array-like.
    peeled: set[Site] = field(default_factory=set)
    #: Loops whose stores cannot be put off. See `objects/promotion.py`.
    unpromoted: set[Site] = field(default_factory=set)
    #: Where CPython takes over for the rest of the call, and why.
    handovers: dict[Site, Note] = field(default_factory=dict)
    #: Branches of which only one arm is traced, under a guard, as they build different containers.
    decided: set[Site] = field(default_factory=set)
    #: Helpers that are too large to copy at each call, with an example of their result.
    separate: dict[types.CodeType, Any] = field(default_factory=dict)
    #: Calls that begin a recursion and are left to Python, and why. See `worth.py`.
    not_inlined: dict[Site, Note] = field(default_factory=dict)
    #: Variables that must outlast their last use, for a finaliser or a callee to find.
    kept: dict[types.CodeType, set[str]] = field(default_factory=dict)
    #: Where Python is given an array to keep.
    escapes: set[Site] = field(default_factory=set)

    #: Code that calls itself, and so is specialised on the values that steer it.
    recursive: set[types.CodeType] = field(default_factory=set)
    #: The jitted function through which each separate helper is called.
    wrappers: dict[types.CodeType, Any] = field(default_factory=dict)
    #: Examples of the values that runs have given, where tracing could not tell their types.
    observed: dict[Site, Any] = field(default_factory=dict)
    #: Guards that have failed. They no longer take the sizes and numbers they read for constants.
    loose: set[Site] = field(default_factory=set)
    #: The constants seen in each place. One that keeps changing is generalised.
    seen: dict[Site, set[Any]] = field(default_factory=dict)
    #: The labels of the ints that traces must no longer take for constants.
    varying: set[str] = field(default_factory=set)
    _frames: dict[Any, Site] = field(default_factory=dict)

    def begin_trace(self) -> None:
        for lessons in (self.real, self.unrolled, self.handovers, self.decided, self.separate):
            lessons.clear()
        self.spent = 0
        self.decoded.clear()
        self.not_inlined.clear()
        self.unpromoted.clear()
        self.peeled.clear()
        self.stacked.clear()
        self.unstacked.clear()
        self.kept.clear()
        self.escapes.clear()

    def frame_site(self, caller: Site, code: types.CodeType) -> Site:
        """A short name for a call. It is the same in every process, since sites are stored."""
        if (site := self._frames.get((caller, code))) is None:
            facts = caller, code.co_filename, code.co_qualname, code.co_firstlineno
            text = ascii(facts).encode() + code.co_code + code.co_linetable
            number = int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())
            site = self._frames[caller, code] = (number,)
        return site

    def wrapper(self, code: types.CodeType) -> Any:
        """The jitted function through which a separate helper is called."""
        if code not in self.wrappers:
            assert self.wrap is not None
            self.wrappers[code] = self.wrap(function_applying(code.co_name))
        return self.wrappers[code]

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
        """Note a constant, and say whether `site` has seen at most `allowed` different ones."""
        values = self.seen.setdefault(site, set())
        if len(values) <= allowed:
            values.add(value)
        return len(values) <= allowed
