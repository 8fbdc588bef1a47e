"""The programs whose derivatives are timed, ported to JAX."""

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


def epidemic(rates: Any, steps: int) -> Any:
    contact, onset, recovery, waning = rates

    def step(state: Any, _: None) -> Any:
        s, e, i, r = state
        caught, fell, healed, lost = contact * s * i, onset * e, recovery * i, waning * r
        s, e = s + 0.05 * (lost - caught), e + 0.05 * (caught - fell)
        i, r = i + 0.05 * (fell - healed), r + 0.05 * (healed - lost)
        return (s, e, i, r), i

    return jax.lax.scan(step, (0.99, 0.0, 0.01, 0.0), length=steps)[1]


def predators(rates: Any, steps: int) -> Any:
    def slope(y: Any) -> Any:
        meetings = y[0] * y[1]
        return jnp.array(
            [rates[0] * y[0] - rates[1] * meetings, rates[2] * meetings - rates[3] * y[1]]
        )

    def step(y: Any, _: None) -> Any:
        k1 = slope(y)
        k2 = slope(y + 0.005 * k1)
        k3 = slope(y + 0.005 * k2)
        k4 = slope(y + 0.01 * k3)
        y = y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return jax.lax.scan(step, jnp.ones(2), length=steps)[1]


def front(rates: Any, start: Any, steps: int) -> Any:
    def step(u: Any, _: None) -> Any:
        middle = u[1:-1]
        growth = rates[1] * middle * (1 - middle) * (middle - rates[2])
        return u.at[1:-1].set(middle + rates[0] * (u[2:] - 2 * middle + u[:-2]) + growth), None

    return jax.lax.scan(step, start, length=steps)[0]


def burgers(start: Any, steps: int) -> Any:
    def step(u: Any, _: None) -> Any:
        middle = u[1:-1]
        new = middle + 0.2 * (u[2:] - 2 * middle + u[:-2]) - 0.05 * middle * (u[2:] - u[:-2])
        return u.at[1:-1].set(new), None

    return jax.lax.scan(step, start, length=steps)[0]


def lorenz(rho: Any, start: Any, steps: int) -> Any:
    def slope(y: Any) -> Any:
        return jnp.array([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 2.5 * y[2]])

    def step(_: Any, y: Any) -> Any:
        k1 = slope(y)
        k2 = slope(y + 0.0025 * k1)
        k3 = slope(y + 0.0025 * k2)
        k4 = slope(y + 0.005 * k3)
        return y + 0.005 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return jax.lax.fori_loop(0, steps, step, start)


def kepler(mean: Any, eccentricity: Any) -> Any:
    def step(state: Any) -> Any:
        angle, _ = state
        change = (angle - eccentricity * jnp.sin(angle) - mean) / (
            1 - eccentricity * jnp.cos(angle)
        )
        return angle - change, change

    return jax.lax.while_loop(lambda state: abs(state[1]) > 1e-12, step, (mean, 1.0))[0]


def escape_time(x: Any, y: Any, limit: int) -> Any:
    def goes_on(state: Any) -> Any:
        a, b, count = state
        return (count < limit) & (a * a + b * b < 4)

    def step(state: Any) -> Any:
        a, b, count = state
        return a * a - b * b + x, 2 * a * b + y, count + 1

    return jax.lax.while_loop(goes_on, step, (0.0, 0.0, 0))[2]


def recurrent(weights: Any, signal: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        return jnp.tanh(weights @ state + x), None

    return jax.lax.scan(step, jnp.zeros(len(weights)), signal)[0]


def kalman(readings: Any, motion: Any) -> Any:
    def step(state: Any, reading: Any) -> Any:
        mean, spread, total = state
        mean, spread = motion @ mean, motion @ spread @ motion.T + 0.01 * jnp.eye(2)
        error, variance = reading - mean[0], spread[0, 0] + 0.5
        gain = spread[:, 0] / variance
        mean, spread = mean + gain * error, spread - jnp.outer(gain, spread[0])
        return (mean, spread, total + jnp.log(variance) + error * error / variance), None

    return jax.lax.scan(step, (jnp.zeros(2), jnp.eye(2), 0.0), readings)[0][2]


#: JAX's own `jacobian` is reverse mode, which would be far slower for these programs.
_API = types.SimpleNamespace(grad=jax.grad, jacobian=jax.jacfwd, hessian=jax.hessian, vmap=jax.vmap)


def derivative_call(
    program: Callable[..., Any], transform: Callable[..., Any], args: tuple[Any, ...]
) -> Callable[[], Any]:
    """A call of the jitted derivative, with its arrays already on the device."""
    # A program without loops or stores needs only the other namespace.
    port = globals().get(program.__name__) or types.FunctionType(program.__code__, {"np": jnp})
    static = [k for k, x in enumerate(args) if isinstance(x, int)]
    gradient = jax.jit(transform(_API, port), static_argnums=static)
    placed = [x if k in static else jax.device_put(x) for k, x in enumerate(args)]
    return lambda: jax.block_until_ready(gradient(*placed))  # type: ignore[no-untyped-call]
