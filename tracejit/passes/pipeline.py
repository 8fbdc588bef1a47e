"""The trace passes, by name and in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tracejit.ir.nodes import Node, Trace
from tracejit.passes import polls
from tracejit.passes.blocking.iterations import block_iterations
from tracejit.passes.blocking.panels import run_by_panels
from tracejit.passes.call_cost import repays_a_kernel
from tracejit.passes.check_elimination import eliminate_checks
from tracejit.passes.check_motion import move_checks
from tracejit.passes.choices import choose_between_equals, drop_copy_checks
from tracejit.passes.cold_code import ColdCode
from tracejit.passes.cse import eliminate_common_subexpressions
from tracejit.passes.dce import eliminate_dead_code
from tracejit.passes.driver_cleanup import clean_up_driver
from tracejit.passes.field_sharing import share_fields
from tracejit.passes.if_conversion import convert_branches
from tracejit.passes.last_arrays import keep_only_last_arrays
from tracejit.passes.licm import hoist_invariants
from tracejit.passes.partition import bases_of_shared_views, connect, gather_kernels, has_bulk_work
from tracejit.passes.promotion import guard_python_loops

#: Changes a list of nodes in place.
Rewrite = Callable[[list[Node]], None]


@dataclass
class Optimised:
    """A trace on its way through the passes, and what they have found so far."""

    trace: Trace
    #: Whether the backend can compile a node.
    is_supported: Callable[[Node], bool]
    #: A pass that the runtime supplies, because it needs the runtime's threads.
    thread_library_calls: Rewrite
    #: Whether small statements that run once in a long call may be left to NumPy.
    leaves_cold_code: bool = False
    kernels: list[Node] = field(default_factory=list)
    #: Whether an operation that might have warned was dropped.
    skips_work: bool = False


Pass = Callable[[Optimised], None]


def _on_trace(rewrite: Rewrite) -> Pass:
    return lambda state: rewrite(state.trace.body)


def _on_kernels(rewrite: Rewrite) -> Pass:
    def run(state: Optimised) -> None:
        for kernel in state.kernels:
            rewrite(kernel.body)

    return run


def _dce(state: Optimised) -> None:
    state.skips_work = eliminate_dead_code(state.trace.body)


def _partition(state: Optimised) -> None:
    pays = repays_a_kernel if state.trace.is_called_often else has_bulk_work
    cold = ColdCode(state.trace.body) if state.leaves_cold_code else None
    state.kernels = gather_kernels(state.trace.body, state.is_supported, pays, cold)


def _parallel_polls(state: Optimised) -> None:
    has_long_iterations = state.trace.body[0].long_iterations
    for kernel in state.kernels:
        polls.make_way_for_parallel_loops(kernel.body, has_long_iterations)


def _cse(state: Optimised) -> None:
    viewed = bases_of_shared_views(state.trace.body)
    for kernel in state.kernels:
        eliminate_common_subexpressions(kernel.body, [*kernel.results, *viewed])


def _blocking(state: Optimised) -> None:
    for kernel in state.kernels:
        block_iterations(kernel, state.is_supported)
        run_by_panels(kernel)


PASSES: dict[str, Pass] = {
    "place_polls": _on_trace(polls.place_polls),
    "copy_checks": _on_trace(drop_copy_checks),
    "choices": _on_trace(choose_between_equals),
    "dce": _dce,
    # From here until "connect", a kernel has a body but no inputs or results. They depend on
    # the snapshots that it exits to, which the passes in between still change.
    "partition": _partition,
    "promotion": _on_trace(guard_python_loops),
    "safepoints": _on_kernels(polls.keep_safepoints_for_allocation),
    "field_sharing": _on_kernels(share_fields),
    "check_elimination": _on_kernels(eliminate_checks),
    "if_conversion": _on_kernels(convert_branches),
    "licm": _on_kernels(hoist_invariants),
    "check_motion": _on_kernels(move_checks),
    "last_arrays": _on_kernels(keep_only_last_arrays),
    "parallel_polls": _parallel_polls,
    "connect": lambda state: connect(state.trace.body, state.kernels),
    "cse": _cse,
    "blocking": _blocking,
    "driver_cleanup": _on_trace(clean_up_driver),
    "library_threads": lambda state: state.thread_library_calls(state.trace.body),
}

#: Each is called with "tracing" and the new trace, and then with each pass's name and its output.
#: Tests add one to verify or print the IR.
OBSERVERS: list[Callable[[str, Trace], None]] = []


def optimise(
    trace: Trace,
    is_supported: Callable[[Node], bool],
    thread_library_calls: Rewrite = lambda body: None,
    leaves_cold_code: bool = False,
) -> Optimised:
    """Rewrite the trace in place, as a driver that calls kernels."""
    state = Optimised(trace, is_supported, thread_library_calls, leaves_cold_code)
    for name, run in {"tracing": lambda state: None, **PASSES}.items():
        run(state)
        for observe in OBSERVERS:
            observe(name, trace)
    return state
