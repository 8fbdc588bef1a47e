"""A chain of stirred tanks, integrated by SciPy. The right-hand side loops over the tanks."""

import sys

import numpy as np
from scipy.integrate import solve_ivp

scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
TANKS = 40
FLOW = 2.0
stoichiometry = np.array([[-1.0, 0.0], [1.0, -1.0], [0.0, 1.0]])
prefactor = np.array([40.0, 15.0])
activation = np.array([1500.0, 1400.0])


def rhs(t, y, temperature):
    c = y.reshape(TANKS, 3)
    dcdt = np.zeros_like(c)
    upstream = np.array([1.0 + 0.5 * np.sin(t), 0.0, 0.0])
    for i in range(TANKS):
        k = prefactor * np.exp(-activation / (temperature + 0.5 * i))
        rates = k * c[i, :2] / (1 + c[i, :2])
        dcdt[i] = FLOW * (upstream - c[i]) + stoichiometry @ rates
        upstream = c[i]
    return dcdt.ravel()


for temperature in (280.0, 300.0, 320.0):
    solution = solve_ivp(
        rhs, (0, 200 * scale), np.zeros(3 * TANKS), args=(temperature,), rtol=1e-6, atol=1e-9
    )
    print(f"{temperature:.0f} K: outlet", solution.y[-3:, -1].round(4))
