"""Rank the pages of a link graph, held as two index arrays, by power iteration."""

import numpy as np

FAMILY = "indexing"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    pages, links = int(100_000 * scale), int(600_000 * scale)
    source = np.sort(rng.integers(0, pages, links))
    target = (pages * rng.random(links) ** 2).astype(np.int64)
    return source, target, pages, 0.85


def run(source: np.ndarray, target: np.ndarray, pages: int, damping: float) -> np.ndarray:
    out_degree = np.bincount(source, minlength=pages)
    dangling = out_degree == 0
    share = 1.0 / out_degree[source]
    rank = np.full(pages, 1.0 / pages)
    for _ in range(100):
        incoming = np.bincount(target, weights=share * rank[source], minlength=pages)
        updated = damping * (incoming + rank[dangling].sum() / pages) + (1 - damping) / pages
        change = np.abs(updated - rank).sum()
        rank = updated
        if change < 1e-8:
            break
    return rank
