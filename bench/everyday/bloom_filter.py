"""A Bloom filter of record keys, with FNV-1a and SplitMix64 hashes."""

FAMILY = "integers"

MASK = (1 << 64) - 1


def fnv1a(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h = ((h ^ byte) * 0x100000001B3) & MASK
    return h


def splitmix(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & MASK
    return x ^ (x >> 31)


class BloomFilter:
    def __init__(self, size, hashes):
        self.size = size
        self.hashes = hashes
        self.bits = bytearray(size // 8 + 1)

    def _positions(self, key):
        h = fnv1a(key)
        for _ in range(self.hashes):
            h = splitmix(h)
            yield h % self.size

    def add(self, key):
        for position in self._positions(key):
            self.bits[position >> 3] |= 1 << (position & 7)

    def __contains__(self, key):
        return all(self.bits[p >> 3] & (1 << (p & 7)) for p in self._positions(key))


def inputs(scale=1.0, seed=0):
    return ([b"customer-%d" % (seed + 7 * i) for i in range(int(18_000 * scale))],)


def run(keys):
    seen = BloomFilter(5 * len(keys), 4)
    for key in keys[::2]:
        seen.add(key)
    return sum(key in seen for key in keys)
