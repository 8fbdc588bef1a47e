"""Mixing tensors along density surfaces, with time levels and 2-by-2 blocks as the last axes."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    shape = (int(104 * scale**0.5), int(104 * scale**0.5), 26)
    masks = [(rng.random(shape) < 0.9).astype(float) for _ in range(3)]
    temp, salt = rng.normal(10, 2, (*shape, 3)), rng.normal(35, 0.1, (*shape, 3))
    spacing = [1 + rng.random(n) for n in shape]
    outputs = [np.zeros(shape) for _ in range(2)] + [np.zeros((*shape, 2, 2)) for _ in range(2)]
    return (*masks, temp, salt, *spacing, 1000 * rng.random(shape), *outputs, 1)


def taper(slope):
    return 0.5 * (1 + np.tanh((1e-3 - np.abs(slope)) / 1e-3))


def gradients(a, mask_u, mask_v, mask_w, dx, dy, dz):
    along_x, along_y, along_z = np.zeros_like(mask_u), np.zeros_like(mask_u), np.zeros_like(mask_u)
    along_x[:-1] = mask_u[:-1] * (a[1:] - a[:-1]) / dx[:-1, None, None]
    along_y[:, :-1] = mask_v[:, :-1] * (a[:, 1:] - a[:, :-1]) / dy[None, :-1, None]
    along_z[:, :, :-1] = mask_w[:, :, :-1] * (a[:, :, 1:] - a[:, :, :-1]) / dz[:-1]
    return along_x, along_y, along_z


def run(mask_u, mask_v, mask_w, temp, salt, dx, dy, dz, kappa, k11, k22, east, north, now):
    by_temp = -(1.7e-4 + 1e-5 * (temp[..., now] - 10)) * 1024
    by_salt = 0.78 + 1e-4 * (salt[..., now] - 35)
    tx, ty, tz = gradients(temp[..., now], mask_u, mask_v, mask_w, dx, dy, dz)
    sx, sy, sz = gradients(salt[..., now], mask_u, mask_v, mask_w, dx, dy, dz)
    nx, ny, nz = kappa.shape

    total = np.zeros_like(k11)[1:-2, 2:-2]
    local = 0.5 * (kappa[1:-2, 2:-2] + kappa[2:-1, 2:-2])
    for kr in range(2):
        low = 1 - kr
        for ip in range(2):
            rows = slice(1 + ip, nx - 2 + ip)
            a, b = by_temp[rows, 2:-2, low:], by_salt[rows, 2:-2, low:]
            across = a * tx[1:-2, 2:-2, low:] + b * sx[1:-2, 2:-2, low:]
            upward = a * tz[rows, 2:-2, : nz - low] + b * sz[rows, 2:-2, : nz - low]
            slope = -across / (np.minimum(0.0, upward) - 1e-20)
            weight = taper(slope) * mask_u[1:-2, 2:-2, low:]
            total[:, :, low:] += dz[: nz - low] * np.maximum(50.0, local[:, :, low:] * weight)
            east[1:-2, 2:-2, low:, ip, kr] = weight * slope
    k11[1:-2, 2:-2] = total / (4 * dz)

    total = np.zeros_like(k22)[2:-2, 1:-2]
    local = 0.5 * (kappa[2:-2, 1:-2] + kappa[2:-2, 2:-1])
    for kr in range(2):
        low = 1 - kr
        for jp in range(2):
            columns = slice(1 + jp, ny - 2 + jp)
            a, b = by_temp[2:-2, columns, low:], by_salt[2:-2, columns, low:]
            across = a * ty[2:-2, 1:-2, low:] + b * sy[2:-2, 1:-2, low:]
            upward = a * tz[2:-2, columns, : nz - low] + b * sz[2:-2, columns, : nz - low]
            slope = -across / (np.minimum(0.0, upward) - 1e-20)
            weight = taper(slope) * mask_v[2:-2, 1:-2, low:]
            total[:, :, low:] += dz[: nz - low] * np.maximum(50.0, local[:, :, low:] * weight)
            north[2:-2, 1:-2, low:, jp, kr] = weight * slope
    k22[2:-2, 1:-2] = total / (4 * dz)
