"""The gradient programs, ported to JAX."""

import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]


def wave(speed: Any, start: Any, steps: int) -> Any:
    def step(state: Any, _: None) -> Any:
        u, old = state
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        new = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed * curvature
        return (old.at[1:-1, 1:-1].set(new), u), None

    (u, _), _ = jax.lax.scan(step, (start, start), length=steps)
    return jnp.sum(u * u)


def volatility(parameters: Any, returns: Any) -> Any:
    def step(state: Any, r: Any) -> Any:
        variance, total = state
        total += jnp.log(variance) + r * r / variance
        return (parameters[0] + parameters[1] * r * r + parameters[2] * variance, total), None

    return jax.lax.scan(step, (1.0, 0.0), returns)[0][1]


def gradient_call(program: Callable[..., Any], args: tuple[Any, ...]) -> Callable[[], Any]:
    """A call of the jitted gradient, with its arrays already on the device."""
    # A program without loops or stores needs only the other namespace.
    port = globals().get(program.__name__) or types.FunctionType(program.__code__, {"np": jnp})
    static = [k for k, x in enumerate(args) if isinstance(x, int)]
    gradient = jax.jit(jax.grad(port), static_argnums=static)
    placed = [x if k in static else jax.device_put(x) for k, x in enumerate(args)]
    return lambda: jax.block_until_ready(gradient(*placed))  # type: ignore[no-untyped-call]
