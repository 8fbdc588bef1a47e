"""The response of a Duffing oscillator to each driving frequency, on a pool of processes."""

import multiprocessing
import sys

import numpy as np


def derivative(state, t, omega):
    x, v = state
    return np.array([v, -0.3 * v - x - 0.1 * x**3 + 0.4 * np.cos(omega * t)])


def amplitude(omega, steps, dt=0.01):
    state = np.zeros(2)
    xs = np.empty(steps)
    for n in range(steps):
        t = n * dt
        k1 = derivative(state, t, omega)
        k2 = derivative(state + dt / 2 * k1, t + dt / 2, omega)
        k3 = derivative(state + dt / 2 * k2, t + dt / 2, omega)
        k4 = derivative(state + dt * k3, t + dt, omega)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        xs[n] = state[0]
    return np.abs(xs[steps // 2 :]).max()


if __name__ == "__main__":
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    omegas = np.linspace(0.5, 1.6, 24)
    with multiprocessing.Pool(2) as pool:
        amplitudes = pool.starmap(amplitude, [(w, int(25_000 * scale)) for w in omegas])
    for omega, value in zip(omegas, amplitudes):
        print(f"{omega:.3f} {value:.4f} {'#' * int(30 * value)}")
