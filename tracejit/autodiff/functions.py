"""`grad` and `value_and_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.autodiff import trees
from tracejit.autodiff.differentiate import positions, run_gradient
from tracejit.autodiff.errors import NOT_A_PAIR, GradientError
from tracejit.autodiff.inlined import inlined, traced_by
from tracejit.autodiff.tape.eager import GradientTape
from tracejit.autodiff.tape.intercept import Recorded
from tracejit.autodiff.tape.log import is_recording
from tracejit.autodiff.transformations import in_trace
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.originals import np

_PLAIN = frozenset({np.ndarray, np.float64, float, int})


@inlined
def grad(
    f: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar function `f`.

    Args:
        argnums: The position of the argument to differentiate by, or a tuple of them for a
            tuple of gradients. Each may be an array, a float, a Variable, or nested tuples,
            lists, dicts and dataclasses of them, and its gradient has the same form.
        has_aux: `f` returns `(value, aux)`, and the result is `(gradient, aux)`.
    """
    check_settings(f, argnums, has_aux)
    return functools.partial(_gradient, f, argnums, has_aux, False)


@inlined
def value_and_grad(
    f: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the function gives `(what f returns, gradient)`."""
    check_settings(f, argnums, has_aux)
    return functools.partial(_gradient, f, argnums, has_aux, True)


@inlined
def check_settings(f: Any, argnums: Any, has_aux: Any = False) -> None:
    if not callable(f):
        raise TypeError(f"a gradient needs a callable, not {type(f).__name__}")
    for position in argnums if type(argnums) is tuple else (argnums,):
        if type(position) is not int:
            raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
    if type(has_aux) is not bool:
        raise TypeError(f"has_aux must be True or False, not {has_aux!r}")


def unrecorded(args: tuple[Any, ...]) -> Any:
    """The arguments, with plain values for those of a tape that has closed."""
    if all(type(x) in _PLAIN for x in args) or Recorded not in map(type, trees.leaves(args)):
        return args
    return trees.mapped(args, lambda x: x._peek() if type(x) is Recorded else x)


def _arranged(result: Any, gradient: Any, has_aux: bool, with_value: bool) -> Any:
    return (result, gradient) if with_value else (gradient, result[1]) if has_aux else gradient


@calls_unseen("run_gradient", "_by_tape")
def _gradient(
    f: Any, argnums: Any, has_aux: bool, with_value: bool, /, *args: Any, **kwargs: Any
) -> Any:
    if is_recording():
        result, gradient = _by_tape(f, list(args), kwargs, argnums, has_aux)
    else:
        result, gradient = run_gradient(f, unrecorded(args), kwargs, argnums, has_aux)
    return _arranged(result, gradient, has_aux, with_value)


@calls_unseen("f")
def _by_tape(
    f: Any, args: list[Any], kwargs: dict[str, Any], argnums: Any, has_aux: bool
) -> tuple[Any, Any]:
    """Differentiate with an inner tape, so that the open tapes can log the gradient's calls."""
    places = positions(argnums, len(args))
    with GradientTape() as tape:
        for k in places:
            args[k] = tape.watch(args[k])
        sources = trees.mapped(tuple(args[k] for k in places), lambda leaf: leaf)
        result = f(*args, **kwargs)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise GradientError(NOT_A_PAIR)
    gradients = tape.gradient(result[0] if has_aux else result, sources)
    return result, gradients if isinstance(argnums, tuple) else gradients[0]


def _trace(
    t: Tracer, f: Sym, argnums: Sym, has_aux: bool, with_value: bool, /, *args: Sym, **kwargs: Sym
) -> Sym:
    result, gradient = in_trace(t, "grad", f, args, kwargs, argnums, has_aux)
    arranged: Sym = _arranged(result, gradient, has_aux, with_value)
    return arranged


traced_by(_gradient, _trace)
