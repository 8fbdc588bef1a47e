"""Cheapest ways to multiply a chain of matrices and to make change, with memo tables."""

import random
from functools import lru_cache

FAMILY = "containers"


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    chains = [[rng.randint(5, 60) for _ in range(32)] for _ in range(max(1, int(30 * scale)))]
    return chains, (1, 2, 5, 10, 20, 50)


def chain_cost(sizes):
    @lru_cache(maxsize=None)
    def cost(i, j):
        if j - i < 2:
            return 0
        return min(cost(i, k) + cost(k, j) + sizes[i] * sizes[k] * sizes[j] for k in range(i + 1, j))

    return cost(0, len(sizes) - 1)


def ways(amount, coins, memo):
    if amount == 0:
        return 1
    if amount < 0 or not coins:
        return 0
    key = (amount, len(coins))
    if key not in memo:
        memo[key] = ways(amount - coins[-1], coins, memo) + ways(amount, coins[:-1], memo)
    return memo[key]


def run(chains, coins):
    return [(chain_cost(sizes), ways(sum(sizes[:8]), coins, {})) for sizes in chains]
