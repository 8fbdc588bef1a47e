# A dam break in a channel: Lax-Friedrichs on the 1D shallow water equations, all at module level.
import sys

import numpy as np

scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0

g = 9.81
nx = 400
length = 100.0
dx = length / nx
x = (np.arange(nx) + 0.5) * dx
h = np.where(x < 30, 2.0, 1.0)
q = np.zeros(nx)

nsteps = int(300_000 * scale)
t = 0.0
for n in range(nsteps):
    u = q / h
    dt = 0.2 * dx / np.max(np.abs(u) + np.sqrt(g * h))
    flux = q * u + 0.5 * g * h**2
    h_new = h.copy()
    q_new = q.copy()
    h_new[1:-1] = 0.5 * (h[2:] + h[:-2]) - dt / (2 * dx) * (q[2:] - q[:-2])
    q_new[1:-1] = 0.5 * (q[2:] + q[:-2]) - dt / (2 * dx) * (flux[2:] - flux[:-2])
    h_new[0], h_new[-1] = h_new[1], h_new[-2]
    q_new[0], q_new[-1] = 0.3 * np.sin(0.2 * t), -q_new[-2]
    h, q = h_new, q_new
    t += dt
    if n % 20_000 == 0:
        print(f"step {n:7d}  t = {t:9.3f}  volume = {h.sum() * dx:.4f}")

print(f"final depth between {h.min():.4f} and {h.max():.4f}")
