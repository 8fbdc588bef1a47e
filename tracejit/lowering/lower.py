"""Lowering a kernel: its array nodes become loop nests over scalars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tracejit.analysis import costs
from tracejit.analysis.alias import Aliases
from tracejit.ir.elements import may_warn
from tracejit.ir.kernels import polls_in, promoted_loop
from tracejit.ir.nodes import Node, walk
from tracejit.ir.values import Value, is_array, values_in
from tracejit.lowering.apply.tree import apply_schedule
from tracejit.lowering.buffers import Buffers
from tracejit.lowering.build import build_tree
from tracejit.lowering.cache_hints import add_cache_hints
from tracejit.lowering.choose import choose_schedule
from tracejit.lowering.materialise import Plan
from tracejit.lowering.reuse import reuse_temporaries
from tracejit.lowering.schedule import Schedule
from tracejit.passes.view_identity import loops_around


@dataclass(eq=False)
class Lowered:
    """All that the backend needs to know of a kernel."""

    inputs: list[Value]
    outputs: list[Value]
    body: list[Node]
    #: The schedule that `body` follows, for `explain`.
    schedule: Schedule
    buffers: Buffers
    #: The inputs that are written, each of which the code assumes to overlap no other input.
    apart: list[Value]
    inputs_overlap: bool
    #: For an output, the earlier values that may be the same view object.
    view_candidates: Mapping[Value, list[Value]]
    #: The views that a region passes on, each with the loop that makes it anew.
    passed_views: dict[Value, Node | None]
    #: The original polls. Each has a callback, in this order.
    polls: list[Node]
    #: The arguments that come after the inputs, and that only those callbacks need.
    watched: Sequence[Value]
    #: The original loop that has pending stores, if there is one.
    promoted: Node | None
    may_warn: bool
    skips_work: bool
    #: NumPy's BLAS would run some part of the kernel on threads.
    has_large_product: bool


def lower(kernel: Node, vector_bytes: int, inputs_overlap: bool = False, cores: int = 1) -> Lowered:
    """Lower a kernel for vectors of this size and so many cores. The kernel is left as it is."""
    aliases = Aliases(kernel.body, inputs_overlap)
    plan = Plan(kernel.body, kernel.results, aliases)
    held, loops = aliases.views_held(), loops_around(kernel.body)
    tree = build_tree(kernel, plan, held)
    schedule = choose_schedule(tree, aliases, kernel.results, vector_bytes, cores)
    body = apply_schedule(schedule, plan)
    reuse_temporaries(body, kernel.results, aliases)
    add_cache_hints(body, aliases)
    inputs = [value for operand in kernel.inputs for value in values_in(operand)]
    arrays = [value for value in inputs if is_array(value)]
    targets = [node.array for node in walk(kernel.body) if node.op.writes]
    written = {origin for target in targets for origin in aliases.origins(target)}
    apart = [] if inputs_overlap else [array for array in arrays if array in written]
    return Lowered(
        inputs,
        kernel.results,
        body,
        schedule,
        Buffers(body, kernel.results, aliases),
        apart,
        inputs_overlap,
        view_candidates=kernel.view_candidates,
        passed_views={view: loops[view] for views in held.values() for view in views},
        polls=polls_in(kernel),
        watched=kernel.watched,
        promoted=promoted_loop(kernel),
        may_warn=any(map(may_warn, walk(kernel.body))),
        skips_work=plan.skips_work,
        has_large_product=any(map(costs.is_large_product, walk(kernel.body))),
    )
