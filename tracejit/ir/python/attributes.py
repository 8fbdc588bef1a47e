"""What a guard or a Python operation may carry beside its inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from tracejit.ir.nodes import Node
    from tracejit.ir.poly import Index


class PythonAttributes(TypedDict, total=False):
    # Guards
    is_loop: bool  # the entry GUARD: the trace is of one loop, entered at its header
    site: Any  # GUARD: the instruction that it was made for
    floors: dict[Index, Node]  # GUARD: its test of each lower bound
    cache: dict[Any, Any]  # GUARD: what it has read already
    has_handlers: bool  # the entry GUARD: part of the call is under `try` or `with`
    changed_by: tuple[Any, ...]  # a read or a test, while tracing: the stores that affect it
    subject: Any  # REQUIRE: the site and the value whose type it tests

    # Python
    effect: bool  # the world can tell that it ran
    removable: bool  # it cannot fail, so it goes if nothing uses it
    enters: bool  # it calls its last input, an `__enter__` that is written in C
    unpack: bool  # it gives a sequence, with an item for each result
    observe: Any  # the site whose type a run is to report
    appends: bool  # it appends to a list
    draws: bool  # it calls a random generator's method, with valid scalars and then any sizes
    needs_gil: bool  # that generator is Python's own, and has no lock
    tuple: bool  # it makes a tuple of numbers; APPEND: the scalars go in as one
    prints: Any  # the site and the text of a `trace_print`

    only_reads: bool  # it has an effect, but not on the arrays that it is given
    holders: int  # how many variables keep its results alive until the call ends
