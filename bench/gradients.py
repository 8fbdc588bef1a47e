"""Time compiled gradients against their forward passes, and against JAX."""

import argparse
import functools
import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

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


def measure(
    program: Callable[..., Any], kind: str, args: tuple[Any, ...], repeats: int, with_jax: bool
) -> tuple[float, float, float | None]:
    """Seconds for the forward pass, the derivative that `kind` names, and JAX's."""
    forward = tracejit.jit(program, hot=0, strict=True)
    gradient = tracejit.jit(getattr(tracejit, kind)(program), hot=0, strict=True)
    first, second = (_seconds(functools.partial(f, *args), repeats) for f in (forward, gradient))
    if not with_jax:
        return first, second, None
    from bench import gradient_ports

    peer = gradient_ports.derivative_call(program, kind, args)
    expected = _flat(peer())
    np.testing.assert_allclose(_flat(gradient(*args)), expected, atol=1e-9 * abs(expected).max())
    return first, second, _seconds(peer, repeats)


def compare(
    name: str, description: str, inputs: Callable[[float], Any], arguments: Sequence[str] | None
) -> None:
    """`inputs` takes a scale, and gives each program's kind of derivative and its arguments."""
    parser = argparse.ArgumentParser(prog=f"python -m bench.{name}", description=description)
    parser.add_argument("names", nargs="*", help="the programs to run (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="scale the problem sizes")
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--no-jax", action="store_true")
    parser.add_argument("--markdown", action="store_true")
    options = parser.parse_args(arguments)
    with_jax = not options.no_jax and importlib.util.find_spec("jax") is not None
    programs = inputs(options.scale)
    if unknown := set(options.names) - {program.__name__ for program in programs}:
        parser.error(f"no such program: {', '.join(sorted(unknown))}")

    lines, leads = [], []
    for program, (kind, args) in programs.items():
        if options.names and program.__name__ not in options.names:
            continue
        forward, gradient, peer = measure(program, kind, args, options.repeats, with_jax)
        leads += [] if peer is None else [peer / gradient]
        lines.append(
            {
                "program": program.__name__,
                "forward": formatting.duration(forward),
                "derivative": formatting.duration(gradient),
                "derivative / forward": formatting.ratio(gradient / forward),
                "JAX": formatting.duration(peer),
                "JAX / derivative": formatting.ratio(peer and peer / gradient),
            }
        )
    print(formatting.table(lines, labels=1, markdown=options.markdown))
    if leads:
        print(f"\nGeomean against JAX: {formatting.ratio(statistics.geometric_mean(leads))}")


def main(arguments: Sequence[str] | None = None) -> None:
    def inputs(scale: float) -> Any:
        return {f: ("grad", args) for f, args in gradient_programs.inputs(scale).items()}

    compare("gradients", __doc__, inputs, arguments)


if __name__ == "__main__":
    main()
