"""Factor numbers from a linear congruential generator, by Miller-Rabin and Pollard's rho."""

from math import gcd

FAMILY = "integers"


class Lcg:
    def __init__(self, seed):
        self.state = seed

    def __iter__(self):
        return self

    def __next__(self):
        self.state = (6364136223846793005 * self.state + 1442695040888963407) % 2**64
        return self.state >> 20


def is_prime(n):
    d, s = n - 1, 0
    while d % 2 == 0:
        d //= 2
        s += 1
    for a in (2, 3, 5, 7, 11, 13, 17):
        x = pow(a, d, n)
        if a % n == 0 or x in (1, n - 1):
            continue
        for _ in range(s - 1):
            x = x * x % n
            if x == n - 1:
                break
        else:
            return False
    return True


def factors(n):
    if n == 1:
        return []
    if n % 2 == 0:
        return [2, *factors(n // 2)]
    if is_prime(n):
        return [n]
    c, d = 0, n
    while d == n:
        c += 1
        x = y = 2
        d = 1
        while d == 1:
            x = (x * x + c) % n
            y = (y * y + c) % n
            y = (y * y + c) % n
            d = gcd(abs(x - y), n)
    return sorted(factors(d) + factors(n // d))


def inputs(scale=1.0, seed=0):
    return int(550 * scale), seed


def run(count, seed):
    numbers = Lcg(seed)
    return [factors(next(numbers) + 2) for _ in range(count)]
