"""The derivative by every input at once, from one forward sweep with a batch of directions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from tracejit import tuning
from tracejit.autodiff import tracing
from tracejit.autodiff.annotations import annotate
from tracejit.autodiff.common import emit
from tracejit.autodiff.forward.sweep import add_tangents
from tracejit.autodiff.forward.tangents import Batch, tangent_type
from tracejit.frontend.model.state import Tracer
from tracejit.ir.nodes import Node, Snapshot, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, dot, product
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import (
    BOOL,
    Array,
    Operand,
    Scalar,
    Value,
    is_array,
    shape_of,
    type_of,
    value_in,
)
from tracejit.ops import facts, views
from tracejit.ops.views import AXIS

#: For each output, its derivative by each input, with the output's axes first. None is zero.
Blocks: TypeAlias = "list[list[Operand | None]]"


def offsets_of(t: Tracer, parts: Sequence[Operand]) -> list[Index]:
    """Where the elements of each part start in a numbering of them all, and then their count."""
    sizes = (product(shape_of(t.canonical(x))) for x in parts)
    return list(itertools.accumulate(sizes, initial=0))


def number_of(shape: Sequence[Index], first_axis: int) -> Index:
    """The number of an element of `shape`, whose axes start at this one of a view."""
    strides = Array.dense(np.dtype(float), shape).strides
    return dot(strides, AXIS[first_axis : first_axis + len(shape)])


def unit(t: Tracer, gap: Index, kind: Array | Scalar) -> Operand:
    """One where a polynomial in the axes is zero, and elsewhere zero."""
    gaps = emit.positions(t, gap, kind.shape) if isinstance(kind, Array) else gap
    is_one = emit.apply(t, np.equal, gaps, np.int64(0) if is_array(gaps) else 0, dtype=BOOL.dtype)
    return t.map(kind, Fn.CAST, [is_one]) if is_array(is_one) else emit.cast(t, is_one, kind.dtype)


def by_columns(
    t: Tracer,
    sources: tracing.Sources,
    inputs: Sequence[Operand],
    start: int,
    snapshot: Snapshot | None,
) -> Blocks:
    """Forward mode. The call's nodes begin at `start`, where `snapshot` was in force."""
    count = offsets_of(t, inputs)[-1]
    if (example := example_of(count)) is not None and example <= tuning.FEW_DIRECTIONS:
        sizes = [size for x in inputs for size in shape_of(x)]
        for size in sizes if t.may_fix(tuple(map(example_of, sizes))) else ():
            facts.assumed_equal(t, size, example_of(size))
    *offsets, count = offsets_of(t, inputs)
    batch = Batch(count, _is_innermost(estimate(count), t.body[start:]))
    seeds, holder = dict[Value, Operand](), Node(Op.BLOCK)
    snapshot, t.snapshot = t.snapshot, snapshot
    with t.elsewhere(holder):
        for leaf, model, offset in zip(sources.leaves, inputs, offsets, strict=True):
            gap = AXIS[0] - offset - number_of(shape_of(model), 1)
            seed = unit(t, gap, tangent_type(type_of(model), batch))
            annotate(value_in(seed).node, first_direction=offset)
            seeds |= dict.fromkeys(sources.groups[value_in(leaf)], seed)
    t.snapshot, nodes = snapshot, t.body[start:]
    t.body[start:start] = holder.body
    (tangents,) = add_tangents(t, nodes, [seeds], sources.outputs, sources.variables, batch)

    def block(tangent: Value, model: Operand, offset: Index) -> Value:
        outer, inner = tangent.type.shape[1:], shape_of(model)
        indices = [offset + number_of(inner, len(outer)), *AXIS[: len(outer)]]
        return views.view(t, tangent, [*outer, *inner], indices)

    return [
        [
            None if x is None else block(value_in(x), *pair)
            for pair in zip(inputs, offsets, strict=True)
        ]
        for x in tangents
    ]


def _is_innermost(directions: int, nodes: Sequence[Node]) -> bool:
    """Whether vectors should run across the directions, and not along a simulation's arrays."""
    stepped = (x for loop in walk(nodes) if loop.op is Op.LOOP for x in walk(loop.body))
    kinds = [x.result.type for x in stepped if x.op is Op.MAP and shape_of(x.result)]
    longest = max((estimate(x.shape[x.order[-1]]) for x in kinds), default=0)
    return directions >= max(longest, tuning.MIN_INNER_DIRECTIONS)
