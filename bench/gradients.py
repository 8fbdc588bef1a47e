"""Time compiled gradients against their forward passes, and against JAX."""

import argparse
import functools
import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tracejit
from bench import formatting, gradient_programs


def _seconds(call: Callable[[], Any], repeats: int) -> float:
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _flat(gradient: Any) -> np.ndarray:
    parts = gradient if isinstance(gradient, tuple) else (gradient,)
    return np.concatenate([np.ravel(part) for part in parts])


class Case(NamedTuple):
    """A program, and the two forms of it that are timed. Each takes a library and the program."""

    program: Callable[..., Any]
    args: tuple[Any, ...]
    transform: Callable[[Any, Any], Any]
    baseline: Callable[[Any, Any], Any] = lambda _, program: program


def derivative(kind: str) -> Callable[[Any, Any], Any]:
    return lambda library, program: getattr(library, kind)(program)


def measure(case: Case, repeats: int, with_jax: bool) -> tuple[float, float, float | None]:
    """Seconds for the baseline, the transformed program, and JAX's."""
    program, args, transform, baseline = case
    forward = tracejit.jit(baseline(tracejit, program), hot=0, strict=True)
    gradient = tracejit.jit(transform(tracejit, program), hot=0, strict=True)
    first, second = (_seconds(functools.partial(f, *args), repeats) for f in (forward, gradient))
    if not with_jax:
        return first, second, None
    from bench import gradient_ports

    peer = gradient_ports.derivative_call(program, transform, args)
    expected = _flat(peer())
    np.testing.assert_allclose(_flat(gradient(*args)), expected, atol=1e-9 * abs(expected).max())
    return first, second, _seconds(peer, repeats)


def compare(
    name: str,
    description: str,
    cases_for: Callable[[float], list[Case]],
    arguments: Sequence[str] | None,
    titles: tuple[str, str] = ("forward", "derivative"),
) -> None:
    """`cases_for` takes the problems' scale. `titles` name the two forms that are timed."""
    parser = argparse.ArgumentParser(prog=f"python -m bench.{name}", description=description)
    parser.add_argument("names", nargs="*", help="the programs to run (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="scale the problem sizes")
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--no-jax", action="store_true")
    parser.add_argument("--markdown", action="store_true")
    options = parser.parse_args(arguments)
    with_jax = not options.no_jax and importlib.util.find_spec("jax") is not None
    cases, (before, after) = cases_for(options.scale), titles
    if unknown := set(options.names) - {case.program.__name__ for case in cases}:
        parser.error(f"no such program: {', '.join(sorted(unknown))}")

    lines, leads = [], []
    for case in cases:
        if options.names and case.program.__name__ not in options.names:
            continue
        forward, gradient, peer = measure(case, options.repeats, with_jax)
        leads += [] if peer is None else [peer / gradient]
        lines.append(
            {
                "program": case.program.__name__,
                before: formatting.duration(forward),
                after: formatting.duration(gradient),
                f"{after} / {before}": formatting.ratio(gradient / forward),
                "JAX": formatting.duration(peer),
                f"JAX / {after}": formatting.ratio(peer and peer / gradient),
            }
        )
    print(formatting.table(lines, labels=1, markdown=options.markdown))
    if leads:
        print(f"\nGeomean against JAX: {formatting.ratio(statistics.geometric_mean(leads))}")


def main(arguments: Sequence[str] | None = None) -> None:
    def cases(scale: float) -> list[Case]:
        return [Case(*each, derivative("grad")) for each in gradient_programs.inputs(scale).items()]

    compare("gradients", __doc__, cases, arguments)


if __name__ == "__main__":
    main()
