"""`jacobian` and `hessian`.

With few inputs, one forward sweep carries all the columns as a batch of tangents. With few outputs,
the function runs once, and a loop repeats its backward pass for each row. Either way the inputs, or
the outputs, are numbered through all their leaves, and each block is cut from the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit import tuning
from tracejit.autodiff import tracing, trees
from tracejit.autodiff.columns import Blocks, by_columns, number_of, offsets_of, unit
from tracejit.autodiff.common import emit, memory
from tracejit.autodiff.common.activity import find_active
from tracejit.autodiff.differentiate import call_alone, trace_call, watch_arguments
from tracejit.autodiff.directional import output_of, without_tape
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.forward.sweep import has_custom_rule
from tracejit.autodiff.forward.tangents import tangent_type
from tracejit.autodiff.functions import check_settings
from tracejit.autodiff.inlined import inlined, traced_by
from tracejit.autodiff.reverse.backward import Pull
from tracejit.autodiff.reverse.copies import read_originals
from tracejit.autodiff.transformations import in_trace, run, transformation
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import containers, sequences
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import (
    FLOAT,
    Array,
    Operand,
    Scalar,
    Value,
    is_array,
    is_scalar,
    shape_of,
    type_of,
)
from tracejit.ops import facts, numbers, views
from tracejit.ops.views import AXIS


@inlined
def jacobian(f: Callable[..., Any], argnums: int | tuple[int, ...] = 0) -> Callable[..., Any]:
    """A function that gives the derivative of each element of `f`'s result by each of an argument.

    The result has the output's axes, then the input's. A list of numbers counts as a vector. For
    other containers, the result has the output's form, with the input's form at each leaf.

    Args:
        argnums: The position of the argument to differentiate by, or a tuple of them.
    """
    check_settings(f, argnums)
    return functools.partial(_derivative, f, argnums, "jacobian")


@inlined
def hessian(f: Callable[..., Any], argnums: int | tuple[int, ...] = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `f`: the Jacobian of its Jacobian."""
    check_settings(f, argnums)
    return functools.partial(_derivative, f, argnums, "hessian")


@calls_unseen("run")
def _derivative(f: Any, argnums: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    args = without_tape(name, args)
    alone = functools.partial(call_alone, f, args, kwargs, argnums)
    return run(name, f, args, kwargs, (argnums,), alone)


def _trace(t: Tracer, f: Sym, argnums: Sym, name: str, /, *args: Sym, **kwargs: Sym) -> Any:
    return in_trace(t, name, f, args, kwargs, argnums)


traced_by(_derivative, _trace)


@transformation("hessian")
def _trace_hessian(
    t: Tracer,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    argnums: Sym,
    resumable: bool = False,
) -> Sym:
    def first(given: Sequence[Sym]) -> Sym:
        t.gradient_depth += 1
        try:
            return _trace_jacobian(t, function, given, kwargs, argnums, resumable)
        finally:
            t.gradient_depth -= 1

    return _jacobian_of(t, first, args, argnums, order=2)


@transformation("jacobian")
def _trace_jacobian(
    t: Tracer,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    argnums: Sym,
    resumable: bool = False,
) -> Sym:
    def call(given: Sequence[Sym]) -> Sym:
        return trace_call(t, function, given, kwargs, resumable)

    return _jacobian_of(t, call, args, argnums, order=1)


def _jacobian_of(
    t: Tracer, call: Callable[[Sequence[Sym]], Sym], args: Sequence[Sym], argnums: Sym, order: int
) -> Sym:
    first, leaves = len(t.body), list[Any]()
    is_vector = functools.partial(_is_vector, t)

    def mark(leaf: Sym) -> Any:
        leaves.append(tracing.watch(t, _stacked(t, leaf) if is_vector(leaf) else leaf))
        return leaf

    def watched(leaf: Sym) -> Sym:
        source = next(rest)
        return _unstacked(t, source, leaf) if is_vector(leaf) else source

    _, chosen = watch_arguments(t, args, argnums, lambda x: trees.traced_map(t, x, mark, is_vector))
    form = trees.traced_map(t, chosen, lambda _: None, is_vector)
    inputs: list[Any] = [None if x is None else tracing.as_number(t, x) for x in leaves]
    start, snapshot, rest = len(t.body), t.snapshot, iter(leaves)
    args, _ = watch_arguments(
        t, args, argnums, lambda x: trees.traced_map(t, x, watched, is_vector)
    )
    result = call(args)
    result = trees.traced_map(t, result, lambda x: _stacked(t, x) if is_vector(x) else x, is_vector)
    models = [output_of(t, leaf) for leaf in trees.traced_leaves(t, result)]
    if not (outputs := [x for x in models if x is not None]):
        for leaf in [*trees.traced_leaves(t, result), result]:
            tracing.need_real(t, tracing.as_number(t, leaf), "the value to differentiate")
    sources = tracing.Sources(t, t.body[first:], outputs, [x for x in leaves if x is not None])
    given = [x for x in inputs if x is not None]
    blocks = _by_rows(t, sources, given, order)
    if blocks is None:
        blocks = by_columns(t, sources, given, start, snapshot)
    read_originals(t.body[first:], leaves)

    def by_input(output: Operand, row: list[Operand | None]) -> Sym:
        each = iter(row)
        parts = [None if x is None else _delivered(t, next(each), output, x) for x in inputs]
        return trees.filled(t, form, parts)

    rows = iter(blocks)
    return trees.filled(t, result, [None if x is None else by_input(x, next(rows)) for x in models])


def _is_vector(t: Tracer, tree: Sym) -> bool:
    items = sequences.unpack(t, tree) if class_of(tree) is list else None
    return bool(items) and all(
        not tracing.is_variable(x) and is_scalar(tracing.as_number(t, x)) for x in items or ()
    )


def _stacked(t: Tracer, vector: Sym) -> Value:
    items: list[Any] = [tracing.as_number(t, x) for x in sequences.unpack(t, vector) or ()]
    dtype = np.result_type(*(type_of(x).dtype for x in items))
    array = t.value(Array.dense(dtype, [len(items)]), Op.ALLOC)
    for k, item in enumerate(items):
        emit.write(t, Op.STORE, [array, emit.cast(t, item, dtype), k])
    return array


def _unstacked(t: Tracer, array: Value, vector: Sym) -> Sym:
    """A list like `vector`, of the elements of an array."""
    kinds = [type_of(tracing.as_number(t, x)) for x in sequences.unpack(t, vector) or ()]
    real = [kind if kind.dtype.kind == "f" else FLOAT for kind in kinds]
    items = [numbers.convert(t, emit.load(t, array, k), kind) for k, kind in enumerate(real)]
    return containers.new_list(t, items)


def _by_rows(
    t: Tracer, sources: tracing.Sources, inputs: Sequence[Operand], order: int
) -> Blocks | None:
    """Reverse mode, or None if forward mode is the one to use."""
    nodes, outputs = sources.nodes, sources.outputs
    lesson = t.site, t.gradient_depth, order, "needs forward mode"
    margin = tuning.COLUMNS_PER_ROW * offsets_of(t, outputs)[-1] - offsets_of(t, inputs)[-1]
    needs_rows = has_custom_rule(nodes) or (
        sources.spectrum() in nodes and not any(map(is_array, outputs))
    )
    if lesson in t.profile.real or not (needs_rows or _is_negative(t, margin)):
        return None
    # What this refuses, both modes do.
    find_active(nodes, [*sources.values, *sources.variables], outputs, memory.written_by(nodes))
    try:
        return sources.backward(functools.partial(_each_row, t, outputs, inputs))
    except GradientError:
        t.profile.real.add(lesson)
        raise Restart from None


def _is_negative(t: Tracer, number: Index) -> bool:
    if facts.assumed(t, number):
        return False
    return facts.assumed(t, -number - 1) or estimate(-number + 1) > 1


def _each_row(
    t: Tracer, outputs: Sequence[Operand], inputs: Sequence[Operand], pull: Pull
) -> Blocks:
    *offsets, count = offsets_of(t, outputs)
    if not any(map(is_array, outputs)) and count == 1:
        return [pull([type_of(outputs[0]).dtype.type(1)])]
    kinds = [Array.dense(type_of(x).dtype, [count, *shape_of(t.canonical(x))]) for x in inputs]
    tables = [t.value(kind, Op.ALLOC) for kind in kinds]
    loop = emit.counted_loop(t, count, [])
    with t.inside(loop):
        row, cotangents = Poly.of(loop.index), []
        for output, offset in zip(outputs, offsets, strict=True):
            gap = offset + number_of(shape_of(output), 0) - row
            cotangents.append(unit(t, gap, tangent_type(type_of(output), None)))
        for table, gradient in zip(tables, pull(cotangents), strict=True):
            value = table.type.dtype.type(0) if gradient is None else gradient
            emit.write(t, Op.ASSIGN, [emit.row(t, table, row), value])
        emit.jump(t, loop)

    def block(table: Value, output: Operand, offset: Index) -> Value:
        outer, inner = shape_of(output), table.type.shape[1:]
        indices = [offset + number_of(outer, 0), *AXIS[len(outer) : len(outer) + len(inner)]]
        return views.view(t, table, [*outer, *inner], indices)

    return [[block(x, *pair) for x in tables] for pair in zip(outputs, offsets, strict=True)]


def _delivered(t: Tracer, block: Operand | None, output: Operand, model: Operand) -> Operand:
    """A block as the user gets it: a number, or a new array in C's order."""
    own, given = type_of(t.canonical(output)), type_of(t.canonical(model))
    is_weak = isinstance(given, Scalar) and given.weak
    dtype = own.dtype if is_weak else np.promote_types(own.dtype, given.dtype)
    value = dtype.type(0) if block is None else block
    if is_array(output) or is_array(model):
        return t.map(Array.dense(dtype, [*shape_of(output), *shape_of(model)]), Fn.CAST, [value])
    return numbers.convert(t, emit.total(t, value, ()), Scalar(dtype, is_weak and own.weak))
