"""Complete prefixes from a trie of words, listing its branches with recursive generators."""

import random
from itertools import islice

FAMILY = "objects"


class Node:
    __slots__ = ("children", "count")

    def __init__(self):
        self.children = {}
        self.count = 0


class Trie:
    def __init__(self):
        self.root = Node()

    def add(self, word):
        node = self.root
        for letter in word:
            if letter not in node.children:
                node.children[letter] = Node()
            node = node.children[letter]
        node.count += 1

    def completions(self, prefix):
        node = self.root
        for letter in prefix:
            node = node.children.get(letter)
            if node is None:
                return
        yield from self._walk(node, prefix)

    def _walk(self, node, prefix):
        if node.count:
            yield prefix, node.count
        for letter, child in node.children.items():
            yield from self._walk(child, prefix + letter)


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices("etaoinsh", k=rng.randint(3, 7))) for _ in range(int(40_000 * scale))]
    return words, [word[:3] for word in words[::10]]


def run(words, prefixes):
    trie = Trie()
    for word in words:
        trie.add(word)
    best = []
    for prefix in prefixes:
        found = list(islice(trie.completions(prefix), 12))
        best.append(max(found, key=lambda pair: pair[1])[0])
    return best
