"""The cheapest cable network between towns: Kruskal's algorithm with union-find."""

import math
import random
from collections import namedtuple
from operator import attrgetter

FAMILY = "objects"

Link = namedtuple("Link", "a b length")


class DisjointSets:
    def __init__(self, n):
        self.parent = list(range(n))
        self.size = [1] * n

    def find(self, x):
        if self.parent[x] != x:
            self.parent[x] = self.find(self.parent[x])
        return self.parent[x]

    def union(self, a, b):
        a, b = self.find(a), self.find(b)
        if a == b:
            return False
        if self.size[a] < self.size[b]:
            a, b = b, a
        self.parent[b] = a
        self.size[a] += self.size[b]
        return True


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    regions = max(1, int(200 * scale))
    return ([[(rng.random(), rng.random()) for _ in range(30)] for _ in range(regions)],)


def spanning_tree(towns):
    links = [
        Link(i, j, math.hypot(x - u, y - v))
        for i, (x, y) in enumerate(towns)
        for j, (u, v) in enumerate(towns[:i])
    ]
    links.sort(key=attrgetter("length"))
    sets = DisjointSets(len(towns))
    return [link for link in links if sets.union(link.a, link.b)]


def run(regions):
    return [sum(link.length for link in spanning_tree(towns)) for towns in regions]
