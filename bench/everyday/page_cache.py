"""Replay a disk's requests through caches that evict by age and by next use."""

import heapq
import random
from collections import OrderedDict
from functools import partial

FAMILY = "containers"


class Tally(dict):
    def __missing__(self, key):
        return 0


def least_recent(requests, capacity):
    cache, misses = OrderedDict(), Tally()
    for page in requests:
        try:
            cache.move_to_end(page)
        except KeyError:
            misses[page % 8] += 1
            cache[page] = True
            if len(cache) > capacity:
                cache.popitem(last=False)
    return sum(misses.values())


def furthest_use(requests, capacity):
    upcoming, next_use = {}, [0] * len(requests)
    for t in reversed(range(len(requests))):
        next_use[t] = upcoming.pop(requests[t], len(requests))
        upcoming[requests[t]] = t
    cache, heap, misses = set(), [], 0
    for t, page in enumerate(requests):
        if page not in cache:
            misses += 1
            while len(cache) >= capacity:
                cache.discard(heapq.heappop(heap)[1])
            cache.add(page)
        heapq.heappush(heap, (-next_use[t], page))
    return misses


def first_in(requests, capacity):
    queue, misses = [], 0
    for page in requests:
        if page not in queue:
            misses += 1
            queue.append(page)
            if len(queue) > capacity:
                queue.remove(queue[0])
    return misses


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    return ([int(rng.paretovariate(0.4)) % 500 for _ in range(int(70_000 * scale))],)


def run(requests):
    policies = [partial(policy, capacity=24) for policy in (least_recent, furthest_use, first_in)]
    return [policy(requests) for policy in policies]
