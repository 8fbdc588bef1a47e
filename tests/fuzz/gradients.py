"""Comparing derivatives, in both modes and under `vmap`, with finite differences."""

from __future__ import annotations

import functools
import random
import re
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from autodiff.differences import in_mode
from compiler_faults import logged_faults

import tracejit
from fuzz import generator, library_chains
from fuzz.oracle import Verdict, load
from fuzz.programs import Call, Program, arguments
from tracejit.autodiff.errors import GradientError

_STEP, _TOLERANCE = 1e-6, 1e-4
#: Rounding swallows the step in a result beyond this.
_LARGEST = 1e8
#: Narrow floats and huge ints drown a finite difference, and effects outlast a call.
_UNSUITABLE = re.compile(
    r"float16|float32|complex64|uint32|uint64|<< |\*\*6|offset =|log\.|errstate"
)
_LOSS = """
def loss({names}, n, m, k):
    exact, rounded = f({copies}, n, m, k)
    total = 0.0
    for result in [*exact, *rounded]:
        if np.iscomplexobj(result):
            result = result.real + 0.5 * result.imag
        total = total * 0.9 + np.sum(np.sin(result * 0.25 + 1.0))
    return total{library}

def largest({names}, n, m, k):
    exact, rounded = f({copies}, n, m, k)
    return max(np.max(np.abs(result * 1.0), initial=0) for result in [*exact, *rounded])
"""
_THROUGH_LIBRARY = " + library(np.sin(0.1 * total + np.arange(9.0) ** 2)) @ np.cos(np.arange(9.0))"
#: The examples in a batch, which fill a vector and start another, and the one whose slope is taken.
_EXAMPLES, _CHOSEN = 9, 3


def generate(rng: random.Random) -> Program:
    while _UNSUITABLE.search((program := generator.generate(rng, smooth=True)).source):
        pass
    calls = (Call(7, 5, 3, rng.randrange(1000)), Call(9, 18, 3, rng.randrange(1000)))
    library = library_chains.generate(rng) if rng.random() < 0.4 else ""
    return program._replace(source=library + program.source, calls=calls)


def _slope(loss: Callable[..., Any], args: list[Any], steps: dict[int, Any]) -> float | None:
    """The derivative along a direction; None at a kink, a jump or an error."""
    try:
        low, middle, high = (
            loss(*(x + sign * _STEP * steps[k] if k in steps else x for k, x in enumerate(args)))
            for sign in (-1, 0, 1)
        )
    except Exception:
        return None
    left, right = (middle - low) / _STEP, (high - middle) / _STEP
    is_smooth = np.isfinite(left) and abs(left - right) < _TOLERANCE * (1 + abs(left))
    return (left + right) / 2 if is_smooth else None


def _by_tangent(loss: Any, by: tuple[int, ...], args: list[Any], steps: dict[int, Any]) -> Any:
    return tracejit.jvp(loss, args, [steps.get(k) for k in range(len(args))])[1]


def _along(gradients: Any, by: tuple[int, ...], steps: dict[int, Any]) -> Any:
    return sum(np.sum(part * steps[k]) for k, part in zip(by, gradients, strict=True))


def _by_columns(layout: str, loss: Any, by: tuple[int, ...], args: Any, steps: Any) -> Any:
    with in_mode(layout):
        return _along(tracejit.jacobian(loss, by)(*args), by, steps)


def _by_pullback(loss: Any, by: tuple[int, ...], args: list[Any], steps: dict[int, Any]) -> Any:
    # A None at each constant's place keeps the positions.
    primals = tuple(x if k in by else None for k, x in enumerate(args))
    constants = tuple(None if k in by else x for k, x in enumerate(args))

    def bound(*given: Any) -> Any:
        return loss(*[x if y is None else y for x, y in zip(given, constants)])  # noqa: B905

    gradients = tracejit.vjp(tracejit.jit(bound, hot=0, cache=False), *primals)[1](1.0)
    return _along([gradients[k] for k in by], by, steps)


def _batch(loss: Any, by: tuple[int, ...], args: list[Any], steps: Any) -> tuple[Any, Any, Any]:
    """`in_axes`, arguments with this call as the chosen example, and each example's plain loss."""
    axes = [(0, -1, None)[by.index(k) % 3] if k in by else None for k in range(len(args))]
    examples, losses = [], []
    for distance in range(-_CHOSEN, _EXAMPLES - _CHOSEN):
        moved = [
            x if axes[k] is None else x + 0.1 * distance * steps[k] for k, x in enumerate(args)
        ]
        is_fit = _slope(loss.__wrapped__, moved, steps) is not None
        examples.append(moved if is_fit else args)
        losses.append(loss.__wrapped__(*examples[-1]))
    columns = zip(zip(*examples, strict=True), axes, strict=True)
    return axes, [x[0] if axis is None else np.stack(x, axis) for x, axis in columns], losses


def _vmap_inside(loss: Any, by: tuple[int, ...], args: list[Any], steps: dict[int, Any]) -> Any:
    axes, batch, _ = _batch(loss, by, args, steps)
    mapped = tracejit.vmap(loss, axes)
    chosen = tracejit.jit(lambda *given: mapped(*given)[_CHOSEN], hot=0, cache=False)
    found = zip(by, tracejit.grad(chosen, by)(*batch), strict=True)
    # The other examples' gradients are zero, so the sum over them all is the chosen one's.
    return _along([x if axes[k] is None else x.sum(axes[k]) for k, x in found], by, steps)


def _vmap_outside(loss: Any, by: tuple[int, ...], args: list[Any], steps: dict[int, Any]) -> Any:
    axes, batch, losses = _batch(loss, by, args, steps)
    values, gradients = tracejit.vmap(tracejit.value_and_grad(loss, by), axes)(*batch)
    for found in values, tracejit.vmap(loss, axes)(*batch):
        np.testing.assert_allclose(found, losses, rtol=1e-6, atol=1e-6)
    return _along([x[_CHOSEN] for x in gradients], by, steps)


#: The other ways to a slope. Each program takes one of them, besides `grad`.
_WAYS: dict[str, Callable[..., Any]] = {
    "jvp": _by_tangent,
    "jacobian, directions innermost": functools.partial(_by_columns, "inner"),
    "jacobian, directions outermost": functools.partial(_by_columns, "outer"),
    "vjp": _by_pullback,
    "grad of vmap": _vmap_inside,
    "vmap of grad": _vmap_outside,
}


def _compare(program: Program) -> Verdict:
    names = [x.name for x in program.parameters]
    copies = [x.name + ".copy()" * bool(x.axes) for x in program.parameters]
    library = _THROUGH_LIBRARY * ("def library(" in program.source)
    source = _LOSS.format(names=", ".join(names), copies=", ".join(copies), library=library)
    namespace = load(program._replace(source=program.source + source))
    loss, largest = namespace["loss"], namespace["largest"]
    by = tuple(k for k, x in enumerate(program.parameters) if x.dtype.startswith("float"))
    if not by:
        return Verdict()
    jitted, compared = tracejit.jit(tracejit.grad(loss, by), hot=0, cache=False), False
    other = list(_WAYS)[zlib.crc32(program.source.encode()) % len(_WAYS)]
    compiled_loss, reasons = tracejit.jit(loss, hot=0, cache=False), []
    ways = {
        "gradient": lambda args, steps: _along(jitted(*args), by, steps),
        other: functools.partial(_WAYS[other], compiled_loss, by),
    }
    for call in program.calls:
        args = [*arguments(program.parameters, call)[0].values(), *call[:3]]
        rng = np.random.default_rng(call.seed)
        steps = {k: rng.uniform(-1, 1, np.shape(args[k]) or None) for k in by}
        if (want := _slope(loss, args, steps)) is None or largest(*args) > _LARGEST:
            continue
        for name, slope in list(ways.items()):
            try:
                got = slope(args, steps)
            except GradientError as error:
                reasons.append(f"{name}: {error.cause}")
                del ways[name]
                continue
            except Exception as error:
                return Verdict(f"{name} raised {type(error).__name__}", f"{call}: {error}")
            # A derivative may be NaN where a slope exists, as for the square root of `x - x`.
            if abs(got - want) > 10 * _TOLERANCE * (1 + abs(want)):
                return Verdict(name, f"{call}: expected a slope of {want}, got {got}")
            compared |= bool(np.isfinite(got))
    return Verdict(compiled=compared and jitted.stats().kernels > 0, reasons=tuple(reasons))


def judge(program: Program) -> Verdict:
    with logged_faults() as faults, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        verdict = _compare(program)
    return Verdict(*faults[0]) if faults else verdict
