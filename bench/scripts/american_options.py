"""Implied volatilities of American puts: argparse, with the numerics in a package beside it."""

import argparse

import numpy as np
from pricing.solvers import implied_volatility
from pricing.trees import american_put

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scale", nargs="?", type=float, default=1.0)
parser.add_argument("--steps", type=int, default=250)
parser.add_argument("--rate", type=float, default=0.03)


def main(options):
    strikes = np.linspace(85, 115, max(int(180 * options.scale), 2))
    found = []
    for strike in strikes:
        smile = 0.2 + 0.5 * np.log(strike / 100) ** 2
        quote = round(american_put(100.0, strike, 1.0, options.rate, smile, options.steps), 2)
        found.append(implied_volatility(quote, 100.0, strike, 1.0, options.rate, options.steps))
    for strike, volatility in list(zip(strikes, found))[:: max(len(found) // 8, 1)]:
        print(f"strike {strike:7.2f}  volatility {volatility:.4f}")


if __name__ == "__main__":
    main(parser.parse_args())
