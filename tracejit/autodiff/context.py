"""What gradients keep beside each tracer."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any

from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.ir.values import Value


@dataclass
class Context:
    """What one tracer knows about gradients."""

    #: Each Variable that has been read, with the array that it gave.
    reads: list[tuple[Value, Value]] = field(default_factory=list)
    #: The state of each tape that exists only in the tracer.
    tapes: dict[Sym, Any] = field(default_factory=dict)


_contexts: weakref.WeakKeyDictionary[Tracer, Context] = weakref.WeakKeyDictionary()


def context(t: Tracer) -> Context:
    return _contexts.setdefault(t, Context())
