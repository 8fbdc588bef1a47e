"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tracejit.ir.nodes import Node, Trace
from tracejit.passes import polls, simplify
from tracejit.passes.appends import make_appends_native
from tracejit.passes.broadcasts import copy_repeated_operands
from tracejit.passes.check_elimination import drop_needless_checks
from tracejit.passes.choices import choose_between_equals, drop_checks_on_unseen_copies
from tracejit.passes.draws import make_draws_native
from tracejit.passes.driver_cleanup import trim_driver
from tracejit.passes.licm import hoist_invariants
from tracejit.passes.partition import bases_of_shared_views, connect, gather_kernels


@dataclass
class Optimised:
    kernels: list[Node]
    #: Whether an operation that might have warned was dropped.
    skips_work: bool


def optimise(trace: Trace, is_supported: Callable[[Node], bool]) -> Optimised:
    """Rewrite the trace in place, as a driver that calls kernels."""
    polls.place_polls(trace.body)
    drop_checks_on_unseen_copies(trace.body)
    choose_between_equals(trace.body)
    skips_work = simplify.remove_dead(trace.body)
    make_appends_native(trace.body)
    make_draws_native(trace.body)
    kernels = gather_kernels(trace.body, is_supported)
    for kernel in kernels:
        polls.keep_safepoints_for_allocation(kernel.body)
        drop_needless_checks(kernel.body)
        simplify.flatten_branches(kernel.body)
        hoist_invariants(kernel.body)
        simplify.move_checks(kernel.body)
        polls.make_way_for_parallel_loops(kernel.body, trace.body[0].attrs.get("long_turns", False))
    # Only now is it settled which snapshots the kernels exit to.
    connect(trace.body, kernels)
    viewed = bases_of_shared_views(trace.body)
    for kernel in kernels:
        simplify.share_common(kernel.body, [*kernel.results, *viewed])
        copy_repeated_operands(kernel.body)
    trim_driver(trace.body)
    return Optimised(kernels, skips_work)
