"""Connected districts and hop counts in a transport network, by breadth-first search."""

import random
from collections import defaultdict, deque

FAMILY = "containers"


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    n = max(20, int(9000 * scale))
    return n, [(rng.randrange(n), rng.randrange(n)) for _ in range(2 * n)]


def hops_from(graph, start):
    seen = {start}
    queue = deque([(start, 0)])
    levels = []
    while queue:
        stop, hops = queue.popleft()
        if hops == len(levels):
            levels.append(0)
        levels[hops] += 1
        for other in graph[stop]:
            if other not in seen:
                seen.add(other)
                queue.append((other, hops + 1))
    return levels


def run(n, links):
    graph = defaultdict(list)
    for a, b in links:
        graph[a].append(b)
        graph[b].append(a)
    profiles = [hops_from(graph, start) for start in range(20)]
    return [(sum(levels), levels.index(max(levels))) for levels in profiles]
