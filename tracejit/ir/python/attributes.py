"""The attributes of guards and Python operations. See `ir/attributes.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tracejit.ir.attributes import REQUIRED

if TYPE_CHECKING:
    from tracejit.ir.nodes import Node
    from tracejit.ir.poly import Index
    from tracejit.ir.python.effects import Places
    from tracejit.ir.values import Value


class GuardAttrs:
    #: The instruction that the guard was made for.
    site: Any = None
    #: The guard's test of each lower bound.
    floors: dict[Index, Node] = REQUIRED
    #: While tracing: what it has read already.
    cache: dict[Any, Any] = REQUIRED
    #: Tests the result of a Python operation, and not the outside world.
    data = False
    #: It may not move ahead of a kernel. See `frontend/guards/updates.py`.
    stays = False
    #: It ends a learning run, and so its exit is no sign of a bad trace.
    pauses = False
    #: The slots of the promoted loop that follows it.
    slots: Sequence[Value] = ()
    #: On the entry guard: the trace is of one loop, entered at its header.
    is_loop = False
    #: On the entry guard: part of the call is under `try` or `with`.
    has_handlers = False


class StepAttrs:
    """For a read or a test in a guard."""

    #: While tracing: the places where a write would make this step's result stale.
    changed_by: Places = ()
    #: The site and the value whose type it tests.
    subject: Any = None


class PythonAttrs:
    #: The world can tell that it ran.
    effect = False
    #: Cannot fail, so it goes if nothing uses it.
    removable = False
    #: As on a guard.
    stays = False
    #: The site whose type a run is to report.
    observe: Any = None
    #: On a DRAW: the generator is Python's own, and has no lock. On a ROUTINE: it takes objects.
    needs_gil = False
    #: The site and the text of a `trace_print`.
    prints: Any = None
    #: How many variables keep its results alive until the call ends.
    holders = 0
