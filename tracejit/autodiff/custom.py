"""`stop_gradient` and `custom_gradient`.

Both work by annotating a copy. The backward pass stops at the copy that `stop_gradient` makes.
A custom function runs between `_begin`, which copies its arguments, and `_end`, which copies its
result and attaches the rule. The backward pass goes from that copy straight to the arguments.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeGuard

from tracejit.autodiff import tracing, trees
from tracejit.autodiff.annotations import Annotation, CustomRule, annotate
from tracejit.autodiff.array_like import ArrayLikeObject
from tracejit.autodiff.common import emit
from tracejit.autodiff.common.replay import is_unrepeatable
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.inlined import inlined
from tracejit.autodiff.tape import intercept
from tracejit.autodiff.tape.log import is_recording, open_logs
from tracejit.declarations import declare
from tracejit.frontend.effects import opaque, reify
from tracejit.frontend.model.state import DECLINED, Tracer, Unreachable, attempt
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import sequences
from tracejit.ir.nodes import Node, defined_in, located_by, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.values import (
    AXES,
    Array,
    Operand,
    Scalar,
    Value,
    is_array,
    is_numeric,
    shape_of,
    sizes_in,
    type_of,
)
from tracejit.ops import creation, views
from tracejit.reasons import ProgramRaises, Reason, Unsupported


def stop_gradient(value: Any) -> Any:
    """A copy of a value, or of a container of values, that gradients treat as constant."""

    def constant(leaf: Any) -> Any:
        leaf = intercept.value_of(leaf)
        return leaf.copy(order="K") if isinstance(leaf, np.ndarray) else leaf

    return trees.mapped(value, constant)


def _trace_stop(t: Tracer, value: Sym) -> Sym:
    def constant(leaf: Sym) -> Sym:
        leaf = tracing.as_number(t, leaf)
        if type(leaf) is not Value:
            return leaf
        if is_numeric(leaf):
            return emit.fresh(t, leaf, Annotation(stop=True))
        known = len(t.body)
        result = opaque.pure_call(t, stop_gradient, [leaf], {})
        annotate(t.body[known], stop=True)
        return result

    return trees.traced_map(t, value, constant)


@inlined
def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Give a function its own gradient rule.

    `f(*args)` returns `(value, rule)`, and the decorated function returns the value.
    `rule(g)` takes the gradient of the value, and returns one for each positional argument:
    a tuple if there are several, with None for those that have none.
    """
    if not callable(f):
        raise TypeError(f"custom_gradient needs a callable, not {type(f).__name__}")
    return _wraps(functools.partial(_call, f), f)


def _wraps(wrapper: Any, f: Any) -> Callable[..., Any]:
    return functools.update_wrapper(wrapper, f, updated=())


@inlined
def _call(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_recording():
        # An outer tape must see how the rule depends on the arguments, so `f` then runs again.
        f = f if open_logs.get()[1:] else functools.partial(_once, [], f)
        return intercept.record(_apply, (f, *args), kwargs)
    return _apply(f, *args, **kwargs)


@inlined
def _once(results: list[Any], f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `f` only the first time. A tape repeats each call, but `f` may draw random numbers."""
    if not results:
        results.append(f(*args, **kwargs))
    return results[0]


@inlined
def _apply(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    copies = _begin(args)
    value, rule = f(*copies, **kwargs)
    return _end(value, rule, copies)


def _begin(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        stop_gradient(x) if isinstance(x, np.ndarray | ArrayLikeObject) else x for x in args
    )


def _end(value: Any, rule: Any, _args: tuple[Any, ...]) -> Any:
    if not isinstance(value, np.ndarray | np.generic | float | int | ArrayLikeObject):
        raise TypeError(f"a custom_gradient function gives one array or number, not {type(value)}")
    return value.copy(order="K") if isinstance(value, np.ndarray) else value


def _is_real(value: Sym) -> TypeGuard[Value]:
    return type(value) is Value and is_numeric(value) and type_of(value).dtype.kind == "f"


def _trace_begin(t: Tracer, args: tuple[Sym, ...]) -> Sym:
    numbers = [tracing.as_number(t, x) for x in args]
    return tuple(emit.fresh(t, x) if is_array(x) or _is_real(x) else x for x in numbers)


def _trace_end(t: Tracer, value: Sym, rule: Sym, args: tuple[Sym, ...]) -> Sym:
    value = tracing.as_number(t, value)
    if not is_numeric(value) or type_of(value).dtype.kind == "c":
        return opaque.pure_call(t, _end, [value, None, ()], {})
    real = [x for x in args if _is_real(x)]
    if type_of(value).dtype.kind != "f":
        return value
    for node in walk(t.body) if real else ():
        if node.serial > real[0].serial:
            annotate(node, custom=True)
    cotangent = emit.fresh(t, emit.cast(t, value, type_of(value).dtype))
    region = attempt(t, lambda: _traced_rule(t, rule, cotangent, args))
    if region is DECLINED:
        region = _python_rule(t, reify.real(t, rule, copy=True), cotangent, args)
    names = [x for x in _captured(region) if x is not cotangent]
    traced = CustomRule([*real], [x.operand for x in names], region, cotangent, names)
    return emit.fresh(t, value, Annotation(rule=traced))


def _captured(region: Node) -> list[Value]:
    """All that a rule takes from outside, down to the indices and sizes of its arrays."""
    own = defined_in([region]).union(AXES)
    read = [x for node in walk([region]) for x in node.reads()]
    found = (y for x in read for y in (*located_by(x), *sizes_in(x.type)))
    return [x for x in dict.fromkeys(found) if x not in own]


def _traced_rule(t: Tracer, rule: Sym, cotangent: Value, args: tuple[Sym, ...]) -> Node:
    """Trace the rule into a region outside the trace, which the backward pass will replay."""
    region, undo = Node(Op.BLOCK), t.checkpoint()
    try:
        with t.inside(region):
            found = t.call(rule, cotangent)
            many = class_of(found) in (tuple, list)
            parts = sequences.unpack(t, found) if many else (found,)
            if parts is None or len(parts) != len(args):
                raise Unsupported(Reason.CONSTRUCT, "this rule")
            pairs = zip(parts, args, strict=True)
            gradients = [_fitted(t, g, x) for g, x in pairs if _is_real(x)]
            for gradient in gradients:
                region.define(type_of(gradient))
            emit.jump(t, region, gradients)
    except (ProgramRaises, Unreachable):
        raise Unsupported(Reason.CONSTRUCT, "this rule") from None
    # A replay skips checks, because the forward pass has made them. A rule has no forward pass.
    if any(is_unrepeatable(x) or x.op in (Op.CHECK, Op.EXIT, Op.GUARD) for x in walk([region])):
        raise Unsupported(Reason.CONSTRUCT, "this rule")
    undo()
    return region


def _fitted(t: Tracer, gradient: Sym, argument: Value) -> Operand:
    """A gradient that a rule gave, in the dtype and shape of its argument."""
    gradient = tracing.as_number(t, gradient)
    if gradient is None:
        return emit.zeros(t, argument.type)
    if not is_numeric(gradient) or len(shape_of(gradient)) > len(shape_of(argument)):
        raise Unsupported(Reason.CONSTRUCT, "this rule")
    return views.fit(t, creation.converted(t, gradient, argument.type.dtype), shape_of(argument))


def _run_rule(rule: Any, where: Any, real: tuple[bool, ...], cotangent: Any, *args: Any) -> Any:
    """Call a rule that could not be traced. `real` says which arguments need a gradient."""
    found = rule(cotangent)
    parts = found if isinstance(found, tuple | list) else (found,)
    if len(parts) != len(real):
        raise GradientError(
            f"a custom rule gave {len(parts)} gradients for {len(real)} arguments.", where
        )
    gradients = []
    for part, argument in zip(itertools.compress(parts, real), args, strict=True):
        gradient = np.zeros(np.shape(argument), np.result_type(argument))
        try:
            np.copyto(gradient, 0 if part is None else part)
        except ValueError:
            raise GradientError(
                f"a custom rule gave shape {np.shape(part)} for an argument of shape "
                f"{gradient.shape}.",
                where,
            ) from None
        gradients.append(gradient if isinstance(argument, np.ndarray) else gradient[()])
    return gradients


def _python_rule(t: Tracer, rule: Sym, cotangent: Value, args: tuple[Sym, ...]) -> Node:
    """A region that calls the rule in Python."""
    region, real = Node(Op.BLOCK), [x for x in args if _is_real(x)]
    inputs = [_run_rule, rule, t.where, tuple(map(_is_real, args)), cotangent, *real]
    with t.inside(region):
        node = t.emit(Op.PYTHON, inputs, py.Unpacked(py.CALL), effect=False)
        for x in real:
            kind = Array.dense(x.type.dtype, x.type.shape) if is_array(x) else Scalar(x.type.dtype)
            node.define(kind)
            region.define(kind)
        emit.jump(t, region, node.results)
    return region


declare(stop_gradient, call=_trace_stop)
declare(_begin, call=_trace_begin)
declare(_end, call=_trace_end)
declare(_wraps, call=lambda _t, wrapper, _f: wrapper)
