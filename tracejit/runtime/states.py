"""The life of a cached trace: its states, and the one table of transitions between them.

    COLD -> COMPILING -> READY -> ACTIVE <-> RESTING
      `<-> LEARNING
    and from any of these -> FALLBACK

`policy.py` decides when an event happens, and `cached_trace.py` gives each state its behaviour.
"""

from __future__ import annotations

import enum


class TraceState(enum.Enum):
    #: Calls run in Python, and are counted until the trace is hot.
    COLD = enum.auto()
    #: One call is running in the evaluator, to show the types that tracing could not tell.
    LEARNING = enum.auto()
    #: One thread is compiling the trace, and other threads' calls wait for it.
    COMPILING = enum.auto()
    #: The driver exists, but the dispatcher must see one call first, since `strict` may refuse it.
    READY = enum.auto()
    #: Calls go straight to the driver.
    ACTIVE = enum.auto()
    #: The driver exited too often, so a number of calls run in Python.
    RESTING = enum.auto()
    #: Calls run in Python for good, or raise `TraceError` under `strict`.
    FALLBACK = enum.auto()


class TraceEvent(enum.Enum):
    #: A learning run begins, and ends.
    LEARN = enum.auto()
    LEARNT = enum.auto()
    #: The trace has become hot, or the user has called `f.compile`.
    COMPILE = enum.auto()
    #: The driver has been made.
    COMPILED = enum.auto()
    #: A call has passed the guard and come to the dispatcher, not to the driver's body.
    CALLED = enum.auto()
    #: The driver's exits cost more than it saves.
    EXITS_TOO_OFTEN = enum.auto()
    #: Tracing or compiling failed or would gain nothing, or `strict` forbids rest.
    GIVE_UP = enum.auto()


#: Any other pair is ignored. Threads and recursion let a call report an event after another call
#: has already moved the trace on.
TRANSITIONS = {
    (TraceState.COLD, TraceEvent.LEARN): TraceState.LEARNING,
    (TraceState.LEARNING, TraceEvent.LEARNT): TraceState.COLD,
    (TraceState.COLD, TraceEvent.COMPILE): TraceState.COMPILING,
    (TraceState.COMPILING, TraceEvent.COMPILED): TraceState.READY,
    (TraceState.READY, TraceEvent.CALLED): TraceState.ACTIVE,
    (TraceState.ACTIVE, TraceEvent.EXITS_TOO_OFTEN): TraceState.RESTING,
    (TraceState.RESTING, TraceEvent.EXITS_TOO_OFTEN): TraceState.RESTING,
    (TraceState.RESTING, TraceEvent.CALLED): TraceState.ACTIVE,
    **{(state, TraceEvent.GIVE_UP): TraceState.FALLBACK for state in TraceState},
}
