"""Longest common subsequences and shared k-mers of short DNA reads."""

import random
from collections import Counter

FAMILY = "containers"


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    return (["".join(rng.choices("ACGT", k=70)) for _ in range(max(2, int(100 * scale)))],)


def common_subsequence(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, x in enumerate(a, 1):
        for j, y in enumerate(b, 1):
            if x == y:
                table[i][j] = table[i - 1][j - 1] + 1
            else:
                table[i][j] = max(table[i - 1][j], table[i][j - 1])
    letters = []
    i, j = len(a), len(b)
    while i and j:
        if a[i - 1] == b[j - 1]:
            letters.append(a[i - 1])
            i, j = i - 1, j - 1
        elif table[i - 1][j] >= table[i][j - 1]:
            i -= 1
        else:
            j -= 1
    return "".join(reversed(letters))


def run(reads):
    shared = [common_subsequence(a, b) for a, b in zip(reads, reads[1:])]
    kmers = Counter(read[i : i + 4] for read in shared for i in range(len(read) - 3))
    return shared, kmers.most_common(5)
