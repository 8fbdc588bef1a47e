"""`vmap`, and how its function is called.

Unlike a gradient it has a plain form, so an ordinary jitted function serves it. That can exit and
fall back, after which a Python loop calls the compiled function once for each example.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit.autodiff import dispatch, trees
from tracejit.autodiff.batching import plain
from tracejit.autodiff.batching.axes import BatchError
from tracejit.autodiff.batching.traced import trace_batch
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.functions import unrecorded
from tracejit.autodiff.inlined import inlined, traced_by
from tracejit.autodiff.tape.log import is_recording
from tracejit.autodiff.transformations import run, transformation
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.originals import np
from tracejit.reasons import Reason, Unsupported
from tracejit.runtime.dispatcher import Dispatcher
from tracejit.runtime.jitted import dispatcher_of
from tracejit.runtime.options import Options


@inlined
def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that calls `f` on each example of a batch, and stacks the results.

    Args:
        in_axes: The axis of each positional argument along which the examples lie, or None for one
            that they share. One value covers a whole container, and a container of the same form
            gives each part its own. Keyword arguments are shared.
        out_axes: Likewise, the axis along which each result is stacked. None is for a result that
            is the same for all examples.
    """
    if not callable(f):
        raise TypeError(f"vmap needs a callable, not {type(f).__name__}")
    return functools.partial(
        vmapped, f, _checked(in_axes, "in_axes"), _checked(out_axes, "out_axes")
    )


def _checked(axes: Any, option: str) -> Any:
    def check(axis: Any) -> int | None:
        if axis is not None and (type(axis) is bool or not isinstance(axis, int | np.integer)):
            raise TypeError(f"{option} takes ints, None and containers of them, not {axis!r}")
        return None if axis is None else int(axis)

    return trees.mapped(axes, check)


@calls_unseen("call", "_over_batch")
def vmapped(f: Any, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_recording():
        return _over_batch(f, in_axes, out_axes, *args, **kwargs)
    call = _jitted(
        _entry, dispatch.identity_of(f), dispatch.options_of(f), repr((in_axes, out_axes))
    )
    return call(f, in_axes, out_axes, *unrecorded(args), **kwargs)


def _entry(f: Any, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _over_batch(f, in_axes, out_axes, *args, **kwargs)


def _example(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    return f(*args, **kwargs)


@functools.lru_cache(maxsize=512)
def _jitted(target: Any, identity: Any, options: Options | None, _axes: str = "") -> Any:
    """The closures that one `def` makes share one of these, so `vmap(lambda ...)` traces once."""
    options = options or Options()
    if target is _entry:
        options = dataclasses.replace(options, hot=options.hot or 0, strict=False)
    function = Dispatcher.jit(target, options)
    dispatcher_of(function).name = dispatch.title(
        "vmap" if target is _entry else "example", identity
    )
    return function


def _over_batch(f: Any, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    batch = plain.Batch(in_axes, args, kwargs)
    if not batch.length:  # Only a trace can tell the results' shapes.
        try:
            return run("vmap", f, args, kwargs, (in_axes, out_axes), lambda: None)
        except GradientError as error:
            raise BatchError(
                "vmap got an empty batch, and cannot tell the shapes of this function's results."
            ) from error
    each = functools.partial(_jitted(_example, dispatch.identity_of(f), dispatch.options_of(f)), f)
    results = [batch.call(each, k) for k in range(batch.length)]
    return plain.stacked(results, out_axes)


@transformation("vmap")
def _trace_alone(
    t: Tracer,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    in_axes: Sym,
    out_axes: Sym,
    resumable: bool = False,
) -> Sym:
    return trace_batch(t, function, args, kwargs, in_axes, out_axes)


def _trace(t: Tracer, f: Sym, in_axes: Sym, out_axes: Sym, /, *args: Sym, **kwargs: Sym) -> Sym:
    t.call(is_recording)
    try:
        return trace_batch(t, f, args, kwargs, in_axes, out_axes)
    except GradientError as error:
        if not t.has_plain_function:
            raise
        raise Unsupported(Reason.CONSTRUCT, f"this vmap ({error.cause})") from None


def _trace_checked(t: Tracer, axes: Sym, _option: str) -> Sym:
    """A bad axis is found when the function is called."""
    return trees.traced_map(t, axes, lambda axis: axis)


traced_by(vmapped, _trace)
traced_by(_over_batch, _trace)
traced_by(_checked, _trace_checked)
