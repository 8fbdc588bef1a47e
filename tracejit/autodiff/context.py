"""The state that autodiff keeps for each tracer, which itself knows nothing of gradients."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any

from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.ir.values import Value


@dataclass
class GradientContext:
    #: Each Variable that has been read, with the array that it gave.
    reads: list[tuple[Value, Value]] = field(default_factory=list)
    #: The state of each traced tape; see `tape/traced.py`.
    tapes: dict[Sym, Any] = field(default_factory=dict)
    #: How many calls of `vmap` enclose the current point.
    batch_depth: int = 0
    #: The trace is of one call that a tape in plain Python has logged.
    serves_tape: bool = False
    #: An earlier attempt at this call has had side effects; see `journal.py`.
    is_rewound: bool = False
    #: How many frames are open at a call that is being traced with snapshots.
    resumable_at: int | None = None


_contexts: weakref.WeakKeyDictionary[Tracer, GradientContext] = weakref.WeakKeyDictionary()


def context(t: Tracer) -> GradientContext:
    return _contexts.setdefault(t, GradientContext())
