"""Time `vmap` against the same loop written under `jit`, and against JAX."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import tracejit
from bench import batch_programs, gradients


def _each(library: Any, program: Any) -> Any:
    return library.grad(program) if program.__name__ == "classifier" else program


def _mapped(in_axes: tuple[Any, ...], library: Any, program: Any) -> Any:
    return library.vmap(_each(library, program), in_axes)


def _looped(in_axes: tuple[Any, ...], args: tuple[Any, ...], library: Any, program: Any) -> Any:
    """The loop that a user would write, which knows its results' shapes beforehand."""
    f, batch = _each(library, program), in_axes.index(0)
    with tracejit.eager():
        first = f(*(x if axis is None else x[0] for x, axis in zip(args, in_axes, strict=True)))
    several = isinstance(first, tuple)
    models = tuple(map(np.asarray, first if several else (first,)))

    def loop(*given: Any) -> Any:
        count = len(given[batch])
        stacks = [np.empty((count, *model.shape), model.dtype) for model in models]
        for i in range(count):
            pairs = zip(given, in_axes, strict=True)
            result = f(*[x if axis is None else x[i] for x, axis in pairs])
            for stack, part in zip(stacks, result if several else (result,), strict=True):
                stack[i] = part
        return stacks

    return loop


def _cases(scale: float) -> list[gradients.Case]:
    return [
        gradients.Case(
            f, args, functools.partial(_mapped, axes), functools.partial(_looped, axes, args)
        )
        for f, (axes, args) in batch_programs.inputs(scale).items()
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    gradients.compare("batches", __doc__, _cases, arguments, ("loop", "vmap"))


if __name__ == "__main__":
    main()
