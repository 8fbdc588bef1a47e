"""Traders meet at random and haggle, drawing from a NumPy generator one number at a time."""

import numpy as np

FAMILY = "objects"


class Trader:
    count = 0

    def __init__(self, rng):
        self.number = Trader.count
        Trader.count += 1
        self.cash = rng.uniform(50, 150)
        self.stock = int(rng.integers(0, 20))
        self.belief = rng.normal(loc=10.0, scale=2.0)
        self.deals = []

    def quote(self, rng):
        mood = rng.choice([0.9, 1.0, 1.1], p=[0.25, 0.5, 0.25])
        return np.clip(self.belief * mood + rng.normal(0, 0.3), 1.0, 30.0)

    def learn(self, price):
        self.deals.append(price)
        self.belief += 0.2 * (price - self.belief)


def inputs(scale=1.0, seed=0):
    return seed, 200, max(2, int(50 * scale))


def run(seed, size, days):
    rng = np.random.default_rng(seed)
    Trader.count = 0
    traders = [Trader(rng) for _ in range(size)]
    volumes = []
    for _ in range(days):
        volume = 0
        for buyer in traders:
            seller = traders[rng.integers(len(traders))]
            if seller is buyer or seller.stock == 0:
                continue
            bid, ask = buyer.quote(rng), seller.quote(rng)
            if bid >= ask and buyer.cash > bid:
                price = (bid + ask) / 2
                buyer.cash -= price
                seller.cash += price
                buyer.stock += 1
                seller.stock -= 1
                buyer.learn(price)
                seller.learn(price)
                volume += 1
            if rng.random() < 0.05:
                buyer.stock += rng.poisson(2)
        volumes.append(volume)
    return np.array(volumes), np.array([x.cash for x in traders])
