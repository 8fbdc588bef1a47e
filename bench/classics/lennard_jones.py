"""Forces, energy and virial of a Lennard-Jones fluid in a periodic box, over all pairs."""

import numpy as np

FAMILY = "reduction"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    atoms = int(1100 * scale**0.5)
    side = int(np.ceil(atoms ** (1 / 3)))
    lattice = np.indices((side, side, side)).reshape(3, -1).T[:atoms]
    return 1.15 * lattice + rng.normal(0, 0.04, (atoms, 3)), 1.15 * side, 2.5


def run(positions: np.ndarray, box: float, cutoff: float) -> tuple[np.ndarray, float, float]:
    separation = positions[:, np.newaxis, :] - positions[np.newaxis, :, :]
    separation -= box * np.rint(separation / box)
    r2 = (separation**2).sum(axis=-1)
    np.fill_diagonal(r2, np.inf)
    inverse6 = np.where(r2 < cutoff**2, 1 / r2**3, 0.0)
    pair_virial = 48 * inverse6 * (inverse6 - 0.5)
    forces = np.sum((pair_virial / r2)[:, :, None] * separation, axis=1)
    return forces, 2 * np.sum(inverse6 * (inverse6 - 1)), 0.5 * pair_virial.sum()
