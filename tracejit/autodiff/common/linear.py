"""Linear stand-ins, through which one rule serves both modes.

    y = inv(a)          ->      d = (a placeholder for the tangent of a)
                                e = -(y @ d @ y)

The stand-in maps placeholders to the result's tangent, in ops that have rules already. So a forward
sweep of it gives that tangent, for a batch of directions too, and a reverse sweep gives the
operands' cotangents. Since it is linear, neither reads what is computed from the placeholders, and
`without_dead_code` drops all that. The rules are in `ops/library/tangents.py`
and `ops/derivatives/`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.autodiff.common import emit, memory, routines
from tracejit.autodiff.common.emit import Primal
from tracejit.autodiff.common.replay import Replay
from tracejit.autodiff.errors import no_rule
from tracejit.ir.nodes import Node, Snapshot
from tracejit.ir.ops import Op
from tracejit.ir.values import Operand, Value, type_of
from tracejit.ops.recorder import LimitReached, Recorder
from tracejit.reasons import Unsupported


class StandIn(NamedTuple):
    """Nodes that compute the tangents of one node's results from those of its operands."""

    nodes: list[Node]
    #: The operands that vary, and the placeholder for the tangent of each.
    operands: list[Operand]
    placeholders: list[Value]
    #: One for each result, or None if that does not move.
    outputs: Sequence[Operand | None]


def placeholder(rec: Recorder, model: Operand) -> Value:
    return emit.fresh(rec, emit.zeros(rec, type_of(rec.canonical(model))))


def stand_in(
    rec: Recorder, node: Node, primal: Primal, varies: Callable[[Operand], bool], active: set[Value]
) -> StandIn:
    """Record the stand-in of a node that has `rules_of`."""
    given = routines.operands(node)
    start, inputs = len(rec.body), [primal(x) for x in given]
    results = tuple(primal(x) for x in node.results)
    operands, placeholders, shares = [], [], []
    for operand, rule in zip(given, routines.rules_of(node, active) or (), strict=True):
        if rule is not None and varies(operand):
            operands.append(operand)
            placeholders.append(placeholder(rec, operand))
            y = results if len(results) > 1 else results[0]
            shares.append(traced(rec, node, rule, placeholders[-1], y, *inputs))
    outputs = [emit.add(rec, [x[k] for x in shares]) for k in range(len(results))]
    return StandIn(rec.body[start:], operands, placeholders, outputs)


def traced(rec: Recorder, node: Node, rule: Callable[..., Any], *args: Any) -> list[Any]:
    """Trace a rule aside, and record a replay of it, which has no checks."""
    region, snapshot = Node(Op.BLOCK), rec.snapshot
    rec.snapshot = Snapshot([], None)
    rec.gradient_depth += 1
    try:
        with rec.elsewhere(region), rec.lowering():
            found = rec.call(rule, *args)
            shares = found if type(found) is tuple else (found,)
            emit.jump(rec, region, given := [x for x in shares if x is not None])
    except LimitReached:
        raise
    except Unsupported as error:
        raise no_rule(node, " of such operands") from error
    finally:
        rec.snapshot = snapshot
        rec.gradient_depth -= 1
    models = [region.define(type_of(x)) for x in given]
    copies = iter(Replay(rec, set(), {}).run(region.body, {region: list}, models))
    return [None if x is None else next(copies) for x in shares]


def without_dead_code(
    rec: Recorder, record: Callable[[], Sequence[Operand | None]]
) -> Sequence[Operand | None]:
    """Call `record`, and keep only those of its nodes that its results need."""
    holder = Node(Op.BLOCK)
    with rec.elsewhere(holder):
        results = record()
    memory.keep_needed(holder.body, [x for x in results if type(x) is Value])
    rec.body += holder.body
    return results
