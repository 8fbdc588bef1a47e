"""`jvp` and `vjp`: a Jacobian's product with one vector, on the right or on the left."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit.autodiff import tracing, trees
from tracejit.autodiff.common import emit
from tracejit.autodiff.differentiate import trace_call
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.forward.sweep import add_tangents
from tracejit.autodiff.forward.tangents import tangent_type
from tracejit.autodiff.functions import check_settings, unrecorded
from tracejit.autodiff.inlined import inlined, traced_by
from tracejit.autodiff.reverse import closure
from tracejit.autodiff.reverse.backward import Pull
from tracejit.autodiff.tape.log import is_recording
from tracejit.autodiff.transformations import copied, in_trace, run, transformation
from tracejit.frontend.effects import reify
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import ConstObject, Fields, Partial, Sym, class_of
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.closed import ClosedFunction
from tracejit.ir.nodes import Node, defined_in
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import example_of
from tracejit.ir.substitution import retyped
from tracejit.ir.values import Array, Operand, Value, is_array, is_numeric, shape_of, type_of
from tracejit.ops import facts


@inlined
@calls_unseen("_jvp")
def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction of `tangents`, by forward mode.

    Args:
        primals: A tuple of arguments. Each may be whatever `grad` can differentiate by.
        tangents: A tuple of the same form and shapes. None holds an argument constant.
    """
    check_settings(f, 0)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes its primals and tangents as tuples, as in jvp(f, (x,), (v,))")
    if len(primals) != len(tangents):
        raise TypeError(f"jvp got {len(primals)} primals but {len(tangents)} tangents")
    return _jvp(f, tuple(primals), tuple(tangents))


@inlined
@calls_unseen("_vjp")
def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and its pullback, by reverse mode.

    The pullback takes a cotangent of the value's form, and gives a tuple with the gradient of each
    primal. It may be called many times, and never runs `f` again.
    """
    check_settings(f, 0)
    return _vjp(f, *primals)


def without_tape(name: str, args: tuple[Any, ...]) -> Any:
    """The arguments of a derivative that a tape in plain Python could not follow."""
    if is_recording():
        raise GradientError(
            f"{name} cannot be called while a GradientTape is open in plain Python. Use grad in "
            "place of the tape, or put both under jit."
        )
    return unrecorded(args)


@calls_unseen("run")
def _jvp(f: Any, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    args = without_tape("jvp", (*primals, *tangents))
    found: tuple[Any, Any] = run("jvp", f, args, {}, (), lambda: f(*copied(args[: len(primals)])))
    return found


@calls_unseen("run")
def _vjp(f: Any, /, *primals: Any) -> tuple[Any, Any]:
    args = without_tape("vjp", primals)
    found: tuple[Any, Any] = run("vjp", f, args, {}, (), lambda: f(*copied(args)))
    return found


@calls_unseen("run")
def _pullback(f: Any, /, *args: Any) -> Any:
    """`f` gives only its name and options. For the arguments, see `_trace_pullback`."""
    return run("pullback", f, without_tape("a pullback", args), {}, (), lambda: None)


def output_of(t: Tracer, leaf: Sym) -> Operand | None:
    """A leaf of a function's result as a real number or array, or None if it cannot vary."""
    number = tracing.as_number(t, leaf)
    cls = class_of(number)
    is_count = is_numeric(number) and type_of(number).dtype.kind in "biu"
    if is_count or cls in (str, bytes, type(None)):
        return None
    return tracing.need_real(t, number, "the value to differentiate")


def _fitted(t: Tracer, given: Sym, kind: Any, role: str) -> Operand:
    """A tangent or cotangent as a new value of this type."""
    number = tracing.as_number(t, given)
    if class_of(number) in (list, tuple):
        number = t.call(np.array, number)
    if not is_numeric(number):
        raise tracing.not_a_number(role, class_of(number), t.where)
    if type_of(number).dtype.kind == "c":
        raise tracing.not_real(role, type_of(number).dtype, t.where)
    found, wanted = shape_of(number), kind.shape if isinstance(kind, Array) else ()
    pairs = zip(found, wanted, strict=False)
    if len(found) != len(wanted) or not all(facts.decide_equal(t, *x, True) for x in pairs):
        shapes = [tuple(map(example_of, shape)) for shape in (found, wanted)]
        raise GradientError(f"{role} has shape {shapes[0]}, but needs {shapes[1]}.", t.where)
    if not isinstance(kind, Array):
        return emit.cast(t, emit.total(t, number, ()), kind.dtype)
    return t.map(Array.dense(kind.dtype, wanted, kind.order), Fn.CAST, [number])


@transformation("jvp")
def _trace_jvp(
    t: Tracer, function: Sym, args: Sequence[Sym], _: Mapping[str, Sym], resumable: bool = False
) -> Sym:
    """`args` are the primals, and then the tangents."""
    primals, tangents = tuple(args[: len(args) // 2]), tuple(args[len(args) // 2 :])
    given = iter(trees.matching(t, trees.form_of(t, primals), tangents, "the tangents"))
    seeds = dict[Any, Operand]()

    def mark(leaf: Sym) -> Sym:
        if (tangent := next(given)) is None or leaf is None:
            return leaf
        if (watched := tracing.watch(t, leaf)) in seeds:
            raise GradientError("a Variable is given two tangents.", t.where)
        seeds[watched] = _fitted(t, tangent, type_of(tracing.as_number(t, watched)), "a tangent")
        return watched

    watched: Any = trees.traced_map(t, primals, mark)
    start = len(t.body)
    result = trace_call(t, function, watched, {}, resumable)
    models = [output_of(t, leaf) for leaf in trees.traced_leaves(t, result)]
    outputs = [x for x in models if x is not None]
    sources = tracing.Sources(t, t.body[start:], outputs, list(seeds))
    by_value = {x: seed for leaf, seed in seeds.items() for x in sources.groups[leaf]}
    found = iter(add_tangents(t, t.body[start:], [by_value], outputs, sources.variables)[0])
    moves = tracing.handed_over(t, [None if x is None else next(found) for x in models], models)
    return result, trees.filled(t, result, moves)


@transformation("vjp")
def _trace_vjp(
    t: Tracer, function: Sym, args: Sequence[Sym], _: Mapping[str, Sym], resumable: bool = False
) -> Sym:
    start = len(t.body)
    watched: Any = trees.traced_map(t, tuple(args), lambda leaf: tracing.watch(t, leaf))
    leaves = trees.traced_leaves(t, watched)
    primals: list[Any] = [None if x is None else tracing.as_number(t, x) for x in leaves]
    # A True marks each leaf that has a gradient or takes a cotangent.
    inputs = trees.filled(t, watched, (x is not None for x in leaves))
    result = trace_call(t, function, watched, {}, resumable)
    models = [output_of(t, leaf) for leaf in trees.traced_leaves(t, result)]
    outputs = [x for x in models if x is not None]
    sources = tracing.Sources(t, t.body[start:], outputs, leaves)

    def detach(pull: Pull) -> tuple[ClosedFunction, list[Operand]]:
        region, header = Node(Op.BLOCK), Node(Op.PYTHON)
        cotangents = [header.define(_cotangent_type(t, x)) for x in outputs]
        with t.elsewhere(region):
            gradients = tracing.handed_over(t, pull(cotangents), primals)
            emit.jump(t, region, [x for x in gradients if x is not None])
        residuals = closure.residuals_of(t, region, cotangents)
        # Other code can reach the value, what the function has stored, and what it did not make.
        exposed = set(residuals) - defined_in(t.body[start:])
        exposed |= tracing.exposed_roots(t.body[start:], outputs)
        kept = [closure.kept(t, x, exposed) for x in residuals]
        return closure.close(t, region, [*residuals, *cotangents]), kept

    backward, kept = sources.backward(detach, result)
    form = trees.filled(t, result, (x is not None for x in models))
    bound = function, ConstObject(backward), form, inputs, *kept
    return result, Partial(_pullback, bound, Fields((), ()))


def _cotangent_type(t: Tracer, output: Operand) -> Any:
    return tangent_type(type_of(t.canonical(output)), None)


@transformation("pullback")
def _trace_pullback(
    t: Tracer, _f: Sym, args: Sequence[Sym], _: Mapping[str, Sym], resumable: bool = False
) -> Sym:
    """`args` are the backward pass, the forms of the result and the primals, and its arguments."""
    function, form, inputs, *rest = args
    backward: ClosedFunction = outside.example(function)
    if type(function) is Value:
        outside.test(t, function, py.EQUAL.of(py.GetAttr("name")), backward.name, changed_by=())
    takes = [x is True for x in trees.traced_leaves(t, form)]
    count = len(backward.parameters) - sum(takes)
    if len(rest) != count + 1:
        raise GradientError(
            f"a pullback takes one cotangent, not {len(rest) - count}. For several values, pass "
            "it one container of them.",
            t.where,
        )
    arguments: list[Any] = [x if is_numeric(x) else reify.real(t, x) for x in rest[:count]]
    sizes = dict(zip(backward.parameters, arguments, strict=False))
    given = trees.matching(t, trees.form_of(t, form), rest[-1], "the cotangents")
    wanted = [x for x, is_taken in zip(given, takes, strict=True) if is_taken]
    for parameter, cotangent in zip(backward.parameters[count:], wanted, strict=True):
        kind = retyped(parameter.type, sizes) if is_array(parameter) else parameter.type
        zero = emit.zeros(t, kind) if cotangent is None else cotangent
        arguments.append(_fitted(t, zero, kind, "a cotangent"))
    found = iter(closure.splice(t, backward, arguments))
    return trees.traced_map(t, inputs, lambda has: next(found) if has is True else None)


traced_by(_jvp, lambda t, f, primals, tangents: in_trace(t, "jvp", f, (*primals, *tangents), {}))
traced_by(_vjp, lambda t, f, *primals: in_trace(t, "vjp", f, primals, {}))
traced_by(_pullback, lambda t, f, *args: in_trace(t, "pullback", f, args, {}))
