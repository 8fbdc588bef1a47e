"""Book orders against a warehouse's stock, in transactions that roll back when it runs short."""

import random
from contextlib import contextmanager

FAMILY = "objects"


class OutOfStock(Exception):
    pass


class Warehouse:
    def __init__(self, stock):
        self.stock = dict(stock)
        self.open_transactions = 0

    @contextmanager
    def transaction(self):
        undo = []
        self.open_transactions += 1
        try:
            yield undo
        except OutOfStock:
            for item, amount in reversed(undo):
                self.put(item, amount)
            raise
        finally:
            self.open_transactions -= 1

    def put(self, item, amount):
        self.stock[item] = self.stock.get(item, 0) + amount

    def take(self, item, amount):
        if self.stock.get(item, 0) < amount:
            raise OutOfStock(item)
        self.stock[item] -= amount
        if not self.stock[item]:
            del self.stock[item]


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    orders = [
        [(rng.randrange(200), rng.randint(1, 5)) for _ in range(rng.randint(1, 4))]
        for _ in range(int(45_000 * scale))
    ]
    return dict.fromkeys(range(200), 30), orders


def run(stock, orders):
    warehouse = Warehouse(stock)
    refused = 0
    for number, order in enumerate(orders):
        try:
            with warehouse.transaction() as undo:
                for item, amount in order:
                    warehouse.take(item, amount)
                    undo.append((item, amount))
        except OutOfStock:
            refused += 1
        warehouse.put(number % 200, 8)
    return refused, warehouse.stock
